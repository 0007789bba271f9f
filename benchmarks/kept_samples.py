"""What keeping the samples costs and takes, and how fast they come back."""

import contextlib
import io
import tempfile
import threading
import time
from collections.abc import Iterator

import numpy as np
import polars as pl
import psutil

from benchmarks import sockets
from benchmarks.fleet import clean_drives, create_cars, drive_fleet
from benchmarks.load import framed
from benchmarks.rows import Row, best_seconds
from tests.datasets import dataset_path
from tests.plants import Car, car_spec
from tests.servers import Server, wait_until
from thetahat.clients import Client
from thetahat.kernels import Estimator
from thetahat.service.protocol import frames

DAY = 864_000
# Each with its inputs and its output.
VEHICLES = {
    "f150_dyno_udds_a": (["pedal_pct", "brake_on"], "speed_mps"),
    "indy_racecar_putnam": (["steer_rad", "vx_mps"], "yaw_rate_radps"),
    "comma_rav4_mass": (["force_N", "brake_pressure", "accel_mps2", "grade_rad"], "speed_mps"),
    "kit_seat_leon_city": (["pedal_pct", "engine_rpm"], "speed_kmh"),
}


@contextlib.contextmanager
def serving(**options) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(folder, **options) as server:
        yield server


def blocks(server: Server, spec: dict, table: np.ndarray, count: int) -> tuple[float, float]:
    target = sockets.Target(server.url, server.process.pid, spec=spec)
    return sockets.pipelined(
        target, [framed(frames.pack({}, table.tobytes()), binary=True)] * count, count * len(table)
    )


def cost_rows(rounds: int = 3) -> Iterator[Row]:
    """The runs are long enough for the samples to be stored while they last."""

    def target(server: Server) -> sockets.Target:
        return sockets.Target(server.url, server.process.pid)

    car, u, y = np.column_stack(Car(0).drive(2000)), sockets.U, sockets.Y
    loads = {
        "One JSON sample a message, 50 sockets": lambda server: sockets.many_sockets(target(server)),
        "The same, one pipelined socket": lambda server: sockets.pipelined(
            target(server), sockets.MESSAGES * 6, 120_000
        ),
        "Binary blocks, the car": lambda server: blocks(server, car_spec(), car, 60),
        "Binary blocks, the paper's learner": lambda server: blocks(server, sockets.PAPER, np.c_[u[:, :1], y], 200),
        "Binary blocks, a four-input regression": lambda server: blocks(server, sockets.REGRESSION, np.c_[u, y], 200),
    }
    with serving() as keeping, serving(keep_samples_gb=0) as plain:
        for work, load in loads.items():
            runs = [[load(server) for server in (keeping, plain)] for _ in range(rounds)]
            kept, none = map(max, zip(*runs, strict=True))
            cost = 1 - kept[0] / none[0]
            yield Row(work, f"{sockets.shown(kept)}, {-cost:+.0%}", sockets.shown(none), "within 15%", cost < 0.15)


def fleet_row(cars: int = 1000, seconds: float = 32) -> Row:
    taken = []
    for options in ({}, {"keep_samples_gb": 0}):
        with serving(**options) as server:
            names, process = create_cars(server.url, cars), psutil.Process(server.process.pid)
            cpu = sum(process.cpu_times()[:2])
            drive_fleet(server.url, names, clean_drives(cars, 2 * seconds))
            taken.append(1e6 * (sum(process.cpu_times()[:2]) - cpu) / (20 * cars * seconds))
    cost = 1 - taken[1] / taken[0]
    ours, peer = f"{taken[0]:.1f} µs of CPU, {-cost:+.0%}", f"{taken[1]:.1f} µs of CPU"
    return Row(f"{cars:,} cars at 10 Hz through `/v1/fleet`", ours, peer, "within 15%", cost < 0.15)


def feed_as_live(client: Client, session: str, spec: dict, u: np.ndarray, y: np.ndarray, t: np.ndarray) -> None:
    """In the chunks that a feed at 10 Hz leaves: a checkpoint saves the session, as a sweep does every 30 s."""
    with client.stream(session, spec, estimate_every=0) as stream:
        for start in range(0, len(u), 300):
            stream.update(*(column[start : start + 300] for column in (u, y, t)))
            client.checkpoint(session)


def size_rows() -> Iterator[Row]:
    with serving() as server, Client(server.url) as client:
        for name, (inputs, output) in VEHICLES.items():
            log = pl.read_csv(dataset_path(f"vehicles/{name}.csv"), infer_schema_length=None).cast(pl.Float64)
            log = log[: len(log) // 300 * 300]
            spec = {"inputs": inputs, "outputs": [output], "model": {"kind": "arx"}}
            feed_as_live(client, name, spec, log[inputs].to_numpy(), log[[output]].to_numpy(), log["t"].to_numpy())
            share = client.kept(name)["bytes"] / (8 * len(log) * (len(inputs) + 2))
            work = f"{name}: t and {len(inputs) + 1} signals, stored with the predictions"
            yield Row(work, f"{share:.0%} of their float64 size", "", "under half", share < 0.5)


def day_rows() -> Iterator[Row]:
    (u, y), t = Car(0).drive(DAY / 10), np.arange(DAY) / 10
    u, y = u.round(), y.round(2)
    with serving() as server, Client(server.url) as client:
        feed_as_live(client, "car", car_spec(), u, y, t)
        assert np.array_equal(pl.read_parquet(io.BytesIO(client.samples("car")))["speed"], y[:, 0])

        def replay() -> None:
            client.create(session := f"again-{time.monotonic_ns()}", car_spec(), replay_from="car")
            wait_until(lambda: client.sessions(prefix=session)["sessions"][0]["samples"] == DAY, every=0.03)

        parquet, csv, trace, replayed, library = best_seconds(
            lambda: client.samples("car"),
            lambda: client.samples("car", format="csv"),
            lambda: client.trace("car", until=DAY),
            replay,
            lambda: Estimator(car_spec()).update(u, y, t),
            rounds=3,
        )
        yield Row("A day of a car at 10 Hz, stored", f"{client.kept('car')['bytes'] / 1e6:.1f} MB")
    yield Row("Downloading it", f"{parquet:.2f} s as Parquet, {csv:.2f} s as CSV", "", "1 s", max(parquet, csv) < 1)
    yield Row("Its trace", f"{trace:.2f} s")
    ratio = replayed / library
    yield Row("Replaying it", f"{replayed:.2f} s, {ratio:.2f}×", f"the library {library:.2f} s", "1.5×", ratio < 1.5)


def budget_row(budget: float = 0.2e9) -> Row:
    sizes, done, table = [], threading.Event(), np.random.default_rng(0).normal(size=(20_000, 5))
    with serving(keep_samples_gb=budget / 1e9) as server:

        def watch() -> None:
            while not done.wait(0.02):
                with contextlib.suppress(FileNotFoundError):
                    sizes.append(sum(path.stat().st_size for path in server.data_dir.iterdir()))

        (watcher := threading.Thread(target=watch)).start()
        try:
            rate, _ = blocks(server, sockets.REGRESSION, table, round(10 * budget / table.nbytes))
        finally:
            done.set()
            watcher.join()
    ours = f"at most {max(sizes) / 1e9:.3f} GB, at {rate:,.0f} samples/s"
    return Row(
        f"The folder, fed ten times a budget of {budget / 1e9} GB in noise", ours, "", "within it", max(sizes) < budget
    )


def measure() -> Iterator[Row]:
    yield from cost_rows()
    yield fleet_row()
    yield from size_rows()
    yield from day_rows()
    yield budget_row()
