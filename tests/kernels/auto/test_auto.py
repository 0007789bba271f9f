from itertools import pairwise

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.records import RECORDS, signals
from tests.datasets import read_columns
from tests.plants import Car, lag, lag_at
from tests.random_plants import changing_plant
from thetahat.kernels import Estimator
from thetahat.kernels.auto import blend
from thetahat.kernels.auto.ledger import Entry

SPEC = {"inputs": ["u"], "outputs": ["y"]}


def learned(u, y, spec=SPEC, **options):
    estimator = Estimator(spec)
    estimator.update(u, y, **options)
    return estimator


def plant(seed, count, gain=1.0, noise=0.05):
    """Second order behind a soft saturation. Returns u, y, and y without its noise."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-1, 1, count // 10 + 1), 10)[:count]
    true = lfilter([0, 0.06, 0.04], [1, -1.5, 0.6], gain * np.tanh(1.5 * u))
    return u[:, None], (true + noise * random.standard_normal(count))[:, None], true[:, None]


def spring(seed, count):
    """It hardens, which no static curve describes."""
    force, x, v, positions = np.repeat(np.random.default_rng(seed).uniform(-1, 1, count // 4), 4), 0.0, 0.0, []
    for f in force:
        positions.append(x)
        v += 0.2 * (f - x - x**3) - 0.3 * v
        x += v
    return force, np.array(positions)


def free_run_error(estimator, gain=1.0):
    u, y, true = plant(99, 1000, gain)
    return np.sqrt(np.mean((estimator.simulate(u, y[:20]) - true)[20:] ** 2)) / true.std()


@pytest.fixture(scope="module")
def trained():
    return learned(*plant(0, 3000)[:2])


def test_it_is_the_default_and_learns_a_nonlinear_plant(trained):
    race = trained.diagnostics().race
    assert trained.spec.model.kind == "auto"
    assert free_run_error(trained) < 0.04
    assert [candidate.leads for candidate in race.candidates] == [True] + [False] * (len(race.candidates) - 1)
    assert race.candidates[0].name.startswith("Hammerstein-Wiener")
    assert trained.estimate().status == "trusted"


def test_any_chunking_with_restores_and_readings_between_gives_the_same_bits():
    u, y = (each[:, None] for each in spring(1, 2500))
    y[::37], u[500] = np.nan, np.inf
    whole, pieces, random = Estimator(SPEC), Estimator(SPEC), np.random.default_rng(0)
    expected, predictions, in_training, in_search = whole.update(u, y), [], 0, 0
    cuts = np.unique(np.r_[0, random.integers(0, 2500, 40), np.arange(1000, 2500, 16), 2500])
    for start, stop in pairwise(cuts):
        predictions.append(pieces.update(u[start:stop], y[start:stop]))
        in_training += bool(pieces._engine.ledger.apprentices)
        in_search += bool(pieces._engine.ledger.job)
        pieces.forecast(1e20 * u[:3]), pieces.estimate(), pieces.diagnostics()
        pieces = Estimator.from_bytes(pieces.to_bytes())
    assert in_training
    assert in_search
    assert np.array_equal(np.concatenate(predictions), expected)
    assert pieces.to_bytes() == whole.to_bytes()


def test_a_prediction_never_depends_on_its_own_or_a_later_reading():
    u, y, _ = plant(2, 900)
    changed = y.copy()
    changed[700:] += 1.0
    assert np.array_equal(Estimator(SPEC).update(u, y)[:701], Estimator(SPEC).update(u, changed)[:701])


@pytest.mark.parametrize(("of_u", "of_y"), [(1e-6, 1e5), (1e6, 1e-5)])
def test_units_and_offsets_do_not_matter(of_u, of_y):
    u, y, _ = plant(3, 2000)
    estimator = learned(of_u * (u + 5), of_y * (y - 40))
    u, y, true = plant(4, 500)
    simulated = estimator.simulate(of_u * (u + 5), of_y * (y[:20] - 40)) / of_y + 40
    assert np.std((simulated - true)[20:]) < 0.05 * true.std()


def test_missing_and_wild_values_are_counted_and_kept_out():
    u, y, _ = plant(5, 3000)
    y[np.random.default_rng(0).random(3000) < 0.2] = np.nan
    y[[900, 1500]], y[2000:2005], u[1200] = 1e300, -50.0, np.nan
    estimator = Estimator(SPEC)
    assert np.isfinite(estimator.update(u, y)).all()
    counts = estimator.diagnostics().counts
    assert (counts.missing_inputs, counts.invalid + counts.outliers >= 7) == (1, True)
    assert free_run_error(estimator) < 0.06


def test_several_inputs_and_outputs():
    def two(seed, count):
        random = np.random.default_rng(seed)
        u = np.repeat(random.standard_normal((count // 5, 2)), 5, axis=0)
        first = lfilter([0, 0.2], [1, -0.8], u[:, 0] - u[:, 1])
        true = np.c_[first, 1000 * lfilter([0, 0.1], [1, -0.9], first + u[:, 1])]
        return u, true + 0.05 * true.std(axis=0) * random.standard_normal(true.shape), true

    estimator = learned(*two(0, 3000)[:2], {"inputs": ["a", "b"], "outputs": ["c", "d"]})
    u, y, true = two(1, 500)
    assert (np.std((estimator.simulate(u, y[:20]) - true)[20:], axis=0) < 0.04 * true.std(axis=0)).all()
    assert estimator.forecast(u[:7]).std.shape == (7, 2)


@pytest.mark.parametrize("inputs", [0, 40])
def test_no_input_or_very_many(inputs):
    random = np.random.default_rng(0)
    u = random.standard_normal((1500, inputs))
    y = lfilter([1], [1, -0.9], u.sum(axis=1) + 0.1 * random.standard_normal(1500))[:, None]
    yhat = Estimator({"inputs": [f"u{i}" for i in range(inputs)], "outputs": ["y"]}).update(u, y)
    assert np.std((yhat - y)[1000:]) < 0.15


@pytest.mark.parametrize("rate", [10, 100])
@pytest.mark.parametrize("seed", range(3))
def test_a_lag_gives_its_gain_and_time_constant(rate, seed):
    derived = learned(*lag(seed, rate=rate), SPEC | {"dt": 1 / rate}).estimate().derived
    assert derived.gain["u"] == pytest.approx(2, rel=0.03)
    assert derived.time_constants[0] == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("rate", [10, 100])
@pytest.mark.parametrize("delay", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(2))
def test_the_delay_is_found(rate, delay, seed):
    estimator = learned(*lag(seed, 5000 / rate, rate, delay=delay), SPEC | {"dt": 1 / rate})
    assert estimator.diagnostics().race.delay["u"] == pytest.approx(delay, abs=0.05)


def test_a_smooth_plant_is_learned_from_a_short_record():
    u, y = spring(1, 500)
    assert np.std(learned(*spring(0, 1000)).simulate(u, y[:20])[20:, 0] - y[20:]) < 0.02 * y.std()


def test_an_input_that_acts_at_once_is_found_after_a_noisy_rest():
    random = np.random.default_rng(0)
    u = np.r_[np.zeros(900), random.standard_normal(3000)]
    estimator = learned(u, u + 0.2 * u**3 + 0.2 * random.standard_normal(len(u)))
    u = random.uniform(-2, 2, 300)
    assert np.std(estimator.simulate(u, u[:5] + 0.2 * u[:5] ** 3)[5:, 0] - (u + 0.2 * u**3)[5:]) < 0.25 * u.std()


def test_champions_whose_errors_cancel_share_the_weight_and_a_runaway_loses_its_share():
    first, second = np.random.default_rng(0).standard_normal((2, 4000, 1))
    errors = np.array([first, 1.1 * second, 1.2 * first])
    champions = [Entry("cubic 2", i, [1], error=e.var(), score=e.var()) for i, e in enumerate(errors)]
    blend.weigh(champions, errors)
    assert [champion.weight for champion in champions] == pytest.approx([0.55, 0.45, 0], abs=0.03)
    runs, bounds = np.array([[[1.0], [9.0]], [[2.0], [2.0]]]), np.tile([[-5.0], [5.0]], (2, 1, 1))
    assert blend.average(runs, champions[:2], bounds, np.ones(1)) == pytest.approx(runs[1])


def test_uneven_timestamps_with_a_gap():
    t = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.15, 4000))
    u, y = lag_at(0, t)
    kept = (t < 100) | (t > 110)
    estimator = learned(u[kept], y[kept], t=t[kept])
    assert estimator.diagnostics().counts.gaps == 1
    assert estimator.estimate().derived.gain["u"] == pytest.approx(2, rel=0.05)
    assert estimator.estimate().derived.time_constants[0] == pytest.approx(1, rel=0.08)


def test_a_long_rest_before_the_first_move_does_no_harm():
    u, y, _ = plant(6, 2500)
    assert free_run_error(learned(np.r_[np.zeros((6000, 1)), u], np.r_[np.zeros((6000, 1)), y])) < 0.05


def test_nothing_is_learned_while_the_condition_is_false():
    spec = {"inputs": ["u", "brake"], "outputs": ["y"], "auxiliary": ["brake"], "learn_when": "brake == 0"}
    u, y, _ = plant(7, 2500)
    estimator = learned(np.c_[u, 0 * u], y, spec)
    theta = estimator.theta
    estimator.update(np.tile(np.c_[u, 0 * u + 1], (3, 1)), np.tile(0.1 * y[::-1], (3, 1)))
    assert np.array_equal(estimator.theta, theta)
    estimator.update(np.c_[u, 0 * u], y)
    u, y, true = plant(8, 500)
    assert np.std((estimator.simulate(np.c_[u, 0 * u], y[:20]) - true)[20:]) < 0.05 * true.std()


@pytest.mark.parametrize(("before", "gain"), [(3000, 0.7), (20_000, 0.7), (8000, -1.0)])
def test_a_changed_plant_is_reported_and_relearned_within_2000_samples(before, gain):
    estimator = learned(*plant(9, before)[:2])
    assert estimator.diagnostics().counts.changes == 0
    estimator.update(*plant(10, 2000, gain)[:2])
    assert [event.kind for event in estimator.events()].count("change") == 1
    assert free_run_error(estimator, gain) < 0.08


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("pole", "hold", "gain"), [(0.9, 10, 1.5), (0.0, 1, 0.7)], ids=["wider range", "white errors"])
def test_a_change_is_not_taken_for_a_new_range_or_for_noise(seed, pole, hold, gain):
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-1, 1, 8000 // hold), hold)
    true = lfilter([0, 1 - pole], [1, -pole], np.where(np.arange(8000) < 5000, 2, 2 * gain) * u)
    estimator = learned(u[:7000], true[:7000] + 0.05 * random.standard_normal(7000))
    assert estimator.diagnostics().counts.changes == 1
    assert np.std(estimator.simulate(u[7000:], true[7000:7010])[10:, 0] - true[7010:]) < 0.02 * true[7000:].std()


@pytest.mark.parametrize("seed", [16, 25, 30, 34])
def test_neither_a_lost_start_of_a_test_run_nor_an_unlucky_draw_costs_the_best_network(seed):
    record = RECORDS["Wiener-Hammerstein (mV)"]()
    estimator = learned(record.u, record.y, record.spec(seed))
    assert record.rmse(estimator.simulate(record.test_u, record.test_y[: record.start])) < 1.4


@pytest.mark.parametrize("seed", [2, 10, 22, 23])
def test_a_change_under_slow_noise_is_found_and_the_former_gain_is_not_trusted_meanwhile(seed):
    u, y, at, gain = changing_plant(seed)
    estimator = learned(u[: at + 512], y[: at + 512])
    for k in range(at + 512, len(u), 256):
        estimator.update(u[k : k + 256], y[k : k + 256])
        estimate = estimator.estimate()
        if "trusted" in (estimate.status, estimate.derived.gain_status["u"]):
            assert estimate.derived.gain["u"] == pytest.approx(
                gain(0.0), rel=0.1, abs=3 * estimate.derived.gain_std["u"]
            )
    assert (estimator.diagnostics().counts.changes, estimate.status) == (1, "trusted")


def test_noise_that_turns_slow_is_no_change_of_a_linear_plant():
    u, y = lag(0, 800)
    y[4000:, 0] += lfilter([0.1], [1, -0.95], np.random.default_rng(0).standard_normal(4000))
    assert learned(u, y).diagnostics().counts.changes == 0


def test_more_noise_is_no_change():
    estimator = learned(*plant(11, 5000)[:2])
    estimator.update(*plant(12, 3000, noise=0.2)[:2])
    assert estimator.diagnostics().counts.changes == 0


@pytest.mark.parametrize("name", ["F-150 (m/s)", "Indy race car (rad/s)"])
def test_real_vehicles_raise_no_false_alarm_and_are_predicted_better_than_by_holding(name):
    record = RECORDS[name]()
    estimator = Estimator(record.spec())
    errors = (estimator.update(record.u, record.y) - record.y)[4000:]
    assert estimator.diagnostics().counts.changes == 0
    assert errors.std() < np.diff(record.y[4000:], axis=0).std()
    assert record.rmse(estimator.simulate(record.test_u, record.test_y[: record.start])) < 0.2 * record.test_y.std()


def test_forecasts_of_a_real_car_beat_holding_its_speed():
    from benchmarks.auto import forecast_ratio

    assert forecast_ratio(*signals("vehicles/comma_rav4_accel_cmd", "accel_cmd_mps2", "speed_mps")) < 0.65


def test_forecast_bands_hold_the_truth():
    u, y = Car(0).drive(700)
    estimator, inside = learned(u[:3000], y[:3000]), []
    for k in range(3000, 7000, 20):
        mean, std = estimator.forecast(u[k : k + 20])
        inside.append(np.abs(mean - y[k : k + 20]) < 1.96 * std)
        estimator.update(u[k : k + 20], y[k : k + 20])
    assert 0.9 < np.mean(inside) < 0.99


def test_forecast_bands_widen_outside_the_data(trained):
    within, beyond, far = (trained.forecast(np.full(30, level)).std[-1, 0] for level in (0.5, 2.0, 5.0))
    assert 3 * within < beyond < far


@pytest.mark.parametrize("level", [-30.0, 4.0])
def test_forecasts_and_free_runs_far_outside_the_data_do_not_run_away(trained, level):
    u = np.full(300, level)
    assert np.abs(trained.forecast(u).mean).max() < 5 * abs(level)
    assert np.abs(trained.simulate(u, [0.0])).max() < 5 * abs(level)


def test_the_export_is_a_spec_to_pin(trained):
    export = trained.export()
    pinned = learned(*plant(0, 3000)[:2], export.spec.model_dump())
    assert (export.spec.model.kind, export.spec.model.curves) == ("linear", True)
    assert pinned.parameter_names == trained.parameter_names == export.parameter_names
    assert free_run_error(pinned) < 0.1


def test_a_network_that_leads_is_a_spec_to_pin_too():
    u, y = spring(0, 1500)
    export = learned(u, y).export()
    assert export.spec.model.kind in ("neural", "polynomial")
    assert learned(u, y, export.spec.model_dump()).parameter_names == export.parameter_names


def test_the_linearisation_has_the_plants_gain():
    linear = learned(*lag(0, delay=0.3), SPEC | {"dt": 0.1}).linearize()
    A, B, C, D = (np.array(matrix) for matrix in (linear.A, linear.B, linear.C, linear.D))
    assert (C @ np.linalg.solve(np.eye(len(A)) - A, B) + D).item() == pytest.approx(2, rel=0.05)


def test_reset_forgets_and_adopt_brings_it_back(trained):
    estimator = Estimator.from_bytes(trained.to_bytes())
    estimator.reset()
    assert (estimator.samples, estimator.events()[-1].kind) == (3000, "reset")
    estimator.update(*plant(13, 2000, gain=-1.0)[:2])
    assert free_run_error(estimator, -1.0) < 0.06
    estimator.adopt(trained)
    assert free_run_error(estimator) < 0.04
    estimator.update(*plant(14, 1000)[:2])
    assert estimator.samples == 6000
    assert free_run_error(estimator) < 0.04


def test_a_reset_of_named_parameters_is_refused_and_loses_nothing(trained):
    before = trained.to_bytes()
    with pytest.raises(ValueError, match="only be reset as a whole"):
        trained.reset(trained.parameter_names[:1])
    assert trained.to_bytes() == before


def test_it_says_when_its_next_work_is_due():
    u, y, _ = plant(15, 6000)
    estimator = learned(u[:5000], y[:5000])
    due, stop = int(estimator.next_work), estimator._engine.ledger.stop
    estimator.update(u[5000 : due - 1], y[5000 : due - 1])
    assert estimator._engine.ledger.stop == stop
    estimator.update(u[due - 1], y[due - 1])
    assert estimator._engine.ledger.stop == due == Estimator.from_bytes(estimator.to_bytes()).samples


def test_a_settled_session_is_small_and_goes_on_from_a_snapshot():
    estimator = learned(*plant(15, 30_000)[:2])
    assert estimator.diagnostics().race.settled
    assert estimator.nbytes < 500_000
    restored, (u, y, _) = Estimator.from_bytes(estimator.to_bytes()), plant(19, 9000)
    assert np.array_equal(restored.update(u, y), estimator.update(u, y))
    assert restored.to_bytes() == estimator.to_bytes()


@pytest.mark.parametrize(
    ("changes", "message"), [({"literal": True}, "set model.kind"), ({"learner": {"kind": "adam"}}, "learns with")]
)
def test_what_auto_cannot_do_is_refused_with_the_reason(changes, message):
    with pytest.raises(ValueError, match=message):
        Estimator(SPEC | changes)


@pytest.mark.parametrize("model", [{"kind": "neural", "order": 3}, {"kind": "polynomial", "order": 2}])
def test_the_full_form_learns_hidden_states(model):
    estimator = learned(*plant(16, 6000)[:2], SPEC | {"model": model | {"form": "full"}})
    assert free_run_error(estimator) < 0.08


@pytest.mark.parametrize("form", ["chain", "full"])
def test_a_scaled_polynomial_does_not_depend_on_units_or_offsets(form):
    spec = SPEC | {
        "model": {"kind": "polynomial", "scaled": True, "form": form, "order": 2, "degree": 3, "input_lags": 2}
    }
    u, y, _ = plant(18, 3000)
    plain, moved = (
        learned(a * u + b, a * y - b, spec | {"learner": {"kind": "kalman"}}) for a, b in ((1, 0), (1e3, 1e5))
    )
    assert free_run_error(plain) < 0.08
    assert moved.simulate(1e3 * u + 1e5, 1e3 * y[:20] - 1e5) == pytest.approx(
        1e3 * plain.simulate(u, y[:20]) - 1e5, abs=1
    )


@pytest.mark.parametrize("keys", [{"input_lags": 1}, {"scaled": True, "order": 0}])
def test_polynomial_keys_that_do_not_go_together_are_refused(keys):
    with pytest.raises(ValueError, match="needs `scaled`"):
        Estimator(SPEC | {"model": {"kind": "polynomial"} | keys})


def test_saturation_holds_a_free_run_at_the_stop():
    u, level, levels = plant(17, 3000)[0], 0.0, []
    for inflow in u[:, 0]:
        levels.append(level)
        level = min(0.9 * level + 0.2 * inflow, 0.5)
    y, model = np.array(levels)[:, None], {"kind": "neural", "hidden": []}
    errors = [
        np.abs(learned(u, y, SPEC | {"model": model | {"saturation": on}}).simulate(u, y[:5]) - y).mean()
        for on in (True, False)
    ]
    assert errors[0] < 0.1 * errors[1]


def test_the_estimate_can_be_read_at_any_moment_of_a_real_drives_start():
    """Its pedal keeps to two levels at first, so the gain is taken from a linear candidate that does not lead."""
    table = read_columns("logs/obd_auto_doctor_kit_seat_leon.csv")[:600]
    u, y = (table[next(name for name in table.dtype.names if part in name)] for part in ("Position_D", "Vehicle_Speed"))
    estimator = Estimator(SPEC | {"dt": 0.087})
    for start in range(0, len(u), 20):
        estimator.update(u[start : start + 20], y[start : start + 20])
        assert estimator.estimate().samples == start + 20
