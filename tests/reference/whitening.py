"""The noise model as a bank of linear filters over a whole record, and the sums that a refit takes behind it."""

import numpy as np
from scipy.signal import lfilter

SPANS = 10


def _means(rows):
    """(len(rows) + 1, SPANS, columns): before each row, and after the last."""
    mean, bank = np.r_[rows, np.zeros_like(rows[:1])], []
    for gain in [1.0, *0.5 ** np.arange(SPANS - 1)]:
        bank.append(mean := lfilter([0, gain], [1, gain - 1], mean, axis=0))
    return np.stack(bank, axis=1)


def past_means(rows, measured):
    """Of (samples, outputs, columns), before each sample and after the last. Only a reading ages an output's means."""
    return np.concatenate(
        [_means(rows[taken, j])[np.r_[0, np.cumsum(taken)]] for j, taken in enumerate(measured.T)], axis=1
    )


def whitened(rows, measured, coefficients):
    return rows - np.einsum("jb,kbc->kjc", coefficients, past_means(rows, measured)[:-1])


def sums(rows, measured, coefficients, variances):
    """ε is the last column. Gives each reading's z zᵀ, its cost, and its whitened row in units of σ, all weighted."""
    white, past = whitened(rows, measured, coefficients), past_means(rows, measured)[:-1, None, :, -1]
    size = np.abs(white[..., -1]) / np.sqrt(variances)
    weights = measured * 3 / np.maximum(size, 3)
    z = np.concatenate([white, np.repeat(past, rows.shape[1], axis=1)], axis=2)
    costs = measured * np.where(size > 3, 6 * size - 9, size**2)
    return np.einsum("kj,kja,kjb->kjab", weights, z, z), costs, white * np.sqrt(weights / variances)[..., None]
