from collections import Counter

import pytest

from thetahat.service.cluster.placement import place


@pytest.mark.parametrize("shards", [1, 4, 16, 100])
def test_shards_are_spread_evenly_whatever_the_order_of_nodes(shards):
    for count in range(1, 20):
        nodes = [f"node-{k}" for k in range(count)]
        owners = place(shards, nodes)
        counts = Counter(owners.values())
        assert sorted(owners) == list(range(shards))
        assert {counts[node] for node in nodes} <= {shards // count, -(-shards // count)}
        assert place(shards, nodes[::-1]) == owners


def test_a_new_node_moves_little_more_than_its_own_share():
    nodes = [f"node-{k}" for k in range(16)]
    before, after = place(256, nodes[:-1]), place(256, nodes)
    assert 16 <= sum(before[shard] != after[shard] for shard in before) <= 40
