"""The noise, estimated on line.

Output j has a noise level σⱼ². Process noise enters through channels: channel c adds ρ_c σ² g_c g_cᵀ to the state's
covariance each step, where σ² is the level of the output that it reaches, and g_c moves that output by one unit.

    σ² ← σ² (1 + γ (ε²/S − 1))    so that the errors are as large as predicted
    κ ← κ + γ ε ξ / E[ξ²]         so that they are white: a Gauss-Newton step, with κ = log √ρ and ξ = ∂ŷ/∂κ

Under feedback, a wrong ρ and a wrong θ can look alike. So for a model whose parameters matter, `kalman` estimates
κ = asinh √ρ together with θ instead, and its error bars allow for that.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels.native import Vector, inline, kernel, rare
from thetahat.kernels.state import State
from thetahat.kernels.state.filter import Noise

# The level is a plain mean over this many samples, and then follows the recursion.
FIRST_SAMPLES = 8
# Beyond this many standard deviations, squared, an error counts in proportion to its size only.
HUBER = 9.0
_REFIT_EVIDENCE = 256.0
_LEVEL_MEMORY = 2000.0
_RATIO_MEMORY = 2000.0


@inline
def is_warming_up(s: State, j: int) -> bool:
    return s.noise.warms_up and s.noise.evidence[j] < FIRST_SAMPLES


@inline
def usual_variance(s: State, j: int) -> float:
    """Samples are weighted against this, so that weights stay near 1 whatever the noise does."""
    return s.noise.level[j] * s.noise.typical[j]


@inline
def weighing_output(s: State, j: int) -> int:
    """The output that j is weighted against. In a linear model each has parameters, and so weights, of its own."""
    return j if s.linear else 0


@inline
def output_of(s: State, i: int) -> int:
    """The output that parameter i's information is weighted against."""
    return weighing_output(s, i * s.outputs // s.parameters)


@inline
def owner_of(s: State, channel: int) -> int:
    return min(s.noise.owner[channel], s.outputs - 1)


@inline
def _set_level(s: State, j: int, level: float) -> None:
    # Noise-free data would drive the level to zero, and covariances past what float64 can hold apart.
    low, high = s.signals.low[s.inputs + j], s.signals.high[s.inputs + j]
    floor = 1e-7 * (high - low) + 1e-12 * abs(high) + 1e-60 + s.noise.rounding[j]
    s.noise.level[j] = max(level, floor * floor)


@rare
def average_level(s: State, j: int, square: float) -> None:
    """One of the first samples. Exact zeros come from a plant at rest, and say nothing of the noise."""
    noise = s.noise
    if noise.given[j]:
        noise.evidence[j] += 1.0
    elif square > 0.0:
        noise.evidence[j] += 1.0
        before = noise.level[j] * (noise.evidence[j] > 1.0)
        _set_level(s, j, before + (square - before) / noise.evidence[j])


@inline
def adapt_level(s: State, j: int, nis: float, share: float) -> None:
    """`share` is the part of the error's variance that is noise, not doubt about θ."""
    noise = s.noise
    if noise.given[j]:
        noise.evidence[j] += share
    elif noise.evidence[j] < FIRST_SAMPLES:
        average_level(s, j, nis * noise.level[j])
    else:
        noise.evidence[j] += share
        gain = share / min(0.25 * noise.evidence[j] + 2.0, _LEVEL_MEMORY)
        # Spikes in more than one sample of `most` can hold the level so high that they pass for noise. But the own
        # errors of a dynamic model or a black box have heavy tails.
        most = 25.0 if s.states or s.black_box else 9.0
        _set_level(s, j, noise.level[j] * (1.0 + gain * (min(nis, most) - 1.0)))


@inline
def set_ratio(s: State, channel: int, ratio: float) -> None:
    # A filter cannot claim a longer memory than its evidence. At a ratio near zero, ξ would vanish and leave it stuck.
    lowest = max(9.0 / (100.0 + s.noise.ratio_evidence**2), 1e-9)
    # Beside a model of the noise, a channel only helps the start along, and must not take that model's place.
    highest = 1e8 if s.noise.measured else 1e3 * lowest
    s.noise.ratio[channel] = min(max(ratio, lowest), highest)


@inline
def ratio_slope(s: State, channel: int) -> float:
    """∂ρ/∂κ"""
    ratio = s.noise.ratio[channel]
    return 2.0 * (math.sqrt(ratio * (1.0 + ratio)) if s.noise.joint else ratio)


@inline
def adapt_ratios(s: State, j: int, innovation: float, own_variance: float, from_theta: float, xi: Vector) -> None:
    noise, variance = s.noise, own_variance + from_theta
    noise.ratio_evidence += 1.0 / s.outputs
    if not (s.linear or s.literal):
        noise.typical[j] += (min(own_variance / noise.level[j], 4.0 * noise.typical[j]) - noise.typical[j]) / 16.0
    gain = 1.0 / min(0.1 * noise.ratio_evidence + 10.0, _RATIO_MEMORY)
    for c in range(0 if noise.joint else noise.channels):
        if noise.adaptive[c] and owner_of(s, c) == j:
            noise.curvature[c] += gain * (xi[c] * xi[c] / variance - noise.curvature[c])
            step = 2.0 * gain * innovation * xi[c] / (variance * (noise.curvature[c] + 1e-4))
            step = min(max(step, -0.2), 0.2)
            set_ratio(s, c, noise.ratio[c] * (2.0 + step) / (2.0 - step))


@kernel
def reopen_noise(s: State, j: int, level: float) -> None:
    """Start again from this level, and adapt as fast as at first."""
    noise = s.noise
    noise.evidence[j], noise.ratio_evidence = min(noise.evidence[j], FIRST_SAMPLES), 0.0
    if not noise.given[j] and math.isfinite(level):
        _set_level(s, j, level)


@inline
def set_rounding(s: State, j: int, std: float) -> None:
    s.noise.rounding[j] = std


@inline
def aim_own_channel(s: State, state: int, size: float, owner: int) -> None:
    s.noise.direction[state, state], s.noise.owner[state] = size, owner


@kernel
def reopen_ratios(s: State, most: float) -> None:
    s.noise.ratio_evidence = 0.0
    for c in range(s.noise.channels):
        s.noise.ratio[c] = min(s.noise.ratio[c], most)


def configure_noise(noise: Noise, channels: int, warms_up: bool) -> None:
    noise.measured, noise.level[:], noise.typical[:], noise.channels = 1.0, 1.0, 1.0, channels
    noise.adaptive[:], noise.ratio[:], noise.warms_up = 1, 0.1, warms_up


def give_levels(noise: Noise, variances: np.ndarray) -> None:
    """NaN for a level that is to be estimated."""
    noise.given[:] = given = ~np.isnan(variances)
    noise.level[given] = variances[given]
    noise.warms_up &= not given.all()


def give_intensities(noise: Noise, variances: np.ndarray) -> None:
    """For the first states, per second. NaN for one that is to be estimated."""
    given = np.flatnonzero(~np.isnan(variances))
    noise.intensity[given] = variances[given]
    # Only the channels of `equations` are each one state's own.
    channels = noise.adaptive == 1 if len(given) == len(noise.intensity) else given
    noise.ratio[channels] = noise.adaptive[channels] = 0


def give_stationary(s: State, state: int, variance: float, time: float) -> None:
    s.noise.renewal[state] = 2.0 * variance / time
    s.noise.stationary[state] = s.observer.start_variance[state] = variance
    s.noise.ratio[state] = s.noise.adaptive[state] = 0


def guess_levels(noise: Noise, variances: np.ndarray) -> None:
    """In place of the first samples' mean."""
    noise.evidence[:] = FIRST_SAMPLES
    noise.level = np.where(noise.given, noise.level, variances)


def aim_channel(noise: Noise, channel: int, direction: np.ndarray, owner: int = 0) -> None:
    noise.direction[channel], noise.owner[channel] = direction, owner


def start_ratios(noise: Noise, channels: int | slice | np.ndarray, ratio: float) -> None:
    noise.ratio[channels] = ratio


def take_noise(
    noise: Noise,
    levels: np.ndarray,
    ratios: np.ndarray,
    directions: ArrayLike,
    owners: ArrayLike,
    evidence: float = _REFIT_EVIDENCE,
) -> None:
    """From a refit, which knows the noise as well as a few hundred samples would."""
    guess_levels(noise, levels)
    noise.evidence[:], noise.ratio_evidence = evidence, evidence
    if noise.channels:
        noise.ratio[:], noise.direction[:], noise.owner[:] = ratios, directions, owners
