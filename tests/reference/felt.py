"""An input as the plant felt it, and an output as a slow sensor shows it, each worked out from a whole record."""

import numpy as np
from scipy.signal import lfilter

REACH, LONGEST_MEAN = 3, 32


def despiked(u, jump):
    """A spike lies further than `jump` outside the span from the value before it to the nearest of the next few."""
    result = u.copy()
    for k in range(1, len(u)):
        coming = u[k : k + REACH + 1]
        plausible = np.median([u[k], result[k - 1], coming[np.argmin(np.abs(coming - result[k - 1]))]])
        result[k] = plausible if abs(u[k] - plausible) > jump else u[k]
    return result


def _unbroken(value, neighbours, jump):
    breaks = np.abs(np.diff(np.r_[value, neighbours])) > 0.75 * jump
    return neighbours[np.cumsum(breaks) == 0]


def means(u, values, jump):
    """The short, middle and long mean around each of the despiked values. What is yet to come is taken raw."""
    result, level, run = np.empty((len(u), 3)), values[0], 0
    for k, value in enumerate(values):
        past = _unbroken(value, values[:k][::-1][:REACH], jump)
        ahead = _unbroken(value, u[k + 1 : k + 1 + REACH], jump)
        middle = np.r_[past, value, ahead].mean()
        run = min(run + 1, LONGEST_MEAN) if len(past) and abs(middle - level) <= 0.25 * jump else 1
        level += (value - level) / run
        long = np.average(np.r_[level, ahead], weights=[run] + [1] * len(ahead)) if run > len(past) else middle
        result[k] = np.r_[past[:1], value, ahead[:1]].mean(), middle, long
    return result


def parts(u, jump):
    """As columns: the spikes, and the fine, medium and coarse details."""
    values = despiked(u, jump)
    return -np.diff(np.c_[u, values, means(u, values, jump)], axis=1)


def lagging(values, pole):
    """Through a lag of gain 1 that starts at rest."""
    return values[0] + lfilter([1 - pole], [1, -pole], values - values[0])


def at_samples(values, delay):
    """`delay` is in samples, and of either sign."""
    return np.interp(np.arange(len(values)) - delay, np.arange(len(values)), values)


def over_steps(values, delay, glide):
    """Over the step that ends at each sample."""
    return (1 - glide / 2) * at_samples(values, delay + 1) + glide / 2 * at_samples(values, delay)
