"""Simulated logs to try thetahat on. Each comes with the true values, to compare the estimates with."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from thetahat.clients.demo import car, fleet
from thetahat.clients.reading.source import Floats

CHARGES, VOLTS = (0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1), (3, 3.3, 3.42, 3.54, 3.67, 3.82, 4, 4.2)


class Log(NamedTuple):
    """Columns by their headings, and what is true of the plant, in words."""

    columns: dict[str, Floats]
    truth: str


def _drive(seed: int, mass: float, cruising: bool = False) -> Log:
    vehicle = car.Car(seed, cruising, fleet.DELAY)
    vehicle.mass = mass
    columns = dict(zip(("time (s)", "force (N)", "speed (m/s)"), vehicle.drive(6000), strict=True))
    return Log(
        columns, f"mass {mass:g} kg, drag {car.DRAG} kg/m, rolling {car.ROLLING}; the force acts {fleet.DELAY} s late"
    )


def _lagged(signal: Floats, time_constant: float) -> Floats:
    """A first-order lag at 1 Hz, of a signal that is held between its samples."""
    pole = np.exp(-1 / time_constant)
    return lfilter([0, 1 - pole], [1, -pole], signal)


def _discharge(seed: int, capacity: float, resistance: float) -> Log:
    random, t = np.random.default_rng(seed), np.arange(5400.0)
    current = np.repeat(random.uniform(-2, 2, len(t) // 20), 20)
    current += 0.65 * 3600 * capacity / len(t) - current.mean()
    charge = 0.9 - (np.cumsum(current) - current) / (3600 * capacity)
    voltage = np.interp(charge, CHARGES, VOLTS) - resistance * current - 0.015 * _lagged(current, 25)
    return Log(
        {"time (s)": t, "current (A)": current, "voltage (V)": voltage + random.normal(0, 0.002, len(t))},
        f"capacity {capacity} Ah, series resistance {resistance} ohm; the charge goes from 0.90 to {charge[-1]:.2f}",
    )


def _heating(seed: int) -> Log:
    random, t = np.random.default_rng(seed), np.arange(3600.0)
    gain, time_constant, dead_time = 0.6, 120, 15
    power = np.repeat(random.uniform(0, 100, len(t) // 150), 150)
    temperature = 20 + gain * _lagged(np.r_[np.zeros(dead_time), power[:-dead_time]], time_constant)
    return Log(
        {"time (s)": t, "power (%)": power, "temperature (°C)": temperature + random.normal(0, 0.2, len(t))},
        f"gain {gain} K/%, time constant {time_constant} s, dead time {dead_time} s",
    )


#: For each name, what its log holds, and what makes it from a seed.
LOGS: dict[str, tuple[str, Callable[[int], Log]]] = {
    "car": ("Ten minutes of a car that keeps changing speed", lambda seed: _drive(seed, car.MASS)),
    "loaded-car": ("The same car with a load", lambda seed: _drive(seed + 1, car.MASS + fleet.LOAD)),
    "cruise": ("The same car at one steady speed", lambda seed: _drive(seed, car.MASS, cruising=True)),
    "cell": ("A new lithium-ion cell under a varying load", lambda seed: _discharge(seed, 2.6, 0.025)),
    "aged-cell": ("The same cell, years later", lambda seed: _discharge(seed + 1, 2.1, 0.04)),
    "heater": ("An hour of steps in a heater's power", _heating),
}
