"""What reports must not steer what learns."""

import numpy as np
import pytest

from tests.plants import Car, car_spec, lag, lag_spec, valve, valve_spec
from thetahat.kernels import Estimator
from thetahat.kernels.learners import LEARNERS
from thetahat.kernels.models import MODELS


def assert_same_theta(spec, u, y):
    on, off = (Estimator(spec | {"diagnostics": wanted}) for wanted in (True, False))
    assert np.array_equal(on.update(u, y), off.update(u, y))
    assert np.array_equal(on.theta, off.theta)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("model", MODELS)
def test_diagnostics_do_not_change_the_fit_to_a_plant_that_the_model_misses(model, learner, literal):
    u, y = lag(1, 300, delay=1.5)
    spec = lag_spec(dt=0.1, literal=literal, learner={"kind": learner})
    assert_same_theta(spec if model == "equations" else spec | {"model": {"kind": model}}, u, y)


@pytest.mark.parametrize("learner", LEARNERS)
def test_nor_a_parameter_at_its_bound(learner):
    model = {"kind": "regression", "parameters": {"u": {"max": 69.9}}}
    assert_same_theta(valve_spec(model=model, learner={"kind": learner}), *valve(0, 20_000))


def test_nor_a_far_first_guess_or_the_race():
    assert_same_theta(car_spec({"mass": {"initial": 30_000}}), *Car(2).drive(600))
    assert_same_theta({"inputs": ["u"], "outputs": ["y"]}, *lag(0, 100))
