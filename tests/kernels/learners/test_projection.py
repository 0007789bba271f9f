import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import cruise_car, lag
from thetahat.kernels import Estimator


def trained(kind, u, y, order=1, /, **learner):
    model, learner = {"kind": kind, "order": order}, {"kind": "adam"} | learner
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model, "learner": learner})
    estimator.update(u, y)
    return estimator


def largest_poles(kind, order, **learner):
    """At the operating point, now and then, while learning a plant whose slowest pole is 0.999."""
    random = np.random.default_rng(0)
    u = random.uniform(-1, 1, 6000)
    y = lfilter([0, 0.01], np.poly([0.999, 0.7][:order]), u) + 0.01 * random.standard_normal(6000)
    estimator, poles = trained(kind, u[:3000], y[:3000], order, **learner), []
    for rows in np.split(np.arange(3000, 6000), 100):
        estimator.update(u[rows], y[rows])
        poles.append(abs(np.linalg.eigvals(estimator.linearize().A)).max())
    return np.array(poles)


@pytest.mark.parametrize(
    ("kind", "order", "alpha"), [("neural", 2, 0.1), ("polynomial", 1, 0.01), ("polynomial", 2, 0.01)]
)
def test_a_slow_pole_does_not_jitter_out_of_the_unit_circle(kind, order, alpha):
    kept, free = (largest_poles(kind, order, alpha=alpha, keep_stable=keep) for keep in (True, False))
    excess, free_excess = (np.maximum(poles - 1, 0).mean() for poles in (kept, free))
    assert excess < 0.5 * free_excess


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
