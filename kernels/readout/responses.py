"""Frequency and step responses near an operating point, with the std that θ's covariance gives them to first order."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.uncertainty import ParameterSpread
from thetahat.kernels.readout.unexcited import lowest_frequency, unknown_share
from thetahat.kernels.reports import OperatingPoint

MOST_VALUES = 2_000_000
# Multiplications: some ten seconds of them.
_MOST_WORK = 2e11
_SLICE = 1_000_000
_LONGEST = 1e12  # samples


class FrequencyResponse(NamedTuple):
    """Each of the four is (N, p, K): by frequency, output and input. A std is NaN if the learner has no covariance."""

    hz: np.ndarray
    gain: np.ndarray
    gain_std: np.ndarray
    phase: np.ndarray  # degrees, unwrapped
    phase_std: np.ndarray
    operating_point: OperatingPoint


class StepResponse(NamedTuple):
    """The outputs' change after one input rises by 1 at t = 0. `mean` and `std` are (N, p, K)."""

    t: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    operating_point: OperatingPoint


def _check_size(local: LocalModel, points: int, work: float) -> None:
    if (values := points * local.outputs * max(len(local.u), 1)) > MOST_VALUES:
        raise ValueError(
            f"this response would have {values:,} values; the limit is {MOST_VALUES:,}: ask for fewer points"
        )
    if work > _MOST_WORK:
        raise ValueError(
            f"this response would take {work:.2g} operations; the limit is {_MOST_WORK:g}: ask for fewer points"
        )


def usual_frequencies(local: LocalModel, count: int = 200) -> np.ndarray:
    """From well below the slowest pole that the record could show, up to half the sampling rate."""
    slowest = np.abs(np.linalg.eigvals(local.A) - 1).min(initial=1.0)
    lowest = min(max(slowest, lowest_frequency(local.stepper.live) / 10) / 30, np.pi / 300)
    return np.geomspace(lowest, np.pi, count) / (2 * np.pi * local.dt)


def usual_duration(local: LocalModel) -> float:
    """The seconds in which a step settles, or as many as were learned from."""
    radii = np.abs(np.linalg.eigvals(local.A))
    slowest, record = radii[np.abs(radii - 1) > 1e-9].max(initial=0.0), max(local.stepper.live.counts.learned, 1000)
    return local.dt * (max(min(6 / abs(math.log(max(slowest, 1e-9))), record), 20) + local.lags.max(initial=0))


def _unwrapped_phase(local: LocalModel, omega: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """The whole turns are counted on a fine grid, so that they do not depend on which frequencies were asked for."""
    first = np.array([min(local.lags[local.sources == i], default=0) for i in range(len(local.u))])
    grid = np.r_[np.geomspace(1e-7, 0.05, 100, endpoint=False), np.linspace(0.05, np.pi, 200)]
    turning = np.unwrap(np.angle(local.transfer(grid) * np.exp(1j * grid[:, None, None] * first)), axis=0)
    # A negative gain starts at −180°, as two integrators do.
    turning -= 2 * np.pi * (turning[0] > 0.75 * np.pi)
    near = turning[np.searchsorted(grid, omega).clip(max=len(grid) - 1)] - omega[:, None, None] * first
    return np.angle(transfer) + 2 * np.pi * np.round((near - np.angle(transfer)) / (2 * np.pi))


def frequency_response(local: LocalModel, spread: ParameterSpread, hz: ArrayLike | None) -> FrequencyResponse:
    hz = usual_frequencies(local) if hz is None else np.atleast_1d(np.asarray(hz, np.float64))
    omega, d = 2 * np.pi * local.dt * hz, local.stepper.live.parameters * spread.known
    # A step that was found from timestamps is a little off the one that the user has in mind.
    if hz.ndim != 1 or not hz.size or not ((omega >= 0) & (omega <= 1.02 * np.pi)).all():
        raise ValueError(f"hz needs a list of frequencies from 0 to {0.5 / local.dt:.6g}, half the sampling rate")
    each = 2 * local.outputs * d * (local.matrix.size + len(local.u) * d) + 30 * local.states**3
    _check_size(local, len(hz), len(hz) * each)
    held = local.matrix.shape[1] * (local.outputs * d + len(local.matrix)) + 10_000
    slices = np.array_split(omega, min(len(hz) * held // _SLICE + 1, len(hz)))
    transfer = np.concatenate([local.transfer(part) for part in slices])
    gain, phase = np.abs(transfer), _unwrapped_phase(local, omega, transfer)
    along, across = np.concatenate([_stds(local, spread, part) for part in slices], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        phase_std = np.where(across == 0, 0.0, np.degrees(across / gain).clip(max=180.0))
    return FrequencyResponse(hz, gain, along, np.degrees(phase), phase_std, local.point)


def _stds(local: LocalModel, spread: ParameterSpread, omega: np.ndarray) -> np.ndarray:
    """Of G's error along G, and across it."""
    transfer = local.transfer(omega)
    if not spread.known:
        return np.full((2, *transfer.shape), np.nan)
    turned = local.transfer_derivatives(omega) * np.exp(-1j * np.angle(transfer))[..., None]
    unknown = np.abs(transfer) * unknown_share(local, omega)
    return np.sqrt(spread.variance(np.array([turned.real, turned.imag])) + unknown**2)


class _Varied(NamedTuple):
    """A matrix with its derivatives by θ, whose index comes first."""

    value: np.ndarray
    slopes: np.ndarray

    def __matmul__(self, other: "_Varied") -> "_Varied":
        return _Varied(self.value @ other.value, self.slopes @ other.value + self.value @ other.slopes)

    def power(self, exponent: int) -> "_Varied":
        if exponent < 2:
            return self if exponent else _Varied(np.eye(len(self.value)), np.zeros_like(self.slopes))
        half = self.power(exponent // 2)
        return half @ half @ self if exponent % 2 else half @ half


def _stepped(local: LocalModel, derivatives: np.ndarray, source: int) -> tuple[_Varied, _Varied, _Varied, int]:
    """A step in one input as y(k + lag) = H Fᵏ z. Beside x, z holds the step at each lag from the first that acts."""
    n, taps = local.states, np.flatnonzero(local.sources == source)
    first = int(local.lags[taps[0]])
    size = n + int(local.lags[taps[-1]]) - first + 1
    both = np.zeros((1 + len(derivatives), size + local.outputs, size))
    rows, columns = np.r_[:n, size : size + local.outputs][:, None], np.r_[:n, n + taps]
    both[:, rows, np.r_[:n, n + local.lags[taps] - first]] = np.r_[
        local.matrix[None, :, columns], derivatives[:, :, columns]
    ]
    both[0, n:size, n:size], both[0, n, n] = np.eye(size - n, k=-1), 1.0
    start = _Varied(np.eye(size, 1, -n), np.zeros((len(derivatives), size, 1)))
    return _Varied(both[0, size:], both[1:, size:]), _Varied(both[0, :size], both[1:, :size]), start, first


def step_response(
    local: LocalModel, spread: ParameterSpread, seconds: float | None, points: int | None = None
) -> StepResponse:
    seconds = usual_duration(local) if seconds is None else seconds
    if not 0 < seconds < _LONGEST * local.dt or (points is not None and points < 2):
        raise ValueError(f"seconds must lie between 0 and {_LONGEST * local.dt:g}, and points be at least 2")
    last = math.floor(seconds / local.dt + 1e-6)
    stride = max(-(-last // (points - 1)), 1) if points else 1
    count, d = last // stride + 1, local.stepper.live.parameters * spread.known
    sizes = [local.states + 1 + np.ptp(local.lags[local.sources == i]) for i in set(local.sources.tolist())]
    work = sum(count * local.outputs * (d + 2.0 * size) + 8 * math.log2(last + 2) * float(size) ** 3 for size in sizes)
    _check_size(local, count, work * (d + 1))
    derivatives = np.moveaxis(local.derivatives, 2, 0) if d else np.empty((0, *local.matrix.shape))
    mean, variance = np.zeros((2, count, local.outputs, len(local.u)))
    # An unstable model's response may overflow.
    with np.errstate(over="ignore", invalid="ignore"):
        for source in np.unique(local.sources):
            reading, transition, z, first = _stepped(local, derivatives, source)
            begin = -(-first // stride)
            z, transition = transition.power(begin * stride - first) @ z, transition.power(stride)
            # A block of times at once: its columns are doubled until there are about as many as there are blocks.
            while z.value.shape[1] ** 2 < count:
                z = _Varied(*(np.concatenate(pair, axis=-1) for pair in zip(z, transition @ z, strict=True)))
                transition = transition @ transition
            for start in range(begin, count, z.value.shape[1]):
                block, y = slice(start, start + z.value.shape[1]), reading @ z
                mean[block, :, source] = y.value.T[: count - start]
                variance[block, :, source] = spread.variance(y.slopes.T[: count - start]) if d else 0.0
                reading = reading @ transition
        samples = stride * np.arange(count)
        std = np.sqrt(variance + _unexcited_variance(local, samples)) if d else np.full(mean.shape, np.nan)
    return StepResponse(local.dt * samples, mean, std, local.point)


def _unexcited_variance(local: LocalModel, samples: np.ndarray) -> np.ndarray:
    """Each octave's unknown share is an error of its own, and adds (2/π) ∫ sin(ωk)/ω dω of itself to the step."""
    from scipy.special import sici

    octaves = math.ceil(math.log2(np.pi / lowest_frequency(local.stepper.live))) + 1
    edges = np.pi / 2.0 ** np.arange(octaves)[::-1]
    errors = np.abs(local.transfer(edges / 2**0.5)) * unknown_share(local, edges / 2**0.5)
    parts = np.diff(sici(samples[:, None] * edges)[0], prepend=0.0) * 2 / np.pi
    return np.tensordot(parts**2, errors**2, 1)
