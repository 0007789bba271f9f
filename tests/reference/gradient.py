"""Praly's gradient algorithm and his bounds, in plain NumPy. Continuous time goes through the matrix exponential."""

import numpy as np


def normalized(regressors, gain, normalization="unit", filter_rate=0.1, steps=None, decay=None):
    """φ for each row of Φ. `steps` are the seconds before each sample, in continuous time."""
    squares, power, powers = (regressors**2).sum(axis=1), 1.0, []
    for k, square in enumerate(squares):
        if normalization == "filtered" and steps is not None:
            power = square / filter_rate + (power - square / filter_rate) * np.exp(-filter_rate * steps[k])
        elif normalization == "filtered":
            power += square - filter_rate * power
        elif normalization == "cumulative":
            power += square * (1.0 if steps is None else steps[k])
        powers.append(1 + square if normalization == "unit" else power)
    fading = decay / (decay + np.arange(len(squares))) if decay else 1.0
    return gain * regressors * np.sqrt(fading / np.array(powers))[:, None]


def transition(phi, steps=None):
    """The matrix that takes the initial parameter error to the last one."""
    product = identity = np.eye(phi.shape[1])
    for k, row in enumerate(phi):
        outer = np.outer(row, row)
        rates, axes = np.linalg.eigh(outer)
        product = (identity - outer if steps is None else axes * np.exp(-rates * steps[k]) @ axes.T) @ product
    return product


def window_bounds(phi, steps=None, width=None, level=None):
    """His bound, the sharper one, and the number of windows that have closed."""
    weighted = phi if steps is None else phi * np.sqrt(steps)[:, None]
    his, sharper, start, windows = 1.0, 1.0, 0, 0
    for stop in range(1, len(phi) + 1):
        rows = weighted[start:stop]
        least, sizes = np.linalg.eigvalsh(rows.T @ rows)[0], (rows**2).sum(axis=1)
        length = stop - start if steps is None else steps[start:stop].sum()
        if least > level if level else length >= width - 1e-9:
            energy, margin = sizes.sum(), 2 - sizes.max()
            if steps is None:
                loss, other = margin * least / (len(rows) + energy**2), margin * least / (1 + energy / 2**0.5) ** 2
            else:
                loss, other = least / (1 + energy**2), 2 * least / (1 + energy / 2**0.5) ** 2
            his, sharper = his * (1 - loss / 2), sharper * np.sqrt(1 - max(loss, other))
            start, windows = stop, windows + 1
    return his, sharper, windows
