"""Praly's cases: of three white regressors, the last is steady, fades slowly, or dies out. There is no noise."""

from typing import NamedTuple

import numpy as np

from thetahat.kernels.estimator import Estimator
from thetahat.kernels.reports import Convergence

# The last regressor falls as k to the power of minus this, and π as its square. Σπ diverges up to 1/2.
CASES = {"steady": 0.0, "fading": 0.2, "dying": 1.0}
GAIN, SAMPLES = 0.3, 20_000
_TRUTH = np.array([1.0, -1.0, 1.0])


class Fading(NamedTuple):
    samples: np.ndarray
    error: np.ndarray  # as a share of the initial one
    reports: list[Convergence]


def fading_case(case: str) -> Fading:
    u = np.random.default_rng(0).standard_normal((SAMPLES, 3))
    u[:, 2] *= np.arange(1, SAMPLES + 1) ** -CASES[case]
    model, learner = {"kind": "regression", "offset": False}, {"kind": "gradient", "gain": GAIN}
    estimator = Estimator({"inputs": [*"abc"], "outputs": ["y"], "literal": True, "model": model, "learner": learner})
    ends, errors, reports = np.geomspace(10, SAMPLES, 60).round().astype(int), [], []
    for rows in np.split(u, ends[:-1]):
        estimator.update(rows, rows @ _TRUTH)
        errors.append(np.linalg.norm(estimator.theta - _TRUTH) / np.linalg.norm(_TRUTH))
        reports.append(estimator.diagnostics().excitation.convergence)
    return Fading(ends, np.array(errors), [report for report in reports if report])
