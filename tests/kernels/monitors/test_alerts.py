import numpy as np
import pytest

from tests.plants import Car, car_spec, lag, lag_spec
from thetahat.kernels import Estimator

HEAVY = {"heavy": {"when": "mass > 2100", "hold": 20}}


def states(estimator):
    return {name: alert.state for name, alert in estimator.alert_states().items()}


def alert_events(estimator):
    return [(event.kind, event.subject) for event in estimator.events() if event.kind.startswith("alert")]


def copy_of(estimator):
    return Estimator.from_bytes(estimator.to_bytes())


def test_an_alert_is_unknown_until_its_parameters_are_trusted_and_says_why():
    car, estimator = Car(0), Estimator(car_spec(alerts=HEAVY | {"light": {"when": "mass < 1500"}}))
    car.mass = 2400
    estimator.update(*car.drive(2))
    assert states(estimator) == {"heavy": "unknown", "light": "unknown"}
    assert estimator.alert_states()["heavy"].reason.startswith("mass is not trusted: ")
    estimator.update(*car.drive(600))
    assert states(estimator) == {"heavy": "raised", "light": "clear"}
    assert estimator.diagnostics().alert_states == estimator.alert_states()
    estimator.reset(["mass"])
    assert states(estimator) == {"heavy": "raised", "light": "unknown"}
    assert "Now mass is not trusted" in estimator.alert_states()["heavy"].reason


@pytest.mark.parametrize("model", [lag_spec()["model"], {"kind": "auto"}], ids=lambda one: one["kind"])
def test_a_model_that_no_longer_fits_raises_misfit(model):
    estimator = Estimator(lag_spec(dt=0.1, model=model, alerts={"off": {"when": "misfit", "hold": 10}}))
    assert states(estimator) == {"off": "unknown"}
    estimator.update(*lag(0, 300))
    assert states(estimator) == {"off": "clear"}
    # The output now answers to an input that the model is not given.
    estimator.update(lag(1, 600)[0], lag(2, 600)[1])
    assert states(estimator) == {"off": "raised"}


def test_silence_is_what_the_estimator_is_told():
    estimator = Estimator(lag_spec(dt=0.1, model={"kind": "neural"}, alerts={"gone": {"when": "silent", "hold": 60}}))
    assert estimator.silent_after == {"gone": 60}
    for seconds, state in ((59, "clear"), (60, "raised"), (600, "raised"), (0, "clear")):
        estimator.note_silence(seconds)
        estimator.reset()
        assert states(estimator) == {"gone": state}
    assert alert_events(estimator) == [("alert_raised", "gone"), ("alert_cleared", "gone")]
    with pytest.raises(ValueError, match="needs a `hold`"):
        Estimator(car_spec(alerts={"gone": {"when": "silent"}}))


def test_a_parameter_may_be_named_like_a_built_in_condition():
    spec = {"inputs": ["silent", "misfit"], "outputs": ["y"], "model": {"kind": "regression"}}
    estimator = Estimator(spec | {"alerts": {"a": {"when": "silent"}, "b": {"when": "misfit > 2"}}})
    random = np.random.default_rng(0)
    u = random.normal(size=(2000, 2))
    estimator.update(u, u @ [1.0, 3.0] + 0.1 * random.normal(size=2000))
    assert states(estimator) == {"a": "raised", "b": "raised"}


@pytest.mark.parametrize("kind", ["equations", "auto", "linear", "process"])
@pytest.mark.parametrize("before", [{}, {"old": {"when": "misfit"}}], ids=["first alerts", "other alerts"])
def test_amending_changes_no_prediction(kind, before):
    spec = car_spec(alerts=before) | ({} if kind == "equations" else {"model": {"kind": kind}})
    car, plain = Car(0), Estimator(spec)
    plain.update(*car.drive(100))
    amended = copy_of(plain)
    amended.amend(tags={"depot": "north"}, alerts={"a": {"when": "misfit"}, "b": {"when": "silent", "hold": 5}})
    u, y = car.drive(100)
    amended = copy_of(amended)
    assert np.array_equal(amended.update(u, y), plain.update(u, y))
    assert (amended.spec.tags, list(amended.alerts())) == ({"depot": "north"}, ["a", "b"])
    amended.adopt(plain)
    assert np.array_equal(amended.theta, plain.theta)
    plain.adopt(amended)
    amended.amend(alerts={})
    assert copy_of(amended).alerts() == {}


def test_amended_alerts_are_judged_at_once_and_the_others_keep_their_state():
    car, estimator = Car(0), Estimator(car_spec(alerts={"first": {"when": "mass > 0"}} | HEAVY))
    car.mass = 2400
    estimator.update(*car.drive(600))
    estimator.amend(alerts=HEAVY | {"new": {"when": "mass > 2000"}})
    assert states(estimator) == {"heavy": "raised", "new": "raised"}
    estimator.amend(alerts={"heavy": {"when": "mass > 3000"}})
    assert alert_events(estimator)[-3:] == [
        ("alert_raised", "heavy"),
        ("alert_raised", None),
        ("alert_cleared", "heavy"),
    ]
    with pytest.raises(ValueError, match="did you mean 'mass'"):
        estimator.amend(alerts={"heavy": {"when": "Mass > 1"}})
    assert estimator.spec.alerts["heavy"].when == "mass > 3000"


def test_45_alerts_follow_a_rollback_while_idle():
    car, estimator = Car(0), Estimator(car_spec(alerts=HEAVY))
    new = copy_of(estimator)
    estimator.update(*car.drive(600))
    light, car.mass = copy_of(estimator), 2400
    estimator.update(*car.drive(600))
    heavy = copy_of(estimator)
    for earlier, state in ((light, "clear"), (heavy, "raised"), (heavy, "raised"), (new, "unknown")):
        estimator.adopt(earlier)
        assert states(estimator) == {"heavy": state}
    assert [kind for kind, _ in alert_events(estimator)] == ["alert_raised", "alert_cleared"] * 2


@pytest.mark.parametrize("kind", ["equations", "arx", "oe", "neural", "auto", "linear", "process"])
def test_45_a_forecast_after_a_rollback_starts_from_the_latest_reading(kind):
    car = Car(0)
    estimator = Estimator(car_spec() | ({} if kind == "equations" else {"model": {"kind": kind}}))
    u, y = car.drive(300)
    estimator.update(u, y)
    earlier, then = copy_of(estimator), y[-1, 0]
    while abs(y[-1, 0] - then) < 6:
        estimator.update(*(pair := car.drive(40)))
        u, y = pair
    estimator.adopt(earlier)
    saved = estimator.to_bytes()
    assert estimator.forecast(u[[-1] * 3]).mean[:, 0] == pytest.approx([y[-1, 0]] * 3, abs=0.5)
    assert estimator.to_bytes() == saved
