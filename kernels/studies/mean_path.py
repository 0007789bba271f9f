"""Adam's mean path beside its associated ODE, on the lag x′ = offset + a x + b u."""

from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from thetahat.kernels.averaging import AssociatedOde
from thetahat.kernels.estimator import Estimator
from thetahat.kernels.studies import Tick
from thetahat.kernels.studies.cruise import SIGN_SIGN

SETTINGS: dict[str, dict[str, float]] = {"standard": {}, "sign-sign": SIGN_SIGN}
START, TRUTH = (0.3, -2.0, 0.5), (0.0, -1.0, 1.5)
_PERIOD, _NOISE, _DURATION = 0.2, 0.2, 4.0
_AVERAGED, _POINTS = 100_000, 20


class MeanPath(NamedTuple):
    """The mean of Adam's runs and the ODE's solution, at the same times τ."""

    names: list[str]
    tau: np.ndarray
    mean: np.ndarray  # (points, parameters), like `ode`
    ode: np.ndarray
    loss: np.ndarray  # along the ODE

    @property
    def gap(self) -> float:
        """The largest distance between the two paths, as a share of the way from the start to the truth."""
        return np.linalg.norm(self.mean - self.ode, axis=1).max() / np.linalg.norm(np.subtract(START, TRUTH))


def lag_spec(alpha: float, moments: dict[str, float]) -> dict[str, Any]:
    """A literal spec for the lag, under Adam with this step. `moments` overrides Adam's other keys."""
    model = {"kind": "polynomial", "degree": 1, "initial": START}
    learner = {"kind": "adam", "alpha": alpha} | moments
    return {"inputs": ["u"], "outputs": ["x"], "dt": _PERIOD, "literal": True, "model": model, "learner": learner}


def lag_record(seed: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The input and the noisy output of `count` simulated samples of the lag."""
    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, count)
    x = lfilter([0, _PERIOD * TRUTH[2]], [1, -1 - _PERIOD * TRUTH[1]], u)
    return u, x + _NOISE * random.standard_normal(count)


def mean_path(setting: str, runs: int, tick: Tick, alpha: float = 1e-4) -> MeanPath:
    """Averages `runs` runs of one of the SETTINGS, and solves the ODE from the same start."""
    spec, stride = lag_spec(alpha, SETTINGS[setting]), round(_DURATION / alpha / _POINTS)
    total = np.zeros((_POINTS + 1, len(START)))
    for seed in range(runs):
        estimator = Estimator(spec | {"diagnostics": False})
        u, y = (signal.reshape(_POINTS, stride) for signal in lag_record(1 + seed, _POINTS * stride))
        for point in range(_POINTS + 1):
            total[point] += estimator.theta
            estimator.update(u[point : point + 1].ravel(), y[point : point + 1].ravel())
        tick(y.size)
    ode, tau = AssociatedOde(spec, *lag_record(0, _AVERAGED), settle=100), alpha * stride * np.arange(_POINTS + 1)
    path = ode.path(START, tau)
    return MeanPath(Estimator(spec).parameter_names, tau, total / runs, path, np.array([ode.at(p).loss for p in path]))
