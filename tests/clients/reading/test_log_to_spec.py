"""From loggers' files to a spec's signals: joining files, comparing texts, and converting units."""

import html
import json
import re
import shlex
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from asammdf import MDF, Signal
from numpy.testing import assert_allclose, assert_array_equal

from tests.commands import run, run_json
from tests.datasets import dataset_path
from tests.logs import aligned, csv_text, lag, write
from thetahat.clients.reading import text
from thetahat.clients.reading.request import Request

TABLE = lag(start=1.8e9)
OPTIONS = ("--input", "u", "--output", "y", "--model", "arx")
DATABASE = 'VERSION ""\nBO_ 256 Drive: 2 ECU\n SG_ u : 0|16@1- (0.0001,0) [0|0] "" ECU\n'


@pytest.fixture
def spec_rows(tmp_path):
    def spec_rows(log, inputs=(), outputs=(), condition=None, **fields):
        spec = {"inputs": ["u"], "outputs": ["y"], "model": {"kind": "regression"}} | fields
        setup = Request(
            inputs, outputs, str(write(tmp_path / "spec.json", json.dumps(spec))), None, condition
        ).resolve()
        return aligned(write(tmp_path / "log.csv", log), *setup.channels)[0]

    return spec_rows


@pytest.mark.parametrize("piece_bytes", [text.PIECE_BYTES, 700])
def test_frames_and_a_table_of_one_recording_are_joined_by_time(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(text, "PIECE_BYTES", piece_bytes)
    frames = (f"({t:.6f}) can0 100#{round(u * 1e4).to_bytes(2, 'little', signed=True).hex()}\n" for t, u, _ in TABLE)
    bus, dbc = write(tmp_path / "bus.log", "".join(frames)), write(tmp_path / "car.dbc", DATABASE)
    fixes = "".join(f"{datetime.fromtimestamp(t, UTC).isoformat()},{y}\n" for t, _, y in TABLE)
    rows, source = aligned(bus, dbc=dbc, beside=[str(write(tmp_path / "gnss.csv", "time,y\n" + fixes))])
    assert_allclose(rows[:, [2, 0, 1]], TABLE, rtol=1e-15)
    assert (source.tally.read, source.tally.used) == (600, 600)


def test_merged_files_give_the_fit_and_the_feed_of_one_file(tmp_path, url, client):
    files = [write(tmp_path / f"{name}.csv", csv_text(TABLE[:, [0, k]], f"t,{name}")) for k, name in enumerate("uy", 1)]
    expected = run_json("fit", write(tmp_path / "both.csv", csv_text(TABLE)), *OPTIONS)["theta"]
    assert run_json("fit", *files, "--merge", *OPTIONS)["theta"] == expected
    run("feed", *files, "--merge", "--session", "merged", "--url", url, *OPTIONS)
    assert client.theta("merged")["theta"] == expected
    assert [signal["rate"] for signal in run_json("inspect", *files, "--merge")["signals"]] == [10, 10]


def test_a_name_that_two_files_have_is_told_apart_by_the_files(tmp_path):
    first, second = (
        write(tmp_path / f"{name}.csv", csv_text(TABLE * [1, k, k])) for k, name in enumerate(["can", "gps"], 1)
    )
    rows, _ = aligned(first, ["can.u"], ["gps.y"], beside=[str(second)])
    assert_array_equal(rows[:, [2, 0, 1]], TABLE * [1, 1, 2])


def test_an_mdf_file_is_put_on_the_calendar_by_its_start(tmp_path):
    with MDF() as file:
        file.header.start_time = datetime.fromtimestamp(1.8e9, UTC)
        file.append([Signal(TABLE[:, 1], lag()[:, 0], name="u")])
        file.save(tmp_path / "bus.mf4")
    gnss = write(tmp_path / "gnss.csv", csv_text(TABLE[:, [0, 2]], "t,y"))
    assert_array_equal(aligned(tmp_path / "bus.mf4", beside=[str(gnss)])[0][:, [2, 0, 1]], TABLE)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (csv_text(lag()[:, [0, 2]], "t,y"), "other ends at 29.9 s, before log begins at 1,800,000,000.0 s"),
        (csv_text(lag()[:, 1:], "x,y"), "other has no time"),
    ],
    ids=["another clock", "no clock"],
)
def test_files_that_share_no_clock_are_not_joined(tmp_path, other, message):
    log = write(tmp_path / "log.csv", csv_text(TABLE[:, :2], "t,u"))
    with pytest.raises(ValueError, match=message):
        aligned(log, beside=[str(write(tmp_path / "other.csv", other))])


GEARS = "t,Gear position,u,y,first\n0,first,1,2,5\n0.1, Second,1,2,5\n0.2,,1,2,5\n0.3,FIRST,1,2,5\n"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("Gear position == 'first'", [1, 0, 0, 1]),
        ("'gear position' != \"first\" and u > 0", [0, 1, 1, 0]),
        ("'second' == gear_position or gear_position == 'third'", [0, 1, 1, 0]),
        ("u != 'first'", [1, 1, 1, 1]),
    ],
)
def test_a_text_signal_works_in_a_condition(spec_rows, condition, expected):
    assert spec_rows(GEARS, condition=condition)[:, -1].tolist() == expected


def test_a_text_signal_works_in_a_specs_own_condition(spec_rows):
    assert spec_rows(GEARS, learn_when="gear_position == 'second' and u > 0")[:, 1].tolist() == [0, 1, 1, 0]


def test_a_gear_is_chosen_in_a_real_trace_and_a_slip_of_the_pen_is_pointed_out():
    log = dataset_path("logs/openxc_trace.jsonl")
    fit = (
        "fit",
        log,
        "--input",
        "accelerator_pedal_position",
        "--output",
        "vehicle_speed",
        "--model",
        "regression",
        "--stale",
        "inf",
    )
    gears = pl.read_ndjson(log, schema={"name": pl.String, "value": pl.String}).filter(
        name="transmission_gear_position"
    )
    counts = run_json(*fit, "--learn-when", f"transmission_gear_position == '{gears['value'][-1]}'")["counts"]
    assert 0 < counts["learned"] < run_json(*fit)["counts"]["learned"]
    assert "is never 'frist'. Its values: '" in run(*fit, "--learn-when", "transmission_gear_position == 'frist'")


@pytest.mark.parametrize(
    ("header", "cell", "unit", "expected"),
    [
        ("y [km/h]", "36", "m/s", 10),
        ("y_mph", "100", "km/h", 160.9344),
        ("y", "36 km/h", "m/s", 10),
        ("y (°)", "180", "rad", np.pi),
        ("y (deg/sec)", "180", "rad/s", np.pi),
        ("y [rpm]", "30", "rad/s", np.pi),
        ("y [°F]", "212", "degC", 100),
        ("y [g]", "2", "m/s²", 19.6133),
        ("y [kN]", "2", "N", 2000),
        ("y [m/s^2]", "2", "m/s²", 2),
        ("y", "36", "m/s", 36),
    ],
)
def test_a_signal_is_converted_to_the_unit_that_the_spec_states(spec_rows, header, cell, unit, expected):
    assert spec_rows(f"t,u,{header}\n0,1,{cell}\n", units={"y": unit})[0, 1] == pytest.approx(expected)


def test_the_condition_sees_the_converted_value_and_an_expression_is_not_converted_again(spec_rows):
    log, units = "t,I [mA],v [km/h]\n0,500,7.2\n1,500,36\n", {"u": "A", "y": "m/s"}
    for output in ("v", "y=v/3.6"):
        assert_allclose(spec_rows(log, ["u=-I"], [output], "y > 3", units=units), [[-0.5, 2, 0, 0], [-0.5, 10, 1, 1]])


def test_a_signal_of_another_quantity_is_refused(spec_rows):
    with pytest.raises(ValueError, match=r"'y \[Nm\]' is in Nm, but the spec needs N"):
        spec_rows("t,u,y [Nm]\n0,1,2\n", units={"y": "N"})


def test_a_report_says_what_was_converted_and_records_a_command_that_gives_the_same_fit(tmp_path):
    spec = write(tmp_path / "my spec.toml", 'units = { y = "m/s" }\n[model]\nkind = "arx"')
    log, report = write(tmp_path / "log.csv", csv_text(TABLE, "t,u,y [km/h]")), tmp_path / "fit.html"
    options = ("--input", "u", "--output", "y", "--learn-when", "u < 2", "--dt", 0.1, "--report", report)
    printed = run("fit", log, "--spec", spec, *options)
    page = html.unescape(report.read_text(encoding="utf-8"))
    assert "'y [km/h]' is converted from km/h to m/s" in printed
    assert "'y [km/h]' is converted from km/h to m/s" in page
    assert run(*shlex.split(re.search("<pre>thetahat (fit .*?)</pre>", page)[1])) == printed
