"""The state x, its sensitivity Ψ = ∂x/∂θ, and the Kalman filter that ties x to the measurements for a given θ.

    predict   x ← f(x, u, θ)     Ψ ← A Ψ + B       P ← A P Aᵀ + Q        A = ∂f/∂x, B = ∂f/∂θ
    correct   ψ = C Ψ + D        S = C P Cᵀ + R    K = P Cᵀ/S            C = ∂ŷ/∂x, D = ∂ŷ/∂θ
              x ← x + K ε        Ψ ← Ψ − K ψ       P ← P − K S Kᵀ
    learn     x ← x + Ψ Δθ

With the `kalman` learner on (ψ, ε, S) this is the joint extended Kalman filter of [x; θ], in Friedland's two-stage
form, which takes O(n²d + d²) a sample where the joint covariance takes O(n d²). Without the filter, K = 0 and the model
runs free. Behind its d columns Ψ has one for each noise channel, ξ of noise.py, which obeys the same recursion.
"""

import math

import numpy as np

from thetahat.kernels.filter.noise import aim_own_channel, owner_of, ratio_slope
from thetahat.kernels.filter.residuals import expect_nothing
from thetahat.kernels.filter.sensors import anchor_all, set_anchored
from thetahat.kernels.native import (
    LANES,
    Vector,
    add_scaled,
    broadcast,
    clear,
    copy,
    dot,
    inline,
    kernel,
    lanes,
    rescale,
    total,
)
from thetahat.kernels.native.vectors import flush_tiny
from thetahat.kernels.state import State

# In seconds. In a longer one, the plant may have done what it was never seen to do.
_LONGEST_ABSENCE = 60.0


@inline
def _propagate_integrators(s: State) -> float:
    """Two or three states of which each adds up the next, so that only the last row of A and B is full."""
    observer, A, top = s.observer, s.A, s.states - 1
    first, last = lanes(observer.sensitivity[0]), lanes(observer.sensitivity[top])
    middle, effect = lanes(observer.sensitivity[top - 1]), lanes(s.B[top])
    step, of_first, of_middle, of_last = A[0, 1], A[top, 0] * (top == 2), A[top, top - 1], A[top, top]
    size = other = broadcast(0.0)
    for g in range(observer.groups):
        p, q, r = first[g], middle[g], last[g]
        # With two states `middle` is `first`, and has the last word.
        first[g], middle[g] = p + step * q, q + step * r
        new = last[g] = effect[g] + of_first * p + of_middle * q + of_last * r
        size, other = other + new * new, size  # two sums in turn, so that neither is waited for
    return total(size + other)


@kernel
def _propagate_three_rows(s: State) -> float:
    """In one pass, with A in registers. With two states the third row is a spare one, which stays zero."""
    observer, A, third = s.observer, s.A, s.states == 3
    first, second = lanes(observer.sensitivity[0]), lanes(observer.sensitivity[1])
    last = lanes(observer.sensitivity[2] if third else observer.spare[0])
    effect0, effect1, effect2 = lanes(s.B[0]), lanes(s.B[1]), lanes(s.B[2] if third else observer.spare[1])
    a00, a01, a02, a10, a11, a12 = A[0, 0], A[0, 1], A[0, 2], A[1, 0], A[1, 1], A[1, 2]
    a20, a21, a22 = (A[2, 0], A[2, 1], A[2, 2]) if third else (0.0, 0.0, 0.0)
    size = broadcast(0.0)
    for g in range(observer.groups):
        p, q, r = first[g], second[g], last[g]
        new0 = first[g] = effect0[g] + a00 * p + a01 * q + a02 * r
        new1 = second[g] = effect1[g] + a10 * p + a11 * q + a12 * r
        new2 = last[g] = effect2[g] + a20 * p + a21 * q + a22 * r
        size += new0 * new0 + new1 * new1 + new2 * new2
    return total(size)


@inline
def propagate_sensitivity(s: State) -> float:
    """Returns a sum of squares that is finite only if A, B and Ψ are."""
    observer, n, groups = s.observer, s.states, s.observer.groups
    if 2 <= n <= 3:
        return _propagate_integrators(s) if s.chain.explicit and s.chain.count == 1 else _propagate_three_rows(s)
    size = broadcast(0.0)
    for i in range(n):
        # No other row is left to read the last one, so it is updated in place.
        target = observer.sensitivity[i] if i == n - 1 else observer.spare[i]
        row, own, effect, diagonal = lanes(target), lanes(observer.sensitivity[i]), lanes(s.B[i]), s.A[i, i]
        # Two groups at a time, since each addition to `size` has to wait for the one before.
        for g in range(0, groups - 1, 2):
            even = row[g] = effect[g] + diagonal * own[g]
            odd = row[g + 1] = effect[g + 1] + diagonal * own[g + 1]
            size += even * even + odd * odd
        if groups & 1:
            last = row[groups - 1] = effect[groups - 1] + diagonal * own[groups - 1]
            size += last * last
        for j in range(n):
            if j != i and s.A[i, j] != 0.0:
                add_scaled(target, s.A[i, j], observer.sensitivity[j], groups)
                size += s.A[i, j] * s.A[i, j]
    for i in range(n - 1):
        copy(observer.sensitivity[i], observer.spare[i], groups)
    return total(size)


@inline
def _add_noise(s: State, first_row: int, channel: int, variance: float) -> None:
    g, covariance = s.noise.direction[channel], s.observer.covariance
    for i in range(s.states):
        if g[i] != 0.0:
            for j in range(s.states):
                covariance[first_row + i, j] += variance * (g[i] * g[j])


@inline
def _transform(s: State, first_row: int) -> None:
    """M ← A M Aᵀ, for the matrix that starts at this row of `covariance`."""
    observer, n, groups, covariance = s.observer, s.states, s.state_groups, s.observer.covariance
    if n == 1:
        covariance[first_row, 0] *= s.A[0, 0] * s.A[0, 0]
        return
    A, product = s.A, observer.product
    for i in range(n):
        places, row = observer.nonzero[i], lanes(product[i])
        for g in range(groups):
            value = broadcast(0.0)
            for k in range(observer.nonzeros[i]):
                value += A[i, places[k]] * lanes(covariance[first_row + places[k]])[g]
            row[g] = value
    for j in range(n):
        places, count = observer.nonzero[j], observer.nonzeros[j]
        if count > 2:
            for i in range(j, n):
                covariance[first_row + i, j] = covariance[first_row + j, i] = dot(product[i], A[j], groups)
            continue
        # Most rows of a shift register or a chain have one or two entries.
        left, right = places[0] if count else 0, places[1] if count > 1 else 0
        of_left, of_right = A[j, left], A[j, right] if count > 1 else 0.0
        for i in range(j, n):
            entry = of_left * product[i, left] + of_right * product[i, right]
            covariance[first_row + i, j] = covariance[first_row + j, i] = entry


@inline
def _find_nonzeros(s: State) -> None:
    for i in range(s.states):
        places, count = s.observer.nonzero[i], 0
        for j in range(s.states):
            places[count] = j
            count += s.A[i, j] != 0.0
        s.observer.nonzeros[i] = count


@inline
def propagate_covariance(s: State, step: float, periods: float) -> float:
    """Returns the trace."""
    observer, noise, n = s.observer, s.noise, s.states
    if n > 1:
        _find_nonzeros(s)
    _transform(s, 0)
    for c in range(noise.channels):
        level = noise.level[owner_of(s, c)] * periods
        _add_noise(s, 0, c, noise.ratio[c] * level)
        if noise.adaptive[c]:
            _transform(s, (c + 1) * n)
            _add_noise(s, (c + 1) * n, c, ratio_slope(s, c) * level)
    trace = 0.0
    for i in range(n):
        observer.covariance[i, i] += noise.intensity[i] * step + noise.stationary[i] * (1.0 - s.A[i, i] * s.A[i, i])
        trace += observer.covariance[i, i]
        if observer.start_variance[i] > 0.0 and abs(s.x_next[i] - s.x[i]) < 1e30 * step:
            observer.fastest[i] = max(observer.fastest[i], abs(s.x_next[i] - s.x[i]) / step)
        observer.cross[i] = 0.0
        for j in range(n):
            observer.cross[i] += s.A[i, j] * observer.deviation[j]
    for i in range(n):
        observer.deviation[i] = observer.cross[i] if abs(observer.cross[i]) < 1e60 else 1e60
    return trace


@kernel
def inflate_covariance(s: State, j: int, ratio: float) -> None:
    """Doubt the states behind output j, by `ratio` times its noise."""
    for c in range(s.noise.channels):
        declared = c < s.states and s.observer.start_variance[c] > 0.0
        # A state whose start and noise are both the user's, such as a cell's charge, does not jump to a reading.
        exact = declared and s.needs_seconds and not s.noise.adaptive[c] and s.noise.intensity[c] == 0.0
        if owner_of(s, c) == j and not (exact or (declared and ratio > 1e3)):
            _add_noise(s, 0, c, ratio * s.noise.level[j])


@inline
def scale_covariance(s: State, factor: float) -> None:
    for i in range(s.states):
        rescale(s.observer.covariance[i], factor, s.observer.covariance[i], s.state_groups)


@inline
def _times_c(s: State, j: int, first_row: int, result: Vector) -> float:
    """Put M Cᵀ in `result` and return C M Cᵀ, for the matrix that starts at this row of `covariance`."""
    total = 0.0
    for i in range(s.states):
        value = 0.0
        for k in range(s.states):
            value += s.observer.covariance[first_row + i, k] * s.C[j, k]
        result[i] = value
        total += value * s.C[j, i]
    return total


@inline
def state_variance(s: State, j: int) -> float:
    """C P Cᵀ for output j."""
    return max(_times_c(s, j, 0, s.observer.cross), 0.0)


@inline
def correct_state(s: State, j: int, psi: Vector, innovation: float, variance: float) -> None:
    observer, n, covariance = s.observer, s.states, s.observer.covariance
    cross, weight, turned = observer.cross, 1.0 / variance, observer.product[0]
    for i in range(n):
        if cross[i] != 0.0:
            gain = cross[i] * weight
            observer.shift[i] += gain * innovation
            add_scaled(observer.sensitivity[i], -gain, psi, observer.groups)
            for k in range(i + 1):
                covariance[i, k] = covariance[k, i] = covariance[i, k] - gain * cross[k]
            covariance[i, i] = max(covariance[i, i], 0.0)
    for c in range(s.noise.channels):
        if s.noise.adaptive[c]:
            # With P′ = ∂P/∂κ and S′ = C P′Cᵀ:  K′ = (P′Cᵀ − K S′)/S,  P′ ← (I − K C) P′ (I − K C)ᵀ.
            first = (c + 1) * n
            slope = _times_c(s, j, first, turned)
            for i in range(n):
                gain = cross[i] * weight
                rest = turned[i] - gain * slope
                observer.sensitivity[i, LANES * s.groups + c] += rest * weight * innovation
                for k in range(i + 1):
                    value = covariance[first + i, k] - gain * turned[k] - rest * cross[k] * weight
                    covariance[first + i, k] = covariance[first + k, i] = value


@inline
def settle_state(s: State, learned: bool) -> None:
    """Apply this sample's corrections."""
    observer = s.observer
    for i in range(s.states):
        s.x[i] += observer.shift[i] + (dot(observer.sensitivity[i], s.moved, s.groups) if learned else 0.0)
        # The model does not claim to foretell a disturbance, so a free run is given its estimate.
        observer.deviation[i] -= observer.shift[i] * (i < s.states - observer.disturbances)
        observer.shift[i] = 0.0


@kernel
def forget_state(s: State) -> None:
    """The state is unknown, and the next measurements will set it."""
    lose_track(s, 0.0)


@kernel
def lose_track(s: State, absence: float) -> None:
    """Nothing was seen for so many seconds, or for an unknown time at 0.

    After a short absence, a state that has a start variance and cannot have moved that far keeps what is known of it.
    """
    observer, kept = s.observer, s.observer.cross
    for i in range(s.states):
        moved = (observer.fastest[i] * absence) ** 2 + s.noise.renewal[i] * absence
        short = s.needs_seconds and 0.0 < absence < _LONGEST_ABSENCE
        kept[i] = moved if short and moved < observer.start_variance[i] else 0.0
    for row in range(s.states, s.states * (1 + s.noise.channels)):
        clear(observer.covariance[row], s.state_groups)
    for i in range(s.states):
        for k in range(s.states):
            observer.covariance[i, k] = observer.covariance[i, k] if kept[i] and kept[k] else 0.0
        observer.covariance[i, i] += kept[i] or observer.start_variance[i]
        if not kept[i]:
            clear(observer.sensitivity[i], observer.groups)
        clear(observer.spare[i], observer.groups)
        observer.deviation[i] = observer.shift[i] = 0.0
    for j in range(s.outputs):
        set_anchored(s, j, False)
        expect_nothing(s, j)


@kernel
def aim_channels(s: State) -> None:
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
                observer.cross[i] = dot(s.A[i], response, s.state_groups)
            copy(response, observer.cross, s.state_groups)
        size = 1.0 / (reach * math.sqrt(noise.level[owner]))
        if 0.0 < size < 1e30 and (noise.direction[c, c] == 0.0 or size < 0.5 * noise.direction[c, c]):
            aim_own_channel(s, c, size, owner)


@kernel
def forget_level(s: State, start: int, stop: int, variance: float) -> None:
    """These states are equal, at an unknown level."""
    for i in range(start, stop):
        for j in range(start, stop):
            s.observer.covariance[i, j] = variance


@inline
def start_free_run(s: State) -> None:
    clear(s.observer.deviation, s.state_groups)


@kernel
def flush_decayed(s: State) -> None:
    for i in range(s.states):
        flush_tiny(s.observer.sensitivity[i], s.observer.groups)
    flush_tiny(s.x, s.state_groups)


def set_state(s: State, mean: np.ndarray, covariance: np.ndarray) -> None:
    s.x[:], s.observer.covariance[: s.states], s.started = mean, covariance, True
    anchor_all(s.sensors)


def follow_theta(s: State, move: np.ndarray) -> None:
    """θ is about to be moved from outside."""
    s.x[:] += s.observer.sensitivity[:, : s.parameters] @ move


def take_state(s: State, old: State, size: int) -> None:
    """From a filter that shares the first so many parameters, and may know a slow state from a long way back."""
    n = s.states
    s.x[:] = old.x + old.observer.sensitivity[:, :size] @ (s.theta[:size] - old.theta[:size])
    s.observer.sensitivity[:, size:] *= size > 0
    s.observer.sensitivity[:, :size] = old.observer.sensitivity[:, :size]
    s.observer.covariance[:n] = old.observer.covariance[:n]
