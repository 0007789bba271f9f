"""The presets for mass, steering and cells, on simulated logs that the tests do not use, and on real ones."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from benchmarks.rows import Row
from tests import jobs
from tests.simulators import Log
from tests.simulators.cell import discharge
from tests.simulators.cornering import corner
from tests.simulators.driving import CAR, LORRY, drive

SEEDS = range(1000, 1012)


def _score(work: str, spec: dict[str, Any], logs: Iterable[Log], name: str, target: float | None) -> Row:
    errors, verdicts, trusted, seconds, samples = [], Counter[str](), [], 0.0, 0
    for log in logs:
        start = time.process_time()
        estimates = jobs.stream(spec, log)[1]
        seconds, samples = seconds + time.process_time() - start, samples + len(log.t)
        found = jobs.figures(estimates[-1])[name]
        errors.append(abs(found.value / log.truth[name] - 1))
        verdicts[found.status] += 1
        trusted += jobs.trusted_readings(estimates, log.truth)
    median, false = np.median(errors), Counter(name for name, wrong in trusted if wrong)
    ours = (
        f"{name}: median error {median:.1%}, worst {max(errors):.1%}, trusted in {verdicts['trusted']} of {len(errors)}"
        f"; {false.total()} of {len(trusted)} trusted readings false {dict(false) or ''}"
        f"; {1e6 * seconds / samples:.0f} µs a sample"
    )
    if target is None:
        return Row(work, ours, "", "1% false", false.total() <= 0.01 * len(trusted))
    return Row(work, ours, "", f"{target:.1%}", median < target)


def mass() -> Iterator[Row]:
    for (label, vehicle), calm in itertools.product((("car", CAR), ("lorry", LORRY)), (False, True)):
        logs = [drive(seed, vehicle, calm=calm, crests=seed % 2 * 100) for seed in SEEDS]
        for outputs, target in ((["speed"], 0.025), (["speed", "acceleration"], 0.015)):
            work = f"{'Calm' if calm else 'Mixed'} driving, {label}: engine torque, brake, {', '.join(outputs)}"
            yield _score(work, jobs.preset("longitudinal", ["brake"], outputs), logs, "mass", None if calm else target)


def real_mass() -> Iterator[Row]:
    for inputs, outputs in itertools.product(([], ["brake"], ["grade"], ["brake", "grade"]), ([], ["acceleration"])):
        found = jobs.rav4_mass(inputs, outputs)
        met = abs(found.value - jobs.RAV4_MASS) < 3 * found.std
        ours = f"{found.value:.0f} ± {found.std:.0f} kg, {found.status}"
        yield Row(f"RAV4: {', '.join(['force', 'speed', *inputs, *outputs])}", ours, "1,790 kg", "3 std", met)


def steering() -> Iterator[Row]:
    for label, speeds in (("10–32 m/s", (10, 32)), ("27–29 m/s", (27, 29))):
        logs = [corner(seed, speeds=speeds) for seed in SEEDS]
        for outputs in (["yaw_rate"], ["yaw_rate", "lateral_acceleration"]):
            spec = jobs.preset("lateral", ["steering", "speed"], outputs)
            yield _score(f"Bends at {label}: {', '.join(outputs)}", spec, logs, "understeer_gradient", None)
    first, second = jobs.race_car_halves()
    for name in first:
        pair = first[name], second[name]
        apart = abs(pair[0].value - pair[1].value) / np.hypot(pair[0].std, pair[1].std)
        ours = "; ".join(f"{each.value:.3g} ± {each.std:.2g}, {each.status}" for each in pair)
        both = all(each.status == "trusted" for each in pair)
        yield Row(f"Race car, each half: {name}", ours, "", "3 std, if trusted", apart < 3 if both else None)


def cells() -> Iterator[Row]:
    spec = jobs.preset("battery", ["current", "temperature"], ["voltage"])
    yield _score("Simulated discharge", spec, map(discharge, SEEDS), "capacity", None)
    for (record, offline), guess in itertools.product(jobs.CELL_RECORDS.items(), (0.85, 1.15)):
        estimator, log, errors, stds = jobs.real_cell(record, guess)
        worst, spread, found = (
            np.abs(errors).max(),
            np.abs(errors / stds).max(),
            estimator.estimate().parameters["capacity"],
        )
        ours = f"{100 * worst:.1f} points, {spread:.1f} std; {found.value:.2f} ± {found.std:.2f} Ah"
        work = f"{record}, capacity guessed ×{guess}"
        yield Row(f"{work}: the charge's largest error", ours, "", "7 points, 3 std", worst < 0.07 and spread < 3)
        run = partial(jobs.cell_free_run, estimator, log)
        best = optimize.minimize_scalar(run, bounds=(-0.15, 0.15), options={"xatol": 1e-3}).fun
        ours = f"{1e3 * run():.1f} mV; {1e3 * best:.1f} mV with the first charge fitted, as the peer's is"
        yield Row(f"{work}: free run", ours, f"offline {1e3 * offline:.1f} mV", "lower", best < offline)


def raw_cells() -> Iterator[Row]:
    streamed, fitted = zip(*map(jobs.raw_cell_estimates, jobs.CELL_RECORDS), strict=True)
    for way, estimates in (("streamed", streamed), ("fitted", fitted)):
        for record, found in zip(jobs.CELL_RECORDS, estimates, strict=True):
            pair = found["series_resistance"], found["capacity"]
            ours = "; ".join(f"{each.value:.3g} ± {each.std:.2g}, {each.status}" for each in pair)
            met = all(each.status == "trusted" for each in pair) and 2.6 < pair[1].value < 3.05
            yield Row(f"{record}, one RC pair, {way}: R0 and capacity", ours, "", "trusted, 2.6–3.05 Ah", met)
        apart = jobs.disagreement(estimates)
        yield Row(f"Trusted values of different records, {way}", f"{apart:.1f} std apart", "", "3 std", apart < 3)


def measure() -> Iterator[Row]:
    for job in (mass, real_mass, steering, cells, raw_cells):
        yield from job()
