import pytest

from tests.service.cluster.faults import FAULTS, kill_all_nats_servers, survive
from tests.service.cluster.harness import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each test mends it first, so that a fault meets what those before it have left."""
    # Frequent snapshots put the faults into snapshots and trims too.
    with Cluster(tmp_path_factory.mktemp("cluster"), snapshot_seconds=1) as shared:
        yield shared


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_loses_nothing_and_feeds_go_on(cluster, fault):
    survive(cluster, fault)


def test_without_nats_nodes_are_not_ready_acknowledge_nothing_and_then_recover(cluster):
    survive(cluster, kill_all_nats_servers)
