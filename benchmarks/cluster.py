"""Two nodes against one, on a load that is bound by the kernels, with three NATS servers."""

import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.load import Line, framed
from benchmarks.rows import Row
from tests.servers import Server
from tests.service.cluster.harness import Cluster, one_per_shard, wait_for_balance
from tests.service.support import SPEC, drive
from thetahat.clients import Client
from thetahat.kernels import Estimator
from thetahat.service.protocol import frames
from thetahat.service.settings import DEFAULT_SHARDS

HEAVY = SPEC | {"model": {"kind": "neural", "hidden": [32]}}
SECONDS, ROUNDS, BLOCK_ROWS = 6, 3, 500


def pin(node: Server, core: int) -> None:
    """A node learns long blocks on threads, so that one alone would use every core."""
    for thread in psutil.Process(node.process.pid).threads():
        os.sched_setaffinity(thread.id, {core})


def rate(nodes: list[Server], blocks: list[bytes]) -> float:
    """Durable samples a second. Sockets go to the nodes in turn, as from a proxy, so about half are forwarded."""
    names = one_per_shard(f"s{time.monotonic_ns()}", DEFAULT_SHARDS)
    with Client(nodes[0].url) as client:
        for name in names:
            client.create(name, HEAVY)
    urls = [nodes[k % len(nodes)].url for k in range(len(names))]
    lines = [Line(url, f"/v1/sessions/{name}/stream?estimate_every=0") for url, name in zip(urls, names, strict=True)]
    done = b'"acked":%d' % (len(blocks) * BLOCK_ROWS)

    def feed(line: Line) -> None:
        line.send(b"".join(blocks))
        while not any(done in message[:100] for message in line.read()):
            pass
        line.close()

    start = time.perf_counter()
    with ThreadPoolExecutor(len(lines)) as pool:
        list(pool.map(feed, lines))
    seconds = time.perf_counter() - start
    with Client(nodes[0].url) as client:
        return sum(client.theta(name)["samples"] for name in names) / seconds


def measure() -> Iterator[Row]:
    u, y = drive(4000)
    start = time.process_time()
    Estimator(HEAVY).update(u, y)
    cost = (time.process_time() - start) / len(u)
    count = max(2, round(SECONDS / cost / DEFAULT_SHARDS / BLOCK_ROWS))
    rows = np.hstack(drive(count * BLOCK_ROWS))
    blocks = [framed(frames.pack({}, block.tobytes()), binary=True) for block in np.split(rows, count)]
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, DEFAULT_SHARDS) as cluster:
        cluster.mend()
        for node, core in zip(cluster.nodes, sorted(os.sched_getaffinity(0)), strict=False):
            pin(node, core)
        two = max(rate(cluster.nodes, blocks) for _ in range(ROUNDS))
        cluster.nodes[1].stop()
        wait_for_balance(cluster.nodes[:1], DEFAULT_SHARDS)
        one = max(rate(cluster.nodes[:1], blocks) for _ in range(ROUNDS))
    yield Row(
        f"Two nodes, a core each; the kernel takes {1e6 * cost:.0f} µs a sample",
        f"{two:,.0f} samples/s, {two / one:.2f}×",
        f"One node on one core: {one:,.0f} samples/s",
        "1.6×",
        two >= 1.6 * one,
    )
