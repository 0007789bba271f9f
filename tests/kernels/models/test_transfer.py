import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.records import RECORDS
from thetahat.kernels import Estimator

A, B1, B2, C, D, F2 = [1, -1.5, 0.7], [0, 1.0, 0.5], [0, 0, 0, -0.4], [1, 0.5], [1, -0.8], [1, -0.6]
ORDERS = {"nb": [2, 1], "nk": [1, 3]}
PLANTS = {
    "arx": ({"na": 2}, [A, A], ([1], A), [-1.5, 0.7, 1.0, 0.5, -0.4]),
    "armax": ({"na": 2, "nc": 1}, [A, A], (C, A), [-1.5, 0.7, 1.0, 0.5, -0.4, 0.5]),
    "oe": ({"nf": [2, 1]}, [A, F2], ([1], [1]), [1.0, 0.5, -0.4, -1.5, 0.7, -0.6]),
    "bj": ({"nf": [2, 1], "nc": 1, "nd": 1}, [A, F2], (C, D), [1.0, 0.5, -0.4, 0.5, -0.8, -1.5, 0.7, -0.6]),
}


def fitted(kind, seed, count=10_000, **changes):
    orders, denominators, noise, _ = PLANTS[kind]
    random = np.random.default_rng(seed)
    u = random.standard_normal((count, 2))
    y = lfilter(B1, denominators[0], u[:, 0]) + lfilter(B2, denominators[1], u[:, 1])
    y += lfilter(*noise, 0.2 * random.standard_normal(count))
    spec = {"inputs": ["p", "q"], "outputs": ["y"], "dt": 0.5, "model": {"kind": kind} | ORDERS | orders}
    estimator = Estimator(spec | changes)
    estimator.update(u, y)
    return estimator, u, y


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("learner", ["kalman", "rls"])
@pytest.mark.parametrize("kind", PLANTS)
def test_coefficients_come_in_matlabs_order_and_signs(kind, learner, seed):
    estimator = fitted(kind, seed, learner={"kind": learner})[0]
    assert estimator.theta[:-1] == pytest.approx(PLANTS[kind][3], abs=0.05)


def test_arx_is_least_squares_on_its_lags():
    estimator, u, y = fitted("arx", 0, count=500, literal=True, learner={"kind": "rls", "initial_covariance": 1e12})

    def lagged(signal, lag):
        return np.r_[np.zeros(lag), signal[:-lag]]

    columns = [-lagged(y, 1), -lagged(y, 2), lagged(u[:, 0], 1), lagged(u[:, 0], 2), lagged(u[:, 1], 3), np.ones(500)]
    np.testing.assert_allclose(estimator.theta, np.linalg.lstsq(np.transpose(columns), y)[0], atol=1e-9)
    assert estimator.parameter_names == ["a1", "a2", "b1", "b2", "b3", "offset"]


def test_poles_gains_and_time_constants_are_derived():
    derived = fitted("oe", 0)[0].estimate().derived
    assert [abs(complex(*pole)) for pole in derived.poles] == pytest.approx([0.7**0.5, 0.7**0.5, 0.6], abs=0.01)
    assert derived.gain == pytest.approx({"p": 7.5, "q": -1.0}, rel=0.02)
    assert derived.time_constants[-1] == pytest.approx(-0.5 / np.log(0.6), rel=0.05)


@pytest.mark.parametrize("kind", PLANTS)
def test_a_free_run_follows_another_record(kind):
    estimator, (_, u, y) = fitted(kind, 0)[0], fitted(kind, 1, count=500)
    assert np.std((estimator.simulate(u[100:], y[100:130])[:, 0] - y[100:])[30:]) < 0.25 * y.std()


@pytest.mark.parametrize("learner", ["kalman", "rls"])
@pytest.mark.parametrize("kind", ["armax", "oe", "bj"])
def test_the_literal_recursions_converge_from_a_wide_start(kind, learner):
    misses = []
    for seed in range(8):
        u, e = np.random.default_rng(seed).standard_normal((2, 4000))
        noise = {"armax": ([1, 0.5], [1, -0.8]), "oe": ([1], [1]), "bj": ([1, 0.5], [1, -0.6])}[kind]
        estimator = Estimator(
            {"inputs": ["u"], "outputs": ["y"], "literal": True}
            | {"model": {"kind": kind, "offset": False}, "learner": {"kind": learner}}
        )
        estimator.update(u, lfilter([0, 1.0], [1, -0.8], u) + 0.3 * lfilter(*noise, e))
        truth = {"a1": -0.8, "b1": 1.0, "c1": 0.5, "d1": -0.6, "f1": -0.8}
        misses.append(np.abs(estimator.theta - [truth[name] for name in estimator.parameter_names]).max())
    # Without forgetting, a wild start fades only as 1/k.
    assert np.median(misses) < 0.05
    assert max(misses) < 0.25


def test_a_noise_model_is_kept_stable_and_a_wide_error_bar_is_not_trusted():
    record = RECORDS["Hair dryer (V)"]()
    model = {"kind": "bj", "nb": 2, "nc": 2, "nd": 2, "nf": 2, "nk": 3}
    estimator = Estimator(record.spec() | {"model": model})
    estimator.update(record.u, record.y)
    assert record.rmse(estimator.simulate(record.test_u, record.test_y[:10])) < 0.25 * record.test_y.std()
    for name, parameter in estimator.estimate().parameters.items():
        assert name[0] not in "cdf" or parameter.std < 0.2 or parameter.status != "trusted"
