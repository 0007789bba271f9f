import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.records import RECORDS, RIGS
from tests.datasets import read_columns
from tests.plants import lag, pi_loop
from tests.random_plants import NONLINEAR, START, random_plant
from thetahat.kernels import Estimator
from thetahat.kernels.passes import fit

SPEC = {"inputs": ["u"], "outputs": ["y"], "dt": 1.0}


def learned(u, y, spec=SPEC, **model):
    estimator = Estimator(spec | {"model": {"kind": "linear"} | model})
    estimator.update(u, y)
    return estimator


@pytest.mark.parametrize("kind", ["linear", "auto"])
@pytest.mark.parametrize("count", [300, 1000])
def test_three_lightly_damped_modes_are_simulated_to_the_noise(kind, count):
    random, poles = np.random.default_rng(count), 0.98 * np.exp([0.3j, 0.9j, 1.7j])
    u = random.standard_normal(count + 500)
    true = sum(lfilter([0, pole.imag], np.poly([pole, pole.conj()]).real, u) for pole in poles)
    y = true + 0.05 * true.std() * random.standard_normal(len(u))
    estimator = learned(u[:count], y[:count], kind=kind)
    assert np.std((estimator.simulate(u[count:], y[count : count + 50])[:, 0] - y[count:])[50:]) < 1.15 * np.std(
        y - true
    )
    found = [complex(*pole) for pole in estimator.estimate().derived.poles]
    assert sorted(found, key=np.angle) == pytest.approx([*poles.conj()[::-1], *poles], abs=0.01)


@pytest.mark.parametrize("family", ["delayed", "integrating", "closed loop", "several outputs"])
def test_it_simulates_new_data_to_near_the_noise(family):
    ratios = []
    for seed in range(3):
        plant = random_plant(seed, family, 1000)
        run = learned(plant.u, plant.y, plant.spec()).simulate(plant.test_u, plant.test_y[:START])
        ratios.append(plant.errors(run)[1])
    assert np.median(ratios) < (0.15 if family == "integrating" else 0.05)


def test_auto_halves_the_linear_models_error_on_300_samples_of_a_bent_plant():
    ratios = []
    for family in NONLINEAR:
        plant = random_plant(1, family, 300)
        runs = (learned(plant.u, plant.y, plant.spec(), kind=kind) for kind in ("auto", "linear"))
        ours, straight = (plant.errors(each.simulate(plant.test_u, plant.test_y[:START]))[1] for each in runs)
        ratios.append(ours / straight)
    assert np.median(ratios) < 0.5
    assert max(ratios) < 1


def test_gains_time_constants_and_delays_have_error_bars_that_hold_the_truth():
    scores, statuses = [], []
    for seed in range(12):
        derived = learned(*lag(seed, 100, delay=0.3), SPEC | {"dt": 0.1}).estimate().derived
        assert derived.delay["u"] == pytest.approx(0.3, abs=0.05)
        statuses += [derived.gain_status["u"], derived.time_constant_status[0], derived.delay_status["u"]]
        scores += [
            (derived.gain["u"] - 2) / derived.gain_std["u"],
            (derived.time_constants[0] - 1) / derived.time_constant_std[0],
        ]
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.4
    assert statuses.count("trusted") > 0.9 * len(statuses)


def test_with_several_outputs_each_gain_is_named_and_an_input_that_never_moved_is_unexcited():
    u, y = lag(0, 100)
    spec = {"inputs": ["u", "idle"], "outputs": ["a", "b"]}
    derived = learned(np.c_[u, 0 * u], np.c_[y, -3 * y[:, 0] + lag(1, 100)[0][::-1, 0] * 0.01], spec).estimate().derived
    assert (derived.gain["a.u"], derived.gain["b.u"]) == pytest.approx((2, -6), rel=0.05)
    assert (derived.gain_status["a.idle"], derived.time_unit) == ("unexcited", "samples")


@pytest.mark.parametrize("kind", ["auto", "linear", "process"])
@pytest.mark.parametrize("seed", range(2))
def test_steps_in_the_set_point_give_the_plant_under_feedback(kind, seed):
    derived = learned(*pi_loop(seed, 3000, steps=1), kind=kind).estimate().derived
    assert derived.gain["u"] == pytest.approx(2, rel=0.1)
    assert derived.delay["u"] == pytest.approx(4, abs=1)


@pytest.mark.parametrize("kind", ["auto", "linear", "process"])
@pytest.mark.parametrize("seed", range(2))
def test_with_a_constant_set_point_nothing_is_trusted(kind, seed):
    estimator = learned(*pi_loop(seed, 1500, steps=0), kind=kind)
    estimate = estimator.estimate()
    assert [(flaw.kind, flaw.corrected) for flaw in estimator.diagnostics().flaws] == [("feedback", False)]
    assert (estimate.status, estimate.derived.gain_status["u"]) == ("unexcited", "unexcited")
    assert "feedback" in estimate.derived.gain_reason["u"]


@pytest.mark.parametrize("kind", ["linear", "process"])
def test_further_passes_do_no_harm(kind):
    u, y = pi_loop(0, 1500, steps=1)
    rows = np.c_[u, y, np.full(len(y), np.nan), np.ones(len(y))]
    spec = learned(u[:1], y[:1], kind=kind).spec
    once, thrice = (fit(spec, [rows], passes).estimate().derived for passes in (1, 3))
    assert thrice.gain["u"] == pytest.approx(once.gain["u"], rel=0.1)
    assert thrice.gain_std["u"] == pytest.approx(once.gain_std["u"], rel=0.5)


def test_an_integrators_gain_is_not_trusted():
    u, y = lag(0, 100)
    assert learned(u, np.cumsum(u) + 0.1 * y[::-1, 0]).estimate().derived.gain_status["u"] == "learning"


def test_the_slope_between_two_input_levels_is_unknown_where_the_plant_is_curved():
    u, y = lag(0, 200, noise=0.01)
    x = np.zeros(len(u))
    for k in range(1, len(u)):
        x[k] = x[k - 1] + 0.1 * (u[k - 1, 0] * (2 + x[k - 1]) / 3 - x[k - 1] - x[k - 1] ** 3)
    derived = learned(u, x + 0.002 * y[::-1, 0], kind="auto").estimate().derived
    assert derived.gain_status["u"] == "unexcited"
    assert "hardly been near" in derived.gain_reason["u"]


def test_a_given_order_and_delay_are_kept_and_an_export_pins_what_was_found():
    u, y = lag(0, 100, delay=0.3)
    given = learned(u, y, order=3, delay=2).export().spec.model
    found = learned(u, y).export().spec.model
    assert (given.order, given.delay, found.order, found.delay) == (3, [2], 1, [4])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"kind": "linear", "delay": [1, 2]}}, "one for each of the 1 inputs"),
        ({"model": {"kind": "linear"}, "learner": {"kind": "rls"}}, "`linear` learns with `kalman`"),
        ({"model": {"kind": "linear"}, "inputs": [f"u{i}" for i in range(900)]}, "an order of at most 0"),
        ({"model": {"kind": "process"}, "outputs": ["a", "b"]}, "one output"),
        ({"model": {"kind": "process"}, "literal": True}, "no published recursion"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_reason(changes, message):
    with pytest.raises(ValueError, match=message):
        Estimator(SPEC | changes)


def test_a_real_arm_under_feedback_is_simulated_as_well_as_by_the_best_of_a_grid_of_fits():
    load, figure = RIGS["CD player arm"]
    record = load()
    rows = np.c_[record.u, record.y, np.full(len(record.y), np.nan), np.ones(len(record.y))]
    estimator = fit(record.spec() | {"model": {"kind": "linear"}}, [rows], 1)
    assert record.share(estimator.simulate(record.test_u, record.test_y[: record.start])) < 1.05 * figure


def test_the_hair_dryers_gain():
    record = RECORDS["Hair dryer (V)"]()
    assert learned(record.u, record.y, kind="auto").estimate().derived.gain["u"] == pytest.approx(0.93, rel=0.1)


def test_timestamps_that_jitter_give_about_the_model_that_dt_gives():
    table = read_columns("rigs/tclab_two_heaters.csv")
    u, y, spec = (
        np.c_[table["Q1"], table["Q2"]],
        np.c_[table["T1"], table["T2"]],
        {"inputs": ["a", "b"], "outputs": ["c", "d"]},
    )
    for dt, t in ((1.0, None), (None, table["t"])):
        estimator = Estimator(spec | {"dt": dt})
        estimator.update(u, y, t)
        assert np.sqrt(np.mean((estimator.simulate(u, y[:10]) - y)[10:] ** 2)) < 1.0


@pytest.mark.parametrize("kind", ["auto", "neural"])
def test_a_gain_that_ramps_is_followed_or_not_trusted(kind):
    (u, y), ramp = lag(0, 2000, noise=0.0), np.linspace(1, 2, 20_000)
    y = ramp[:, None] * y + 0.1 * np.random.default_rng(0).standard_normal(y.shape)
    estimator, misses = learned(u[:4000], y[:4000], kind=kind), []
    for k in range(5000, 20_001, 1000):
        estimator.update(u[k - 1000 : k], y[k - 1000 : k])
        if estimator.summary().status == "trusted":
            run = estimator.simulate(u[:500], ramp[k - 1] * lag(0, 2000, noise=0.0)[1][:5])
            misses.append(run[5:].std() / lag(0, 2000, noise=0.0)[1][5:500].std() / ramp[k - 1] - 1)
    assert np.abs(misses).max(initial=0) < 0.1


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(50_112, id="a dead time of a twelfth of the record"),
        pytest.param(50_256, id="as many states as first readings"),
        pytest.param(50_107, id="a mode that only fits the start"),
        pytest.param(91_069, id="a state that stands in for the offset"),
    ],
)
def test_auto_does_not_lose_a_good_fit_of_a_short_record(seed):
    plant = random_plant(seed)
    estimator = Estimator(plant.spec())
    estimator.update(plant.u, plant.y)
    assert plant.errors(estimator.simulate(plant.test_u, plant.test_y[:START]))[1] < 0.1
