import os
import tracemalloc
from html import escape

import numpy as np
import pytest

from tests.commands import run, run_apart, run_json
from tests.datasets import dataset_path
from tests.logs import csv_text, lag, write
from thetahat.clients.fitting.learning_curves import thinned
from thetahat.clients.reading import text
from thetahat.kernels import Estimator, passes

SIGNALS = ("--input", "u", "--output", "y")
OE = (*SIGNALS, "--model", "oe")
LOGS = {
    "obd_auto_doctor_kit_seat_leon.csv": ("accelerator pedal position d", "vehicle speed sensor", 4637, 3),
    "torque_throttle_speed.csv": ("Throttle Position(Manifold)", "Speed (OBD)", 1484, 0),
    "torque_repeated_header.csv": ("engine rpm", "speed=Speed (OBD)/3.6", 1089, 5),
    "carscanner_long_ru.csv": ("обороты двигателя", "скорость автомобиля", 828, 2994),
    "romraider_decimal_comma.csv": ("PLX Manifold Absolute Pressure", "PLX O2 - Wideband", 4235, 0),
    "openxc_trace.jsonl": ("accelerator_pedal_position", "vehicle_speed", 2159, 1411),
    "comma_rav4_candump.log": ("ACCEL_CMD", "SPEED.SPEED", 4487, 1890),
}


@pytest.fixture
def log(tmp_path):
    return lambda table, name="log.csv": write(tmp_path / name, csv_text(table))


@pytest.mark.parametrize("name", LOGS)
def test_a_loggers_file_is_inspected_and_fitted_unedited(name):
    u, y, used, skipped = LOGS[name]
    source = [dataset_path(f"logs/{name}")]
    source += ["--dbc", dataset_path("logs/toyota_rav4_2017.dbc")] if "candump" in name else []
    assert f"{used + skipped:,} rows read" in run("inspect", *source)
    printed = run("fit", *source, "--input", u, "--output", y)
    assert f"{used:,} used, {skipped:,} skipped" in printed
    assert ("skipped: " in printed) == (skipped > 0)
    if "carscanner" in name:
        assert "\nNot excited" in printed
        assert "verdict" not in printed


def test_inspect_gives_units_rates_and_ranges():
    found = run_json("inspect", dataset_path("logs/romraider_decimal_comma.csv"))
    pressure = found["signals"][2]
    assert (pressure["unit"], pressure["min"], pressure["max"]) == ("bar", 0.07, 2.01)
    assert pressure["rate"] == pytest.approx(4234 / 827.2, rel=0.02)


def test_json_and_the_saved_model_are_the_librarys(log, tmp_path):
    tables = [lag(seed=1), lag(seed=2)]
    body = run_json("fit", log(tables[0]), log(tables[1], "next.csv"), *OE, "--save", tmp_path / "model")
    saved = Estimator.from_bytes((tmp_path / "model").read_bytes())
    estimator = Estimator(saved.spec)
    for table in tables:
        estimator.update(table[:, 1:2], table[:, 2:3], t=table[:, 0])
    assert body["theta"] == estimator.theta.tolist() == saved.theta.tolist()
    assert (body["samples"], body["counts"]["samples"]) == (600, 600)
    assert body["fit"]["rmse"] < body["fit"]["hold_rmse"]


def test_a_spec_whose_names_match_the_columns_needs_no_options_and_its_condition_counts(log, tmp_path):
    table = lag()
    table[:, 2] = np.where(table[:, 1] > 0, 70 * table[:, 1] - 15, 0) + np.random.default_rng(0).normal(0, 0.1, 300)
    spec = 'inputs = ["U"]\noutputs = ["Y"]\nlearn_when = "U > 0"\n[model]\nkind = "regression"'
    body = run_json("fit", log(table), "--spec", write(tmp_path / "spec.toml", spec))
    assert body["theta"] == pytest.approx([70, -15], abs=0.1)


def test_a_test_file_is_scored_as_the_library_simulates_it(log, tmp_path):
    test = lag(seed=9)
    body = run_json("fit", log(lag(2000)), *OE, "--test", log(test, "test.csv"), "--save", tmp_path / "model")
    run = Estimator.from_bytes((tmp_path / "model").read_bytes()).simulate(test[:, 1:2], test[:50, 2:3])
    assert body["test"]["rmse"] == pytest.approx(np.sqrt(np.mean((run[50:, 0] - test[50:, 2]) ** 2)))
    horizons = body["test"]["outputs"]["y"]["horizons"]
    assert [score["seconds"] for score in horizons] == [0.1, 0.2, 0.5, 1, 2, 5, 10]
    assert all(score["rmse"] < 0.03 < score["hold_rmse"] for score in horizons)


def test_equations_are_never_integrated_over_a_guessed_time(tmp_path):
    spec = """learn_when = "ECU.on"
    [model]
    kind = "equations"
    states = { y = "(gain*u - y)/tau" }
    parameters = { gain = 1, tau = { initial = 0.5, min = 0.01 } }"""
    options = (*SIGNALS, "--spec", write(tmp_path / "spec.toml", spec), "--holdout", 0.2)
    table = np.column_stack([np.arange(3000), lag(3000)[:, 1:], np.ones(3000)])
    counted = write(tmp_path / "counted.csv", csv_text(table, "t,u,y,ECU.on"))
    with pytest.raises(ValueError, match="need the time"):
        run("fit", counted, *options, "--time", "none")
    with pytest.raises(ValueError, match="only counts rows"):
        run("fit", counted, *options, "--dt", 0.1)
    body = run_json("fit", counted, *options, "--time", "none", "--dt", 0.1)
    assert body["theta"] == pytest.approx([2, -0.1 / np.log(0.9)], rel=0.01)
    assert body["test"]["rmse"] < 0.03


def test_a_held_out_share_is_not_learned_from(log):
    table = lag(1000)
    body = run_json("fit", log(table), *OE, "--holdout", 0.3)
    assert body["theta"] == run_json("fit", log(table[:700]), *OE)["theta"]
    assert body["test"]["samples"] == 250


def test_equations_are_scored_at_the_step_that_they_are_simulated_at(log, tmp_path):
    model = '[model]\nkind = "equations"\nstates = { y = "(gain*u - y)/tau" }\nparameters = { gain = 1, tau = 0.5 }'
    options = (*SIGNALS, "--spec", write(tmp_path / "spec.toml", model), "--test", log(lag(1000, 9), "test.csv"))
    table = lag(6000)
    # Steps of 0.1, 0.1 and 0.3 s, and the input changes only at a row that is kept.
    uneven = table[np.arange(6000) % 5 < 3]
    scores = run_json("fit", log(uneven), *options)["test"]
    assert scores["outputs"]["y"]["horizons"][0]["seconds"] == pytest.approx(0.5 / 3, abs=0.002)
    fast = np.column_stack([np.arange(500) / 50, np.repeat(table[:100, 1:], 5, axis=0)])
    assert run_json("fit", log(fast, "fast.csv"), log(table), *options)["test"]["rmse"] < 0.03


def test_a_file_without_a_time_takes_its_step_from_dt_or_an_earlier_file(log, tmp_path):
    timed, untimed = log(lag()), write(tmp_path / "untimed.csv", csv_text(lag(seed=1)[:, 1:], "u,y"))
    with pytest.raises(ValueError, match=r"an earlier file has no time.*--dt"):
        run("fit", untimed, timed, *OE)
    for files in ((timed, untimed), (untimed, timed, "--dt", 0.1)):
        assert run_json("fit", *files, *OE)["theta"][:2] == pytest.approx([0.2, -0.9], abs=0.01)


def test_a_share_that_leaves_nothing_to_learn_from_is_refused(log):
    with pytest.raises(ValueError, match="leaves none of the 3 samples"):
        run("fit", log(lag(3)), *OE, "--holdout", 0.9)


def test_more_passes_fit_a_short_record_at_least_as_well(log):
    options = (log(lag(150)), *SIGNALS, "--model", "neural", "--test", log(lag(seed=4), "test.csv"))
    once, often = (run_json("fit", *options, "--passes", count) for count in (1, 5))
    assert often["theta"] != once["theta"]
    assert often["samples"] == 150
    assert often["test"]["rmse"] < 1.2 * once["test"]["rmse"]


def test_names_stay_text_in_the_terminal_and_in_the_report(tmp_path):
    name = "<img src=x onerror>[red]\x1b[2J"
    path = write(tmp_path / "log.csv", csv_text(lag(), f"t,{name},y"))
    options = ("--input", name, "--output", "y", "--model", "regression", "--holdout", 0.3)
    for printed in (run("fit", path, *options, "--report", tmp_path / "fit.html"), run("inspect", path)):
        assert "onerror>[red]" in printed
        assert "\x1b" not in printed
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "<script src" not in page
    assert page.count('class="plotly-graph-div"') == 5


def test_a_report_does_not_change_the_fit_or_overwrite_a_log(log, tmp_path):
    path = log(lag(5000))
    assert run_json("fit", path, *OE, "--report", tmp_path / "fit.html") == run_json("fit", path, *OE)
    with pytest.raises(ValueError, match="would be overwritten"):
        run("fit", path, *OE, "--report", path)


def test_a_terminal_that_has_only_ascii_still_gets_the_table(log):
    assert "b1" in run_apart("fit", log(lag()), *OE, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True).stdout


def test_thinning_keeps_spikes():
    table = np.column_stack([np.arange(100_000), np.zeros(100_000)])
    table[[777, 54_321], 1] = 5, -5
    kept = thinned(table, 1000)
    assert len(kept) <= 200
    assert {777, 54_321} <= set(kept[:, 0])


@pytest.mark.parametrize("second", [[], ["--test"]])
def test_files_in_different_units_are_not_mixed(tmp_path, second):
    first, other = (write(tmp_path / f"{k}.csv", csv_text(lag(), f"t,u,y [{k}]")) for k in ("°C", "degF"))
    with pytest.raises(ValueError, match="is in degF, but an earlier file had it in degC"):
        run("fit", first, *second, other, *OE)


@pytest.mark.parametrize("options", [(), ("--holdout", 1e-4)])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, options):
    monkeypatch.setattr(text, "PIECE_BYTES", 1 << 16)
    rows, peaks = csv_text(lag(10_000)[:, 1:], ""), []
    for repeats in (1, 10, 100):
        path = write(tmp_path / "log.csv", "u,y" + rows + rows[1:] * repeats)
        tracemalloc.start()
        run("fit", path, *SIGNALS, "--model", "regression", *options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 3e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", *OE], "missing.csv: No such file"),
        (["log.csv", "--input", "v", "--output", "y", "--model", "oe"], "log.csv: there is no signal 'v'"),
        (["log.csv", *SIGNALS, "--spec", "log.csv"], "log.csv is not a spec"),
        (["log.csv", *SIGNALS, "--model", "arx", "--dt", "-1"], "dt: should be greater"),
    ],
)
def test_a_mistake_is_one_line_and_a_failure(log, tmp_path, arguments, message):
    log(lag())
    result = run_apart("fit", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_a_report_shows_a_networks_responses_and_not_its_weights(log, tmp_path):
    run("fit", log(lag()), "--input", "u", "--output", "y", "--model", "neural", "--report", tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("u → y: after a step", "u → y: gain", "u → y: phase", "dead time (s)"))
    assert "W1[0,0]" not in page


CELL = """dt = 0.1
[model]
kind = "equations"
states = { slow = "0.01*u", fast = "(gain*u - fast)/tau" }
outputs = { y = "slow + fast" }
parameters = { gain = 1, tau = { initial = 0.5, min = 0.01 } }
initial_states = { slow = { initial = 0, std = 5 }, fast = { initial = 0, std = 1 } }"""


@pytest.mark.parametrize("holdout", [False, True])
def test_a_test_scores_what_the_frozen_stream_predicts(log, tmp_path, holdout):
    train, test = lag(2000), lag(1000, 9, start=200 * holdout)
    for table in (train, test):
        table[:, 2] += 0.001 * (np.cumsum(table[:, 1]) - table[:, 1])
    files = (
        (log(np.vstack([train, test])), "--holdout", 1 / 3) if holdout else (log(train), "--test", log(test, "b.csv"))
    )
    options = (*SIGNALS, "--spec", write(tmp_path / "spec.toml", CELL), "--warm-up", 3, "--save", tmp_path / "model")
    horizons = run_json("fit", *files, *options)["test"]["outputs"]["y"]["horizons"]
    stream, one_step, ten_steps = Estimator.from_bytes((tmp_path / "model").read_bytes()), [], []
    for k, (t, u, y) in enumerate(test):
        if k % 5 == 3 and k + 10 <= len(test):
            ten_steps.append(test[k + 9, 2] - stream.forecast(test[k : k + 10, 1:2]).mean[-1, 0])
        one_step.append(y - stream.update(u, y, t, learn=False)[0])
    assert horizons[0]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(one_step[3:]))))
    assert horizons[3]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(ten_steps))))


@pytest.mark.parametrize(
    "model",
    ['kind = "oe"', 'kind = "equations"\nstates = { y = "(gain*u - y)/tau" }\nparameters = { gain = 1, tau = 0.5 }'],
)
def test_each_file_has_its_own_values_and_a_file_that_differs_is_pointed_out(log, tmp_path, model):
    options = (*SIGNALS, "--spec", write(tmp_path / "spec.toml", f"[model]\n{model}"))
    first, second, doubled = (log(lag(2000, k) * [1, 1, gain], f"{k}.csv") for k, gain in enumerate([1, 1, 2]))
    body = run_json("fit", first, second, *options)
    assert body["files"][1]["parameters"] == run_json("fit", second, *options)["parameters"]
    gain = next(iter(body["parameters"]))
    assert body["agreement"][gain] is True
    printed = run("fit", first, doubled, *options, "--report", tmp_path / "fit.html")
    assert f"The files disagree on {gain}" in printed
    assert f"The files disagree on {gain}" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_one_pass_is_the_streams_own_result_and_the_default_is_the_librarys_fit(log, tmp_path):
    table = lag(1000)
    options = (log(table), *SIGNALS, "--spec", write(tmp_path / "spec.toml", CELL), "--save", tmp_path / "model")
    whole, streamed = run_json("fit", *options), run_json("fit", *options, "--passes", 1)
    stream = Estimator(Estimator.from_bytes((tmp_path / "model").read_bytes()).spec)
    stream.update_rows(rows := np.column_stack([table[:, 1:], table[:, 0], np.ones(1000)]))
    assert streamed["theta"] == stream.theta.tolist()
    assert whole["theta"] == passes.fit(stream.spec, [rows]).theta.tolist()


def test_a_flaw_is_named_in_the_terminal_and_in_the_report(log, tmp_path):
    table = lag(3000)
    table[:, 1] = np.roll(table[:, 1], -3)
    model = '[model]\nkind = "equations"\nstates = { y = "(gain*u - y)/tau" }\nparameters = { gain = 1, tau = 0.5 }'
    options = (log(table), *SIGNALS, "--spec", write(tmp_path / "spec.toml", model))
    delay = next(flaw for flaw in run_json("fit", *options)["flaws"] if flaw["kind"] == "delay")
    assert delay["text"] in run("fit", *options, "--report", tmp_path / "fit.html")
    assert escape(delay["text"]) in (tmp_path / "fit.html").read_text(encoding="utf-8")
