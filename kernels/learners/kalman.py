"""The parameters' stage of the joint Kalman filter; observer.py has the state's.

    S′ = S + ψᵀPψ        θ ← θ + Pψ ε/S′        P ← P − Pψ ψᵀP/S′ + drift² Δt

Where the model is not linear in θ, ψᵀPψ counts twice in S′. That stands for the curvature that a first-order filter
ignores, and keeps a few early samples, linearised at a poor θ, from collapsing P. For a network, `fading`
forgets those samples as well, and `noise_floor` keeps clean data from being believed more than a linearisation may be.
"""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.kernels.learners.base import Learner
from thetahat.kernels.native import (
    LANES,
    Block,
    Matrix,
    Vector,
    add_scaled,
    broadcast,
    clear,
    inline,
    kernel,
    lanes,
    rescale,
    scratch,
    setting,
    stored,
    total,
)
from thetahat.kernels.native.lanes import totals
from thetahat.kernels.native.vectors import add_outer
from thetahat.kernels.spec import KalmanSpec

if TYPE_CHECKING:
    from thetahat.kernels.state import State


_FADE_EVERY, _FADE_START = 16, 200.0


class Kalman(Block):
    drifts: bool = setting()
    relative_drift: float = setting()
    fading: float = setting()
    floor: float = setting()  # a variance, in units of each output's scale
    updates: int = stored()
    drift: Vector = setting("d")  # negative where `relative_drift` applies
    # Of P, only the 4×4 tiles on and below the diagonal are kept.
    covariance: Matrix = stored("padded_d", "d")
    spread: Vector = scratch("d")  # Pψ


def _for_each(given: float | list[float], count: int, key: str, what: str) -> np.ndarray:
    if isinstance(given, list) and len(given) != count:
        raise ValueError(f"{key} needs one number, or one for each of the {count} {what}; got {len(given)}")
    return np.broadcast_to(given, count)


class KalmanLearner(Learner):
    part = "kalman"

    def configure(self, s: "State") -> None:
        spec, kalman, noise = cast(KalmanSpec, self.spec.learner), s.kalman, s.noise
        kalman.relative_drift = spec.drift or 0.0
        kalman.drift[:] = -1.0
        for i, parameter in self.model.described.items():
            kalman.drift[i] = -1.0 if parameter.drift is None else parameter.drift
        kalman.drifts = kalman.relative_drift > 0 or bool((kalman.drift > 0).any())
        kalman.fading, kalman.floor = spec.fading, spec.noise_floor**2
        if (spec.noise_floor or spec.noise_ratio is not None) and not self.model.needs_scales:
            raise ValueError("noise_floor and noise_ratio need a `neural` or `polynomial` model that is not literal")
        if spec.noise_ratio is not None:
            noise.adaptive[:], s.residuals.active = 0, True
        if spec.measurement_noise is not None:
            noise.given = True
            noise.level[:] = _for_each(spec.measurement_noise, s.outputs, "measurement_noise", "outputs") ** 2
        if spec.process_noise is not None:
            if not self.model.needs_seconds and np.any(spec.process_noise):
                raise ValueError("process_noise other than 0 needs an `equations` model, whose states have units")
            noise.intensity[:] = _for_each(spec.process_noise, noise.channels, "process_noise", "states") ** 2
            noise.ratio[noise.adaptive == 1] = 0.0
            noise.adaptive[:] = 0

    def reopen(self, s: "State", chosen: list[int]) -> None:
        covariance = s.kalman.covariance
        covariance[chosen, :] = covariance[:, chosen] = 0.0
        covariance[chosen, chosen] = (s.prior_std * s.free)[chosen] ** 2

    def covariance(self, s: "State") -> np.ndarray:
        lower = np.tril(s.kalman.covariance[: s.parameters])
        return lower + np.tril(lower, -1).T


@inline
def entry_of(kalman: Kalman, i: int, j: int) -> float:
    return kalman.covariance[max(i, j), min(i, j)]


@kernel
def start(s: "State") -> None:
    for i in range(LANES * s.groups):
        clear(s.kalman.covariance[i], s.groups)
    widen(s, 1.0)


@kernel
def widen(s: "State", share: float) -> None:
    for i in range(s.parameters):
        s.kalman.covariance[i, i] += (share * s.prior_std[i] * s.free[i]) ** 2


@kernel
def doubt(s: "State", psi: Vector) -> float:
    """ψᵀPψ, leaving Pψ in `spread`. A tile below the diagonal also serves as its mirror image."""
    covariance, spread = s.kalman.covariance, s.kalman.spread
    source, target, result = lanes(psi), lanes(spread), 0.0
    for band in range(s.groups):
        i = LANES * band
        row0, row1 = lanes(covariance[i]), lanes(covariance[i + 1])
        row2, row3 = lanes(covariance[i + 2]), lanes(covariance[i + 3])
        psi0, psi1, psi2, psi3 = psi[i], psi[i + 1], psi[i + 2], psi[i + 3]
        sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
        for g in range(band):
            a, b, c, d, along = row0[g], row1[g], row2[g], row3[g], source[g]
            sum0, sum1, sum2, sum3 = sum0 + a * along, sum1 + b * along, sum2 + c * along, sum3 + d * along
            target[g] += (psi0 * a + psi1 * b) + (psi2 * c + psi3 * d)
        own = (psi0 * row0[band] + psi1 * row1[band]) + (psi2 * row2[band] + psi3 * row3[band])
        target[band] = own + totals(sum0, sum1, sum2, sum3)
    for g in range(s.groups):
        result += total(source[g] * target[g])
    return 0.0 if result < 0.0 else result


@kernel
def absorb(s: "State", j: int, error: float, variance: float, doubt: float) -> None:
    kalman = s.kalman
    if kalman.floor > 0.0:
        variance *= max(kalman.floor * s.output_scale[j] ** 2 / s.noise.level[j], 1.0)
    root = 1.0 / math.sqrt(variance + doubt * (1.0 if s.linear or s.literal else 2.0))
    # Subtracting k kᵀ, with the same k on both sides, keeps P symmetric to the bit.
    k = kalman.spread
    rescale(k, root, k, s.groups)
    add_scaled(s.theta, error * root, k, s.groups)
    add_outer(kalman.covariance, 0, -1.0, k, s.groups)


@kernel
def finish(s: "State") -> None:
    kalman = s.kalman
    for i in range(s.parameters):
        drift = kalman.drift[i] if kalman.drift[i] >= 0.0 else kalman.relative_drift * s.prior_std[i]
        # Without excitation the doubt would grow for ever.
        if kalman.covariance[i, i] < s.prior_std[i] ** 2 or s.literal:
            kalman.covariance[i, i] += drift * drift * s.clock.step * s.free[i]


@kernel
def fade(s: "State") -> None:
    """P grows by fading/k a sample, so that sample i of k weighs (i/k) ** fading. No variance passes its prior."""
    kalman, factor = s.kalman, s.kalman.spread
    kalman.updates += 1
    if kalman.updates % _FADE_EVERY:
        return
    growth = 1.0 + 0.5 * _FADE_EVERY * kalman.fading / (kalman.updates + _FADE_START)
    for i in range(s.parameters):
        factor[i] = growth if kalman.covariance[i, i] < s.prior_std[i] ** 2 else 1.0
    for i in range(s.parameters):
        row = lanes(kalman.covariance[i])
        for g in range(i // LANES + 1):
            row[g] *= factor[i] * lanes(factor)[g]


@kernel
def tidy(s: "State") -> bool:
    """Whether rounding has left every variance positive."""
    for i in range(s.parameters):
        if s.free[i] and not 0.0 < s.kalman.covariance[i, i] < math.inf:
            return False
    return True
