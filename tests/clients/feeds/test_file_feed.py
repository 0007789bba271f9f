import json
import os
import signal
import socket
import subprocess
import time

import numpy as np
import pytest

from tests.commands import run, run_apart, run_json, started
from tests.datasets import dataset_path, read_columns
from tests.feeding import assert_learned_exactly, feeding, samples_in
from tests.logs import csv_text, lag, write
from tests.servers import wait_until
from thetahat.clients.feeds import deduplication
from thetahat.clients.reading import text, units
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions
from thetahat.kernels import Estimator
from thetahat.service.limits import CURSOR_BYTES

OPTIONS = ("--input", "u", "--output", "y", "--model", "arx")
REQUEST = Request(["u"], ["y"], model="arx")


@pytest.fixture
def feed(server, tmp_path):
    def feed(content, *options):
        path = write(tmp_path / "log.csv", content if isinstance(content, str) else csv_text(content))
        return run("feed", path, "--session", feed.session, "--url", server.url, *(options or OPTIONS))

    feed.session = tmp_path.name
    return feed


def test_a_real_drive_fed_by_the_command_gives_the_bits_of_the_library(server, client, tmp_path):
    name = "vehicles/comma_rav4_accel_cmd.csv"
    spec = {"inputs": ["accel"], "outputs": ["speed"], "dt": 0.05, "model": {"kind": "neural", "hidden": [8]}}
    spec_file = write(tmp_path / "spec.json", json.dumps(spec))
    columns = ("--input", "accel_cmd_mps2", "--output", "speed_mps")
    run("feed", dataset_path(name), "--session", "rav4", "--url", server.url, "--spec", spec_file, *columns)
    drive, estimator = read_columns(name), Estimator(spec)
    estimator.update(drive["accel_cmd_mps2"][:, None], drive["speed_mps"][:, None])
    assert client.theta("rav4")["theta"] == estimator.theta.tolist()


def test_files_append_and_none_is_learned_twice_in_any_order(feed, client):
    monday, tuesday = lag(seed=1), lag(seed=2)
    for table in (monday, monday, tuesday, monday):
        feed(table)
    assert "300 not sent" in feed(tuesday, "--input", "u")
    assert_learned_exactly(client, feed.session, monday, tuesday)


@pytest.mark.parametrize("first", [1, 10, 65, 200])
def test_a_file_that_has_grown_is_resumed(feed, client, first):
    feed(lag()[:first])
    feed(lag())
    assert_learned_exactly(client, feed.session, lag())


@pytest.mark.parametrize("length", [250, 300, 400])
def test_another_drive_that_begins_alike_is_learned_whole(feed, client, length):
    monday, tuesday = lag(seed=1), lag(length, seed=2)
    monday[:150, 1:] = tuesday[:150, 1:] = 0
    for table in (monday, tuesday, monday, tuesday):
        feed(table)
    assert_learned_exactly(client, feed.session, monday, tuesday)


def test_exports_that_overlap_in_calendar_time_are_learned_once(feed, client):
    table = lag(start=1.8e9)
    feed(table[:200])
    feed(table[120:])
    feed(table[50:250])
    assert_learned_exactly(client, feed.session, table)


@pytest.mark.parametrize("pause", [0, 3600])
def test_exports_of_the_last_two_trips_are_learned_once(feed, client, pause):
    table = lag(400, start=1.8e9)
    table[:, 0] += pause * (np.arange(400) // 100)
    for start in (0, 100, 200):
        feed(table[start : start + 200])
    assert_learned_exactly(client, feed.session, table)


def test_a_logger_whose_calendar_starts_afresh_at_each_boot_loses_nothing(feed, client):
    tables = [lag(seed=seed, start=1.6e9) for seed in range(3)]
    for table in tables:
        feed(table)
    assert_learned_exactly(client, feed.session, *tables)


@pytest.mark.parametrize("parked", [1, 150])
@pytest.mark.parametrize("length", [155, 250, 300, 400])
def test_boots_that_begin_parked_are_each_learned_once_however_they_are_exported(feed, client, parked, length):
    drives = [lag(300, 1, 1.6e9), lag(length, 2, 1.6e9), lag(200, 3, 1.6e9)]
    for drive in drives[:2]:
        drive[:parked, 1:] = 0
    for drive in drives:
        assert "not sent" not in feed(drive)
    for drive in drives:
        feed(drive)
        feed(drive[:-2])
    feed(np.delete(drives[0], 280, axis=0))
    assert_learned_exactly(client, feed.session, *drives)


def test_an_opening_does_not_depend_on_how_the_rows_are_cut():
    rows = np.column_stack([lag()[:, [1, 2, 0]], np.ones(300)])
    rows[:100, :2], rows[::2, 1] = 0, np.nan
    whole, single = deduplication.Digest(), deduplication.Digest()
    whole.add(rows)
    for row in rows:
        assert bool(single.opening) == (single.rows > 101)
        single.add(row[None])
    assert whole.opened
    assert (single.opening, single.whole) == (whole.opening, whole.whole)


def test_the_record_of_many_files_fits_into_a_cursor():
    plan = deduplication.Plan(0.00012345, True)
    opening = "f" * deduplication.MARK_DIGITS * len(deduplication.OPENING_CHANGES)
    files = [deduplication.Fed("f" * 6, plan, 10**10, opening, "f" * 12, *[10**12] * 3, "f" * 8)] * deduplication.FILES
    spans = [deduplication.Span("f" * 6, 1.8e9 + 1 / 3, 1.8e9 + 2 / 3)] * deduplication.SPANS
    cursor = deduplication.Cursor(1, plan.step, files, spans, ("f" * 12, 10**12))
    cursor.note_formulas({f"x{k}": "x*" * k for k in reversed(range(100))})
    cursor.units = ["rad/s"] * units.MOST_UNITS
    assert len(deduplication.msgspec.json.encode(cursor.written())) <= CURSOR_BYTES
    assert len(cursor.files) == deduplication.FILES


def test_a_file_in_another_unit_is_refused_until_it_is_converted(feed, client):
    monday, tuesday, wednesday = (lag(seed=seed) for seed in range(3))
    feed(csv_text(monday, "t,u,y [km/h]"))
    feed(csv_text(tuesday, "t,u,y (kph)"))
    in_mph = csv_text(wednesday * [1, 1, 0.5], "t,u,y [mph]")
    with pytest.raises(ValueError, match="is in mph, but an earlier file had it in km/h"):
        feed(in_mph)
    assert client.theta(feed.session)["samples"] == len(monday) + len(tuesday)
    feed(in_mph, "--output", "y=y*2")
    assert client.theta(feed.session)["samples"] == len(monday) + len(tuesday) + len(wednesday)


def test_a_signal_that_was_converted_is_not_taken_raw_from_the_next_file(feed, client):
    monday, tuesday, wednesday = (lag(seed=seed) for seed in range(3))
    feed(monday * [1, 1, 2], "--input", "u", "--output", "y=y/2", "--model", "arx")
    with pytest.raises(ValueError, match="--output y=y/2 or --output y"):
        feed(tuesday * [1, 1, 2], "--model", "arx")
    feed(tuesday, "--output", "y")
    feed(wednesday, "--model", "arx")
    assert_learned_exactly(client, feed.session, monday, tuesday, wednesday)


def test_a_killed_feed_resumes_where_the_server_stands(server, client, tmp_path):
    table = lag(6000)
    command = (
        "feed",
        write(tmp_path / "log.csv", csv_text(table)),
        "--session",
        "killed",
        "--url",
        server.url,
        *OPTIONS,
    )
    with started(*command, "--speed", 10):
        wait_until(lambda: samples_in(client, "killed") > 80)
    assert samples_in(client, "killed") < len(table)
    run(*command)
    assert_learned_exactly(client, "killed", table)


def test_a_replay_is_never_ahead_of_its_clock_and_skips_pauses(feed):
    table = lag(40)
    table[20:, 0] += 86400
    start = time.monotonic()
    feed(table, *OPTIONS, "--speed", 5)
    assert time.monotonic() - start >= 3.8 / 5


def test_a_growing_file_is_followed_through_half_written_lines_and_rotation(client, tmp_path):
    table, later = lag(), lag(seed=3)
    content = csv_text(table)
    cut = content.index("\n", 2000) - 2
    path = write(tmp_path / "log.csv", content[:cut])
    with feeding(client, path, "followed", REQUEST, ReadOptions(follow=True)):
        wait_until(lambda: samples_in(client, "followed") == content[:cut].count("\n") - 1)
        with path.open("a") as file:
            file.write(content[cut:])
        wait_until(lambda: samples_in(client, "followed") == 300)
        write(tmp_path / "new.csv", csv_text(later)).replace(path)
        wait_until(lambda: samples_in(client, "followed") == 600)
    assert_learned_exactly(client, "followed", table, later)


def test_a_rotated_file_without_a_header_has_the_columns_and_units_of_the_one_before(client, tmp_path):
    table = lag(dt=0.5)
    parts = [csv_text(part * [1000, 1, 1], "t,u,y\nms,N,m") for part in np.split(table, [250, 260])]
    path = write(tmp_path / "log.csv", parts[0])
    with feeding(client, path, "rotated", REQUEST, ReadOptions(follow=True)):
        for count, part in zip((250, 260), parts[1:], strict=True):
            wait_until(lambda count=count: samples_in(client, "rotated") == count)
            write(tmp_path / "new.csv", part.split("\n", 2)[2]).replace(path)
        wait_until(lambda: samples_in(client, "rotated") == 300)
    assert_learned_exactly(client, "rotated", table)


def test_a_file_that_is_rotated_before_its_first_rows_is_waited_out(tmp_path):
    path = write(tmp_path / "log.csv", "t,u,y\n")

    def ready(head):
        if "1" not in head:
            write(tmp_path / "new.csv", "t,u,y\n0,1,2\n").replace(path)
        return "1" in head

    followed = text.Text(str(path), ReadOptions(follow=True))
    assert (followed.head(ready), followed.replaced) == ("t,u,y\n0,1,2\n", False)


def test_a_feed_that_waits_for_its_first_rows_stops_in_good_order(server, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = ("feed", pipe, "--follow", "--session", "idle", "--url", server.url, *OPTIONS)
    # Opening the pipe returns once the feed has opened it too.
    with started(*command, stdout=subprocess.PIPE) as process, pipe.open("w"):
        process.send_signal(signal.SIGINT)
        assert "0 rows read" in process.communicate(timeout=120)[0]
    assert process.returncode == 0


def test_a_pipe_goes_on_while_the_server_is_away(server, client):
    table = lag(30_000)
    lines = csv_text(table).splitlines(keepends=True)
    with started("feed", "-", "--session", "piped", "--url", server.url, *OPTIONS, stdin=subprocess.PIPE) as process:
        process.stdin.writelines(lines[:21])
        process.stdin.flush()
        wait_until(lambda: samples_in(client, "piped") == 20)
        server.kill()
        process.stdin.writelines(lines[21:])
        process.stdin.close()
        server.start()
        assert process.wait(120) == 0
    assert_learned_exactly(client, "piped", table)


def test_files_without_a_clock_are_separate_recordings(feed, client):
    tables = [lag(seed=seed) for seed in range(2)]
    for table in tables:
        feed(csv_text(table[:, 1:], "u,y"), *OPTIONS, "--dt", 0.1)
    assert_learned_exactly(client, feed.session, *tables)


def test_tomorrows_uneven_file_is_put_on_todays_step(feed):
    feed(lag())
    uneven = lag(seed=5)
    uneven[:, 0] = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.08, 300))
    assert "resampled to 0.1 s" in feed(uneven)


def test_a_server_that_is_not_there_is_one_line_of_error(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = run_apart(
            "feed", write(tmp_path / "log.csv", csv_text(lag())), "--session", "x", "--url", url, *OPTIONS
        )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert url in result.stderr


def test_a_feed_of_signals_at_their_own_rates_ends_with_the_bits_of_a_fit(server, client):
    log = dataset_path("logs/openxc_trace.jsonl")
    options = ("--input", "accelerator_pedal_position", "--output", "vehicle_speed", "--model", "neural")
    assert "resampled" in run("feed", log, "--session", "openxc", "--url", server.url, *options)
    assert client.theta("openxc")["theta"] == run_json("fit", log, *options)["theta"]


def test_a_file_that_needs_dt_leaves_no_session_in_the_way_of_giving_it(feed, client, tmp_path):
    model = {"kind": "equations", "states": {"y": "2*u - a*y"}, "parameters": {"a": {"initial": 2}}}
    options = ("--spec", write(tmp_path / "spec.json", json.dumps({"inputs": ["u"], "outputs": ["y"], "model": model})))
    untimed = csv_text(lag()[:, 1:], "u,y")
    with pytest.raises(ValueError, match="--dt"):
        feed(untimed, *options)
    feed(untimed, *options, "--dt", 0.1)
    assert samples_in(client, feed.session) == 300


def test_a_column_without_numbers_is_refused_before_any_sample_is_fed(feed, client):
    table = lag(start=1.8e9)
    log = csv_text(table).replace("\n", ",D\n").replace("y,D", "y,gear")
    with pytest.raises(ValueError, match="'gear' has no numbers"):
        feed(log, "--input", "gear", "--output", "y", "--model", "arx")
    feed(log)
    assert_learned_exactly(client, feed.session, table)


def test_a_signal_that_begins_late_in_a_file_is_waited_for(feed, client, monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 500)
    table = lag()
    table[:100, 1] = np.nan
    feed(table)
    assert_learned_exactly(client, feed.session, table)


@pytest.mark.parametrize("start", [0, 1.8e9])
@pytest.mark.parametrize("other", [("--learn-when", "z > 0"), ("--output", "y=z"), ("--output", "y=y*2")])
def test_a_file_is_not_learned_twice_under_other_options_unless_asked(feed, client, start, other):
    table = np.column_stack([lag(start=start), np.arange(300) % 9 + 1])
    feed(csv_text(table[:250], "t,u,y,z"))
    for rows in (250, 300):
        with pytest.raises(ValueError, match=r"has had this file.*--again"):
            feed(csv_text(table[:rows], "t,u,y,z"), *other)
    assert samples_in(client, feed.session) == 250
    feed(csv_text(table, "t,u,y,z"), *other, "--again")
    feed(csv_text(table, "t,u,y,z"), *other)
    assert samples_in(client, feed.session) == 550


def test_a_cursor_of_the_first_format_still_knows_its_files(feed, client):
    feed(lag())
    cursor = client.session(feed.session)["cursor"]
    cursor |= {"feed_format": 1, "files": [fed[:5] for fed in cursor["files"]]}
    client.post_samples(feed.session, [0], [0], learn=False, cursor=cursor)
    assert "300 not sent" in feed(lag())


@pytest.mark.parametrize("start", [0, 1.8e9])
def test_a_file_that_was_fed_while_paused_or_before_a_reset_can_be_learned(feed, client, start):
    monday, tuesday = lag(seed=1, start=start), lag(seed=2, start=start + 1000)
    feed(monday)
    client.pause(feed.session)
    feed(tuesday)
    client.resume(feed.session)
    assert ["not sent" in feed(table) for table in (monday, tuesday, tuesday)] == [True, False, True]
    client.reset(feed.session)
    assert ["not sent" in feed(table) for table in (monday, tuesday, monday)] == [False, False, True]


@pytest.mark.parametrize("start", [0, 1.8e9])
def test_what_a_rollback_took_away_can_be_learned_again_unless_the_rollback_is_undone(feed, client, start):
    monday, tuesday = lag(seed=1, start=start), lag(seed=2, start=start + 1000)
    feed(monday[:200])
    checkpoint = client.checkpoint(feed.session)["id"]
    feed(monday)
    feed(tuesday)
    client.rollback(feed.session, checkpoint)
    client.rollback(feed.session, client.checkpoints(feed.session)["checkpoints"][-1]["id"])
    assert "300 not sent" in feed(tuesday)
    client.rollback(feed.session, checkpoint)
    assert "200 not sent" in feed(monday)
    assert "not sent" not in feed(tuesday)
    assert ["300 not sent" in feed(table) for table in (monday, tuesday)] == [True, True]
    assert samples_in(client, feed.session) == 1000
