"""Faults that users of other estimators have met. Each must hold with default settings, on every seed."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.signal import cont2discrete, lfilter

from tests.plants import CAR_TRUTH, Car, car_spec, lag, lag_at, lag_spec, valve, valve_spec
from tests.seeds import SEEDS
from thetahat.kernels import Estimator

TRUE_CAR = np.array(list(CAR_TRUTH.values()))


def fed(spec, *samples, **options):
    estimator = Estimator(spec)
    estimator.update(*samples, **options)
    return estimator


def statuses(estimator):
    return {name: parameter.status for name, parameter in estimator.estimate().parameters.items()}


def weak_sets(estimator):
    return [set(direction.parameters) for direction in estimator.diagnostics().excitation.weak_directions]


def kinds(estimator):
    return [event.kind for event in estimator.events()]


def off_by(values, truth):
    return np.abs(np.asarray(values) / truth - 1).max()


@cache
def drive(seed, seconds=600):
    return Car(seed).drive(seconds)


def gain_and_tau(estimator):
    derived = estimator.estimate().derived
    return estimator.theta if derived is None else [derived.gain["u"], derived.time_constants[0]]


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


def test_forgetting_does_not_wind_up_on_a_still_input(seed):
    estimator = fed(valve_spec(learner={"kind": "rls", "forgetting": 0.98}), *valve(seed, 500))
    assert statuses(estimator)["u"] == "trusted"
    random = np.random.default_rng(seed)
    u = 0.5 + random.uniform(-1e-4, 1e-4, (100_000, 1))
    y = 70 * u - 15 + random.standard_normal(u.shape)
    for part in np.split(np.c_[u, y], 20):
        estimator.update(part[:, :1], part[:, 1:])
        assert estimator.theta[0] == pytest.approx(70, abs=5)
    assert statuses(estimator)["u"] == "unexcited"
    assert "excitation_lost" in kinds(estimator)


def test_three_hours_at_one_speed_move_no_parameter(seed):
    car = Car(seed)
    estimator = fed(car_spec(), *car.drive(600))
    before = estimator.theta
    for _ in range(6):
        estimator.update(*car.drive(1800, hold=True))
        assert off_by(estimator.theta, before) < 0.03
        assert any({"drag", "rolling"} <= names for names in weak_sets(estimator))
    assert estimator.diagnostics().excitation.weak_directions[0].inputs == ["force"]
    estimator.update(*car.drive(300))
    assert off_by(estimator.theta, before) < 0.03
    assert set(statuses(estimator).values()) == {"trusted"}
    assert "excitation_regained" in kinds(estimator)


def test_a_car_that_only_cruises_trusts_nothing_wrong(seed):
    car, estimator = Car(seed), Estimator(car_spec())
    for _ in range(8):
        estimator.update(*car.drive(100, hold=True))
        for name, parameter in estimator.estimate().parameters.items():
            assert parameter.status != "trusted" or parameter.value == pytest.approx(CAR_TRUTH[name], rel=0.15)
    assert estimator.estimate().status == "unexcited"
    assert "trusted" not in statuses(estimator).values()


@pytest.mark.parametrize("learner", ["rls", "kalman"])
def test_a_million_zeros_leave_no_trace(seed, learner):
    estimator = Estimator(valve_spec(learner={"kind": learner}))
    assert np.isfinite(estimator.update(np.zeros(1_000_000), np.zeros(1_000_000))).all()
    assert np.isfinite(estimator.update(*valve(seed, 500))).all()
    assert estimator.theta[0] == pytest.approx(70, abs=2)


@pytest.mark.parametrize("count", [100, 5000])
def test_equal_inputs_are_named_and_not_trusted(seed, count):
    u, y = valve(seed, count)
    estimator = fed(valve_spec(inputs=["a", "b"]), np.c_[u, u], y)
    assert estimator.theta[:2].sum() == pytest.approx(70, abs=2)
    assert statuses(estimator)["a"] == statuses(estimator)["b"] == "unexcited"
    assert weak_sets(estimator) == [{"a", "b"}]


def test_parameters_that_enter_as_a_ratio_are_named_and_never_trusted(seed):
    spec = lag_spec(dt=0.1)
    spec["model"] |= {"states": {"y": "(a/b*u - y)/tau"}, "parameters": {"a": 3.0, "b": 2.0, "tau": 2.0}}
    estimator = Estimator(spec)
    for part in np.split(np.hstack(lag(seed)), 15):
        estimator.update(part[:, :1], part[:, 1:])
        assert "trusted" not in (statuses(estimator)["a"], statuses(estimator)["b"])
    assert weak_sets(estimator) == [{"a", "b"}]
    assert statuses(estimator)["tau"] == "trusted"


@pytest.mark.parametrize("level", [0.0, 3.7])
def test_an_input_that_never_moves_does_not_spoil_the_other(seed, level):
    u, y = valve(seed, 2000)
    estimator = fed(valve_spec(inputs=["u", "still"]), np.c_[u, np.full(len(u), level)], y)
    assert (statuses(estimator)["u"], statuses(estimator)["still"]) == ("trusted", "unexcited")
    assert estimator.estimate().parameters["u"].std == pytest.approx(0.077, rel=0.5)
    assert estimator.diagnostics().excitation.weak_directions[0].inputs == ["still"]


@pytest.mark.parametrize(("u_scale", "y_scale"), [(1e-3, 1e-3), (1e3, 1e3), (1e-3, 1e3)])
def test_units_change_neither_physics_nor_verdicts(seed, u_scale, y_scale):
    u, y = valve(seed, 1000)
    plain, scaled = fed(valve_spec(), u, y), fed(valve_spec(), u_scale * u, y_scale * y)
    assert scaled.theta == pytest.approx(plain.theta * [y_scale / u_scale, y_scale], rel=1e-9)
    assert statuses(scaled) == statuses(plain)

    factors = np.array([u_scale / y_scale, u_scale / y_scale**2, y_scale])
    spec, (u, y) = car_spec(), drive(seed)
    for parameter, factor in zip(spec["model"]["parameters"].values(), factors, strict=True):
        parameter |= {key: parameter[key] * factor for key in ("initial", "std", "min") if key in parameter}
    plain, scaled = fed(car_spec(), u, y), fed(spec, u_scale * u, y_scale * y)
    assert scaled.theta == pytest.approx(plain.theta * factors, rel=1e-4)
    assert statuses(scaled) == statuses(plain)


@pytest.mark.parametrize("learner", ["rls", "kalman"])
def test_a_tenfold_range_keeps_the_slope(seed, learner):
    estimator = fed(valve_spec(learner={"kind": learner}), *valve(seed, 1000))
    estimator.update(*valve(seed + 100, 1000, span=10))
    assert estimator.theta[0] == pytest.approx(70, abs=0.1)
    assert "change" not in kinds(estimator)


@pytest.mark.parametrize(("factor", "length"), [(-50, 5), (-50, 50), (0, 5), (1.5, 5)])
def test_a_burst_of_wrong_speeds_and_a_restart_change_little(seed, factor, length):
    u, y = drive(seed)
    faulty = y.copy()
    faulty[2000 : 2000 + length] *= factor
    estimator = Estimator.from_bytes(fed(car_spec(), u[:2060], faulty[:2060]).to_bytes())
    estimator.update(u[2060:], faulty[2060:])
    assert off_by(estimator.theta, fed(car_spec(), u, y).theta) < 0.02
    assert "outliers" in kinds(estimator)
    assert "change" not in kinds(estimator)


def test_a_load_is_reported_and_learned(seed):
    car = Car(seed)
    estimator = fed(car_spec(), *car.drive(600))
    assert "change" not in kinds(estimator)
    car.mass += 400
    estimator.update(*car.drive(180))
    assert "change" in kinds(estimator)
    assert estimator.theta[0] == pytest.approx(2250, rel=0.03)


@pytest.mark.parametrize("slope", [100.0, 73.0])
def test_a_changed_regression_is_reported_and_learned(seed, slope):
    estimator = fed(valve_spec(), *valve(seed, 3000))
    u, y = valve(seed + 100, 2000)
    estimator.update(u, y + (slope - 70) * u)
    assert kinds(estimator).count("change") == 1
    assert estimator.theta[0] == pytest.approx(slope, abs=0.5)


@pytest.mark.parametrize("learner", ["rls", "kalman"])
def test_the_twentieth_change_is_found_like_the_first(seed, learner):
    estimator = fed(valve_spec(learner={"kind": learner}), *valve(seed, 20_000))
    for count, slope in enumerate([85, 60] * 10, 1):
        u, y = valve(100 * seed + 100 + count, 2000)
        estimator.update(u, y + (slope - 70) * u)
        assert estimator.theta[0] == pytest.approx(slope, abs=0.5)
    assert estimator.diagnostics().counts.changes == 20


def test_frequent_spikes_do_not_pass_for_noise(seed):
    u, y = valve(seed, 20_000)
    y[np.random.default_rng(seed + 100).random(len(y)) < 0.05] += 50
    assert fed(valve_spec(), u, y).theta == pytest.approx([70, -15], abs=0.3)


def test_the_steps_of_a_coarse_sensor_are_no_outliers(seed):
    u, y = Car(seed, noise=0.01).drive(1800)
    estimator = fed(car_spec(), u, np.round(y))
    assert estimator.theta[0] == pytest.approx(1850, rel=0.05)
    assert estimator.diagnostics().counts.outliers < 50


def test_a_guess_that_is_many_stds_off_is_overcome_and_is_no_drift(seed):
    random, pole = np.random.default_rng(seed), np.exp(-0.1 / 30)
    u = np.repeat(random.choice([-1.0, 1.0], 100), 300)
    y = lfilter([0, 1 - pole], [1, -pole], 2 * u) + 0.2 * random.standard_normal(len(u))
    estimator = fed(lag_spec(dt=0.1), u, y)
    assert off_by(estimator.theta, [2, 30]) < 0.03
    assert "drift" not in kinds(estimator)


def test_louder_noise_is_no_change(seed):
    estimator = fed(valve_spec(), *valve(seed, 3000))
    estimator.update(*valve(seed + 100, 3000, noise=10))
    assert "change" not in kinds(estimator)
    assert estimator.diagnostics().fit.noise_std == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize("marked", [True, False])
def test_a_car_on_the_brake_teaches_nothing(seed, marked):
    car = Car(seed)
    estimator = fed(car_spec(learn_when=None if marked else "speed > 3"), *car.drive(600))
    before = estimator.theta
    standing = 0.1 * np.random.default_rng(seed).standard_normal((600, 1))
    yhat = estimator.update(np.full((600, 1), 2000.0), standing, learn=not marked)
    assert np.array_equal(estimator.theta, before)
    assert np.abs(yhat[20:]).max() < 0.7
    car.speed = 0.0
    estimator.update(*car.drive(120))
    assert off_by(estimator.theta, before) < 0.02
    assert "change" not in kinds(estimator)


def test_joining_at_speed_biases_no_parameter(seed):
    estimator = fed(car_spec(), *Car(seed, speed=30.0).drive(600))
    assert off_by(estimator.theta, TRUE_CAR) < 0.03
    assert np.all(np.abs(estimator.theta - TRUE_CAR) < 4 * estimator.std)


def test_data_past_a_bound_hold_the_parameter_there(seed):
    estimator = fed(car_spec({"mass": {"initial": 1200, "max": 1500}}), *drive(seed))
    mass = estimator.estimate().parameters["mass"]
    assert (mass.value, mass.status) == (pytest.approx(1500, rel=0.01), "invalid")
    assert "bound" in mass.reason
    assert "trusted" not in statuses(estimator).values()


def test_a_reversed_sensor_is_invalid(seed):
    spec, (u, y) = lag_spec(dt=0.1), lag(seed)
    spec["model"]["parameters"]["gain"]["min"] = 0.1
    gain = fed(spec, u, -y).estimate().parameters["gain"]
    assert (gain.value, gain.status) == (pytest.approx(0.1, rel=0.05), "invalid")
    u, y = drive(seed)
    assert "trusted" not in statuses(fed(car_spec(), u, -y)).values()


def test_a_fixed_mass_never_moves(seed):
    estimator = fed(car_spec({"mass": {"initial": 1850, "fixed": True}}), *drive(seed))
    assert estimator.theta[0] == 1850
    assert abs(estimator.theta[1] - 0.42) < min(4 * estimator.std[1], 0.01)


@pytest.mark.parametrize("rate", [10, 100])
@pytest.mark.parametrize("kind", ["equations", "oe"])
def test_the_sample_rate_does_not_bias_a_lag(seed, kind, rate):
    spec = lag_spec(dt=1 / rate) | ({"model": {"kind": "oe"}} if kind == "oe" else {})
    estimator = fed(spec, *lag(seed, rate=rate))
    assert off_by(gain_and_tau(estimator), [2, 1]) < 0.03
    assert not estimator.diagnostics().fit.poor


def test_arx_at_a_high_rate_owns_up_to_its_bad_free_run(seed):
    estimator = fed(lag_spec(dt=0.01, model={"kind": "arx"}), *lag(seed, rate=100))
    assert gain_and_tau(estimator)[1] < 0.5
    assert estimator.diagnostics().fit.poor
    assert "trusted" not in statuses(estimator).values()


@pytest.mark.parametrize("kind", ["equations", "oe"])
def test_uneven_steps_a_gap_and_clock_faults_are_counted_and_harmless(seed, kind):
    t = np.cumsum(np.random.default_rng(seed).uniform(0.005, 0.02, 24_000))
    (u, y), kept = lag_at(seed, t), (t < 100) | (t > 102)
    u, y, t = u[kept], y[kept], t[kept]
    t[3000], t[15_000] = t[2999], t[14_997]
    estimator = fed(lag_spec(**({"model": {"kind": "oe"}, "dt": 0.0125} if kind == "oe" else {})), u, y, t)
    counts = estimator.diagnostics().counts
    assert off_by(gain_and_tau(estimator), [2, 1]) < 0.03
    assert (counts.gaps, counts.clock_faults) == (1, 2)


@pytest.mark.parametrize("kind", ["equations", "oe"])
def test_a_slow_output_is_predicted_at_every_sample(seed, kind):
    u, y = lag(seed, rate=100)
    y[np.arange(len(y)) % 10 != 0] = np.nan
    estimator = Estimator(lag_spec(dt=0.01) | ({"model": {"kind": "oe"}} if kind == "oe" else {}))
    yhat = estimator.update(u, y)
    assert off_by(gain_and_tau(estimator), [2, 1]) < 0.03
    assert np.abs(yhat - lag(seed, rate=100, noise=0)[1])[-5000:].max() < 0.2


def test_a_slow_input_is_held_between_its_readings(seed):
    u, y = lag(seed, rate=100)
    u[np.arange(len(u)) % 10 != 0] = np.nan
    assert off_by(fed(lag_spec(dt=0.01), u, y).theta, [2, 1]) < 0.03


def test_dropouts_of_an_input_are_not_taken_for_a_slow_rate(seed):
    u, y = valve(seed, 2000, noise=0.01)
    u[np.random.default_rng(seed + 100).random(len(u)) < 0.1] = np.nan
    estimator = fed(valve_spec(), u, y)
    assert estimator.theta == pytest.approx([70, -15], abs=0.01)
    assert estimator.diagnostics().counts.outliers <= 1


def test_pure_feedback_is_not_trusted(seed):
    y = lfilter([1], [1, -(0.9 - 0.5 * 0.2)], np.random.default_rng(seed).standard_normal(5000))
    estimator = fed(lag_spec(model={"kind": "arx"}), -0.5 * y, y)
    assert "trusted" not in statuses(estimator).values()
    assert weak_sets(estimator) == [{"a1", "b1"}]


def coverage(plant, noise):
    inside, inside_band = [], []
    for seed in range(200):
        if plant == "valve":
            spec, truth, (u, y) = valve_spec(), [70, -15], valve(seed, 1020, noise)
        else:
            spec, truth, car = car_spec(), TRUE_CAR, Car(seed, 0.1 * noise)
            u, y = car.drive(602)
        estimator = fed(spec, u[:-20], y[:-20])
        inside.append(np.abs(estimator.theta - truth) < 1.96 * estimator.std)
        forecast = estimator.forecast(u[-20:])
        inside_band.append(np.abs(forecast.mean - y[-20:]) < 1.96 * forecast.std)
    return np.mean(inside, axis=0), np.mean(inside_band)


@pytest.mark.parametrize("noise", [0.1, 1, 10])
@pytest.mark.parametrize("plant", ["valve", "car"])
def test_error_bars_and_forecast_bands_are_calibrated(plant, noise):
    shares, band = coverage(plant, noise)
    assert shares.min() >= 0.90
    assert shares.mean() <= 0.99
    assert 0.90 <= band <= 0.99


def test_a_first_order_model_of_a_resonance_is_not_trusted(seed):
    numerator, denominator, _ = cont2discrete(([2 * 9.0], [1, 0.6, 9.0]), 0.1)
    u, noise = lag(seed)[0], 0.05 * np.random.default_rng(seed).standard_normal((3000, 1))
    y = lfilter(numerator[0], denominator, u, axis=0) + noise
    for spec in (lag_spec(dt=0.1), *(lag_spec(dt=0.1, model={"kind": kind}) for kind in ("arx", "oe"))):
        estimator = fed(spec, u, y)
        assert estimator.diagnostics().fit.poor
        assert "trusted" not in statuses(estimator).values()


@pytest.mark.parametrize("dt", [None, 0.1])
@pytest.mark.parametrize("fault", ["first", "stray"])
def test_nothing_is_integrated_across_a_jump_of_the_clock(seed, fault, dt):
    t = np.arange(3000) / 10
    u, y = lag_at(seed, t)
    if fault == "first":
        t[1:] += 472_026.7
    else:
        t[1000] += 6
    estimator = fed(lag_spec(dt=dt), u, y, t)
    assert off_by(estimator.theta, [2, 1]) < 0.03
    assert estimator.diagnostics().counts.learned > 2975


def test_a_stuck_sensor_is_named_and_not_learned(seed):
    u, y = drive(seed, 900)
    y = y.copy()
    y[6000:7200] = y[6000]
    estimator = fed(car_spec(), u[:6000], y[:6000])
    before = estimator.theta
    estimator.update(u[6000:7200], y[6000:7200])
    assert estimator.diagnostics().stuck == ["speed"]
    assert off_by(estimator.theta, before) < 0.02
    estimator.update(u[7200:], y[7200:])
    assert off_by(estimator.theta, before) < 0.02
    assert estimator.diagnostics().stuck == []
    assert "change" not in kinds(estimator)


def test_a_wrapping_heading_gives_the_same_estimates(seed):
    random = np.random.default_rng(seed)
    steer = np.repeat(random.uniform(-0.5, 1, 200), 10)
    heading = 0.1 * np.r_[0, np.cumsum(0.8 * steer)[:-1]] + 0.01 * random.standard_normal(2000)
    wrapped = (heading + np.pi) % (2 * np.pi) - np.pi
    model = {"kind": "equations", "states": {"heading": "gain*steer"}, "parameters": {"gain": 1.0}}
    spec = {"inputs": ["steer"], "outputs": ["heading"], "dt": 0.1, "model": model}
    estimator = Estimator(spec | {"periodic": {"heading": 2 * np.pi}})
    yhat = estimator.update(steer, wrapped)
    assert estimator.theta == pytest.approx(fed(spec, steer, heading).theta, rel=1e-9)
    assert np.abs(yhat - wrapped)[50:].max() < 0.1


@pytest.mark.parametrize("kind", ["regression", "equations"])
def test_a_bound_at_the_truth_does_not_make_the_status_flicker(seed, kind):
    model = {"kind": "regression", "parameters": {"u": {"max": 70}}}
    if kind == "equations":
        parameters = {"slope": {"initial": 50, "max": 70}, "offset": {"initial": 0, "std": 30}}
        model = {"kind": "equations", "outputs": {"y": "slope*u + offset"}, "parameters": parameters}
    estimator, seen = Estimator(valve_spec(model=model)), []
    for part in np.split(np.hstack(valve(seed, 10_000)), 50):
        estimator.update(part[:, :1], part[:, 1:])
        seen.append(next(iter(statuses(estimator).values())))
        assert estimator.theta[0] <= 70
    assert sum(a != b for a, b in pairwise(seen)) <= 2


@pytest.mark.parametrize("kind", ["regression", "arx", "oe", "equations", "neural"])
def test_an_unchanged_plant_raises_no_change_in_two_million_samples(kind):
    random = np.random.default_rng(1)
    u = np.repeat(random.choice([-1.0, 1.0], 200_000), 10)
    y = lfilter([0, 0.19], [1, -0.905], u) + 0.2 * random.standard_normal(len(u))
    spec = lag_spec(dt=0.1) | ({} if kind == "equations" else {"model": {"kind": kind}})
    estimator = fed(spec, *(valve(1, len(u)) if kind == "regression" else (u, y)))
    assert estimator.diagnostics().counts.changes == 0
    assert "drift" not in kinds(estimator)
