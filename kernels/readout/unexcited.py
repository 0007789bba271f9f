"""How far the response may be from the model's at frequencies where the data could not have shown it.

A model's form carries what was learned at one frequency to all others, and its covariance cannot doubt that form. So
for each octave, ρ is the energy that the inputs had there, as it reached the output, over the noise. An error as large
as the response would have shown as √ρ standard deviations. The share 1/(1 + (ρ/4)²) of the response is taken to
be unknown: all of it without excitation, half where it would just have shown, and far less than θ's own error beyond.
"""

import numpy as np

from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.uncertainty import noise_covariances
from thetahat.kernels.rows import LEARN, STEP
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.state import State

_SHORTEST = 8


def _learned_stretches(s: State) -> list[np.ndarray]:
    rows = archived_rows(s.archive) if s.archive.count else np.empty((0, s.inputs + 2))
    breaks = np.flatnonzero((rows[1:, STEP] < 0) | (np.diff(rows[:, LEARN]) != 0)) + 1
    stretches = [each for each in np.split(rows, breaks) if len(each) >= _SHORTEST and each[0, LEARN]]
    return [each[:, s.history.columns] for each in stretches]


def _octave_energies(stretches: list[np.ndarray], omega: np.ndarray) -> np.ndarray:
    """Of each input in the octave around each ω, per sample."""
    longest, joined = max(map(len, stretches)), np.concatenate(stretches)
    length, mean = 4 * longest, joined.mean(axis=0)
    bins = 2 * np.pi * np.fft.rfftfreq(length)
    # A stretch's ends leak to high frequencies, and the ends of its differences to low ones. Leaks only ever add.
    levels = sum(np.abs(np.fft.rfft(each - mean, length, axis=0)) ** 2 for each in stretches)
    changes = sum(np.abs(np.fft.rfft(np.diff(each, axis=0), length, axis=0)) ** 2 for each in stretches)
    spectra = np.array([levels, changes / np.maximum(2 * np.sin(bins / 2), 1e-3 / length)[:, None] ** 2])
    # Slower waves than a stretch can hold are not told apart.
    slowest = 4 * np.pi / longest
    centres = np.maximum(omega, slowest)[:, None]
    within = (bins <= centres * 2**0.5) & ((bins >= centres / 2**0.5) | (centres == slowest))
    return (within @ spectra).min(axis=0) * 2 / (length * len(joined))


def lowest_frequency(s: State) -> float:
    """In radians a sample: one wave in all that was learned from."""
    return 2 * np.pi / max(s.counts.learned, 2)


def unknown_share(local: LocalModel, omega: np.ndarray) -> np.ndarray:
    """(N, p, K). A static model has no form in frequency to doubt."""
    s = local.stepper.live
    if not (local.states or local.lags.any()) or not (stretches := _learned_stretches(s)):
        return np.zeros((len(omega), local.outputs, len(local.u)))
    omega = np.maximum(omega, lowest_frequency(s))
    process, measured = noise_covariances(s, local.dt, local.A)
    reach = (local.observed[:, : local.states] @ local.from_states(omega))[:, :, : s.states]
    noise = np.sum(reach @ process * reach.conj(), axis=2).real + measured
    signal = np.abs(local.transfer(omega)) ** 2 * s.counts.learned * _octave_energies(stretches, omega)[:, None]
    return 1 / np.hypot(1, signal / np.maximum(4 * noise, 1e-200)[:, :, None]).clip(max=1e100) ** 2
