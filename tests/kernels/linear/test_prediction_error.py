"""The fits' kernels and the live model, against the predictor written out in NumPy."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.reference.state_space import innovations
from thetahat.kernels import Estimator
from thetahat.kernels.linear.filters import laguerre
from thetahat.kernels.linear.prediction_error import Fit, System
from thetahat.kernels.linear.record import record_of


def test_laguerres_basis_is_a_lag_and_then_all_pass_filters():
    signal, states = np.r_[0.0, np.random.default_rng(0).standard_normal(200)], np.empty((201, 3))
    laguerre(signal[:, None].copy(), 0.6, states)
    expected = lfilter([0, 0.8], [1, -0.6], signal)
    for column in states.T:
        assert column == pytest.approx(expected)
        expected = lfilter([-0.6, 1], [1, -0.6], expected)


@pytest.mark.parametrize(("split", "curved"), [(4, []), (2, []), (3, [0, 3])])
def test_the_sums_are_those_of_finite_differences(split, curved):
    random = np.random.default_rng(split)
    rows = np.c_[random.standard_normal((90, 4)), np.ones((90, 2))]
    rows[[20, 41], [2, 3]] = np.nan
    record, matrix = record_of(rows, np.arange(2), 2, 1.0), 0.2 * random.standard_normal((6, 9))
    matrix[4:, 7:] = matrix[:split, split:4] = matrix[split:4, :split] = 0.0
    curves = {signal: 0.05 * random.standard_normal(9) for signal in curved}
    system, start = System(matrix, 4, (0, 2), (False, True), split, split == 4, curves), random.standard_normal(4)
    fit = Fit(record, system, start[None], np.ones(2))

    def errors(step):
        moved = system.moved(fit.free, step[:-4])
        v, y = record.lagged((0, 2))[0][2:], record.stretches[0].y[2:]
        return innovations(*moved.parts, split, moved.curves, v, y, start + step[-4:]).ravel()

    steps = 1e-6 * np.eye(fit.size + 4)
    slopes = np.transpose([(errors(-step) - errors(step)) / 2e-6 for step in steps])
    prior = np.r_[np.zeros(fit.size - 9 * len(curved)), np.full(9 * len(curved), 25.0), np.zeros(4)]
    assert fit.innovations[0][2:].ravel() == pytest.approx(errors(0 * steps[0]), abs=1e-12)
    assert fit.curvature == pytest.approx(slopes.T @ slopes + np.diag(prior), abs=1e-5)


@pytest.mark.parametrize("curved", [False, True])
def test_the_live_model_predicts_as_its_export_says(curved):
    random = np.random.default_rng(0)
    u = random.standard_normal(1500)
    y = lfilter([0, 0, 0.3], [1, -0.7], np.tanh(u) if curved else u) + lfilter([0.01], [1, -0.8], u[::-1])
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "model": {"kind": "linear", "curves": curved}})
    estimator.update(u[:1200], y[:1200])
    export, state = estimator.export(), estimator._engine.state
    scaling, n = export.scaling, state.states - 1
    M, lag = np.reshape(scaling["matrix"], (n + 1, -1)), int(scaling["lags"][0])
    v = np.c_[(np.roll(u, lag) - scaling["input_centre"]) * scaling["input_gain"], np.ones(1500)]
    scaled = (y[:, None] - scaling["output_centre"]) / scaling["output_scale"]
    curves = dict(enumerate(np.reshape(export.theta[-18:], (2, 9)))) if curved else {}
    parts = M[:n, :n], M[:n, n : n + 2], M[:n, n + 2 :], M[n:, :n], M[n:, n : n + 2]
    errors = innovations(*parts, state.state_space.split, curves, v, scaled, np.zeros(n))[1300:, 0]
    # Each reading moves θ a little, so the stream is followed by a model that no longer learns.
    predictions = estimator.update(u[1200:], y[1200:], learn=False)[100:]
    assert np.median(np.abs(y[1300:] - predictions - errors * scaling["output_scale"])) < 1e-6
