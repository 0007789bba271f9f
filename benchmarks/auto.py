"""`auto` on six public records beside its peers, on a real car's forecasts, and what it costs.

It takes about 11 minutes of one core, and 7 more the first time, for the peers. None gets over 5 minutes for a record.
"""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.peer_fits import peer_fits
from benchmarks.records import RECORDS, Record, signals
from benchmarks.rows import Row
from benchmarks.sockets import Target, round_trips
from tests.servers import Server
from thetahat.clients import Client
from thetahat.kernels import Estimator
from thetahat.kernels.passes import fit

SEEDS, PASSES = 10, 10
# With one pass, and with PASSES.
TARGETS = dict(
    zip(RECORDS, [(0.22, 0.2), (0.7, 0.35), (0.4, 0.3), (0.119, 0.11), (0.75, 0.6), (0.0075, 0.0065)], strict=True)
)
_TIMED = ("Silverbox", "F-150", "Indy")
_YOUNG, _SETTLED = 4096, 30_000
_NEIGHBOURS, _RATE, _BLOCK = 8, 1000, 10


def as_rows(u: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.c_[u, y, np.full(len(y), np.nan), np.ones(len(y))]


def errors_and_seconds(record: Record, passes: int, seeds: int = SEEDS) -> tuple[list[float], float]:
    errors, seconds = [], []
    for seed in range(seeds):
        start = time.process_time()
        estimator = fit(record.spec(seed), [as_rows(record.u, record.y)], passes)
        seconds.append(time.process_time() - start)
        errors.append(record.rmse(estimator.simulate(record.test_u, record.test_y[: record.start])))
    return errors, float(np.median(seconds))


def forecast_ratio(u: np.ndarray, y: np.ndarray, seed: int = 0, first: int = 200, ahead: int = 40) -> float:
    """The RMS error of forecasts `ahead` samples on, made every fifth sample, over that of holding the last reading."""
    estimator, errors = Estimator({"inputs": ["u"], "outputs": ["y"], "model": {"seed": seed}}), []
    estimator.update(u[:first], y[:first])
    for k in range(first, len(y) - ahead, 5):
        errors.append(np.r_[estimator.forecast(u[k : k + ahead]).mean[-1], y[k - 1]] - y[k + ahead - 1])
        estimator.update(u[k : k + 5], y[k : k + 5])
    ours, held = np.sqrt(np.mean(np.square(errors), axis=0))
    return float(ours / held)


def _accuracy(name: str, record: Record) -> Iterator[Row]:
    peers = peer_fits(record)
    beside = "; ".join(f"{peer} {error:.3g} ({seconds:.2g} s)" for peer, (error, seconds) in peers.items())
    for passes, target in zip((1, PASSES), TARGETS[name], strict=True):
        errors, seconds = errors_and_seconds(record, passes)
        median, worst, work = float(np.median(errors)), max(errors), f"{passes} pass{'es' * (passes > 1)}"
        ours, met = f"{median:.3g}, worst {worst:.3g} ({seconds:.2g} s)", median <= target and worst <= 2 * target
        yield Row(f"{name}, {work}", ours, beside, f"{target}, worst {2 * target}", met)
    if name.startswith(_TIMED):
        theirs = peers["jax-sysid"][1]
        yield Row(f"{name}, CPU time", f"{seconds:.1f} s", f"jax-sysid {theirs:.1f} s", "half", 2 * seconds <= theirs)


def costs(name: str, record: Record) -> Iterator[Row]:
    rows = np.resize(as_rows(record.u, record.y), (2 * _SETTLED, record.u.shape[1] + 3))
    young, settled, single = np.inf, np.inf, np.full(_SETTLED, np.inf)
    # The work is the same each time, so the least of a few timings is free of the machine's own delays.
    for _ in range(3):
        estimator, marks = Estimator(record.spec()), [time.process_time()]
        for part in np.split(rows, [_YOUNG, _SETTLED]):
            estimator.update_rows(part)
            marks.append(time.process_time())
        young, settled = (
            min(young, 1e6 * (marks[1] - marks[0]) / _YOUNG),
            min(settled, 1e6 * np.diff(marks)[2] / _SETTLED),
        )
        size, estimator = estimator.nbytes, Estimator(record.spec())
        for k in range(_SETTLED):
            start = time.thread_time()
            estimator.update_rows(rows[k : k + 1])
            single[k] = min(single[k], time.thread_time() - start)
    yield Row(f"{name}, a young sample", f"{young:.0f} µs", target="60 µs", met=young < 60)
    yield Row(f"{name}, a settled sample", f"{settled:.1f} µs", target="10 µs", met=settled < 10)
    yield Row(f"{name}, settled memory", f"{size / 1000:.0f} kB", target="500 kB", met=size < 500_000)
    yield Row(f"{name}, the slowest sample", f"{1e3 * single.max():.1f} ms", target="10 ms", met=single.max() < 0.01)


def _round_trips_beside(model: dict, record: Record) -> np.ndarray:
    """Microseconds for a plain session, while others with this model stream their first samples."""
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, Client(server.url) as client:
        streams = [client.stream(f"other-{i}", record.spec() | {"model": model}) for i in range(_NEIGHBOURS)]

        def send() -> None:
            began = time.perf_counter()
            for k in range(0, _YOUNG, _BLOCK):
                time.sleep(max(began + k / _RATE - time.perf_counter(), 0))
                for i, stream in enumerate(streams):
                    block = slice(i * _YOUNG + k, i * _YOUNG + k + _BLOCK)
                    stream.send(record.u[block], record.y[block])

        with ThreadPoolExecutor(1) as pool:
            target, sending, taken = Target(server.url, server.process.pid), pool.submit(send), []
            while not sending.done():
                taken.append(round_trips(target, 200))
            sending.result()
        return np.concatenate(taken)


def neighbours(record: Record) -> Row:
    ours, plain = (
        np.percentile(_round_trips_beside({"kind": kind}, record), [50, 99]) / 1000 for kind in ("auto", "arx")
    )
    work, shown = (
        f"A plain round trip beside {_NEIGHBOURS} young sessions at {_RATE} Hz",
        "p50 {:.2f} ms, p99 {:.1f} ms",
    )
    return Row(work, shown.format(*ours), "beside `arx`: " + shown.format(*plain), "p99 under 10 ms", ours[1] < 10)


def measure() -> Iterator[Row]:
    records = {name: load() for name, load in RECORDS.items()}
    for name in records:
        if name.startswith(("Wiener", "F-150")):
            yield from costs(name.partition(" (")[0], records[name])
    yield neighbours(records["Wiener-Hammerstein (mV)"])
    car = signals("vehicles/comma_rav4_accel_cmd", "accel_cmd_mps2", "speed_mps")
    ratio = float(np.median([forecast_ratio(*car, seed) for seed in range(SEEDS)]))
    yield Row("RAV4, error of 2 s forecasts over that of holding", f"{ratio:.2f}", target="0.65", met=ratio < 0.65)
    for name, record in records.items():
        yield from _accuracy(name, record)
