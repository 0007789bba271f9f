"""Mass, steering and cells, each with the sensors and the flaws that real logs have. benchmarks/presets.py has more."""

import numpy as np
import pytest

from tests import jobs
from tests.commands import run_json
from tests.datasets import dataset_path
from tests.logs import csv_text, write
from tests.simulators.cell import discharge
from tests.simulators.cornering import corner
from tests.simulators.driving import CAR, LORRY, drive


@pytest.mark.parametrize("vehicle", [CAR, LORRY], ids=["car", "lorry"])
@pytest.mark.parametrize(("outputs", "most"), [(["speed"], 0.025), (["speed", "acceleration"], 0.015)])
def test_the_mass_is_found_on_unmeasured_hills_through_shifts_and_braking(vehicle, outputs, most):
    errors = []
    for log in (drive(seed, vehicle) for seed in range(3)):
        estimates = jobs.stream(jobs.preset("longitudinal", ["brake"], outputs), log, 20)[1]
        errors.append(abs(estimates[-1].parameters["mass"].value / log.truth["mass"] - 1))
        misses = [each.states["grade"].value - log.hidden["grade"][each.samples - 1] for each in estimates[10:]]
        assert np.median(np.abs(misses - np.median(misses))) < 0.01
    assert np.median(errors) < most


@pytest.mark.parametrize("vehicle", [CAR, LORRY], ids=["car", "lorry"])
def test_a_calm_driver_buys_no_false_trust(vehicle):
    log = drive(0, vehicle, calm=True)
    estimates = jobs.stream(jobs.preset("longitudinal", ["brake"], ["speed"]), log)[1]
    assert not any(false for _, false in jobs.trusted_readings(estimates, log.truth))


@pytest.mark.parametrize("inputs", [[], ["brake"], ["grade"], ["brake", "grade"]], ids=str)
def test_the_real_cars_mass_is_within_its_error_bar(inputs):
    mass = jobs.rav4_mass(inputs, [])
    assert abs(mass.value - jobs.RAV4_MASS) < 3 * mass.std


def test_the_real_cars_mass_is_near_with_every_sensor():
    mass = jobs.rav4_mass(["brake", "grade"], ["acceleration"])
    assert abs(mass.value - jobs.RAV4_MASS) < min(3 * mass.std, 0.15 * jobs.RAV4_MASS)


@pytest.mark.parametrize("outputs", [["yaw_rate"], ["yaw_rate", "lateral_acceleration"]], ids=len)
def test_what_is_trusted_of_the_steering_is_right(outputs):
    log = corner(0)
    estimate = jobs.stream(jobs.preset("lateral", ["steering", "speed"], outputs), log)[1][-1]
    readings = dict(jobs.trusted_readings([estimate], log.truth))
    assert not any(readings.values())
    assert {"steering_ratio", "understeer_gradient"} <= readings.keys()
    assert estimate.quantities["understeer_gradient"].value == pytest.approx(log.truth["understeer_gradient"], rel=0.05)
    delay = estimate.parameters["steering_delay"]
    assert abs(delay.value - 0.12) < 3 * delay.std


def test_the_race_cars_halves_agree_on_what_both_trust():
    first, second = jobs.race_car_halves()
    for name in (name for name in first if first[name].status == second[name].status == "trusted"):
        assert abs(first[name].value - second[name].value) < 3 * np.hypot(first[name].std, second[name].std)
    # Its steering is logged at the road wheels.
    for ratio in (first["steering_ratio"], second["steering_ratio"]):
        assert ratio.status != "trusted" or ratio.value == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize("pairs", [1, 2])
def test_a_simulated_cells_capacity_and_resistances_are_found(pairs):
    log = discharge(0, pairs)
    spec = jobs.preset("battery", ["current", "temperature"], ["voltage"], f"second_pair={str(pairs == 2).lower()}")
    estimate = jobs.stream(spec, log)[1][-1]
    for name, truth in log.truth.items():
        assert abs(estimate.parameters[name].value - truth) < 3 * estimate.parameters[name].std
    assert estimate.parameters["capacity"].status == "trusted"
    assert estimate.parameters["capacity"].value == pytest.approx(log.truth["capacity"], rel=0.05)
    assert estimate.states["charge"].value == pytest.approx(log.hidden["charge"][-1], abs=0.03)


@pytest.mark.parametrize("guess", [0.85, 1.15])
@pytest.mark.parametrize("record", jobs.CELL_RECORDS)
def test_a_real_cells_charge_follows_the_coulomb_count_from_a_wrong_start(record, guess):
    _, _, errors, stds = jobs.real_cell(record, guess)
    assert (np.abs(errors) < np.minimum(0.07, 3 * stds)).all()


def test_a_plain_model_of_one_rc_pair_agrees_with_itself_on_four_raw_records():
    estimates = [jobs.stream(*jobs.plain_cell(record))[1][-1].parameters for record in jobs.CELL_RECORDS]
    for found in estimates:
        assert found["series_resistance"].status == found["capacity"].status == "trusted"
        assert 2.6 < found["capacity"].value < 3.05
    assert jobs.disagreement(estimates) < 3


def test_one_command_takes_a_loggers_file_to_the_mass(tmp_path):
    log = drive(0, seconds=300)
    signals = log.signals
    columns = {
        "Time (s)": log.t,
        "Speed (km/h)": 3.6 * signals["speed"],
        "Engine torque (Nm)": signals["engine_torque"],
        "Engine speed (rpm)": signals["engine_speed"] * 30 / np.pi,
        "Brake switch": signals["brake"],
    }
    report = tmp_path / "mass.html"
    found = run_json(
        "fit",
        write(tmp_path / "drive.csv", csv_text(np.column_stack([*columns.values()]), ",".join(columns))),
        "--spec",
        "longitudinal",
        "--report",
        report,
    )
    assert found["parameters"]["mass"]["value"] == pytest.approx(log.truth["mass"], rel=0.05)
    assert all(name in report.read_text() for name in ("road_load (N), with", "grade (rad), with"))


def test_one_command_takes_a_cyclers_file_to_the_capacity():
    curve = f"open_circuit={dataset_path('cells/open_circuit.csv')}"
    found = run_json("fit", dataset_path("cells/hwfet.csv.gz"), "--spec", "battery", "--set", curve)
    assert 2.6 < found["parameters"]["capacity"]["value"] < 3.05
    assert found["states"]["charge"]["value"] == pytest.approx(0.25, abs=0.07)
