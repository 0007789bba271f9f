"""How long feeds are held up by each fault, with the default lease. A lost sample or a changed bit is an error."""

import tempfile
from collections.abc import Iterator

from benchmarks.rows import Row
from tests.service.cluster.faults import FAULTS, RESUME_SECONDS, kill_all_nats_servers, survive
from tests.service.cluster.harness import Cluster


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        for fault in (*FAULTS, kill_all_nats_servers):
            seconds = survive(cluster, fault)
            work = fault.__name__.replace("_", " ").capitalize().replace("nats", "NATS")
            yield Row(work, f"{seconds:.1f} s", "", f"under {RESUME_SECONDS} s", seconds < RESUME_SECONDS)
