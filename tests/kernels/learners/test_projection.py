import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import cruise_car, lag
from thetahat.kernels import Estimator


def trained(kind, u, y, order=1, /, **learner):
    model, learner = {"kind": kind, "order": order, "delay": 1}, {"kind": "adam"} | learner
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model, "learner": learner})
    estimator.update(u, y)
    return estimator


def largest_pole(kind, order, keep_stable):
    """The median at the operating point, while learning a plant with a pole at 1.1 that feedback holds."""
    random, plant = np.random.default_rng(0), np.poly([1.1, 0.3][:order])
    dither = random.uniform(-1, 1, 6000)
    y = lfilter([0, 1], plant + 0.3 * (np.arange(order + 1) == 1), dither)
    u, y = dither - 0.3 * y, y + 0.01 * random.standard_normal(6000)
    estimator, poles = trained(kind, u[:5000], y[:5000], order, keep_stable=keep_stable), []
    for rows in np.split(np.arange(5000, 6000), 20):
        estimator.update(u[rows], y[rows])
        poles.append(abs(np.linalg.eigvals(estimator.linearize().A)).max())
    return np.median(poles)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", ["neural", "polynomial"])
def test_data_that_pull_a_pole_out_of_the_unit_circle_do_not_get_it_there(kind, order):
    assert largest_pole(kind, order, True) < 1.02
    assert largest_pole(kind, order, False) > 1.05


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["neural", "polynomial"])
def test_default_adam_has_a_free_run_that_stays_near_the_data(kind, seed):
    (u, y, _), (fresh, _, true) = cruise_car(seed, 10_000), cruise_car(100 + seed, 2000)
    assert abs(trained(kind, u, y).simulate(fresh, true[:20]) - y.mean()).max() < 2 * np.ptp(y)


@pytest.mark.parametrize("learner", [{"alpha": 1}, {"alpha": 1e6}, {"kind": "gradient", "gain": 1.4}])
@pytest.mark.parametrize("kind", ["neural", "polynomial"])
def test_theta_and_the_free_run_stay_bounded_under_any_step(kind, learner):
    for seed in range(5):
        u, y = lag(seed)
        estimator = trained(kind, u, y, **learner)
        assert abs(estimator.theta).max() < (35 if kind == "neural" else 2000)
        assert abs(estimator.simulate(u, y[:10])).max() < 150 * y.std()
