"""A flawed log for each seed, of a plant, an excitation, a noise level and flaws that are all drawn by chance.

Most of these flaws have another shape than the terms that correct them. A plant runs at ten steps a sample.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import signal

_FINE, _SETTLING = 10, 400


class Family(NamedTuple):
    inputs: dict[str, tuple[float, float]]  # with their ranges
    states: dict[str, str]
    outputs: dict[str, str]
    parameters: dict[str, float]
    dt: float
    dwell: int  # the usual samples between an input's steps
    start: float = 0.0


FAMILIES = {
    "lag": Family({"u": (-1, 3)}, {"x": "(gain*u - x)/tau"}, {"y": "x"}, {"gain": 2, "tau": 1.5}, 0.1, 30),
    "tank": Family(
        {"q": (0.2, 0.8)}, {"h": "(q - outlet*sqrt(h))/area"}, {"y": "h"}, {"area": 2, "outlet": 0.4}, 0.5, 40, 1.5
    ),
    "spring": Family(
        {"f": (-10, 10)}, {"x": "v", "v": "(f - k*x - c*v)/m"}, {"y": "x"}, {"m": 2, "k": 80, "c": 6}, 0.02, 25
    ),
    "pendulum": Family(
        {"torque": (-2, 2)},
        {"a": "w", "w": "(torque - weight*sin(a) - friction*w)/inertia"},
        {"y": "a", "rate": "w"},
        {"inertia": 0.3, "weight": 6, "friction": 0.8},
        0.02,
        40,
    ),
    "boat": Family(
        {"thrust": (100, 900)},
        {"v": "(thrust - drag*v*abs(v))/mass"},
        {"y": "v"},
        {"mass": 700, "drag": 30},
        0.1,
        60,
        4,
    ),
    "room": Family(
        {"power": (0, 2000), "outside": (-5, 15)},
        {"t": "(power - loss*(t - outside))/capacity"},
        {"y": "t"},
        {"loss": 70, "capacity": 2e5},
        60,
        50,
        20,
    ),
    "circuit": Family(
        {"i": (-5, 5)},
        {"v": "(r1*i - v)/tau"},
        {"y": "v + r0*i"},
        {"r0": 0.05, "r1": 0.08, "tau": 20},
        1,
        25,
    ),
    "servo": Family(
        {"volts": (-12, 12)},
        {"i": "(volts - r*i - k*w)/0.01", "w": "(k*i - b*w)/j"},
        {"y": "w", "current": "i"},
        {"r": 2, "k": 0.1, "j": 2e-4, "b": 2e-3},
        0.001,
        50,
    ),
    "pump": Family({"speed": (1, 3), "flow": (0, 4)}, {}, {"y": "a*speed**2 - b*flow**2"}, {"a": 5, "b": 0.6}, 0.5, 15),
    "scale": Family(
        {"p": (0, 10), "q": (-3, 3)}, {}, {"y": "offset + a*p - b*q"}, {"offset": 8, "a": 2, "b": 1.5}, 1, 15
    ),
}

FLAWS = (
    *("clean", "delay", "logged late", "actuator lag", "rate limit", "gliding input", "slowly logged input"),
    *("rounded input", "noisy input", "coloured input noise", "input spikes", "moving average", "second-order sensor"),
    *("rounded output", "output spikes", "dropouts", "bursts missing", "heavy tails", "coloured noise", "hum"),
    *("slow load", "periodic load", "stepping offset", "drifting sensor"),
)


class Log(NamedTuple):
    family: str
    flaws: tuple[str, ...]
    spec: dict
    truth: dict[str, float]
    u: np.ndarray
    y: np.ndarray


@cache
def _simulator(name):
    family = FAMILIES[name]
    arguments = zip((family.states, family.inputs, family.parameters), ("X", "U", "P"), strict=True)
    unpack = "".join(f"    {each} = {array}[{i}]\n" for names, array in arguments for i, each in enumerate(names))
    scope = {"np": np, "sqrt": njit(lambda x: math.sqrt(max(x, 0.0))), "sin": math.sin}
    for function, formulas in (("rates", family.states.values() or ["0.0"]), ("outputs", family.outputs.values())):
        exec(f"def {function}(X, U, P):\n{unpack}    return np.array([{', '.join(formulas)}])", scope)
    rates, outputs = njit(scope["rates"]), njit(scope["outputs"])

    @njit
    def simulate(x, u, theta, step, y):
        for k in range(len(u)):
            y[k] = outputs(x, u[k], theta)
            x = x + step * rates(x + 0.5 * step * rates(x, u[k], theta), u[k], theta)

    return simulate


def _slow(random, count, memory):
    pole = math.exp(-1 / memory)
    return signal.lfilter([math.sqrt(1 - pole**2)], [1, -pole], random.normal(size=count + 5000))[-count:]


def _levels(random, count, dwell):
    return np.repeat(random.uniform(-1, 1, count), random.integers(dwell // 4 + 1, 2 * dwell, count))[:count]


def _filtered(numerator, denominator, values):
    return values[0] + signal.lfilter(numerator, denominator, values - values[0])


def _lagged(values, samples, order=1):
    pole = math.exp(-1 / samples)
    return _filtered([(1 - pole) ** order], np.poly([pole] * order), values)


def _later(values, rows):
    return np.r_[np.full(rows, values[0]), values[: len(values) - rows]]


def _excitation(random, count, dwell, shape):
    if shape == "steps":
        return _levels(random, count, dwell)
    if shape == "eased steps":
        return _lagged(_levels(random, count, dwell), random.uniform(1.5, 4))
    return np.tanh(0.7 * _lagged(_slow(random, count, dwell), 3))


@njit
def _rate_limited(values, most):
    result = values.copy()
    for k in range(1, len(values)):
        result[k] = result[k - 1] + min(max(values[k] - result[k - 1], -most), most)
    return result


def _felt(random, u, flaws):
    fine, count, spread = np.repeat(u, _FINE), len(u), u.std()
    if "gliding input" in flaws:
        fine = np.interp(np.arange(len(fine)) / _FINE, np.arange(count), u)
    if "delay" in flaws:
        fine = _later(fine, random.integers(5, 80))
    if "actuator lag" in flaws:
        fine = _lagged(fine, _FINE * random.uniform(0.7, 4))
    if "rate limit" in flaws:
        fine = _rate_limited(fine, spread / _FINE * random.uniform(0.3, 0.8))
    if "slow load" in flaws:
        fine = fine + spread * random.uniform(0.05, 0.3) * np.repeat(_slow(random, count, 300), _FINE)
    if "periodic load" in flaws:
        turns = np.arange(len(fine)) / _FINE / random.uniform(60, 500) + random.random()
        fine = fine + spread * random.uniform(0.1, 0.3) * np.sin(2 * np.pi * turns)
    return fine


def _logged(random, u, flaws):
    count, spread = len(u), u.std()
    if "logged late" in flaws:
        u = _later(u, random.integers(1, 5))
    if "slowly logged input" in flaws:
        every = random.integers(2, 6)
        u = np.repeat(u[::every], every)[:count]
    if "noisy input" in flaws:
        u = u + spread * random.uniform(0.05, 0.2) * random.normal(size=count)
    if "coloured input noise" in flaws:
        u = u + spread * random.uniform(0.05, 0.15) * _slow(random, count, random.uniform(1, 3))
    if "rounded input" in flaws:
        step = spread * random.uniform(0.1, 0.5)
        u = step * np.round(u / step)
    if "input spikes" in flaws:
        spikes = random.normal(0, 5 * spread, count) * (random.random(count) < random.uniform(0.002, 0.01))
        u = u + signal.lfilter(np.ones(random.integers(1, 3)), 1, spikes)
    return u


def _sensed(random, fine, level, flaws):
    if "second-order sensor" in flaws:
        fine = _lagged(fine, _FINE * random.uniform(0.7, 2.5), order=2)
    y = fine[::_FINE]
    count, spread = len(y), y[_SETTLING:].std()
    if "moving average" in flaws:
        width = random.integers(2, 9)
        y = _filtered(np.ones(width) / width, 1, y)
    noise = random.standard_t(3, count) if "heavy tails" in flaws else random.normal(size=count)
    if "coloured noise" in flaws:
        noise = signal.lfilter(np.linspace(1, 0.2, random.integers(3, 12)), 1, noise)
    y = y + level * spread * noise
    if "hum" in flaws:
        y += 3 * level * spread * np.sin(np.arange(count) * random.uniform(0.3, 2.5))
    if "stepping offset" in flaws:
        y += spread * random.uniform(0.05, 0.2) * _levels(random, count, 300)
    if "drifting sensor" in flaws:
        y += spread * random.uniform(0.1, 0.3) * _slow(random, count, 1000)
    if "rounded output" in flaws:
        step = spread * random.uniform(0.05, 0.3)
        y = step * np.round(y / step)
    if "output spikes" in flaws:
        y += random.normal(0, 3 * spread, count) * (random.random(count) < 0.01)
    if "dropouts" in flaws:
        y[random.random(count) < random.uniform(0.01, 0.1)] = random.choice([0.0, -1.0, -999.0])
    if "bursts missing" in flaws:
        y[np.convolve(random.random(count) < 0.005, np.ones(20), "same") > 0] = np.nan
    return y


def _spec(random, family, truth):
    spec = {"inputs": list(family.inputs), "outputs": list(family.outputs), "dt": family.dt}
    guesses = {name: {"initial": value * 1.6 ** random.uniform(-1, 1)} for name, value in truth.items()}
    model = {"kind": "equations", "states": family.states, "outputs": family.outputs, "parameters": guesses}
    return spec | {"model": model}


def drawn_log(seed):
    """The seed picks the first flaw in turn. One log in three has up to two more. They befall one input and output."""
    random = np.random.default_rng(seed)
    name = str(random.choice(list(FAMILIES)))
    family, flaws = FAMILIES[name], {FLAWS[seed % len(FLAWS)]}
    if flaws != {"clean"} and random.random() < 1 / 3:
        flaws |= set(random.choice(FLAWS[1:], 2).tolist())
    truth = {key: value * 1.4 ** random.uniform(-1, 1) for key, value in family.parameters.items()}
    count, shape = _SETTLING + random.integers(3000, 10_000), random.choice(["steps", "eased steps", "wandering"])
    u = np.column_stack(
        [np.interp(_excitation(random, count, family.dwell, shape), [-1, 1], span) for span in family.inputs.values()]
    )
    felt, fine = np.repeat(u, _FINE, axis=0), np.empty((_FINE * count, len(family.outputs)))
    felt[:, 0] = _felt(random, u[:, 0], flaws)
    start = np.full(max(len(family.states), 1), float(family.start))
    _simulator(name)(start, felt, np.array(list(truth.values())), family.dt / _FINE, fine)
    level = 0.01 * 8 ** random.random()
    y = np.column_stack([_sensed(random, each, level, () if j else flaws) for j, each in enumerate(fine.T)])
    u[:, 0] = _logged(random, u[:, 0], flaws)
    spec = _spec(random, family, truth)
    if name == "scale":
        spec["model"], truth = {"kind": "regression"}, {"offset": truth["offset"], "p": truth["a"], "q": -truth["b"]}
    return Log(f"{name}, {shape}", tuple(sorted(flaws)), spec, truth, u[_SETTLING:], y[_SETTLING:])
