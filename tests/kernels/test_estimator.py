import numpy as np
import polars as pl
import pytest

from tests.datasets import read_columns
from tests.plants import Car, car_spec, lag, lag_spec, valve, valve_spec
from thetahat.kernels import Estimator, Spec


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (valve_spec(lern_when="u > 1"), "unknown key 'lern_when'; did you mean 'learn_when'"),
        (valve_spec(outputs=["u"]), "'u' is named twice"),
        (valve_spec(auxiliary=["U"]), "did you mean 'u'"),
        (valve_spec(learn_when="speed > 3"), "unknown name 'speed'"),
        (valve_spec(model={"kind": "regression", "parameters": {"ofset": 1}}), "did you mean 'offset'"),
        (valve_spec(model={"kind": "neural", "hidden": [1000, 1000]}), "may have 1 to 2000"),
        (valve_spec(model={"kind": "neural", "initial": [1.0]}), "initial needs"),
        (valve_spec(model={"kind": "arx", "nb": [1, 2]}), "one for each of the 1 inputs"),
        (car_spec({"mass": {"initial": 1, "min": 2, "max": 1}}), "must be below max"),
        (car_spec(learner={"measurement_noise": [1, 2]}), "one for each of the 1 outputs"),
    ],
)
def test_a_mistake_in_a_spec_is_named(spec, message):
    with pytest.raises(ValueError, match=message):
        Estimator(spec)


def test_a_spec_file_may_start_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfinputs = ["u"]\r\noutputs = ["y"]\r\n')
    assert Spec.from_file(tmp_path / "a.toml") == Spec(inputs=["u"], outputs=["y"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3], [1]), "u needs 2 values a sample"),
        ((np.ones((3, 2)), np.ones((4, 1))), "u has 3 samples and y has 4"),
        ((np.ones((3, 2)), np.ones((3, 1)), [0, 1]), "t needs a value for each of the 3 samples"),
    ],
)
def test_samples_of_the_wrong_shape_are_refused_whole(arguments, message):
    estimator = Estimator(valve_spec(inputs=["a", "b"]))
    with pytest.raises(ValueError, match=message):
        estimator.update(*arguments)
    assert estimator.samples == 0


def test_lists_integers_none_and_read_only_strided_arrays_all_work():
    u, y = (np.round(each) for each in valve(0, 100, span=10))
    y[3] = np.nan
    expected = Estimator(valve_spec()).update(u, y)
    strided = np.c_[u, y]
    strided.flags.writeable = False
    listed = [[None if np.isnan(value) else int(value)] for value in y[:, 0]]
    for arguments in ((strided[:, :1], strided[:, 1:]), (u.astype(int), listed)):
        assert np.array_equal(Estimator(valve_spec()).update(*arguments), expected)


@pytest.mark.parametrize("learn", [False, [False], (0,), np.array([False])], ids=repr)
def test_one_sample_is_not_learned_however_that_is_said(learn):
    estimator = Estimator(valve_spec())
    assert estimator.update([1.0], [2.0], learn=learn).shape == (1,)
    assert estimator.diagnostics().counts.learned == 0


def test_even_timestamps_give_the_same_bits_as_dt():
    u, y = lag(0)
    stamped = Estimator(lag_spec(dt=0.1)).update(u, y, 1.7e9 + np.arange(len(u)) / 10)
    assert np.array_equal(stamped, Estimator(lag_spec(dt=0.1)).update(u, y))


def test_diagnostics_do_not_change_the_estimate():
    u, y = Car(0).drive(200)
    assert np.array_equal(Estimator(car_spec(diagnostics=False)).update(u, y), Estimator(car_spec()).update(u, y))


@pytest.mark.parametrize("learner", ["kalman", "rls"])
def test_resetting_the_mass_keeps_the_drag(learner):
    car, estimator = Car(0), Estimator(car_spec(learner={"kind": learner}))
    estimator.update(*car.drive(600))
    theta, std = estimator.theta, estimator.std
    estimator.reset(["mass"])
    assert estimator.theta.tolist() == [1200, *theta[1:]]
    assert estimator.events()[-1].subject == "mass"
    car.mass = 2300
    estimator.update(*car.drive(60))
    assert estimator.theta == pytest.approx([2300, *theta[1:]], rel=0.03)
    assert estimator.std[1] < 5 * std[1]


@pytest.mark.parametrize("model", [{"kind": "neural"}, lag_spec()["model"]], ids=["neural", "equations"])
def test_given_noises_set_the_filters_gain(model):
    estimator = Estimator(lag_spec(dt=0.1, model=model, learner={"measurement_noise": 0.2, "process_noise": 10.0}))
    estimator.update(*lag(0, 60))
    assert estimator.forecast([[1.0]]).std[0, 0] == pytest.approx(10 * 0.1**0.5, rel=0.1)


def test_an_auxiliary_input_serves_only_the_condition_and_the_hold_off_waits():
    (u, y), gate = valve(0, 1000), (np.arange(1000) % 100 >= 50)[:, None]
    spec = valve_spec(inputs=["u", "on"], auxiliary=["on"], learn_when="on", hold_off=1.0, dt=0.1)
    estimator = Estimator(spec)
    estimator.update(np.c_[u, gate], np.where(np.arange(1000)[:, None] % 100 >= 60, y, y + 3))
    assert estimator.parameter_names == ["u", "offset"]
    assert estimator.diagnostics().counts.learned == 400
    assert estimator.theta == pytest.approx([70, -15], abs=0.6)


def test_an_alert_waits_for_trust_and_for_its_time():
    alerts = {"heavy": {"when": "mass > 2000", "hold": 30}, "light": {"when": "mass < 1500"}}
    car, estimator = Car(0), Estimator(car_spec(alerts=alerts))
    estimator.update(*car.drive(600))
    car.mass = 2300
    estimator.update(*car.drive(25))
    assert estimator.alerts() == {"heavy": False, "light": False}
    estimator.update(*car.drive(300))
    assert estimator.alerts() == {"heavy": True, "light": False}
    car.mass = 1850
    estimator.update(*car.drive(300))
    raised = [(event.kind, event.subject) for event in estimator.events() if event.kind.startswith("alert")]
    assert raised == [("alert_raised", "heavy"), ("alert_cleared", "heavy")]


def test_a_gap_does_not_stretch_the_step_but_a_lower_rate_does():
    (u, y), estimator = lag(0, 100), Estimator(lag_spec())
    t = np.arange(1000) / 10 + 30 * (np.arange(1000) > 990)
    estimator.update(u, y, t)
    assert estimator.step == pytest.approx(0.1)
    estimator.update(u, y, t[-1] + 2.0 * np.arange(1, 1001))
    assert estimator.step == pytest.approx(2, rel=0.1)


def test_an_early_step_that_lasts_is_no_placeholder():
    u = np.r_[0.01, 0.02, 0.015, np.full(37, 10.0)]
    estimator = Estimator(valve_spec())
    estimator.update(u, 70 * u - 15 + 0.01 * np.random.default_rng(0).standard_normal(40))
    assert estimator.theta == pytest.approx([70, -15], abs=0.05)


def test_a_full_reset_clears_a_raised_alert():
    estimator = Estimator(car_spec(alerts={"heavy": {"when": "mass > 1400"}}))
    estimator.update(*Car(0).drive(300))
    assert estimator.alerts() == {"heavy": True}
    estimator.reset()
    assert estimator.alerts() == {"heavy": False}
    assert [event.kind for event in estimator.events()][-2:] == ["reset", "alert_cleared"]


@pytest.mark.parametrize("still", [0, 100])
@pytest.mark.parametrize("kind", ["auto", "neural", "oe", "regression"])
def test_a_model_that_has_seen_nothing_move_claims_to_know_nothing(kind, still):
    estimator = Estimator(lag_spec(dt=0.1, model={"kind": kind}))
    estimator.update(np.zeros(still), np.zeros(still))
    assert estimator.forecast(np.ones(5)).std.min() > 1e6


def test_data_frames_are_taken_by_name_masks_as_missing_and_dates_not_at_all():
    random, spec = np.random.default_rng(0), valve_spec(inputs=["a", "b"])
    u = random.random((100, 2))
    y = u @ [2.0, 5.0]
    y[::7] = -999
    estimator = Estimator(spec)
    estimator.update(pl.DataFrame({"b": u[:, 1], "a": u[:, 0]}), np.ma.masked_equal(y, -999))
    assert estimator.theta == pytest.approx([2, 5, 0], abs=1e-9)
    assert estimator.diagnostics().counts.missing_outputs == 15
    assert estimator.forecast(pl.DataFrame({"b": [1.0], "a": [0.0]})).mean[0, 0] == pytest.approx(5)
    t = np.arange(100).astype("datetime64[ns]")
    for arguments in ((u, y, t), (u[0], y[:1], t[0])):
        with pytest.raises(ValueError, match="t is a number of seconds"):
            estimator.update(*arguments)
    assert estimator.samples == 100


def test_a_singular_operating_point_loses_nothing_that_was_learned():
    u, y = lag(0)
    spec = lag_spec(inputs=["u", "flow"], dt=0.1)
    spec["model"]["states"] = {"y": "(gain*u - y)/(tau*flow)"}
    estimator = Estimator(spec)
    estimator.update(np.c_[u, np.ones(len(u))], y)
    theta, std = estimator.theta, estimator.std
    assert np.isfinite(estimator.update(np.c_[u, np.zeros(len(u))], y)).all()
    assert estimator.theta == pytest.approx(theta, rel=0.01)
    assert estimator.std == pytest.approx(std, rel=0.2)
    assert "guard" in [event.kind for event in estimator.events()]


OFFLINE_STAGE = {"M": 95.1, "Fv": 204.7, "Fc": 20.3, "offset": -3.17}


def positioning_stage(rows, factor, every=1):
    """Only every so many rows are logged."""
    guesses = {name: factor * value for name, value in OFFLINE_STAGE.items()}
    states = {"q": "v", "v": "(35.15065*u - Fv*v - Fc*sign(v) - offset)/M"}
    model = {"kind": "equations", "states": states, "parameters": guesses}
    estimator = Estimator({"inputs": ["u"], "outputs": ["q"], "dt": 0.001 * every, "model": model})
    estimator.update(rows["motor_cmd_V"][::every], rows["position_m"][::every])
    return estimator


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_a_real_stages_mass_is_found_and_its_halves_agree(factor):
    rows = read_columns("benchmarks/emps_train.csv")
    assert positioning_stage(rows, factor).theta[0] == pytest.approx(95.1, rel=0.02)
    first, second = (positioning_stage(half, factor) for half in np.array_split(rows, 2))
    assert np.all(np.abs(first.theta - second.theta) < 1.96 * (first.std + second.std))


@pytest.mark.parametrize("every", [1, 5], ids=["1 kHz", "200 Hz"])
@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_a_real_stages_error_bars_hold_the_offline_values(factor, every):
    stage = positioning_stage(read_columns("benchmarks/emps_train.csv"), factor, every)
    assert np.all(np.abs(stage.theta - [*OFFLINE_STAGE.values()]) < 3 * stage.std)


RACE_CAR_SPEC = {
    "inputs": ["steer", "vx"],
    "outputs": ["yaw"],
    "dt": 0.04,
    "model": {
        "kind": "equations",
        "states": {"yaw": "(vx*(steer - offset)/(wheelbase + understeer*vx**2) - yaw)/lag"},
        "parameters": {"wheelbase": 2.5, "understeer": 0.001, "offset": {"std": 0.01}, "lag": 0.2},
    },
}


def race_car_error():
    rows = read_columns("vehicles/indy_racecar_putnam.csv")
    u, y, split = np.c_[rows["steer_rad"], rows["vx_mps"]], rows["yaw_rate_radps"], 2 * len(rows) // 3
    estimator = Estimator(RACE_CAR_SPEC)
    estimator.update(u[:split], y[:split])
    errors = estimator.simulate(u[split:], y[split:][:10])[10:, 0] - y[split:][10:]
    return np.sqrt(np.mean(errors**2))


def test_a_physical_model_predicts_a_race_cars_yaw_rate():
    assert race_car_error() < 0.02


def test_poor_obd_data_support_no_physical_parameter():
    rows, spec = read_columns("vehicles/kit_seat_leon_city.csv"), car_spec({"pull": 100.0}, inputs=["pedal"], dt=1.0)
    spec["model"]["states"] = {"speed": "(pull*(pedal - 14.1) - drag*speed**2)/mass - 9.81*rolling"}
    estimator = Estimator(spec)
    for part in np.array_split(rows, 16):
        estimator.update(part["pedal_pct"], part["speed_kmh"] / 3.6)
        assert "trusted" not in {parameter.status for parameter in estimator.estimate().parameters.values()}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dt": "fast"}, "dt: should be a number, not 'fast'"),
        ({"inputs": "u"}, "inputs: should be a list in brackets, not 'u'"),
        ({"model": "arx"}, "model: should be a table, not 'arx'"),
        ({"model": {"kind": "arx", "na": -1}}, "model.na: should be greater than or equal to 0, not -1"),
        ({"model": {"kind": "equations", "states": {"y": "u"}}}, "model.parameters: is missing"),
        ({"model": {"kind": "equation"}}, "model: there is no kind 'equation'; the kinds are 'auto', .*"),
    ],
)
def test_a_mistake_in_a_spec_names_its_key_in_plain_words(fields, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        Estimator({"inputs": ["u"], "outputs": ["y"]} | fields)
