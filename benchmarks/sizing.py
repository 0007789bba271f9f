"""What a cluster spends on each sample and on each session, in CPU time, for sizing a large one."""

import contextlib
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import psutil

from benchmarks.fleet import create_cars, upload_settled_cars
from benchmarks.load import Line, framed
from benchmarks.rows import Row
from tests.plants import Car, car_spec
from tests.servers import wait_until
from tests.service.cluster.harness import Cluster, metric
from thetahat.kernels import Estimator
from thetahat.service.protocol import frames
from thetahat.service.settings import DEFAULT_SHARDS

CARS, PER_FRAME = 500, 250
SECONDS = 30  # one round of snapshots


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._groups = [[psutil.Process(one.process.pid) for one in group] for group in (cluster.nodes, cluster.nats)]

    def cpu(self) -> np.ndarray:
        """Seconds so far: of the nodes, and of the NATS servers."""
        return np.array([sum(sum(one.cpu_times()[:2]) for one in group) for group in self._groups])

    def memory(self) -> np.ndarray:
        return np.array([sum(one.memory_info().rss for one in group) for group in self._groups])

    def total(self, name: str) -> float:
        return sum(metric(node.url, name) for node in self._cluster.nodes)


def open_fleet(url: str, names: list[str]) -> Line:
    line = Line(url, "/v1/fleet")
    line.send(framed(msgspec.json.encode({"open": names})))
    greeted = 0
    while greeted < len(names):
        greeted += sum(len(msgspec.json.decode(message)["sessions"]) for message in line.read())
    return line


def listen(line: Line) -> None:
    """Until the socket ends. A refusal would mean that some samples are not counted, so it is raised."""
    with contextlib.suppress(OSError):
        while True:
            for message in line.read():
                if message.startswith(b'{"type":"error"'):
                    raise RuntimeError(message.decode())


def spend(meter: Meter, line: Line, names: list[str], steps: np.ndarray, seconds: float) -> np.ndarray:
    """Sends a sample of each car for each step, evenly over the time. Returns the CPU seconds until all is durable."""
    groups = [slice(start, start + PER_FRAME) for start in range(0, len(names), PER_FRAME)]
    goal = meter.total("thetahat_samples_total") + len(steps) * len(names)
    cpu, start = meter.cpu(), time.perf_counter()
    for k, (step, group) in enumerate((step, group) for step in steps for group in groups):
        line.send(framed(frames.pack({"sessions": names[group]}, step[group].tobytes()), binary=True))
        time.sleep(max(0, start + seconds * (k + 1) / len(steps) / len(groups) - time.perf_counter()))
    wait_until(lambda: meter.total("thetahat_samples_total") >= goal, seconds=60, every=0.5)
    return meter.cpu() - cpu


def measure() -> Iterator[Row]:
    u, y = Car(0).drive(2000)
    start = time.process_time()
    Estimator(car_spec()).update(u, y)
    yield Row("The car's kernel alone", f"{1e6 * (time.process_time() - start) / len(u):.1f} µs a sample")
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, DEFAULT_SHARDS) as cluster:
        cluster.mend()
        meter = Meter(cluster)
        cpu = meter.cpu()
        create_cars(cluster.nodes[0].url, CARS)
        nodes, nats = 1e3 * (meter.cpu() - cpu) / CARS
        yield Row("Creating a session", f"nodes {nodes:.1f} ms, NATS {nats:.1f} ms")
        memory, stored = meter.memory(), cluster.nats[0].stored_bytes()
        names, drives = upload_settled_cars(cluster.nodes[0].url, CARS, 11 * SECONDS)
        line = open_fleet(cluster.nodes[0].url, names)
        with contextlib.closing(line), ThreadPoolExecutor(1) as pool:
            listening = pool.submit(listen, line)
            try:
                slow = spend(meter, line, names, drives[:SECONDS], SECONDS)
                fast = spend(meter, line, names, drives[SECONDS : 11 * SECONDS], SECONDS)
            finally:
                line.socket.shutdown(socket.SHUT_RDWR)
                listening.result()
        memory = (meter.memory() - memory) / CARS / 1e3
        stored = (cluster.nats[0].stored_bytes() - stored) / CARS / 1e3
    per_sample = 1e6 * (fast - slow) / (9 * SECONDS * CARS)
    per_session = 1e6 * slow / (SECONDS * CARS) - per_sample
    for work, (nodes, nats) in (
        ("Each sample, through `/v1/fleet`, half of them forwarded", per_sample),
        ("Each second of an active session, snapshots included", per_session),
        (f"So each second of a car at 10 Hz, among {CARS:,}", 10 * per_sample + per_session),
    ):
        yield Row(work, f"nodes {nodes:.0f} µs, NATS {nats:.0f} µs")
    yield Row("Memory of a session", f"nodes {memory[0]:.0f} kB, NATS {memory[1]:.0f} kB")
    yield Row("Storage of a session after a minute, in each replica", f"{stored:.0f} kB")
