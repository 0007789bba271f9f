"""The presets at work, on simulated and on real logs. The tests run a few cases of each, and the benchmarks many."""

import itertools
import tomllib

import numpy as np
import polars

from tests.datasets import dataset_path
from tests.simulators import Log
from thetahat.clients.reading.tailoring import with_settings
from thetahat.kernels import Estimator, passes
from thetahat.kernels.presets import preset_text

RAV4_MASS, CELL_CAPACITY = 1790, 2.995
#: The free run's RMSE in volts of an offline fit of one RC pair and the first charge, to means of a second.
CELL_RECORDS = {"cycle_1": 7.7e-3, "cycle_2": 8.8e-3, "us06": 12.8e-3, "hwfet": 6.5e-3}
RACE_CAR = ("mass=790", "inertia=1000", "front_length=1.248", "rear_length=1.7328")


def preset(name, inputs, outputs, *settings):
    return with_settings(tomllib.loads(preset_text(name)) | {"inputs": inputs, "outputs": outputs}, settings)


def stream(spec, log, readings=10):
    """The estimator at the log's end, and what it said at even times on the way."""
    estimator, estimates = Estimator(spec), []
    signals = [log.signals[name] for name in estimator.spec.inputs + estimator.spec.outputs]
    for rows in np.array_split(np.column_stack([*signals, log.t, np.ones_like(log.t)]), readings):
        estimator.update_rows(rows)
        estimates.append(estimator.estimate())
    return estimator, estimates


def figures(estimate):
    return estimate.parameters | estimate.quantities


def trusted_readings(estimates, truth):
    """The name of each, and whether it is false: more than 3 std and more than 2% off."""
    return [
        (name, abs(found.value - truth[name]) > max(3 * found.std, 0.02 * abs(truth[name])))
        for estimate in estimates
        for name, found in figures(estimate).items()
        if found.status == "trusted" and name in truth
    ]


def real_log(file, **columns):
    table = polars.read_csv(dataset_path(file), infer_schema_length=None)
    return Log(table["t"].to_numpy(), {name: table[column].to_numpy() for name, column in columns.items()}, {}, {})


def rav4_mass(inputs, outputs):
    columns = {"force": "force_N", "brake": "brake_pressure", "grade": "grade_rad", "acceleration": "accel_mps2"}
    log = real_log("vehicles/comma_rav4_mass.csv", speed="speed_mps", **columns)
    return stream(preset("longitudinal", ["force", *inputs], ["speed", *outputs]), log)[1][-1].parameters["mass"]


def race_car_halves():
    log = real_log("vehicles/indy_racecar_putnam.csv", steering="steer_rad", speed="vx_mps", yaw_rate="yaw_rate_radps")
    spec, middle = preset("lateral", ["steering", "speed"], ["yaw_rate"], *RACE_CAR), len(log.t) // 2
    halves = [
        Log(log.t[half], {name: values[half] for name, values in log.signals.items()}, {}, {})
        for half in (slice(middle), slice(middle, None))
    ]
    return [figures(stream(spec, half)[1][-1]) for half in halves]


def real_cell(record, guess):
    """From half charge, with the capacity guessed so many times too large.

    Returns the estimator, the log, and after the first ten minutes the charge's errors and stds.
    """
    log = real_log(
        f"cells/{record}.csv.gz", **{name: name for name in ("current", "voltage", "temperature", "drawn_Ah")}
    )
    settings = f"open_circuit={dataset_path('cells/open_circuit.csv')}", f"capacity={guess * CELL_CAPACITY}"
    estimator, estimates = stream(preset("battery", ["current", "temperature"], ["voltage"], *settings), log, 100)
    counted = 1 - log.signals["drawn_Ah"] / CELL_CAPACITY
    late = [(each.states["charge"], each.samples - 1) for each in estimates if log.t[each.samples - 1] > 600]
    return estimator, log, *np.array([(charge.value - counted[k], charge.std) for charge, k in late]).T


def plain_cell(record, guesses=(0.02, 0.02, 20, 2.5)):
    """A raw record, and the spec that a user would write for it: one RC pair, and nothing for the model's errors."""
    curve = polars.read_csv(dataset_path("cells/open_circuit.csv"))
    names = "series_resistance", "rc_resistance", "time_constant", "capacity"
    model = {
        "kind": "equations",
        "tables": {"open_circuit": {"x": curve["charge"].to_list(), "y": curve["volts"].to_list()}},
        "states": {
            "charge": "-current/(3600*capacity)",
            "polarization": "(rc_resistance*current - polarization)/time_constant",
        },
        "outputs": {"voltage": "open_circuit(charge) - series_resistance*current - polarization"},
        "initial_states": {"charge": {"initial": 1, "std": 0.05}, "polarization": {"initial": 0, "std": 0.01}},
        "parameters": {name: {"initial": guess, "min": 0} for name, guess in zip(names, guesses, strict=True)},
    }
    log = real_log(f"cells/{record}.csv.gz", current="current", voltage="voltage")
    return {"inputs": ["current"], "outputs": ["voltage"], "model": model}, log


def raw_cell_estimates(record):
    """What a stream and a fit of the whole log make of a raw record."""
    spec, log = plain_cell(record)
    rows = np.column_stack([*log.signals.values(), log.t, np.ones_like(log.t)])
    return [each.estimate().parameters for each in (stream(spec, log)[0], passes.fit(spec, [rows]))]


def disagreement(estimates):
    """The largest distance between two trusted values of a parameter, in combined stds."""
    return max(
        abs(first[name].value - second[name].value) / np.hypot(first[name].std, second[name].std)
        for first, second in itertools.combinations(estimates, 2)
        for name in first
        if first[name].status == second[name].status == "trusted"
    )


def cell_free_run(estimator, log, shift=0.0):
    """The RMSE of means of a second. The first five seconds set the state, with their voltage moved by `shift`."""
    rows = np.searchsorted(log.t, np.arange(0, log.t[-1], estimator.step), side="right") - 1
    u, y = np.column_stack([log.signals[name][rows] for name in estimator.spec.inputs]), log.signals["voltage"][rows]
    errors = (estimator.simulate(u, y[:50] + shift)[:, 0] - y)[50:]
    return np.sqrt(np.mean(errors[: len(errors) // 10 * 10].reshape(-1, 10).mean(axis=1) ** 2))
