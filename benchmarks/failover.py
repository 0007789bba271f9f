"""How long feeds are held up by each fault, with the default lease. A lost sample or a changed bit is an error."""

import tempfile
from collections.abc import Iterator

from benchmarks.rows import Row
from tests.service.cluster.faults import FAULTS, kill_all_nats_servers, survive
from tests.service.cluster.harness import Cluster

RESUME_SECONDS = 15


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        for fault in (*FAULTS, kill_all_nats_servers):
            seconds = survive(cluster, fault)
            work = fault.__name__.replace("_", " ").capitalize().replace("nats", "NATS")
            row = Row(work, f"{seconds:.1f} s")
            yield (
                row._replace(target=f"under {RESUME_SECONDS} s", met=seconds < RESUME_SECONDS)
                if fault in FAULTS
                else row
            )
