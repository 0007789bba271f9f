"""The state x, its sensitivity Ψ = ∂x/∂θ, and the Kalman filter that ties x to the measurements for a given θ.

    predict   x ← f(x, u, θ)     Ψ ← A Ψ + B       P ← A P Aᵀ + Q        A = ∂f/∂x, B = ∂f/∂θ
    correct   ψ = C Ψ + D        S = C P Cᵀ + R    K = P Cᵀ/S            C = ∂ŷ/∂x, D = ∂ŷ/∂θ
              x ← x + K ε        Ψ ← Ψ − K ψ       P ← P − K S Kᵀ
    learn     x ← x + Ψ Δθ

With the `kalman` learner on (ψ, ε, S) this is the joint extended Kalman filter of [x; θ], in Friedland's two-stage form,
which takes O(n²d + d²) a sample where the joint covariance takes O(n d²). Without the filter, K = 0 and the model runs
free. Behind its d columns Ψ has one for each noise channel, ξ of noise.py, which obeys the same recursion.
"""

import math
from typing import TYPE_CHECKING

from thetahat.kernels.native import (
    LANES,
    Block,
    Matrix,
    Vector,
    add_scaled,
    broadcast,
    clear,
    copy,
    dot,
    inline,
    kernel,
    lanes,
    multiply,
    scratch,
    setting,
    stored,
    total,
)
from thetahat.kernels.noise import owner_of

if TYPE_CHECKING:
    from thetahat.kernels.state import State


class Observer(Block):
    active: bool = setting()
    groups: int = setting()  # of a row of Ψ
    start_variance: Vector = setting("states")  # where the user gave it
    sensitivity: Matrix = stored("states", "wide")
    covariance: Matrix = stored("states", "states")
    deviation: Vector = stored("states")  # of a free run from x, to first order
    spare: Matrix = scratch("states", "wide")
    product: Matrix = scratch("states", "states")
    spread: Vector = scratch("states")  # P Cᵀ
    shift: Vector = scratch("states")  # Σ K ε in this sample


@inline
def propagate_sensitivity(s: "State") -> float:
    """Returns a sum of squares that is finite only if A, B and Ψ are."""
    observer, n, groups = s.observer, s.states, s.observer.groups
    size = broadcast(0.0)
    for i in range(n):
        # No other row is left to read the last one, so it is updated in place.
        target = observer.sensitivity[i] if i == n - 1 else observer.spare[i]
        row, own, effect, diagonal = lanes(target), lanes(observer.sensitivity[i]), lanes(s.B[i]), s.A[i, i]
        for g in range(groups):
            value = row[g] = effect[g] + diagonal * own[g]
            size += value * value
        for j in range(n):
            if j != i and s.A[i, j] != 0.0:
                add_scaled(target, s.A[i, j], observer.sensitivity[j], groups)
                size += s.A[i, j] * s.A[i, j]
    for i in range(n - 1):
        copy(observer.sensitivity[i], observer.spare[i], groups)
    return total(size)


@inline
def _add_noise(s: "State", channel: int, variance: float) -> None:
    g, covariance = s.noise.direction[channel], s.observer.covariance
    for i in range(s.states):
        if g[i] != 0.0:
            for j in range(s.states):
                covariance[i, j] += variance * (g[i] * g[j])


@kernel
def propagate_covariance(s: "State", step: float, periods: float) -> float:
    """Returns the trace."""
    observer, noise, n, groups = s.observer, s.noise, s.states, s.state_groups
    for i in range(n):
        multiply(observer.product[i], s.A[i], observer.covariance, n, groups)
        observer.spread[i] = dot(s.A[i], observer.deviation, groups)
    for i in range(n):
        observer.deviation[i] = observer.spread[i] if abs(observer.spread[i]) < 1e60 else 1e60
        for j in range(i + 1):
            observer.covariance[i, j] = observer.covariance[j, i] = dot(observer.product[i], s.A[j], groups)
    for c in range(noise.channels):
        _add_noise(s, c, noise.ratio[c] * noise.level[owner_of(s, c)] * periods)
    trace = 0.0
    for i in range(n):
        if noise.member[i] >= 0:
            observer.covariance[i, i] += noise.intensity[noise.member[i]] * step
        trace += observer.covariance[i, i]
    return trace


@kernel
def loosen(s: "State", j: int, ratio: float) -> None:
    """Doubt the states behind output j, by `ratio` times its noise."""
    for c in range(s.noise.channels):
        if owner_of(s, c) == j and not (ratio > 1e3 and c < s.states and s.observer.start_variance[c] > 0.0):
            _add_noise(s, c, ratio * s.noise.level[j])


@inline
def state_variance(s: "State", j: int) -> float:
    """C P Cᵀ for output j."""
    multiply(s.observer.spread, s.C[j], s.observer.covariance, s.states, s.state_groups)
    return max(dot(s.observer.spread, s.C[j], s.state_groups), 0.0)


@kernel
def correct_state(s: "State", psi: Vector, error: float, variance: float) -> None:
    observer, n = s.observer, s.states
    spread, weight = observer.spread, 1.0 / variance
    for i in range(n):
        if spread[i] != 0.0:
            gain = spread[i] * weight
            observer.shift[i] += gain * error
            add_scaled(observer.sensitivity[i], -gain, psi, observer.groups)
            if s.noise.member[i] >= 0:
                observer.sensitivity[i, LANES * s.groups + s.noise.member[i]] += gain * error
            for j in range(i + 1):
                observer.covariance[i, j] = observer.covariance[j, i] = observer.covariance[i, j] - gain * spread[j]
            observer.covariance[i, i] = max(observer.covariance[i, i], 0.0)


@inline
def settle_state(s: "State", learned: bool) -> None:
    """Apply this sample's corrections."""
    observer = s.observer
    for i in range(s.states):
        s.x[i] += observer.shift[i] + (dot(observer.sensitivity[i], s.moved, s.groups) if learned else 0.0)
        observer.deviation[i] -= observer.shift[i]
        observer.shift[i] = 0.0


@kernel
def forget_state(s: "State") -> None:
    """The state is unknown, and the next measurements will set it."""
    observer = s.observer
    for i in range(s.states):
        clear(observer.sensitivity[i], observer.groups)
        clear(observer.covariance[i], s.state_groups)
        observer.covariance[i, i] = observer.start_variance[i]
        observer.deviation[i] = observer.shift[i] = 0.0
    for j in range(s.outputs):
        s.sensors.anchored[j], s.residuals.expected[j] = 0, 0.0


@kernel
def aim_channels(s: "State") -> None:
    """Size each state's own noise channel by how far that state moves an output within 32 steps."""
    observer, noise, n = s.observer, s.noise, s.states
    for c in range(n):
        response, reach, owner = observer.product[0], 0.0, 0
        for i in range(n):
            response[i] = i == c
        for _ in range(32 if s.advanced else 1):
            for j in range(s.outputs):
                effect = abs(dot(s.C[j], response, s.state_groups)) / math.sqrt(noise.level[j])
                if effect > reach:
                    reach, owner = effect, j
            for i in range(n):
                observer.spread[i] = dot(s.A[i], response, s.state_groups)
            copy(response, observer.spread, s.state_groups)
        size = 1.0 / (reach * math.sqrt(noise.level[owner]))
        if 0.0 < size < 1e30 and (noise.direction[c, c] == 0.0 or size < 0.5 * noise.direction[c, c]):
            noise.direction[c, c], noise.owner[c] = size, owner
