import numpy as np
import pytest

from tests.plants import Car, car_spec, lag, lag_spec
from thetahat.kernels import Estimator

U, Y = lag(0, 600)


def trained(spec, u=U[:3000], y=Y[:3000]):
    estimator = Estimator(spec)
    estimator.update(u, y)
    return estimator


def started_from(donor, spec):
    estimator = Estimator(spec)
    estimator.adopt(donor)
    return Estimator.from_bytes(estimator.to_bytes())


def edited(parameters, rate="(gain*u - y)/tau", **changes):
    return lag_spec(dt=0.1, model={"kind": "equations", "states": {"y": rate}, "parameters": parameters}, **changes)


def assert_alike(first, second, **tolerance):
    for name, parameter in first.estimate().parameters.items():
        other = second.estimate().parameters[name]
        assert (other.value, other.std) == pytest.approx((parameter.value, parameter.std), **tolerance)
        assert other.status == parameter.status


@pytest.mark.parametrize("learner", ["kalman", "rls", "adam", "gradient"])
def test_parameters_in_another_order_keep_their_values_and_learn_alike(learner):
    specs = [edited(each, learner={"kind": learner}) for each in ({"gain": 1, "tau": 2}, {"tau": 2, "gain": 1})]
    donor = trained(specs[0])
    same, swapped = (started_from(donor, spec) for spec in specs)
    assert_alike(donor, swapped, rel=1e-6)
    assert swapped.update(U[3000:], Y[3000:]) == pytest.approx(same.update(U[3000:], Y[3000:]), abs=1e-6)
    assert_alike(same, swapped, rel=1e-4)


def test_states_and_inputs_in_another_order_learn_alike():
    def spec(order):
        states = dict([("y", "(x - y)/tau"), ("x", "(gain*u + other*v - x)/0.01")][::order])
        model = {"kind": "equations", "states": states, "parameters": {"gain": 1, "other": 1, "tau": 2}}
        return lag_spec(dt=0.1, inputs=["u", "v"][::order], model=model)

    u = np.c_[U, U[::-1]]
    donor = trained(spec(1), u[:3000])
    same, swapped = started_from(donor, spec(1)), started_from(donor, spec(-1))
    assert swapped.update(u[3000:, ::-1], Y[3000:]) == pytest.approx(same.update(u[3000:], Y[3000:]), abs=1e-3)


def test_other_first_guesses_and_bounds_lose_nothing():
    donor = trained(car_spec(), *Car(0).drive(600))
    assert_alike(donor, started_from(donor, car_spec({"mass": {"initial": 3000, "min": 900, "max": 5000}})), rel=1e-6)


def test_a_value_outside_the_new_bounds_is_moved_in_and_not_trusted():
    estimator = started_from(trained(lag_spec(dt=0.1)), edited({"gain": {"initial": 1, "max": 1.5}, "tau": 2}))
    assert estimator.theta[0] == 1.5
    assert {each.status for each in estimator.estimate().parameters.values()} == {"learning"}


@pytest.mark.parametrize("learner", ["kalman", "rls"])
@pytest.mark.parametrize("adds", [True, False])
def test_parameters_may_come_and_go(learner, adds):
    plain = edited({"gain": 1, "tau": 2}, learner={"kind": learner})
    rich = edited({"bias": 0.5, "tau": 2, "gain": 1}, "(gain*u + bias - y)/tau", learner={"kind": learner})
    donor = trained(plain if adds else rich)
    estimator = started_from(donor, rich if adds else plain)
    for name in ("gain", "tau"):
        assert estimator.estimate().parameters[name].value == donor.estimate().parameters[name].value
    assert estimator.estimate().status == "learning"
    estimator.update(U[3000:], Y[3000:] + adds)
    truth = {"gain": 2, "tau": 1, "bias": 1}
    assert estimator.theta == pytest.approx([truth[name] for name in estimator.parameter_names], rel=0.05)


def test_a_regression_takes_inputs_by_name():
    u = np.random.default_rng(0).standard_normal((500, 3))
    y, spec = u @ [1.0, 2, 3] + 4 + 0.01 * np.sin(np.arange(500)), {"outputs": ["y"], "model": {"kind": "regression"}}
    donor = trained(spec | {"inputs": ["a", "b", "c"]}, u, y)
    assert_alike(donor, started_from(donor, spec | {"inputs": ["c", "a", "b"]}), rel=1e-6)


def test_a_model_with_no_parameter_in_common_is_refused():
    with pytest.raises(ValueError, match="none of these parameters"):
        started_from(trained(lag_spec(dt=0.1)), edited({"a": 1}, "u - a*y"))
