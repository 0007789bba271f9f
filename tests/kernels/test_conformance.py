"""What every model promises under every learner. Registering either one enrols it here."""

import json
import pickle
import zlib
from functools import cache

import msgspec
import numpy as np
import pytest

from tests.plants import lag, lag_spec
from thetahat.kernels import Estimator
from thetahat.kernels.learners import LEARNERS
from thetahat.kernels.models import FITTED, MODELS

CASES = [
    *((model, "kalman", False) for model in ("auto", *FITTED)),
    *((model, learner, literal) for model in MODELS for learner in LEARNERS for literal in (False, True)),
]
U, Y = lag(0, seconds=100)
T = np.arange(len(U)) / 10 + 50.0


@pytest.fixture(params=CASES, ids=lambda case: "-".join(case[:2]) + "-literal" * case[2])
def case(request):
    return request.param


def new(case):
    model, learner, literal = case
    spec = lag_spec(dt=0.1, literal=literal, learner={"kind": learner})
    return Estimator(spec if model == "equations" else spec | {"model": {"kind": model}})


@cache
def _trained(case):
    estimator = new(case)
    predictions = estimator.update(U, Y, T)
    return estimator.to_bytes(), predictions


def trained(case):
    return Estimator.from_bytes(_trained(case)[0])


def test_any_chunking_and_restores_give_the_same_bits(case):
    random = np.random.default_rng(1)
    u, y, t, learn = U.copy(), Y.copy(), T.copy(), random.random(len(U)) > 0.02
    u[300], y[400:410], y[500], t[600:], t[700] = np.nan, np.nan, 40.0, t[600:] + 30, t[699]
    whole, pieces, predictions = new(case), new(case), []
    expected = whole.update(u, y, t, learn)
    for i, span in enumerate(np.split(np.arange(len(u)), np.sort(random.integers(0, len(u), 30)))):
        if i % 3:
            predictions += [*pieces.update(u[span], y[span], t[span], learn[span])]
        else:
            predictions += [pieces.update(u[k], y[k], t[k], learn[k]) for k in span]
            pieces = Estimator.from_bytes(pieces.to_bytes())
    assert np.array_equal(predictions, expected)
    assert pieces.to_bytes() == whole.to_bytes()


def test_a_prediction_never_depends_on_its_own_or_later_outputs(case):
    y = Y.copy()
    y[600:] += 0.3
    assert np.array_equal(new(case).update(U, y, T)[:601], _trained(case)[1][:601])


@pytest.mark.parametrize(("signal", "at"), [(0, 0), (0, 3), (1, 0), (1, 3), (1, slice(20))])
@pytest.mark.parametrize("case", [case for case in CASES if not case[2]], ids=lambda case: "-".join(case[:2]))
def test_a_placeholder_among_the_first_samples_leaves_no_trace(case, signal, at):
    results = []
    for placeholder in (255.0, 65535.0):
        rows, estimator = np.c_[U + 0.1 * np.sin(T)[:, None], Y], new(case)
        rows[at, signal] = placeholder
        results.append(estimator.update(rows[:, :1], rows[:, 1:])[32:])
        assert estimator.diagnostics().counts.invalid == 1
    assert np.array_equal(results[0][1:], results[1][1:])


def test_reading_changes_nothing(case):
    estimator = new(case)
    for span in np.split(np.arange(len(U)), [0, 5, 40, 500]):
        estimator.update(U[span], Y[span], T[span])
        for extreme in (1e300, -1e25, np.nan, 1e6):
            assert np.isfinite(estimator.forecast(np.full((30, 1), extreme))).all()
            assert np.isfinite(estimator.simulate(np.full((30, 1), extreme), [[extreme]])).all()
        for report in (estimator.estimate(), estimator.diagnostics(), estimator.export(), estimator.summary()):
            json.dumps(report.model_dump(), allow_nan=False)
    estimator.linearize([0.5], np.zeros(len(estimator.export().state)))
    assert estimator.to_bytes() == _trained(case)[0]


@pytest.mark.parametrize("column", ["u", "y"])
@pytest.mark.parametrize("place", [0, 5, 600])
def test_a_bad_value_is_counted_and_is_no_more_than_a_missing_one(case, column, place):
    results = []
    for bad in (np.nan, np.inf, -1e300):
        signals, estimator = {"u": U[:700].copy(), "y": Y[:700].copy()}, new(case)
        signals[column][place] = bad
        results.append(estimator.update(**signals))
        counts = estimator.diagnostics().counts
        assert (counts.missing_inputs + counts.missing_outputs, counts.invalid) == ((1, 0) if np.isnan(bad) else (0, 1))
        assert np.array_equal(results[-1], results[0])
    assert np.isfinite(results[0]).all()
    if place == 600 and not case[2]:
        clean = _trained(case)[1][650:700]
        assert np.abs(results[0][650:] - clean).mean() < 0.1


@pytest.mark.parametrize("column", ["u", "y"])
@pytest.mark.parametrize("case", [case for case in CASES if not case[2]], ids=str)
def test_a_loggers_stand_in_value_is_kept_out(case, column):
    results = []
    for bad in (np.nan, 65535.0, -9999.0, 1e20):
        signals = {"u": U[:400].copy(), "y": Y[:400].copy()}
        signals[column][200] = bad
        results.append(new(case).update(**signals))
        assert np.array_equal(results[-1], results[0])


def test_nothing_is_learned_while_learn_is_false(case):
    estimator = trained(case)
    before = estimator.theta
    estimator.update(U[:300], -Y[:300], learn=False)
    assert np.array_equal(estimator.theta, before)
    assert estimator.samples == len(U) + 300


def test_a_damaged_snapshot_is_refused(case):
    saved = _trained(case)[0]
    for damaged in (
        b"",
        saved[:10],
        saved[:-1],
        saved[: len(saved) // 2],
        saved[:-9] + np.float64("nan").tobytes() + b"0",
    ):
        with pytest.raises(ValueError, match="saved"):
            Estimator.from_bytes(damaged)
    contents = msgspec.msgpack.decode(saved[12:])
    name = next(name for name in contents["arrays"] if name.rpartition(".")[2] == "theta")
    contents["arrays"][name] = np.full(len(contents["arrays"][name]) // 8, np.nan).tobytes()
    body = msgspec.msgpack.encode(contents)
    with pytest.raises(ValueError, match="NaN"):
        Estimator.from_bytes(saved[:8] + zlib.crc32(body).to_bytes(4, "little") + body)
    assert pickle.loads(pickle.dumps(trained(case))).to_bytes() == saved


def test_reset_forgets_and_adopt_takes_over(case):
    estimator = trained(case)
    estimator.reset()
    assert np.array_equal(estimator.theta, new(case).theta)
    estimator.update(U[:10], Y[:10])
    estimator.adopt(trained(case))
    assert np.array_equal(estimator.theta, trained(case).theta)
    assert estimator.samples == len(U) + 10
    assert np.isfinite(estimator.update(U, Y)).all()


@pytest.mark.parametrize("seed", [0, 1, 2, 7, 25, 70])
def test_hostile_streams_leave_a_state_that_can_be_saved(case, seed):
    random, estimator = np.random.default_rng(seed), new(case)
    for _ in range(12):
        count = random.integers(1, 120)
        rows = random.standard_normal((count, 4)) * 10.0 ** random.choice([-300, -20, 0, 0, 5, 29], 4)
        rows[:, random.integers(4)] = random.choice([0.0, 1.0, np.nan, np.inf, 1e29])
        rows[:, 2] = np.cumsum(np.abs(rows[:, 2])) if random.random() < 0.5 else rows[:, 2]
        assert np.isfinite(estimator.update_rows(rows)).all()
        estimator = Estimator.from_bytes(estimator.to_bytes())
        for report in (estimator.estimate(), estimator.diagnostics(), estimator.export()):
            json.dumps(report.model_dump(), allow_nan=False)
