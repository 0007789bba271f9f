import json

import numpy as np
import pytest

from tests.datasets import dataset_path, read_columns
from thetahat.kernels import Estimator


def regression(width, outputs=1, **changes):
    names = {"inputs": [f"u{i}" for i in range(width)], "outputs": [f"y{j}" for j in range(outputs)]}
    return Estimator(names | {"model": {"kind": "regression"}} | changes)


def data(width, count=600, outputs=1):
    random = np.random.default_rng(width)
    u = random.standard_normal((count, width)) * np.geomspace(1e-3, 1e3, width) + 1
    return u, u @ random.standard_normal((width, outputs)) + 5 + random.standard_normal((count, outputs))


@pytest.mark.parametrize("width", [1, 3, 4, 8, 21, 64])
def test_it_equals_batch_least_squares(width):
    (u, y), estimator = data(width), regression(width)
    estimator.update(u, y)
    regressors = np.c_[u, np.ones(len(u))]
    theta, square = np.linalg.lstsq(regressors, y[:, 0])[:2]
    std = np.sqrt(square / (len(u) - width - 1)) * np.linalg.norm(np.linalg.pinv(regressors), axis=1)
    np.testing.assert_allclose(estimator.theta, theta, rtol=1e-7)
    assert np.median(estimator.std / std) == pytest.approx(1, rel=1e-6)


def test_each_output_gets_its_own_coefficients():
    (u, y), estimator = data(3, outputs=2), regression(3, outputs=2)
    estimator.update(u, y * [1, 1000])
    theta = np.linalg.lstsq(np.c_[u, np.ones(len(u))], y * [1, 1000])[0].T.ravel()
    assert estimator.parameter_names[3:5] == ["y0.offset", "y1.u0"]
    assert np.all(np.abs(estimator.theta - theta) < estimator.std)


@pytest.mark.parametrize("name", ["Norris", "Pontius", "Longley"])
def test_nist_certified_values_to_nine_digits(name):
    certified, table = (
        json.loads(dataset_path("nist/certified.json").read_text())[name],
        read_columns(f"nist/{name}.csv"),
    )
    powers = range(1, len(certified["terms"]))
    u = np.transpose([table[f"x{k}"] if name == "Longley" else table["x"] ** k for k in powers])
    estimator = regression(len(powers))
    estimator.update(u, table["y"])
    np.testing.assert_allclose(np.roll(estimator.theta, 1), certified["estimate"], rtol=1e-9)
    np.testing.assert_allclose(np.roll(estimator.std, 1), certified["std_dev"], rtol=1e-9)


@pytest.mark.parametrize("literal", [True, False])
def test_forgetting_equals_its_covariance_form(literal):
    random = np.random.default_rng(0)
    u, y = random.standard_normal((200, 3)), random.standard_normal(200)
    estimator = regression(3, literal=literal, learner={"kind": "rls", "forgetting": 0.9, "initial_covariance": 10})
    theta, covariance, predictions = np.zeros(4), 10 * np.eye(4), []
    for phi, measured in zip(np.c_[u, np.ones(200)], y, strict=True):
        predictions.append(phi @ theta)
        covariance = covariance / 0.9 if literal else covariance + _directional(covariance, phi)
        gain = covariance @ phi / (1 + phi @ covariance @ phi)
        theta, covariance = theta + gain * (measured - phi @ theta), covariance - np.outer(gain, phi @ covariance)
    np.testing.assert_allclose(estimator.update(u, y), predictions, atol=1e-9)


def _directional(covariance, phi):
    spread = covariance @ phi
    return (1 / 0.9 - 1) * np.outer(spread, spread) / (phi @ spread)


def test_memory_in_seconds_is_forgetting():
    u, y = data(2)
    by_time = regression(2, dt=0.1, learner={"kind": "rls", "memory": 5.0})
    by_factor = regression(2, dt=0.1, learner={"kind": "rls", "forgetting": np.exp(-0.02)})
    np.testing.assert_allclose(by_time.update(u, y), by_factor.update(u, y), rtol=1e-9)


@pytest.mark.parametrize(("nb", "expected"), [(2, [-1.79, 0.97, 0.42, -0.48]), (3, [-1.81, 1.06, 0.38, -0.27, 0.26])])
def test_the_arx_reference_of_px4(nb, expected):
    model, learner = {"kind": "arx", "na": 2, "nb": nb, "offset": False}, {"kind": "rls", "initial_covariance": 1e4}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "literal": True, "model": model, "learner": learner})
    estimator.update([1, 3, 5, 7][: nb + 1], [2, 4, 6, 8][: nb + 1])
    assert estimator.theta == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("width", [1, 4, 7, 8])
def test_predictions_made_without_theta_are_those_of_theta(width):
    (u, y), estimator = data(width, count=300), regression(width)
    y[::7] = np.nan
    estimator.update(u[:20], y[:20])
    for inputs, outputs in zip(u[20:], y[20:], strict=True):
        expected = estimator.theta @ np.r_[inputs, 1]
        assert estimator.update(inputs, outputs)[0] == pytest.approx(expected, rel=1e-9, abs=1e-9)


def test_a_wide_row_is_screened_the_same_in_a_block_as_alone():
    (u, y), whole, alone = data(9), regression(9), regression(9)
    faults = np.random.default_rng(0).integers(0, u.size, 60)
    u.flat[faults] = np.resize([np.nan, 1e35, 1e9, np.inf], len(faults))
    predictions = [alone.update(inputs, outputs) for inputs, outputs in zip(u, y, strict=True)]
    assert whole.update(u, y).tolist() == np.array(predictions).tolist()
    assert whole.to_bytes() == alone.to_bytes()
    assert whole.diagnostics().counts.missing_inputs == np.isnan(u).sum()
