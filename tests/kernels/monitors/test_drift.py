"""Parameters that wander, with no setting to say so."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tests.plants import Car, car_spec, lag_spec, valve, valve_spec
from tests.reference.drift import most_likely_walk
from thetahat.kernels import Estimator

LEARNERS = pytest.mark.parametrize("learner", ["rls", "kalman"])
SEEDS = pytest.mark.parametrize("seed", range(5))


def events(estimator):
    return [(event.kind, event.subject) for event in estimator.events() if event.kind in ("drift", "change")]


def opening_valve(seed, count=20_000):
    """Its slope grows from 70 to 90."""
    u, y = valve(seed, count)
    return u, y + np.linspace(0, 20, count)[:, None] * u


@SEEDS
@LEARNERS
def test_a_creeping_slope_is_reported_and_followed(seed, learner):
    estimator = Estimator(valve_spec(learner={"kind": learner}))
    estimator.update(*opening_valve(seed))
    assert estimator.theta == pytest.approx([90, -15], abs=0.6)
    assert events(estimator) == [("drift", "u")]
    assert list(estimator.diagnostics().drift) == ["u"]


def wandering_coverage(learner, rate):
    """The share of times at which the error bar holds the valve's slope, a random walk with this std a sample."""
    inside = []
    for seed in range(20):
        (u, y), steps = valve(seed, 100_000), np.random.default_rng(seed + 100).standard_normal((100_000, 1))
        slope, estimator = 70 + rate * np.cumsum(steps, axis=0), Estimator(valve_spec(learner={"kind": learner}))
        for part in np.split(np.arange(len(u)), 20):
            estimator.update(u[part], (y + (slope - 70) * u)[part])
            if part[0] >= 50_000:
                inside.append(abs(estimator.theta[0] - slope[part[-1], 0]) < 1.96 * estimator.std[0])
    return np.mean(inside)


@LEARNERS
def test_error_bars_hold_a_wandering_slope(learner):
    assert 0.9 <= wandering_coverage(learner, 0.01) <= 0.99


@LEARNERS
@pytest.mark.parametrize("rate", [0.003, 0.01, 0.03])
def test_the_rate_is_near_the_most_likely_one(learner, rate):
    random = np.random.default_rng(0)
    y = 5 + rate * np.sqrt(0.1) * np.cumsum(random.standard_normal(300_000)) + random.standard_normal(300_000)
    estimator = Estimator(valve_spec(inputs=[], dt=0.1, learner={"kind": learner}))
    estimator.update(np.empty((len(y), 0)), y)
    walk = most_likely_walk(y.reshape(-1, 500).mean(axis=1), 1 / 500, np.logspace(-6, 0, 100))
    assert abs(np.log(estimator.diagnostics().drift["offset"] / np.sqrt(walk / 50))) < np.log(2)


@SEEDS
def test_a_car_that_burns_fuel_is_followed_and_a_load_is_still_a_change(seed):
    car, estimator = Car(seed), Estimator(car_spec())
    for _ in range(120):
        car.mass -= 1
        estimator.update(*car.drive(30))
    assert estimator.theta == pytest.approx([1730, 0.42, 0.011], rel=0.01)
    assert events(estimator) == [("drift", "mass")]
    fast = estimator.diagnostics().drift["mass"]

    car.mass += 400
    estimator.update(*car.drive(180))
    assert estimator.theta[0] == pytest.approx(2130, rel=0.01)
    assert [kind for kind, _ in events(estimator)] == ["drift", "change"]

    estimator.update(*car.drive(4 * 3600))
    assert estimator.theta[0] == pytest.approx(2130, rel=0.002)
    assert estimator.diagnostics().drift.get("mass", 0) < fast / 2


@pytest.mark.parametrize("kind", ["equations", "oe", "armax"])
def test_a_lags_growing_gain_is_followed(kind):
    random = np.random.default_rng(0)
    u, pole = np.repeat(random.choice([-1.0, 1.0], 7200), 10), np.exp(-0.1)
    y = lfilter([0, 1 - pole], [1, -pole], np.linspace(2, 2.6, len(u)) * u) + 0.2 * random.standard_normal(len(u))
    estimator = Estimator(lag_spec(dt=0.1) | ({} if kind == "equations" else {"model": {"kind": kind}}))
    estimator.update(u, y)
    derived = estimator.estimate().derived
    assert (derived.gain["u"] if derived else estimator.theta[0]) == pytest.approx(2.6, rel=0.02)


@LEARNERS
def test_following_a_drift_gives_the_same_bits_across_restores_and_in_any_unit(learner):
    spec, (u, y) = valve_spec(learner={"kind": learner}), opening_valve(0)
    whole, pieces, scaled = Estimator(spec), Estimator(spec), Estimator(spec)
    whole.update(u, y)
    scaled.update(1e-20 * u, 1e20 * y)
    for part in np.array_split(np.arange(len(u)), 37):
        pieces.update(u[part], y[part])
        pieces = Estimator.from_bytes(pieces.to_bytes())
    assert pieces.to_bytes() == whole.to_bytes()
    assert scaled.theta == pytest.approx(whole.theta * [1e40, 1e20], rel=1e-6)


def test_a_drift_of_zero_keeps_least_squares():
    u, y = opening_valve(0)
    estimator = Estimator(
        valve_spec(model={"kind": "regression", "parameters": {"u": {"drift": 0}, "offset": {"drift": 0}}})
    )
    estimator.update(u, y)
    assert estimator.theta == pytest.approx(np.polyfit(u[:, 0], y[:, 0], 1))


def test_a_given_drift_chooses_the_learner_that_can_use_it():
    spec = valve_spec(dt=0.1, model={"kind": "regression", "parameters": {"u": {"drift": 0.1}}})
    estimator = Estimator(spec)
    estimator.update(*opening_valve(0))
    assert estimator.theta[0] == pytest.approx(90, abs=1)
    assert events(estimator) == []
    with pytest.raises(ValueError, match="'u' has a drift, which needs the learner `kalman`, not `rls`"):
        Estimator(spec | {"learner": {"kind": "rls"}})


def lag_with_gain(seed, gain):
    random = np.random.default_rng(seed)
    u, pole = np.repeat(random.choice([-1.0, 1.0], len(gain) // 10), 10), np.exp(-0.1)
    return u, lfilter([0, 1 - pole], [1, -pole], gain * u) + 0.02 * random.standard_normal(len(u))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("kind", "factor"), [("armax", 1.5), ("bj", 3), ("neural", 3), ("neural", 10)])
def test_a_model_built_anew_after_a_change_is_of_the_new_plant(seed, kind, factor):
    estimator = Estimator(lag_spec(dt=0.1, model={"kind": kind}))
    estimator.update(*lag_with_gain(seed, np.repeat([2, 2 * factor], [9000, 3000])))
    assert estimator.simulate(np.ones(200), [0.0])[-1, 0] == pytest.approx(2 * factor, rel=0.02)


def test_a_model_built_anew_during_a_drift_is_of_the_present_plant():
    estimator, (u, y) = Estimator(valve_spec(learner={"kind": "kalman"})), valve(0, 100_000)
    slope = np.linspace(70, 250, len(u))[:, None]
    for part in np.split(np.arange(len(u)), 100):
        estimator.update(u[part], (y + (slope - 70) * u)[part])
        assert part[0] < 20_000 or estimator.theta[0] == pytest.approx(slope[part[-1], 0], abs=2)
    assert estimator.diagnostics().counts.rebuilds
