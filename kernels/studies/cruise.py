"""The Monte Carlo study of Wigren, Zhang and Mattsson: 8 tanh units learn the car v′ = u − c v² − w.

They give the period, the noises, the network and the step sizes. The drag c, the input and the length are our choice.
The result depends much on c, and on whether the signals are scaled, which they do not say. So we vary both.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from thetahat.kernels.estimator import Estimator
from thetahat.kernels.studies import Tick

PERIOD, SPEED_NOISE, DISTURBANCE = 0.1, 0.1, 0.01
# Per metre: of a plant that settles quickly, and of a road vehicle.
DRAGS = (1 / 100, 1 / 1200)
CRUISE_SPEED, _SPEED_SPREAD, _INPUT_TIME_CONSTANT = 20.0, 3.0, 5.0
_TEST_SAMPLES, _START_SAMPLES = 6000, 20
_POINTS = 40
SIGN_SIGN = {"beta1": 0.0, "beta2": 0.0, "epsilon": 0.0}


class Setting(NamedTuple):
    name: str
    learner: dict[str, Any] | None  # None for the defaults, outside `literal`
    scaled: bool


SETTINGS = (
    *(
        Setting(f"{name}, α = {alpha:g}", {"kind": "adam", "alpha": alpha} | moments, scaled)
        for scaled in (True, False)
        for alpha in (1e-3, 1e-4)
        for name, moments in (("standard", {}), ("sign-sign", SIGN_SIGN))
    ),
    Setting("thetahat's default learner", None, False),
)


class Outcome(NamedTuple):
    """Errors are RMS, in m/s, against the true speed."""

    setting: Setting
    learning: np.ndarray  # (runs, points): of the predictions while learning
    free_run: np.ndarray  # (runs,): on fresh inputs, with θ frozen
    diverged: np.ndarray  # (runs,)
    asymmetry: np.ndarray  # (runs,); NaN unless sign-sign
    example: np.ndarray  # the median run's free run


class CruiseStudy(NamedTuple):
    drag: float
    samples: np.ndarray  # at which each point of a learning curve ends
    true_example: np.ndarray
    outcomes: list[Outcome]


class Record(NamedTuple):
    u: np.ndarray
    measured: np.ndarray
    true: np.ndarray


def time_constant(drag: float) -> float:
    """In seconds, at the cruising speed."""
    return 1 / (2 * drag * CRUISE_SPEED)


def _input_spread(drag: float) -> float:
    """The std at which the input, low-passed by the car, moves the speed by _SPEED_SPREAD."""
    lag = time_constant(drag)
    return _SPEED_SPREAD / lag * math.sqrt(1 + lag / _INPUT_TIME_CONSTANT)


def drive(drag: float, seed: int, count: int, disturbance: float = DISTURBANCE) -> Record:
    """The input is filtered uniform noise, about the pull that holds the cruising speed."""
    random, pole = np.random.default_rng(seed), 1 - PERIOD / _INPUT_TIME_CONSTANT
    filtered = lfilter([math.sqrt(3 * (1 - pole**2))], [1, -pole], random.uniform(-1, 1, count))
    u, speed, speeds = drag * CRUISE_SPEED**2 + _input_spread(drag) * filtered, CRUISE_SPEED, []
    for pull in (u - disturbance * random.standard_normal(count)).tolist():
        speeds.append(speed)
        middle = speed + 0.5 * PERIOD * (pull - drag * speed * abs(speed))
        speed += PERIOD * (pull - drag * middle * abs(middle))
    return Record(u, np.array(speeds) + SPEED_NOISE * random.standard_normal(count), np.array(speeds))


def _run(drag: float, setting: Setting, seed: int, record: Record, test: Record, edges: np.ndarray) -> tuple[Any, ...]:
    spec = {"inputs": ["u"], "outputs": ["v"], "dt": PERIOD, "model": {"kind": "neural", "hidden": [8], "seed": seed}}
    estimator = Estimator(spec | ({"literal": True, "learner": setting.learner} if setting.learner else {}))
    u_centre, u_scale = (drag * CRUISE_SPEED**2, _input_spread(drag)) if setting.scaled else (0, 1)
    centre, scale = (CRUISE_SPEED, _SPEED_SPREAD) if setting.scaled else (0, 1)
    predicted = centre + scale * estimator.update((record.u - u_centre) / u_scale, (record.measured - centre) / scale)
    learning = np.sqrt(np.add.reduceat((predicted - record.true) ** 2, edges[:-1]) / np.diff(edges))
    start = (test.true[:_START_SAMPLES] - centre) / scale
    free = centre + scale * estimator.simulate((test.u - u_centre) / u_scale, start)[:, 0]
    error, asymmetry = np.sqrt(np.mean((free - test.true) ** 2)), estimator.diagnostics().excitation.asymmetry
    lost = estimator.estimate().status == "invalid" or max(learning[-1], error) > CRUISE_SPEED
    return learning, error, lost, np.nan if asymmetry is None else asymmetry, free


def cruise_study(drag: float, runs: int, samples: int, tick: Tick) -> CruiseStudy:
    edges = np.geomspace(100, samples, _POINTS + 1).round().astype(int)
    results: list[list[tuple[Any, ...]]] = [[] for _ in SETTINGS]
    test = drive(drag, 0, _TEST_SAMPLES, disturbance=0.0)
    for seed in range(1, runs + 1):
        record = drive(drag, seed, samples)
        for setting, found in zip(SETTINGS, results, strict=True):
            found.append(_run(drag, setting, seed, record, test, edges))
            tick(samples)
    outcomes = []
    for setting, found in zip(SETTINGS, results, strict=True):
        learning, error, lost, asymmetry, free = map(np.array, zip(*found, strict=True))
        outcomes.append(Outcome(setting, learning, error, lost, asymmetry, free[np.argsort(error)[runs // 2]]))
    return CruiseStudy(drag, edges[1:], test.true, outcomes)
