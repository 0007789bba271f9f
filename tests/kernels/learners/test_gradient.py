import numpy as np
import pytest

from tests.plants import lag, lag_spec, valve, valve_spec
from tests.reference.gradient import normalized, transition, window_bounds
from thetahat.kernels import Estimator

TRUTH = np.array([1.5, -2.0, 0.7])


def regression(literal=False, **learner):
    model = {"kind": "regression", "offset": False}
    return Estimator(
        {"inputs": [*"abc"], "outputs": ["y"], "dt": 0.1, "literal": literal, "model": model}
        | {"learner": {"kind": "gradient"} | learner}
    )


@pytest.mark.parametrize("window", [{"window": 7}, {"level": 0.01}])
@pytest.mark.parametrize("time", ["discrete", "continuous"])
@pytest.mark.parametrize("normalization", ["unit", "filtered", "cumulative", "none"])
@pytest.mark.parametrize("decay", [False, 50])
def test_the_steps_and_bounds_equal_the_twins(normalization, time, window, decay):
    random = np.random.default_rng(0)
    u, steps = random.uniform(-1, 1, (200, 3)), np.r_[0.1, random.uniform(0.05, 0.2, 199)]
    estimator = regression(True, gain=0.4, normalization=normalization, time=time, decay=decay, **window)
    estimator.update(u, u @ TRUTH, t=np.cumsum(steps))

    steps = steps if time == "continuous" else None
    phi = normalized(u, 0.4, normalization, steps=steps, decay=decay)
    np.testing.assert_allclose(TRUTH - estimator.theta, transition(phi, steps) @ TRUTH, atol=1e-12)
    found = estimator.diagnostics().excitation.convergence
    his, sharper, windows = window_bounds(phi, steps, window.get("window"), window.get("level"))
    assert found.windows == windows > 0
    assert found.bound == pytest.approx(np.linalg.norm(transition(phi, steps), 2), abs=1e-11)
    assert np.log([found.praly_bound, found.window_bound]) == pytest.approx(np.log([his, sharper]), rel=2e-3)


def test_a_linear_model_learns_in_raw_units_from_the_first_sample():
    estimator, u = regression(gain=1.0), np.array([0.2, 0.4, -0.1])
    estimator.update(u, [0.5])
    np.testing.assert_allclose(estimator.theta, u * 0.5 / (1 + u @ u))


def test_it_is_nlms_with_a_step_of_gain_squared():
    random = np.random.default_rng(1)
    u, y, weights = random.standard_normal((300, 3)), random.standard_normal(300), np.zeros(3)
    for row, reading in zip(u, y, strict=True):
        weights += 0.09 * (reading - weights @ row) * row / (0.001 + row @ row)
    estimator = regression(True, gain=0.3, regularization=0.001)
    estimator.update(u, y)
    np.testing.assert_allclose(estimator.theta, weights)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_gain_finds_the_valve(seed):
    estimator = Estimator(valve_spec(learner={"kind": "gradient"}))
    estimator.update(*valve(seed, 3000))
    assert estimator.theta == pytest.approx([70, -15], abs=1.5)
    assert estimator.diagnostics().counts.changes == 0


def test_a_step_that_would_overshoot_is_cut_unless_literal():
    u = 10 * np.random.default_rng(2).standard_normal((500, 3))
    guarded, literal = regression(normalization="none"), regression(True, normalization="none")
    for estimator in (guarded, literal):
        estimator.update(u, u @ TRUTH)
    np.testing.assert_allclose(guarded.theta, TRUTH)
    assert guarded.diagnostics().excitation.bound < 1e-9
    assert literal.estimate().status == "invalid"
    assert literal.diagnostics().excitation.bound is None


def test_a_model_that_is_not_linear_learns_in_its_own_scales_and_has_no_bound():
    u, y = lag(0, seconds=2000, noise=0.02)
    estimator = Estimator(lag_spec(dt=0.1, learner={"kind": "gradient", "decay": 100}))
    estimator.update(u, y)
    assert estimator.theta == pytest.approx([2, 1], rel=0.05)
    assert estimator.diagnostics().excitation.bound is estimator.diagnostics().excitation.convergence is None


@pytest.mark.parametrize(
    ("learner", "message"),
    [({"gain": 1.5}, "below √2"), ({"window": 5, "level": 1}, "not both"), ({"filter_rate": 2}, "at most 1")],
)
def test_settings_that_cannot_work_are_refused(learner, message):
    with pytest.raises(ValueError, match=message):
        regression(**learner)
