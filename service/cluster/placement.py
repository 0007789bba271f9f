"""Which node should run which shard. Nodes that know the same members come to the same answer."""

import hashlib
from collections import Counter
from collections.abc import Collection
from functools import lru_cache


def place(shards: int, nodes: Collection[str]) -> dict[int, str]:
    return _place(shards, frozenset(nodes)) if nodes else {}


@lru_cache(maxsize=4)
def _place(shards: int, nodes: frozenset[str]) -> dict[int, str]:
    """Rendezvous hashing, so that few shards move, with a cap, so that no node has two more than another."""
    even, spare = divmod(shards, len(nodes))
    pairs = [(shard, node) for shard in range(shards) for node in nodes]
    owners: dict[int, str] = {}
    counts: Counter[str] = Counter()
    for shard, node in sorted(pairs, key=lambda pair: hashlib.sha256(repr(pair).encode()).digest()):
        if shard not in owners and counts[node] < even + (spare > 0):
            spare -= counts[node] == even
            counts[node] += 1
            owners[shard] = node
    return owners
