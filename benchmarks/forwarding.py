"""What a fleet's sample costs the nodes of a cluster, beside one node under the same load."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fleet import PER_FRAME, RATE, clean_drives, cpu_seconds, create_cars, drive_fleet
from benchmarks.rows import Row
from tests.nats_servers import NatsServer
from tests.servers import Server
from tests.service.cluster.harness import wait_for_balance
from thetahat.service.settings import DEFAULT_SHARDS

CARS, SECONDS = 2000, 8
FRAMES = (PER_FRAME, CARS)


def microseconds(servers: list[Server]) -> list[float]:
    """Of CPU time for a sample, with each size of frame. They search for no flaws, as settled cars seldom do."""
    url, drives, taken = servers[0].url, clean_drives(CARS, 1 + len(FRAMES) * SECONDS), []
    names = create_cars(url, CARS, corrections=False)
    drive_fleet(url, names, drives[:RATE])
    for per_frame, steps in zip(FRAMES, drives[RATE:].reshape(len(FRAMES), -1, CARS, 2), strict=True):
        before = sum(map(cpu_seconds, servers))
        drive_fleet(url, names, steps, per_frame=per_frame)
        taken.append(1e6 * (sum(map(cpu_seconds, servers)) - before) / (len(steps) * CARS))
    return taken


def measure() -> Iterator[Row]:
    options = {"snapshot_seconds": 3600}  # `sizing` has what snapshots cost
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        with Server(Path(folder, "alone"), **options) as server:
            alone = microseconds([server])
        options |= {"nats": stack.enter_context(NatsServer(Path(folder, "nats"))).url, "shards": DEFAULT_SHARDS}
        nodes = [stack.enter_context(Server(Path(folder, name), **options)) for name in "ab"]
        wait_for_balance(nodes, DEFAULT_SHARDS)
        together = microseconds(nodes)
    for per_frame, ours, peer in zip(FRAMES, together, alone, strict=True):
        work = f"A sample of {CARS:,} cars at {RATE} Hz on two nodes, in frames of {per_frame:,}"
        yield Row(work, f"{ours:.1f} µs of CPU", f"one node {peer:.1f} µs", "15 µs", ours < 15)
