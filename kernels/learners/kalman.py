"""The parameters' stage of the joint Kalman filter; observer.py has the state's.

    S′ = S + ψᵀPψ        θ ← θ + Pψ ε/S′        P ← P − Pψ ψᵀP/S′ + drift² Δt

Where the model is not linear in θ, ψᵀPψ counts twice in S′. That stands for the curvature that a first-order filter
ignores, and keeps a few early samples, linearised at a poor θ, from collapsing P. For a network, `fading`
forgets those samples as well, and `noise_floor` keeps clean data from being believed more than a linearisation may be.
"""

import math
from typing import cast

import numpy as np

from thetahat.kernels.filter.noise import give_intensities, give_levels, set_ratio
from thetahat.kernels.filter.observer import scale_covariance
from thetahat.kernels.learners.base import Learner
from thetahat.kernels.models.corrected import CorrectedModel
from thetahat.kernels.native import (
    LANES,
    Vector,
    add_scaled,
    broadcast,
    clear,
    inline,
    kernel,
    lanes,
    rescale,
    total,
)
from thetahat.kernels.native.blocks import copy_symmetric
from thetahat.kernels.native.lanes import totals
from thetahat.kernels.native.vectors import add_outer
from thetahat.kernels.spec import KalmanSpec, unknown_name
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import Kalman

_FADE_EVERY, _FADE_START = 16, 200.0
_PLAIN_FADING = 1.0
_RATIO_STD = 0.3
# The share of θ's squared relative move that goes into each variance. Much more would keep θ moving by itself.
_CURVATURE, _SAMPLED_CURVATURE = 0.25, 0.03


def _variances(given: float | list[float] | dict[str, float], names: list[str], key: str, what: str) -> np.ndarray:
    """NaN for a name that a table leaves out."""
    if isinstance(given, dict):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"{key}: {unknown_name(unknown[0], names, what)}")
        given = [given.get(name, math.nan) for name in names]
    if isinstance(given, list) and len(given) != len(names):
        raise ValueError(f"{key} needs one number, or one for each of the {len(names)} {what}s; got {len(given)}")
    return np.broadcast_to(given, len(names)) ** 2


class KalmanLearner(Learner):
    part = "kalman"

    @property
    def estimates_drift(self) -> bool:
        spec = cast(KalmanSpec, self.spec.learner)
        return spec.drift is None and not spec.fading

    def configure(self, s: State) -> None:
        spec, kalman, noise = cast(KalmanSpec, self.spec.learner), s.kalman, s.noise
        kalman.relative_drift = spec.drift or 0.0
        kalman.drift[:] = -1.0
        for i, parameter in self.model.described.items():
            kalman.drift[i] = -1.0 if parameter.drift is None else parameter.drift
        kalman.drifts = kalman.relative_drift > 0 or bool((kalman.drift > 0).any())
        # A free run starts from a poor θ, and has to forget the samples that it linearised there.
        plain = isinstance(self.model, CorrectedModel) and self.model.correction.plain
        kalman.fading, kalman.floor = spec.fading or _PLAIN_FADING * plain, spec.noise_floor**2
        if (spec.noise_floor or spec.noise_ratio is not None) and not self.model.needs_scales:
            raise ValueError("noise_floor and noise_ratio need a `neural` or `polynomial` model that is not literal")
        if spec.noise_ratio is not None:
            noise.adaptive[:], s.residuals.active = 0, True
        if spec.measurement_noise is not None:
            give_levels(noise, _variances(spec.measurement_noise, self.spec.outputs, "measurement_noise", "output"))
        if spec.process_noise is not None:
            states = [name for name in self.model.state_names if name not in self.model.disturbances]
            variances = _variances(spec.process_noise, states, "process_noise", "state")
            if np.isnan(variances).any() and not self.model.needs_seconds:
                raise ValueError(f"process_noise: outside `equations`, a table must name every state: {states}")
            if self.model.filters and variances.any():
                raise ValueError(
                    f"{self.spec.model.kind} has its own noise model; for a moving θ, give `drift` instead"
                )
            give_intensities(noise, variances)
        noise.joint = s.identifiable and s.observer.active and bool(noise.adaptive.any())
        kalman.groups = s.observer.groups if noise.joint else s.groups

    def reopen(self, s: State, chosen: list[int]) -> None:
        covariance = s.kalman.covariance
        covariance[chosen, :] = covariance[:, chosen] = 0.0
        covariance[chosen, chosen] = (s.prior_std * s.free)[chosen] ** 2

    def take_over(self, s: State, old: State, pairs: np.ndarray) -> None:
        s.kalman.covariance[:] = 0.0
        copy_symmetric(old.kalman.covariance, s.kalman.covariance, pairs)

    def covariance(self, s: State) -> np.ndarray:
        lower = np.tril(s.kalman.covariance[: s.parameters, : s.parameters])
        return lower + np.tril(lower, -1).T


@inline
def entry_of(kalman: Kalman, i: int, j: int) -> float:
    return kalman.covariance[max(i, j), min(i, j)]


@kernel
def start(s: State) -> None:
    for i in range(LANES * s.kalman.groups):
        clear(s.kalman.covariance[i], s.kalman.groups)
    widen(s, 1.0)


@kernel
def widen(s: State, share: float) -> None:
    for i in range(s.parameters):
        s.kalman.covariance[i, i] += (share * s.prior_std[i] * s.free[i]) ** 2
    for c in range(s.noise.channels if s.noise.joint else 0):
        s.kalman.covariance[LANES * s.groups + c, LANES * s.groups + c] += (
            s.noise.adaptive[c] * (share * _RATIO_STD) ** 2
        )


@inline
def widen_one(s: State, i: int, variance: float) -> None:
    s.kalman.covariance[i, i] += min(variance, s.prior_std[i] ** 2)


@inline
def prediction_variance(s: State, psi: Vector) -> float:
    """ψᵀPψ, leaving Pψ in `cross`. A tile below the diagonal also serves as its mirror image."""
    covariance, cross = s.kalman.covariance, s.kalman.cross
    source, target, result = lanes(psi), lanes(cross), 0.0
    for band in range(s.kalman.groups):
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
    for g in range(s.kalman.groups):
        result += total(source[g] * target[g])
    return 0.0 if result < 0.0 else result


@inline
def _allow_for_curvature(s: State, step: float) -> None:
    """As θ moves, what earlier samples fixed turns with it, so the wide directions' doubt reaches the narrow."""
    kalman, turn = s.kalman, 0.0
    # A nuisance that the data leave open wanders for ever, without moving the rest.
    for i in range(s.parameters - s.nuisances):
        turn += (step * kalman.cross[i] / (abs(s.theta[i]) + 0.1 * s.prior_std[i])) ** 2
    for i in range(s.parameters):
        if kalman.covariance[i, i] < s.prior_std[i] ** 2:
            kalman.covariance[i, i] *= 1.0 + min((_SAMPLED_CURVATURE if s.sampled else _CURVATURE) * turn, 1.0)


@inline
def _move_ratios(s: State, step: float) -> None:
    kalman, noise = s.kalman, s.noise
    for c in range(noise.channels):
        i = LANES * s.groups + c
        if noise.adaptive[c]:
            ratio = noise.ratio[c]
            gain = math.sqrt(ratio) + math.sqrt(1.0 + ratio) * min(max(step * kalman.cross[i], -0.2), 0.2)
            fading = 3.0 / min(noise.ratio_evidence + 30.0, 10_000.0)
            set_ratio(s, c, max(gain * abs(gain), 0.25 * ratio))
            if kalman.covariance[i, i] < _RATIO_STD**2:
                kalman.covariance[i, i] *= 1.0 + fading


@inline
def absorb(s: State, j: int, innovation: float, variance: float, from_theta: float) -> None:
    kalman, curved = s.kalman, not (s.linear or s.literal)
    if kalman.floor > 0.0:
        variance *= max(kalman.floor * s.output_scale[j] ** 2 / s.noise.level[j], 1.0)
    root = 1.0 / math.sqrt(variance + from_theta * (1.0 + curved))
    # Subtracting k kᵀ, with the same k on both sides, keeps P symmetric to the bit.
    k = kalman.cross
    rescale(k, root, k, kalman.groups)
    add_scaled(s.theta, innovation * root, k, s.groups)
    add_outer(kalman.covariance, -1.0, k, kalman.groups)
    # A polynomial's terms are so alike that widening each by itself would undo what is known of their sums.
    # And under a wrong form θ never comes to rest.
    if curved and not (s.black_box or s.audit.misfit):
        _allow_for_curvature(s, innovation * root)
    if s.noise.joint:
        _move_ratios(s, innovation * root)


@kernel
def finish(s: State) -> None:
    kalman = s.kalman
    for i in range(s.parameters):
        drift = kalman.drift[i] if kalman.drift[i] >= 0.0 else kalman.relative_drift * s.prior_std[i]
        # Without excitation the doubt would grow for ever.
        if kalman.covariance[i, i] < s.prior_std[i] ** 2 or s.literal:
            kalman.covariance[i, i] += drift * drift * s.clock.step * s.free[i]


@inline
def _level_growth(s: State) -> float:
    """Under a wrong form large errors are no noise. So P follows their size, and all samples weigh alike."""
    size, before = 1.0, s.kalman.error_size
    for j in range(s.outputs):
        size *= s.noise.level[j] ** (0.5 / s.outputs)
    s.kalman.error_size = size
    return size / (before or size)


@kernel
def fade(s: State) -> None:
    """P grows by fading/k a sample, so that sample i of k weighs (i/k) ** fading. No variance passes its prior."""
    kalman, factor = s.kalman, s.kalman.cross
    kalman.updates += 1
    if kalman.updates % _FADE_EVERY:
        return
    growth = 1.0 + 0.5 * _FADE_EVERY * kalman.fading / (kalman.updates + _FADE_START)
    if s.audit.misfit:
        growth *= _level_growth(s)
        scale_covariance(s, growth * growth)
    for i in range(s.parameters):
        room = growth < 1.0 or kalman.covariance[i, i] < s.prior_std[i] ** 2
        factor[i] = growth if room and i < s.parameters - s.nuisances else 1.0
    for i in range(s.parameters):
        row = lanes(kalman.covariance[i])
        for g in range(i // LANES + 1):
            row[g] *= factor[i] * lanes(factor)[g]


@kernel
def tidy(s: State) -> bool:
    """Whether rounding has left every variance positive."""
    positive = True
    for i in range(s.parameters):
        positive &= not s.free[i] or 0.0 < s.kalman.covariance[i, i] < math.inf
    return positive


def loosen(s: State, most: float) -> None:
    """Multiply each variance by up to `most`, as far as its prior."""
    covariance = s.kalman.covariance[: s.parameters, : s.parameters]
    factors = np.sqrt(np.clip(s.prior_std**2 / np.maximum(covariance.diagonal(), 1e-300), 1.0, most))
    covariance *= np.outer(factors, factors)


def tighten(kalman: Kalman, share: float, updates: int) -> None:
    """As if this many samples had left this share of each variance."""
    kalman.covariance[:] *= share
    kalman.updates = updates


def set_covariance(s: State, covariance: np.ndarray) -> None:
    """θ's, from a refit. What is known of the process noise stays."""
    s.kalman.covariance[:, : s.parameters] = s.kalman.covariance[: s.parameters] = 0.0
    s.kalman.covariance[: s.parameters, : s.parameters] = (covariance + covariance.T) / 2
