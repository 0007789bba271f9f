"""The default estimator finds what is wrong with a log, says so, and comes to the right parameters."""

import numpy as np
import pytest

from tests.flawed_plants import DELAY, INPUT_NOISE, LOGGED_LATE, PLANTS, flawed_log
from tests.plants import CAR_TRUTH, Car, car_spec, pi_loop
from tests.reference.felt import lagging
from thetahat.kernels import Estimator, passes


def streamed(plant, u, y, **changes):
    estimator = Estimator(PLANTS[plant].spec | changes)
    estimator.update(u, y)
    return estimator


def flaws_of(estimator):
    return {flaw.kind: flaw for flaw in estimator.diagnostics().flaws}


def worst_error(estimator, truth):
    found = estimator.estimate().parameters
    return max(abs(found[name].value / value - 1) for name, value in truth.items())


def assert_right(estimator, truth, within=0.02):
    assert worst_error(estimator, truth) < within
    for name, value in truth.items():
        found = estimator.estimate().parameters[name]
        assert found.status == "trusted", name
        assert abs(found.value - value) < 4 * found.std, name


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("seed", range(3))
def test_a_clean_log_names_no_flaw(plant, seed):
    estimator = streamed(plant, *flawed_log(plant, "clean", seed))
    assert flaws_of(estimator) == {}
    assert_right(estimator, PLANTS[plant].truth)


def test_a_regression_on_a_clean_log_is_least_squares():
    u, y = flawed_log("mixer", "clean", 3)
    batch = np.linalg.lstsq(np.c_[u, np.ones(len(u))], y[:, 0])[0]
    np.testing.assert_allclose(streamed("mixer", u, y).theta, batch, rtol=1e-7)
    whole = passes.fit(PLANTS["mixer"].spec, [np.c_[u, y, np.full(len(u), np.nan), np.ones(len(u))]])
    np.testing.assert_allclose(whole.theta, batch, rtol=1e-7)


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize(
    ("flaw", "samples", "words"),
    [("fractional delay", DELAY, "late; allowed for"), ("input logged late", -LOGGED_LATE, "after it acts")],
)
def test_a_delay_of_either_sign_is_measured(plant, flaw, samples, words):
    spec, estimator = PLANTS[plant].spec, streamed(plant, *flawed_log(plant, flaw, 4))
    delay = flaws_of(estimator)["delay"]
    assert delay.signal == spec["inputs"][0]
    assert delay.corrected
    assert words in delay.text
    assert delay.size / spec["dt"] == pytest.approx(samples, abs=0.2 if plant != "mixer" else 0.5)
    assert_right(estimator, PLANTS[plant].truth)


def test_without_corrections_a_delay_is_neither_named_nor_allowed_for():
    estimator = streamed("spring", *flawed_log("spring", "fractional delay", 4), corrections=False)
    assert flaws_of(estimator) == {}
    assert worst_error(estimator, PLANTS["spring"].truth) > 0.05


def test_a_filtered_sensor_is_given_its_time_constant():
    (u, y), random, pole = flawed_log("mixer", "clean", 5), np.random.default_rng(5), 0.75
    shown = lagging(4 + u @ [1.8, -0.7], pole) + random.normal(0, 0.05, len(y))
    estimator = streamed("mixer", u, shown)
    lag = flaws_of(estimator)["lag"]
    assert lag.signal == "mix"
    assert lag.size == pytest.approx(-0.1 / np.log(pole), rel=0.03)
    assert_right(estimator, PLANTS["mixer"].truth)


def test_an_input_that_glides_between_its_samples_is_named():
    spring, random = PLANTS["spring"], np.random.default_rng(6)
    t = np.arange(30_000) * 0.002
    force = np.sin(np.outer(t, random.uniform(1, 25, 12)) + random.uniform(0, 7, 12)).sum(axis=1, keepdims=True)
    y = spring.respond(force, 0.002)[::10]
    estimator = streamed("spring", force[::10], y + 0.01 * y.std() * random.standard_normal(y.shape))
    # The force moves in ten stairs, which is nine tenths of a straight line's lead.
    assert flaws_of(estimator)["smooth"].size == pytest.approx(0.9, abs=0.05)
    assert worst_error(estimator, spring.truth) < 0.01


@pytest.mark.parametrize("plant", ["tank", "spring"])
def test_noise_on_an_input_is_measured(plant):
    (u, y), exact = flawed_log(plant, "noisy input", 7), flawed_log(plant, "clean", 7).u
    estimator = streamed(plant, u, y)
    noise = flaws_of(estimator)["input_noise"]
    assert noise.signal == PLANTS[plant].spec["inputs"][0]
    assert noise.size == pytest.approx(INPUT_NOISE * exact.std(), rel=0.2)
    assert_right(estimator, PLANTS[plant].truth, 0.03)


@pytest.mark.parametrize("plant", ["tank", "spring", "oven"])
def test_spikes_on_an_input_are_taken_out_whole(plant):
    estimator = streamed(plant, *flawed_log(plant, "spike bursts", 8))
    assert flaws_of(estimator)["spikes"].size == pytest.approx(1, abs=0.05)
    assert_right(estimator, PLANTS[plant].truth)


@pytest.mark.parametrize("plant", PLANTS)
def test_dropouts_leave_the_parameters_right(plant):
    assert_right(streamed(plant, *flawed_log(plant, "dropouts", 9)), PLANTS[plant].truth)


def test_dropouts_to_zero_are_named_with_their_share():
    u, y = flawed_log("tank", "clean", 10)
    y[np.random.default_rng(10).random(len(y)) < 0.05] = 0.0
    estimator = streamed("tank", u, y)
    dropouts = flaws_of(estimator)["dropouts"]
    assert "drops to 0" in dropouts.text
    assert dropouts.size == pytest.approx(np.mean(y == 0), rel=0.2)
    assert_right(estimator, PLANTS["tank"].truth)


@pytest.mark.parametrize(
    ("plant", "flaw"),
    [(plant, "periodic load") for plant in ("tank", "spring")]
    + [(plant, "averaged noise") for plant in ("tank", "spring", "mixer")],
)
def test_a_disturbance_is_named_and_the_error_bars_hold(plant, flaw):
    estimator = streamed(plant, *flawed_log(plant, flaw, 11))
    assert flaws_of(estimator)["disturbance"].signal == PLANTS[plant].spec["outputs"][0]
    assert_right(estimator, PLANTS[plant].truth, 0.03)


@pytest.mark.parametrize("steps", [1.0, 0.0], ids=["moving set point", "fixed set point"])
def test_feedback_is_named_and_a_closed_loop_is_trusted_only_if_it_is_excited(steps):
    model = {"kind": "equations", "states": {"y": "(gain*u - y)/lag"}, "delays": {"u": 4.0}}
    model["parameters"] = {"gain": 1.5, "lag": 30.0}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 1.0, "model": model})
    estimator.update(*pi_loop(13, 4000, steps))  # an odd seed puts the load before the plant
    assert flaws_of(estimator)["feedback"].corrected == bool(steps)
    if steps:
        assert_right(estimator, {"gain": 2.0, "lag": 20.0}, 0.05)
    else:
        assert "trusted" not in {each.status for each in estimator.estimate().parameters.values()}


def test_a_wrong_form_is_named_and_not_called_corrected():
    u, _ = flawed_log("mixer", "clean", 13)
    estimator = streamed("mixer", u, u[:, 0] ** 2 - u[:, 1] + np.random.default_rng(13).normal(0, 0.05, len(u)))
    assert not flaws_of(estimator)["misfit"].corrected


def test_several_flaws_at_once_are_each_named():
    estimator = streamed("tank", *flawed_log("tank", "late, noisy, dropping", 14))
    assert {"delay", "input_noise"} <= flaws_of(estimator).keys()
    assert_right(estimator, PLANTS["tank"].truth, 0.03)


def test_a_delay_that_is_a_parameter_is_estimated_and_is_no_flaw():
    spring = PLANTS["spring"]
    parameters = spring.spec["model"]["parameters"] | {"latency": {"initial": 0.03, "unit": "s"}}
    model = spring.spec["model"] | {"delays": {"force": "latency"}, "parameters": parameters}
    estimator = streamed("spring", *flawed_log("spring", "fractional delay", 15), model=model)
    assert flaws_of(estimator) == {}
    assert_right(estimator, spring.truth)
    latency = estimator.estimate().parameters["latency"]
    assert abs(latency.value - 0.02 * DELAY) < min(0.002, 4 * latency.std)


FLAWED = [("spring", "filtered, spiky, loaded"), ("oven", "late, noisy, dropping"), ("mixer", "input logged late")]


@pytest.mark.parametrize(("plant", "flaw"), FLAWED)
def test_any_chunking_gives_the_same_bits(plant, flaw):
    (u, y), random = flawed_log(plant, flaw, 16, 1500), np.random.default_rng(16)
    whole = Estimator(PLANTS[plant].spec)
    predictions = whole.update(u, y)
    assert flaws_of(whole)
    for cuts in (np.arange(1, len(u)), np.sort(random.choice(len(u) - 1, 30, replace=False)) + 1):
        pieces = Estimator(PLANTS[plant].spec)
        made = [pieces.update(*piece) for piece in zip(np.split(u, cuts), np.split(y, cuts), strict=True)]
        np.testing.assert_array_equal(np.concatenate(made), predictions)
        assert pieces.estimate() == whole.estimate()
        assert pieces.diagnostics() == whole.diagnostics()


@pytest.mark.parametrize(("plant", "flaw"), FLAWED)
def test_restarts_within_and_between_audits_give_the_same_bits(plant, flaw):
    u, y = flawed_log(plant, flaw, 17, 1500)
    unbroken, restarted, within_audit = Estimator(PLANTS[plant].spec), Estimator(PLANTS[plant].spec), []
    for k in range(0, len(u), 5):
        piece = u[k : k + 5], y[k : k + 5]
        np.testing.assert_array_equal(restarted.update(*piece), unbroken.update(*piece))
        running = bool(restarted._engine.state.audit.running)
        if k % 250 == 0 or (running and (k % 20 == 0 or sum(within_audit) < 2)):
            restarted = Estimator.from_bytes(restarted.to_bytes())
            within_audit.append(running)
    assert 2 <= sum(within_audit) <= len(within_audit) - 2
    assert flaws_of(restarted)
    assert restarted.estimate() == unbroken.estimate()
    assert restarted.diagnostics() == unbroken.diagnostics()


@pytest.mark.parametrize(("plant", "flaw"), [*FLAWED, ("tank", "clean")])
def test_every_sample_that_is_not_learned_from_has_a_cause(plant, flaw):
    (u, y), learn = flawed_log(plant, flaw, 18, 2000), np.ones(2000, bool)
    y[700:740], learn[1100:1160], y[1500], u[1700:1730] = np.nan, False, y[1500] + 30 * y.std(), np.nan
    estimator = Estimator(PLANTS[plant].spec)
    estimator.update(u, y, learn=learn)
    counts = estimator.diagnostics().counts
    # Whatever no kernel has counted would be "unrecorded".
    assert "unrecorded" not in counts.unlearned
    assert sum(counts.unlearned.values()) == counts.samples - counts.learned
    assert counts.unlearned["no_output"] == pytest.approx(40, abs=10)
    assert counts.unlearned["paused"] == pytest.approx(60, abs=10)
    assert counts.unlearned["outlier"] >= 1
    assert counts.unlearned["unknown_input"] >= 1


def test_a_fit_is_judged_by_the_whole_log_however_it_ends():
    car = Car(19)
    u, y = map(np.concatenate, zip(car.drive(600), car.drive(300, hold=True), strict=True))
    rows = np.c_[u, y, 0.1 * np.arange(len(u)), np.ones(len(u))]
    assert passes.fit(car_spec(), [rows], passes=1).estimate().parameters["mass"].status != "trusted"
    assert_right(passes.fit(car_spec(), [rows]), {"mass": CAR_TRUTH["mass"]}, 0.01)


def test_a_fit_allows_for_flaws_too():
    u, y = flawed_log("spring", "fractional delay", 20)
    estimator = passes.fit(PLANTS["spring"].spec, [np.c_[u, y, 0.02 * np.arange(len(u)), np.ones(len(u))]])
    assert flaws_of(estimator)["delay"].size == pytest.approx(0.02 * DELAY, rel=0.03)
    assert_right(estimator, PLANTS["spring"].truth)
