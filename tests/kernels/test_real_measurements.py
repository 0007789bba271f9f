"""What happens to an estimator outside the laboratory. Each must hold with default settings."""

import tomllib

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import CAR_TRUTH, Car, car_spec, pi_loop, valve, valve_spec
from tests.seeds import SEEDS
from thetahat.kernels import Estimator
from thetahat.kernels.presets import preset_text


def fed(spec, *samples, **options):
    estimator = Estimator(spec)
    estimator.update(*samples, **options)
    return estimator


def parameter(estimator, name):
    return estimator.estimate().parameters[name]


def changes(estimator):
    return [event.subject for event in estimator.events() if event.kind == "change"]


@pytest.mark.parametrize("seed", SEEDS)
def test_bounds_that_the_truth_obeys_do_no_harm(seed):
    t = np.arange(3000) / 50
    force, speed = 1500 + 1200 * np.sin(0.7 * t), 20 + 8 * np.sin(0.13 * t)
    accel = (force - 0.45 * speed**2) / 1800 - 9.81 * 0.011 + np.random.default_rng(seed).normal(0, 0.1, len(t))
    model = {
        "kind": "equations",
        "outputs": {"accel": "(force - drag*speed**2)/mass - 9.81*rolling"},
        "parameters": car_spec({"rolling": {"initial": 0.02, "min": 0}})["model"]["parameters"],
    }
    spec = {"inputs": ["force", "speed"], "outputs": ["accel"], "dt": 0.02, "learn_when": "force > 1200"}
    estimate = fed(spec | {"model": model}, np.c_[force, speed], accel).estimate()
    assert estimate.status != "invalid"
    assert estimate.parameters["mass"].value == pytest.approx(1800, rel=0.06)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_load_taken_on_out_of_sight_is_not_missed(seed):
    car, t = Car(seed), np.arange(6000) / 10
    hills = 0.005 * np.sin(np.arange(7800) / 190 + seed) * 9.81

    def drive(seconds, start):
        u, y = car.drive(seconds)
        return u + car.mass * hills[start : start + len(u), None], y

    estimator = fed(car_spec(), *drive(600, 0), t=t)
    car.mass += 600
    u, y = drive(180, 6000)
    estimator.update(u[:1], y[:1], t=[4200.0])
    assert parameter(estimator, "mass").status != "trusted"
    for k in range(1, 1800, 20):
        estimator.update(u[k : k + 20], y[k : k + 20], t=4200 + t[:1800][k : k + 20])
        mass = parameter(estimator, "mass")
        assert mass.status != "trusted" or abs(mass.value - car.mass) < max(300, 3 * mass.std)
    assert mass.value == pytest.approx(car.mass, rel=0.05)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("why", ["paused", "stuck"])
def test_an_old_verdict_is_dated_and_then_withdrawn(seed, why):
    car = Car(seed)
    estimator = fed(car_spec(), *car.drive(600))
    if why == "paused":
        estimator.update(*car.drive(30), learn=False)
        assert "as of t = 6" in estimator.estimate().reason or estimator.estimate().status != "trusted"
    car.mass *= 2
    u, y = car.drive(300)
    estimator.update(u, y if why == "paused" else np.full_like(y, y[0]), learn=why != "paused")
    assert parameter(estimator, "mass").status != "trusted"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_repeated_reading_is_not_explained_by_unrelated_noise(seed):
    random = np.random.default_rng(seed)
    speed = 20 + lfilter([0.02], np.poly([0.95, 0.95]), random.standard_normal(600))
    u, y = random.standard_normal(12_000), np.repeat(speed, 20)
    estimator = Estimator({"inputs": ["u"], "outputs": ["speed"], "dt": 0.05, "model": {"kind": "arx"}})
    for part in np.split(np.arange(len(u)), 20):
        estimator.update(u[part, None], y[part, None])
        assert estimator.estimate().status != "trusted"


def sticking_drive(seed):
    ramp, step, rest = np.arange(350) / 50, np.full(150, 7.0), np.zeros(100)
    u = np.r_[rest, ramp, rest, -ramp, rest, step, rest, -step, rest]
    speeds, speed = np.zeros(len(u)), 0.0
    for k, volts in enumerate(u.tolist()):
        speeds[k] = speed
        for _ in range(20):
            friction = 0.6 * np.sign(speed) if speed else min(max(volts, -0.6), 0.6)
            after = speed + 0.001 * (volts - friction - 2.2 * speed) / 0.35
            speed = 0.0 if after * speed < 0 else after
    return u[:, None], (speeds + np.random.default_rng(seed).normal(0, 0.01, len(u)))[:, None]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_drive_that_sticks_at_rest_is_identified(seed):
    guesses = {"ks": {"initial": 0.3}, "kv": {"initial": 1.5}, "ka": {"initial": 0.5}}
    model = {"kind": "equations", "states": {"v": "(u - ks*tanh(v/0.02) - kv*v)/ka"}, "parameters": guesses}
    estimator = fed({"inputs": ["u"], "outputs": ["v"], "dt": 0.02, "model": model}, *sticking_drive(seed))
    assert estimator.theta == pytest.approx([0.6, 2.2, 0.35], rel=0.03)
    assert not changes(estimator)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["arx", "armax", "oe"])
def test_a_controller_is_not_taken_for_the_plant(seed, kind):
    spec = {"inputs": ["u"], "outputs": ["y"], "dt": 1.0, "model": {"kind": kind}}
    estimator = fed(spec, *pi_loop(seed, 3000, steps=0))
    estimate = estimator.estimate()
    assert [flaw.kind for flaw in estimator.diagnostics().flaws] == ["feedback"]
    assert estimate.status == estimate.derived.gain_status["u"] == "unexcited"
    assert "set point" in estimate.reason


def test_the_loop_counts_as_open_again_once_the_set_point_moves():
    spec = {"inputs": ["u"], "outputs": ["y"], "dt": 1.0, "model": {"kind": "arx", "na": 1, "nb": 1, "nk": 5}}
    estimator = fed(spec, *pi_loop(0, 6000, steps=0))
    estimator.update(*pi_loop(2, 6000, steps=1))
    assert "set point" not in estimator.estimate().reason


@pytest.mark.parametrize("seed", SEEDS)
def test_guesses_that_are_orders_off_are_overcome(seed):
    random, resistance, capacity = np.random.default_rng(seed), 0.0186, 1.8e7
    power = np.repeat(random.uniform(0, 2000, 250), 12)
    ambient = 5 + 4 * np.sin(np.arange(3000) * 2 * np.pi / 48) + lfilter([0.2], [1, -0.99], random.normal(size=3000))
    pole = np.exp(-1800 / (resistance * capacity))
    temperature = 20 + lfilter([0, 1 - pole], [1, -pole], ambient + resistance * power - 20)
    spec = tomllib.loads(preset_text("thermal")) | {"dt": 1800.0}
    estimator = fed(spec, np.c_[power, ambient], (temperature + random.normal(0, 0.05, 3000))[:, None])
    for name, truth in (("resistance", resistance), ("heat_capacity", capacity)):
        assert parameter(estimator, name).value == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_frames_that_come_in_bursts_need_no_dt(seed):
    u, y = valve(seed, 2400)
    t = (np.arange(800)[:, None] / 80 + np.arange(3) * 250e-6).ravel()
    without, given = (fed(valve_spec(**dt), u, y, t=t) for dt in ({}, {"dt": 1 / 80}))
    assert without.theta == pytest.approx(given.theta, rel=1e-3)
    assert without.diagnostics().counts.learned > 2350


@pytest.mark.parametrize("seed", SEEDS)
def test_a_falling_rest_voltage_is_not_taken_for_resistance(seed):
    random = np.random.default_rng(seed)
    current = np.repeat(random.uniform(-1, 4, 600), 10) * np.linspace(0.6, 1.4, 6000)
    voltage = 4.1 - 0.7 * np.cumsum(current) / current.sum() - 0.024 * current + random.normal(0, 0.001, 6000)
    spec = {"inputs": ["current"], "outputs": ["voltage"], "dt": 1.0, "model": {"kind": "regression"}}
    assert parameter(fed(spec, current[:, None], voltage[:, None]), "current").value == pytest.approx(-0.024, rel=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_change_of_the_mass_is_not_laid_to_drag_or_rolling(seed):
    car = Car(seed)
    estimator = fed(car_spec(), *car.drive(600))
    car.mass = CAR_TRUTH["mass"] + 500
    estimator.update(*car.drive(600))
    assert changes(estimator) == ["mass"]
