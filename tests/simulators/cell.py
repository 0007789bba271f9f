"""A cell with RC pairs, whose resistances rise as it empties and as it cools, under a driving cycle's current."""

import numpy as np
from scipy import integrate, signal

from tests.simulators import Log, levels, wander

CHARGES, VOLTS = [0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1], [3, 3.3, 3.42, 3.54, 3.67, 3.82, 4, 4.2]


def discharge(seed, pairs=1, seconds=7200):
    """From 90% to about 25%, at 1 Hz. The open-circuit voltage strays from its table by a few millivolts."""
    random, t = np.random.default_rng(seed), np.arange(float(seconds))
    capacity, series = 2.5 * random.uniform(0.85, 1.15), random.uniform(0.02, 0.04)
    current = levels(random, seconds, 20, -2.5, 2.5)
    current += 0.65 * 3600 * capacity / seconds - current.mean()
    charge = 0.9 - np.r_[0, np.cumsum(current)[:-1]] / (3600 * capacity)
    temperature = random.uniform(10, 25) + integrate.cumulative_trapezoid(current**2, t, initial=0) / 2000
    scale = np.exp(0.025 * (25 - temperature)) * (1 + 0.3 * (0.5 - charge) + 0.8 * (0.5 - charge) ** 2)
    branches = [(random.uniform(0.01, 0.025), random.uniform(15, 40)), (0.008, 4.0)][:pairs]
    voltage = np.interp(charge, CHARGES, VOLTS) + 0.003 * wander(random, seconds, 1500, 200) - series * scale * current
    for resistance, lag in branches:
        voltage -= signal.lfilter([0, resistance * -np.expm1(-1 / lag)], [1, -np.exp(-1 / lag)], scale * current)
    signals = {
        "current": current + random.normal(0, 0.005, seconds),
        "voltage": voltage + random.normal(0, 0.001, seconds),
        "temperature": np.round(temperature, 1),
    }
    truth = {"capacity": capacity, "series_resistance": series, "temperature_coefficient": 0.025}
    truth |= dict(zip(("rc_resistance", "time_constant"), branches[0], strict=True))
    for resistance, lag in branches[1:]:
        truth |= {"fast_resistance": resistance, "fast_time_constant": lag}
    return Log(t, signals, truth, {"charge": charge})
