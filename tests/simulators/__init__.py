"""Vehicles and cells with known parameters, as a logger would record them. Nothing here imports the product."""

from typing import NamedTuple

import numpy as np
from scipy import signal


class Log(NamedTuple):
    t: np.ndarray
    signals: dict[str, np.ndarray]
    truth: dict[str, float]
    #: What the plant did, and no sensor saw.
    hidden: dict[str, np.ndarray]


def wander(random, count, memory, smooth=0.0):
    """Noise of unit variance that forgets in `memory` samples, and has no corners shorter than `smooth`."""
    lead = int(5 * (memory + smooth))
    values = random.standard_normal(count + lead)
    poles = np.exp(-1 / np.array([memory, smooth or 1e-3]))
    first, second = poles
    variance = (1 + first * second) / ((1 - first**2) * (1 - second**2) * (1 - first * second))
    return signal.lfilter([variance**-0.5], np.poly(poles), values)[lead:]


def levels(random, count, hold, low, high):
    """Steps that last from a third of `hold` samples to five thirds."""
    lengths = random.integers(hold // 3 + 1, 5 * hold // 3 + 2, 3 * count // hold + 3)
    return np.repeat(random.uniform(low, high, len(lengths)), lengths)[:count]
