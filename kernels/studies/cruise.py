"""The Monte Carlo study of Wigren, Zhang and Mattsson: 8 tanh units learn the car v′ = u − c v² − w.

They give the period, the noises, the network and the step sizes. The drag c, the input and the length are our choice.
Nor do they say whether the signals were scaled, so the study runs both ways.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from thetahat.kernels.estimator import Estimator
from thetahat.kernels.studies import Tick

PERIOD, SPEED_NOISE, DISTURBANCE = 0.1, 0.1, 0.01
DRAG, CRUISE_SPEED = 1 / 1200, 20.0
# About the spreads of the input and of the speed.
_INPUT_SCALE, _SPEED_SCALE = 0.23, 2.5
_TEST_SAMPLES, _START_SAMPLES = 3000, 20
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
    example: np.ndarray  # the first run's free run


class CruiseStudy(NamedTuple):
    samples: np.ndarray  # at which each point of a learning curve ends
    true_example: np.ndarray
    baseline: float  # the median free-run error of a model that always says CRUISE_SPEED
    outcomes: list[Outcome]


def drive(seed: int, count: int, disturbance: float = DISTURBANCE) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, which is filtered uniform noise; the measured speed; and the true speed."""
    random = np.random.default_rng(seed)
    u = DRAG * CRUISE_SPEED**2 + lfilter([0.08], [1, -0.98], random.uniform(-1, 1, count))
    speed, speeds = CRUISE_SPEED, []
    for pull in (u - disturbance * random.standard_normal(count)).tolist():
        speeds.append(speed)
        speed += PERIOD * (pull - DRAG * (speed + 0.5 * PERIOD * (pull - DRAG * speed * speed)) ** 2)
    return u, np.array(speeds) + SPEED_NOISE * random.standard_normal(count), np.array(speeds)


def _run(setting: Setting, seed: int, record: Any, test: Any, edges: np.ndarray) -> tuple[Any, ...]:
    spec = {"inputs": ["u"], "outputs": ["v"], "dt": PERIOD, "model": {"kind": "neural", "hidden": [8], "seed": seed}}
    estimator = Estimator(spec | ({"literal": True, "learner": setting.learner} if setting.learner else {}))
    u_centre, u_scale, centre, scale = (
        (DRAG * CRUISE_SPEED**2, _INPUT_SCALE, CRUISE_SPEED, _SPEED_SCALE) if setting.scaled else (0, 1, 0, 1)
    )
    (u, y, true), (fresh, _, fresh_true) = record, test
    squares = (centre + scale * estimator.update((u - u_centre) / u_scale, (y - centre) / scale) - true) ** 2
    learning = np.sqrt(np.add.reduceat(squares, edges[:-1]) / np.diff(edges))
    start = (fresh_true[:_START_SAMPLES] - centre) / scale
    free = centre + scale * estimator.simulate((fresh - u_centre) / u_scale, start)[:, 0]
    error, asymmetry = np.sqrt(np.mean((free - fresh_true) ** 2)), estimator.diagnostics().excitation.asymmetry
    lost = estimator.estimate().status == "invalid" or max(learning[-1], error) > 10 * _SPEED_SCALE
    return learning, error, lost, np.nan if asymmetry is None else asymmetry, free


def cruise_study(runs: int, samples: int, tick: Tick) -> CruiseStudy:
    edges = np.geomspace(100, samples, _POINTS + 1).round().astype(int)
    results: list[list[tuple[Any, ...]]] = [[] for _ in SETTINGS]
    tests = [drive(runs + seed, _TEST_SAMPLES, disturbance=0.0) for seed in range(runs)]
    for seed, test in enumerate(tests):
        record = drive(seed, samples)
        for setting, found in zip(SETTINGS, results, strict=True):
            found.append(_run(setting, seed, record, test, edges))
            tick(samples)
    outcomes = []
    for setting, found in zip(SETTINGS, results, strict=True):
        learning, error, lost, asymmetry, free = map(np.array, zip(*found, strict=True))
        outcomes.append(Outcome(setting, learning, error, lost, asymmetry, free[0]))
    baseline = np.median([np.sqrt(np.mean((true - CRUISE_SPEED) ** 2)) for *_, true in tests])
    return CruiseStudy(edges[1:], tests[0][2], float(baseline), outcomes)
