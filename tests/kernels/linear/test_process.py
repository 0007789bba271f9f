import numpy as np
import pytest
from scipy.signal import lsim

from tests.plants import dead_time_lag
from thetahat.kernels import Estimator

SPEC = {"inputs": ["u"], "outputs": ["y"], "dt": 1.0}


def learned(u, y, spec=SPEC, **model):
    estimator = Estimator(spec | {"model": {"kind": "process"} | model})
    estimator.update(u, y)
    return estimator


def noise(seed, count, std):
    return std * np.random.default_rng(seed).standard_normal(count)


def test_one_step_gives_the_gain_the_lag_and_the_dead_time_within_their_error_bars():
    u, scores = 30.0 + 5 * (np.arange(200) >= 20), []
    for seed in range(10):
        truth = np.array([-1.5, 20.0 + seed, 3.3 * seed + 0.4, 90.0])
        estimator = learned(u, dead_time_lag(u - 30, *truth[:3]) + 45 + noise(seed, 200, 0.08))
        scores.append((estimator.theta - truth) / estimator.std)
        assert estimator.estimate().parameters["gain"].status == "trusted"
        assert (np.abs(estimator.theta - truth) < [0.03, 1, 0.7, 1]).all()
    assert estimator.parameter_names == ["gain", "time_constant", "dead_time", "offset"]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


@pytest.mark.parametrize("damping", [0.25, 1.6])
def test_order_2_finds_the_damping_in_seconds(damping):
    t = np.arange(3000) / 100
    u = 1.0 * (t >= 2) - 0.5 * (t >= 18)
    y = lsim(([3], [0.64, 1.6 * damping, 1]), np.roll(u, 57) * (t > 1), t, interp=False)[1][::10]
    estimate = learned(u[::10], y + noise(0, 300, 0.01), SPEC | {"dt": 0.1}, order=2).estimate()
    values = [estimate.parameters[name].value for name in ("gain", "time_constant", "damping", "dead_time")]
    assert values == pytest.approx([3, 0.8, damping, 0.57], rel=0.06)
    assert (estimate.parameters["dead_time"].unit, estimate.derived.gain["u"]) == (
        "s",
        pytest.approx(values[0], rel=1e-3),
    )


def test_an_integrating_plant_with_a_leak_of_its_own():
    u = np.repeat([0.0, 1, -1, 0.5, 0], 80)
    level = np.cumsum(dead_time_lag(u, 0.2, 8.0, 5.0) - 0.03)
    estimator = learned(u, level + noise(0, 400, 0.05), integrating=True)
    # A sum of samples is half a sample ahead of the integral.
    assert (np.abs(estimator.theta - [0.2, 8, 4.5, -0.03]) < [0.004, 0.8, 0.8, 0.001]).all()


def test_each_input_has_its_own_gain_lag_and_dead_time():
    u = np.c_[np.repeat([0.0, 1, 0, 1], 100), np.repeat([0.0, 0, 1, 1, -1, -1, 0, 1], 50)]
    y = dead_time_lag(u[:, 0], 2, 15, 6.5) + dead_time_lag(u[:, 1], -1, 5, 20.2) + noise(0, 400, 0.02)
    estimator = learned(u, y, SPEC | {"inputs": ["a", "b"]})
    assert estimator.parameter_names[3:] == ["b.gain", "b.time_constant", "b.dead_time", "offset"]
    assert estimator.theta == pytest.approx([2, 15, 6.5, -1, 5, 20.2, 0], rel=0.05, abs=0.02)


def test_a_plant_of_higher_order_gets_the_usual_approximation():
    t = np.arange(300.0)
    u = 1.0 * (t >= 20)
    y = lsim(([2], np.poly([-1 / 20, -1 / 10, -1 / 5]) * 1000), u, t, interp=False)[1]
    gain, time_constant, dead_time, _ = learned(u, y + noise(0, 300, 0.003)).theta
    assert (gain, time_constant + dead_time) == pytest.approx((2, 35), rel=0.06)


def test_a_changed_plant_is_reported_and_found_anew():
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 200), 30)
    y = np.where(np.arange(6000) < 3500, dead_time_lag(u, 2, 15, 4), dead_time_lag(u, 3, 15, 9)) + noise(0, 6000, 0.05)
    estimator = learned(u, y)
    assert "change" in [event.kind for event in estimator.events()]
    assert estimator.theta[:3] == pytest.approx([3, 15, 9], rel=0.03)


def test_until_the_input_moves_nothing_is_known():
    estimate = learned(np.ones(400), noise(0, 400, 1.0)).estimate()
    assert (estimate.status != "trusted", estimate.parameters["gain"].std) == (True, None)


@pytest.mark.parametrize(("seed", "dead_time"), [(0, 0.0), (1, 0.0), (2, 2.4)])
def test_an_order_too_many_still_reports_the_lag_that_the_model_has(seed, dead_time):
    u = np.repeat(np.random.default_rng(seed).uniform(-1, 1, 300), 5)
    y = dead_time_lag(u, 2, 9.5, dead_time) + noise(seed, 1500, 0.01)
    estimator = learned(u[:200], y[:200], order=2)
    for k in range(200, 1500, 50):
        estimator.update(u[k : k + 50], y[k : k + 50])
        _, time_constant, damping, late, _ = estimator.theta
        assert 2 * damping * time_constant + late == pytest.approx(9.5 + dead_time, rel=0.02)
        assert late > -0.1
