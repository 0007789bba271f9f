from itertools import pairwise

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.logs import aligned, csv_text, lag, write
from thetahat.clients.reading.alignment.aligner import Aligner, Needs, State
from thetahat.clients.reading.binding import Binding, Channels
from thetahat.clients.reading.source import Batch, joined

BINDING = Binding(Channels(["u"], ["y"]), None)


def reports(u_times, y_times):
    """One signal a row, each with its own time as its value."""
    parts = [Batch(u_times, [u_times, u_times * np.nan]), Batch(y_times, [y_times * np.nan, y_times])]
    return joined(parts).in_time_order()


def align(batch, needs, cuts=(), binding=BINDING):
    aligner, blocks = Aligner(binding, needs), []
    for start, end in pairwise([0, *cuts, batch.size]):
        blocks += aligner.push(batch.take(slice(start, end)))
        if aligner.state.started:
            aligner = Aligner(binding, needs, msgspec.msgpack.decode(msgspec.msgpack.encode(aligner.state), type=State))
    return np.concatenate([*blocks, *aligner.finish()])


@pytest.mark.parametrize("needs", [Needs(), Needs(static=True), Needs(even=True), Needs(even=True, dt=0.02)])
@pytest.mark.parametrize("seed", range(4))
def test_samples_do_not_depend_on_how_readings_are_cut_or_on_a_restart(needs, seed):
    random = np.random.default_rng(seed)
    t = np.cumsum(random.choice([0, 0.03, 0.05, 4, -0.2], 1500, p=[0.3, 0.4, 0.28, 0.01, 0.01]))
    columns = np.where(random.random((2, 1500)) < [[0.15], [0.6]], random.normal(size=(2, 1500)), np.nan)
    batch = Batch(t, list(columns))
    assert_array_equal(align(batch, needs, np.unique(random.integers(1, 1500, 300))), align(batch, needs))


def test_an_even_file_is_not_resampled_and_keeps_its_gap():
    t, u, y = np.delete(lag(), slice(100, 130), axis=0).T
    t = t + np.random.default_rng(0).uniform(-0.002, 0.002, len(t))
    assert_array_equal(align(Batch(t, [u, y]), Needs(even=True, dt=0.1))[:, :3], np.column_stack([u, y, t]))


def test_an_input_is_held_and_an_output_is_not():
    u, y, t, _ = align(reports(np.arange(0, 10, 0.5), np.arange(0.125, 10, 0.25)), Needs()).T
    assert_array_equal(u, t // 0.5 * 0.5)
    assert_array_equal(y, np.where(t % 0.25 == 0.125, t, np.nan))


@pytest.mark.parametrize(("interval", "stale", "limit"), [(0.125, None, 1), (2, None, 10), (2, 3, 3), (2, np.inf, 99)])
def test_an_input_that_stops_goes_missing_after_some_of_its_intervals(interval, stale, limit):
    u, _, t, _ = align(reports(np.arange(0, 20.1, interval), np.arange(0, 60, 0.25)), Needs(stale=stale)).T
    assert_array_equal(np.isnan(u), t > 20 + limit)


def test_a_static_model_never_pairs_an_output_with_the_input_of_another_row():
    t, u, y = lag().T
    u[[20, 21, 100]] = np.nan
    for times in (t, None):
        assert_array_equal(align(Batch(times, [u, y]), Needs(static=True))[:, 0], u)


def test_signals_at_their_own_rates_get_even_steps_at_the_outputs_rate_and_gaps_stay_gaps():
    y_times = np.concatenate([np.arange(0, 30, 0.1), np.arange(90, 100, 0.1)])
    u_times = np.concatenate([np.arange(0.007, 29.9, 0.033), np.arange(90.007, 99.9, 0.033)])
    u, y, t, _ = align(reports(u_times, y_times), Needs(even=True)).T
    assert_allclose(t, y_times, atol=1e-9)
    assert_array_equal(y, y_times)
    assert np.abs(u - t).max() < 0.05


def test_a_step_longer_than_the_files_thins_it():
    t, u, y = lag(dt=0.01).T
    assert_allclose(np.diff(align(Batch(t, [u, y]), Needs(even=True, dt=0.1))[:, 2]), 0.1)


def test_expressions_take_held_values_and_an_unknown_condition_forbids_learning():
    binding = Binding(Channels(["-u"], ["y/2 + u"], "not u > 2"), None)
    nan = np.nan
    batch = Batch(np.arange(5) / 10, [np.array([nan, 1, nan, 3, nan]), np.array([2, nan, 4, 6, 8.0])])
    expected = [[nan, nan, 0], [-1, 2, 1], [-1, 3, 1], [-3, 6, 0], [-3, 7, 0]]
    assert_array_equal(align(batch, Needs(), binding=binding)[:, [0, 1, 3]], expected)


@pytest.mark.parametrize(
    ("tick", "needs"), [(1, Needs(seconds=True)), (1, Needs(even=True, dt=0.1)), (86400, Needs(even=True))]
)
def test_a_clock_too_coarse_for_the_model_is_refused(tmp_path, tick, needs):
    table = lag()
    table[:, 0] //= tick
    path = write(tmp_path / "log.csv", csv_text(table))
    with pytest.raises(ValueError, match=f"about {min(10 * tick, 300)} readings share each value.*--time none"):
        aligned(path, needs=needs)
    assert len(aligned(path, needs=Needs(static=True))[0]) == 300


def test_a_coarse_clock_serves_for_resampling_and_rows_written_twice_are_no_sign_of_one(tmp_path):
    table = lag()
    assert (
        len(aligned(write(tmp_path / "twice.csv", csv_text(table.repeat(2, 0))), needs=Needs(seconds=True))[0]) == 600
    )
    table[:, 0] //= 1
    rows, _ = aligned(write(tmp_path / "log.csv", csv_text(table)), needs=Needs(even=True))
    assert rows[:, [2, 0, 1]].tolist() == table[9::10].tolist()


@pytest.mark.parametrize("piece_bytes", [1 << 20, 100])
def test_no_reading_is_overwritten_by_a_later_one_of_the_same_time(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr("thetahat.clients.reading.text.PIECE_BYTES", piece_bytes)
    table = lag(dt=0.25)
    log = "t,name,value\n" + "".join(f"{int(t)},u,{u}\n{int(t)},y,{y}\n" for t, u, y in table)
    rows, _ = aligned(write(tmp_path / "log.csv", log), needs=Needs(static=True))
    assert rows[:, :2].tolist() == table[:, 1:].tolist()
