"""Four plants with known parameters, and the ways in which a log of them goes wrong.

A plant is simulated on a grid ten times finer than its samples, so delays and filters need not be whole samples.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal

SUBSTEPS = 10
_SETTLING = 300  # samples before the log starts
_NOISE = 0.03  # of each output's std


class Plant(NamedTuple):
    spec: dict
    truth: dict[str, float]
    ranges: list[tuple[float, float]]  # of the inputs
    dwell: int  # the most samples for which an input stands still
    respond: Callable  # (inputs on the fine grid, its step) -> outputs on that grid


class Log(NamedTuple):
    u: np.ndarray
    y: np.ndarray


def _equations(inputs, outputs, dt, states, guesses):
    model = {"kind": "equations", "states": states, "parameters": guesses}
    return {"inputs": inputs, "outputs": outputs, "dt": dt, "model": model}


def _linear(a, b, u, step):
    """The states of x′ = a x + b u, for one input that is held over each step."""
    system = signal.cont2discrete((np.array(a), np.array(b), np.eye(2), np.zeros((2, 1))), step)
    numerators, denominator = signal.ss2tf(*system[:4])
    return np.column_stack([signal.lfilter(numerator, denominator, u[:, 0]) for numerator in numerators])


def _tank(u, step):
    level, levels = 1.5, []
    for inflow in u[:, 0].tolist():
        levels.append(level)
        middle = level + 0.5 * step * (inflow - 0.35 * math.sqrt(level)) / 2.4
        level = max(level + step * (inflow - 0.35 * math.sqrt(max(middle, 0.0))) / 2.4, 0.01)
    return np.array(levels)[:, None]


def _spring(u, step):
    return _linear([[0, 1], [-90 / 2.5, -6 / 2.5]], [[0], [1 / 2.5]], u, step)[:, :1]


def _oven(u, step):
    return 20 + _linear([[-5 / 120, 5 / 120], [5 / 400, -(5 + 3) / 400]], [[1 / 120], [0]], u, step)


def _mixer(u, _):
    return 4 + u @ [[1.8], [-0.7]]


PLANTS = {
    "tank": Plant(
        _equations(
            ["inflow"], ["level"], 0.5, {"level": "(inflow - outlet*sqrt(level))/area"}, {"area": 1.6, "outlet": 0.5}
        ),
        {"area": 2.4, "outlet": 0.35},
        [(0.15, 0.75)],
        60,
        _tank,
    ),
    "spring": Plant(
        _equations(
            ["force"],
            ["position"],
            0.02,
            {"position": "speed", "speed": "(force - stiffness*position - damping*speed)/mass"},
            {"mass": 2.0, "stiffness": 120.0, "damping": 4.0},
        ),
        {"mass": 2.5, "stiffness": 90.0, "damping": 6.0},
        [(-10, 10)],
        40,
        _spring,
    ),
    "oven": Plant(
        _equations(
            ["power"],
            ["heater", "wall"],
            2.0,
            {
                "heater": "(power - contact*(heater - wall))/heater_capacity",
                "wall": "(contact*(heater - wall) - loss*(wall - 20))/wall_capacity",
            },
            {"heater_capacity": 170.0, "wall_capacity": 300.0, "contact": 3.5, "loss": 4.0},
        ),
        {"heater_capacity": 120.0, "wall_capacity": 400.0, "contact": 5.0, "loss": 3.0},
        [(0, 200)],
        80,
        _oven,
    ),
    "mixer": Plant(
        {"inputs": ["hot", "cold"], "outputs": ["mix"], "dt": 0.1, "model": {"kind": "regression"}},
        {"offset": 4.0, "hot": 1.8, "cold": -0.7},
        [(1, 5), (0, 6)],
        20,
        _mixer,
    ),
}

# Each befalls the first input or the first output.
_SINGLE = (
    *("fractional delay", "input logged late", "averaging sensor", "second-order sensor", "quantised input"),
    *("noisy input", "spike bursts", "dropouts", "periodic load", "stepping offset", "averaged noise"),
)
FLAWS = {
    "clean": (),
    **{flaw: (flaw,) for flaw in _SINGLE},
    "late, noisy, dropping": ("fractional delay", "noisy input", "dropouts"),
    "filtered, spiky, loaded": ("averaging sensor", "spike bursts", "periodic load"),
}
# In samples.
DELAY, LOGGED_LATE, AVERAGED, SENSOR_POLES = 2.6, 2, 5, 1.5
# As shares of the input's std, and of the samples.
INPUT_NOISE, DROPPED = 0.2, 0.02


def _levels(random, count, low, high, dwell):
    return np.repeat(random.uniform(low, high, count), random.integers(dwell // 8 + 1, dwell + 1, count))[:count]


def _later(values, rows):
    return np.r_[np.full(rows, values[0]), values[:-rows]]


def _filtered(numerator, denominator, values):
    return values[0] + signal.lfilter(numerator, denominator, values - values[0])


def _felt(random, u, flaws):
    felt = np.repeat(u, SUBSTEPS, axis=0)
    if "fractional delay" in flaws:
        felt[:, 0] = _later(felt[:, 0], round(DELAY * SUBSTEPS))
    if "periodic load" in flaws:
        turns = np.arange(len(felt)) / SUBSTEPS / random.uniform(150, 400) + random.random()
        felt[:, 0] += 0.25 * u[:, 0].std() * np.sin(2 * np.pi * turns)
    return felt


def _sensed(random, fine, flaws):
    if "second-order sensor" in flaws:
        pole = math.exp(-1 / (SENSOR_POLES * SUBSTEPS))
        fine[:, 0] = _filtered([(1 - pole) ** 2], np.poly([pole, pole]), fine[:, 0])
    y = fine[::SUBSTEPS].copy()
    spread = y[_SETTLING:].std(axis=0)
    noise = _NOISE * spread * random.standard_normal(y.shape)
    if "averaging sensor" in flaws:
        y[:, 0] = _filtered(np.ones(AVERAGED) / AVERAGED, 1, y[:, 0])
    if "averaged noise" in flaws:
        noise[:, 0] = signal.lfilter([1, 0.9, 0.7, 0.5, 0.3], 1, noise[:, 0])
    if "stepping offset" in flaws:
        y[:, 0] += spread[0] * _levels(random, len(y), -0.2, 0.2, 500)
    y += noise
    if "dropouts" in flaws:
        y[random.random(len(y)) < DROPPED, 0] = -1.0
    return y


def _logged(random, u, flaws):
    u, spread = u.copy(), u[:, 0].std()
    if "input logged late" in flaws:
        u[:, 0] = _later(u[:, 0], LOGGED_LATE)
    if "quantised input" in flaws:
        u[:, 0] = 0.5 * spread * np.round(u[:, 0] / (0.5 * spread))
    if "noisy input" in flaws:
        u[:, 0] += INPUT_NOISE * spread * random.standard_normal(len(u))
    if "spike bursts" in flaws:
        for start in np.flatnonzero(random.random(len(u)) < 0.006):
            u[start : start + random.integers(1, 4), 0] += spread * random.choice([-1, 1]) * random.uniform(4, 8)
    return u


def flawed_log(plant, flaw, seed, count=3000):
    """Of the plant and the flaw with these names. The log starts with the plant in motion."""
    plant, flaws, random = PLANTS[plant], FLAWS[flaw], np.random.default_rng(seed)
    u = np.column_stack([_levels(random, _SETTLING + count, *span, plant.dwell) for span in plant.ranges])
    y = _sensed(random, plant.respond(_felt(random, u, flaws), plant.spec["dt"] / SUBSTEPS), flaws)
    return Log(_logged(random, u, flaws)[_SETTLING:], y[_SETTLING:])
