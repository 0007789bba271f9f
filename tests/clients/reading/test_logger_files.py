"""Short imitations of real loggers' files. In each, y follows u with a gain of 4 and a pole at 0.5."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.commands import run, run_json
from tests.logs import aligned, csv_text, lag, write
from thetahat.clients.reading import text
from thetahat.clients.reading.alignment.aligner import Needs

LOGS = Path(__file__).parent / "logs"
SPEED = ("--dbc", LOGS / "speed.dbc")
#: The input, the output, the step, and further options.
FITS = {
    "hptuners_offset.csv": ("Throttle Position", "Engine RPM", 0.025),
    "labview_delta_x.lvm": ("Force", "Accel", 0.001),
    "timestamps_relative_two_ids.asc": ("pedal", "speed", 0.1, *SPEED),
    "negative_times.asc": ("pedal", "speed", 0.1, *SPEED),
    "cycler_whole_second_date.csv": ("Current", "Voltage", 0.4),
    "same_name_twice.log": ("pedal", "speed", 0.1, "--dbc", LOGS / "same_name_twice.dbc"),
    "vcds_three_header_rows.csv": ("Fuel consumption", "Vehicle speed", 0.4),
    "savvycan_gvret.csv": ("pedal", "speed", 0.1, *SPEED),
    "busmaster.log": ("pedal", "speed", 0.1, *SPEED),
    "aim_laps_restart.csv": ("TPS", "Speed", 0.1),
}
#: The rows used, the seconds spanned, and further options.
SURVEYS = {
    "negative_times.asc": (24, 2.3, *SPEED),
    "cycler_json_protocol.csv": (9, 480),
    "savvycan_gvret.csv": (20, 1.9, *SPEED),
    "busmaster.log": (20, 1.9, *SPEED),
    "haltech_channel_blocks.csv": (16, 0.3),
    "aim_laps_restart.csv": (18, 1.7),
}


@pytest.mark.parametrize("name", FITS)
def test_the_gain_and_the_time_constant_are_found(name):
    u, y, step, *options = FITS[name]
    derived = run_json("fit", LOGS / name, "--model", "arx", "--input", u, "--output", y, *options)["derived"]
    assert list(derived["gain"].values()) == pytest.approx([4], rel=0.01)
    assert derived["time_constants"][0] == pytest.approx(step / np.log(2), rel=0.01)


@pytest.mark.parametrize("name", SURVEYS)
def test_every_row_is_read_at_its_time(name):
    used, seconds, *options = SURVEYS[name]
    found = run_json("inspect", LOGS / name, *options)
    assert (found["rows"]["used"], found["seconds"]) == (used, pytest.approx(seconds))


def test_channels_that_are_listed_above_the_rows_name_the_columns():
    signals = run_json("inspect", LOGS / "haltech_channel_blocks.csv")["signals"]
    assert [(signal["name"], signal["max"]) for signal in signals] == [("Throttle", 60), ("RPM", 1883)]


def test_hundreds_of_listed_channels_are_found(tmp_path):
    lines = [f"Channel : c{k}\nID : {k}\nType : Raw\nDisplayMaxMin : 9,0\n" for k in range(600)]
    lines += [f"10:00:{second:02}.000," + ",".join(map(str, range(600))) + "\n" for second in range(30)]
    rows, _ = aligned(write(tmp_path / "log.csv", "".join(lines)), ["c7"], ["c599"])
    assert rows[:, :3].tolist() == [[7, 599, 36000 + second] for second in range(30)]


@pytest.mark.parametrize(("sensor", "slope"), [("S1", 3), ("S2", 30)])
def test_two_sensors_in_one_export_are_kept_apart(sensor, slope):
    fit = ("fit", LOGS / "influx_two_sensors.csv", "--model", "regression")
    body = run_json(*fit, "--input", f"{sensor}.power", "--output", f"{sensor}.temp")
    assert body["theta"][0] == pytest.approx(slope)
    with pytest.raises(ValueError, match=r"fits several signals: 'S1\.power', 'S2\.power'"):
        run(*fit, "--input", "power", "--output", "temp")


@pytest.mark.parametrize(
    ("column", "values", "prefixes", "interleaved"),
    [
        ("vehicle_id", (7, 8), ("vehicle_id_7", "vehicle_id_8"), False),
        ("device", ("van", "bus"), ("van", "bus"), True),
        ("Standort", ("Nord", "Ost"), ("Nord", "Ost"), True),
    ],
)
@pytest.mark.parametrize("long", [False, True])
def test_a_column_that_tells_devices_apart_is_never_ignored(
    tmp_path, monkeypatch, column, values, prefixes, interleaved, long
):
    monkeypatch.setattr(text, "HEAD_CHARACTERS", 2000)
    monkeypatch.setattr(text, "PIECE_BYTES", 3000)
    tables = [lag(seed=seed) for seed in range(2)]
    frames = [
        pl.DataFrame(table, list("tuy")).with_columns(pl.lit(v).alias(column))
        for table, v in zip(tables, values, strict=True)
    ]
    frame = pl.concat([f.unpivot(index=["t", column]) for f in frames] if long else frames)
    (frame.sort("t", maintain_order=True) if interleaved else frame).write_csv(path := tmp_path / "log.csv")
    for prefix, table in zip(prefixes, tables, strict=True):
        assert_array_equal(aligned(path, [f"{prefix}.u"], [f"{prefix}.y"])[0][:, [2, 0, 1]], table)
    with pytest.raises(ValueError, match=f"fits several signals.*--ignore {column}"):
        aligned(path)
    assert aligned(path, needs=Needs(static=True), ignore=[column])[1].tally.used == len(frame)


@pytest.mark.parametrize("long", [False, True])
def test_a_status_or_a_lap_is_no_device(tmp_path, long):
    table = lag()
    status = np.random.default_rng(0).choice(["good", "doubtful"], 300)
    frame = pl.DataFrame(table, list("tuy")).with_columns(quality=status, lap=pl.format("lap {}", pl.col("t") // 10))
    (frame.unpivot(index=["t", "quality", "lap"]) if long else frame).write_csv(tmp_path / "log.csv")
    assert_array_equal(aligned(tmp_path / "log.csv")[0][:, [2, 0, 1]], table)


@pytest.mark.parametrize("step", [0.4, 0.9, 1.5])
def test_a_stopwatch_is_preferred_to_a_date_in_whole_seconds(tmp_path, step):
    table = lag(dt=step)
    dates = pl.from_epoch((pl.col("Test Time") + 1.8e9).cast(pl.Int64))
    pl.DataFrame(table, ["Test Time", "u", "y"]).select(dates.alias("Timestamp"), pl.all()).write_csv(
        tmp_path / "a.csv"
    )
    write(tmp_path / "a.csv", (tmp_path / "a.csv").read_text().replace("\n", "\n---,---,---,---\n", 100))
    assert_array_equal(aligned(tmp_path / "a.csv")[0][:, 2], table[:, 0])


def test_signals_that_are_stamped_in_turn_keep_their_own_times(tmp_path):
    t, u, y = lag().T
    path = write(tmp_path / "log.csv", csv_text(np.column_stack([t, u, t + 0.04, y]), "TIME,u,TIME,y"))
    assert_allclose(aligned(path)[0][1::2, :3], np.column_stack([u, y, t + 0.04]))


def test_a_time_that_starts_again_is_another_recording_unless_the_header_says_otherwise(tmp_path):
    table = np.vstack([lag(), lag(seed=1)])
    for preamble in ("", "Duration,29.9\n"):
        assert_array_equal(aligned(write(tmp_path / "log.csv", preamble + csv_text(table)))[0][:, 2], table[:, 0])


def test_without_a_clock_times_are_in_samples_and_say_so(tmp_path):
    path = write(tmp_path / "log.csv", csv_text(lag()[:, 1:], "u,y"))
    fit = ("fit", path, "--model", "oe", "--input", "u", "--output", "y")
    for more in ((), (path,)):
        assert "time constants in samples: 9." in run(*fit, *more)
    assert "time constants in s: 0.9" in run(*fit, "--dt", 0.1)
