"""`passes.fit` beside SciPy's least squares over a simulator in numba, and what the search for flaws costs a stream."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.optimize import least_squares

from benchmarks.fleet import HOUR, flawed_drive
from benchmarks.rows import Row, best_seconds
from tests import jobs
from tests.datasets import read_columns
from tests.kernels.test_estimator import RACE_CAR_SPEC
from tests.plants import CAR_TRUTH, car_spec
from thetahat.kernels import Estimator, passes


class Job(NamedTuple):
    spec: dict
    rows: np.ndarray  # inputs, the output and time
    simulate: Callable[[np.ndarray], np.ndarray]  # of the parameters and the first state
    first_state: float
    describe: Callable[[np.ndarray], str]  # how good these parameters are


@njit
def _speeds(p, force):
    mass, drag, rolling, speed = p
    result = np.empty(len(force))
    for k in range(len(force)):
        result[k] = speed
        half = speed + 0.05 * ((force[k] - drag * speed**2) / mass - 9.81 * rolling)
        speed += 0.1 * ((force[k] - drag * half**2) / mass - 9.81 * rolling)
    return result


@njit
def _yaw_rates(p, steer, vx):
    wheelbase, understeer, offset, lag, yaw = p
    result, gain = np.empty(len(vx)), 1 - np.exp(-0.04 / abs(lag))
    for k in range(len(vx)):
        result[k] = yaw
        yaw += gain * (vx[k] * (steer[k] - offset) / (wheelbase + understeer * vx[k] ** 2) - yaw)
    return result


@njit
def _voltages(p, current, steps, charges, volts):
    series, resistance, time_constant, capacity, charge = p
    drop, path, polarization = np.empty(len(current)), np.empty(len(current)), 0.0
    for k in range(len(current)):
        path[k], drop[k] = charge, series * current[k] + polarization
        charge -= steps[k] * current[k] / (3600 * capacity)
        polarization += (1 - np.exp(-steps[k] / abs(time_constant))) * (resistance * current[k] - polarization)
    return np.interp(path, charges, volts) - drop


def _car() -> Job:
    force, speed = flawed_drive(1000, 100_000).T.copy()
    truth = np.array([*CAR_TRUTH.values()])
    return Job(
        car_spec(),
        np.column_stack([force, speed, 0.1 * np.arange(len(force))]),
        lambda p: _speeds(p, force),
        speed[0],
        lambda theta: f"worst parameter {np.abs(theta / truth - 1).max():.2%} off",
    )


def _race_car() -> Job:
    table = read_columns("vehicles/indy_racecar_putnam.csv")
    rows = np.column_stack([table["steer_rad"], table["vx_mps"], table["yaw_rate_radps"], 0.04 * np.arange(len(table))])
    (steer, vx, yaw, _), split = rows.T.copy(), 2 * len(rows) // 3

    def describe(theta: np.ndarray) -> str:
        errors = _yaw_rates(np.r_[theta, yaw[split]], steer[split:], vx[split:]) - yaw[split:]
        return f"{np.sqrt(np.mean(errors**2)):.4f} rad/s on the last third"

    return Job(RACE_CAR_SPEC, rows[:split], lambda p: _yaw_rates(p, steer[:split], vx[:split]), yaw[0], describe)


def _cell() -> Job:
    spec, log = jobs.plain_cell("cycle_1")
    current, voltage = log.signals.values()
    curve, steps = spec["model"]["tables"]["open_circuit"], np.diff(log.t, append=log.t[-1])
    order = np.argsort(curve["x"])
    charges, volts = (np.array(curve[axis])[order] for axis in "xy")

    def simulate(p: np.ndarray) -> np.ndarray:
        return _voltages(p, current, steps, charges, volts)

    def describe(theta: np.ndarray) -> str:
        errors = least_squares(lambda charge: simulate(np.r_[theta, charge]) - voltage, [1.0]).fun
        return f"{theta[3]:.2f} Ah, free run {1e3 * np.sqrt(np.mean(errors**2)):.1f} mV"

    return Job(spec, np.column_stack([current, voltage, log.t]), simulate, 1.0, describe)


def _beside_scipy(name: str, job: Job) -> Iterator[Row]:
    record, y = np.column_stack([job.rows, np.ones(len(job.rows))]), job.rows[:, -2]
    start, known, found = np.r_[Estimator(job.spec).theta, job.first_state], np.isfinite(y), {}

    def peer() -> None:
        found["peer"] = least_squares(lambda p: (job.simulate(p) - y)[known], start, x_scale="jac").x[:-1]

    def ours(corrections: bool) -> None:
        found[corrections] = passes.fit(job.spec | {"corrections": corrections}, [record]).theta

    theirs, bare, searching = best_seconds(peer, lambda: ours(False), lambda: ours(True), rounds=2)
    work, beside = f"{name}, {len(record):,} samples", f"{theirs:.3f} s; {job.describe(found['peer'])}"
    yield Row(
        f"{work}, `corrections = false`", f"{bare:.3f} s; {job.describe(found[False])}", beside, "3×", theirs > 3 * bare
    )
    yield Row("The same, with the search", f"{searching:.1f} s; {job.describe(found[True])}", "", "5 s", searching < 5)


def _flawed_stream() -> Iterator[Row]:
    costs, slowest, held = [], 0.0, []
    for seed in range(1000, 1005):
        drive, estimator = flawed_drive(seed, 2 * HOUR), Estimator(car_spec())
        for half_hour in np.split(drive, 4):
            start = time.process_time()
            estimator.update(*np.hsplit(half_hour, 2))
            costs.append(1e6 * (time.process_time() - start) / len(half_hour))
        estimator = Estimator(car_spec())
        for force, speed in drive[: HOUR // 2]:
            start = time.thread_time()
            estimator.update(force, speed)
            slowest = max(slowest, time.thread_time() - start)
            held.append(estimator.nbytes)
    young, *_, settled = each = np.reshape(costs, (-1, 4)).mean(axis=0)
    ours = f"{', '.join(f'{cost:.1f}' for cost in each)} µs"
    yield Row("A flawed Car's sample, in each half hour", ours, "", "30 µs, then 2.5", young < 30 and settled < 2.5)
    yield Row("Its slowest sample", f"{1e3 * slowest:.1f} ms", "", "10 ms", slowest < 0.01)
    ours = f"{np.median(held) / 1e3:.0f} kB, and {max(held) / 1e3:.0f} kB during an audit"
    yield Row("Its memory", ours, "", "200 kB", max(held) < 200e3)


def measure() -> Iterator[Row]:
    for name, job in (("Flawed Car", _car), ("Race car", _race_car), ("Cell", _cell)):
        yield from _beside_scipy(name, job())
    yield from _flawed_stream()
