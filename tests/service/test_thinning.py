import numpy as np
import pytest

from thetahat.service.protocol.rows import Layout
from thetahat.service.sessions.checkpoints import Checkpoints
from thetahat.service.sessions.history import ParameterHistory, as_csv
from thetahat.service.sessions.trace import Trace


def test_history_is_bounded_dense_lately_and_has_no_hole_larger_than_its_age():
    history, count = ParameterHistory(), 50_000
    for k in range(count):
        history.add(k, 0.0, 0.0, ["a"], np.array([float(k)]), np.ones(1))
    samples = np.array(history.columns()["samples"])
    assert len(samples) < 450
    assert samples[0] == 0
    assert samples[-60:].tolist() == list(range(count - 60, count))
    assert np.all(np.diff(samples) <= 1 + (count - samples[:-1]) / 15)


def test_history_follows_parameters_by_name_and_keeps_them_text_in_a_spreadsheet():
    history = ParameterHistory()
    history.add(1, 0.0, np.nan, ["a", "=b"], np.array([1.0, 2.0]), np.array([0.1, np.nan]))
    history.add(2, 0.0, np.nan, ["=b"], np.array([3.0]), np.array([0.3]))
    assert as_csv(history.columns()).splitlines() == [
        "samples,time,t,a,a_std,'=b,'=b_std",
        "1,1970-01-01T00:00:00.000+00:00,,1.0,0.1,2.0,",
        "2,1970-01-01T00:00:00.000+00:00,,,,3.0,0.3",
    ]


def test_thousands_of_checkpoints_stay_a_short_list_that_keeps_those_asked_for():
    checkpoints = Checkpoints()
    asked, _ = checkpoints.add(0, 0.0, "requested")
    stored = {asked.id}
    for k in range(3000):
        made, dropped = checkpoints.add(k, 0.0, "automatic")
        stored = (stored | {made.id}) - dropped
    assert asked.id in stored
    assert stored == {one.id for one in checkpoints.listed()}
    assert len(stored) < 40


@pytest.mark.parametrize("chunk", [1, 777, 30_000])
def test_a_trace_keeps_spikes_of_each_output_and_residual_through_gaps_in_measurement(chunk):
    rng, count = np.random.default_rng(chunk), 30_000
    y = 100 * np.sin(np.arange(count) / 3000)[:, None] + rng.normal(size=(count, 2))
    yhat = y + rng.normal(size=(count, 2))
    y[100, 0], y[9000, 1], yhat[20_000, 1], y[12_000:15_000] = 500, -500, yhat[20_000, 1] + 20, np.nan
    rows = np.c_[np.zeros(count), y, np.arange(count), np.ones(count)]
    trace = Trace(Layout(["u"], ["a", "b"]), 0)
    for start in range(0, count, chunk):
        span = slice(start, start + chunk)
        trace.add(rows[span], yhat[span], 1.0)
    columns = trace.columns(1.0, 0, 100)
    assert len(columns["seq"]) <= 100
    assert {100, 9000, 20_000, count - 1} <= set(columns["seq"])
    assert columns["yhat"]["b"] == yhat[columns["seq"], 1].tolist()
