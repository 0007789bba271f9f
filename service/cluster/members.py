"""Who is there, and which shards they say they run. This finds owners; only the store makes one."""

import logging
from collections.abc import Callable

import msgspec
from msgspec import Struct

logger = logging.getLogger(__name__)
BEATS_PER_LEASE = 8
FRESH_BEATS = 2


class Beat(Struct):
    node: str
    group: str
    shards: list[int]
    # Whether it is on time, and so can serve as a clock. Others are sent at once when something changes.
    regular: bool
    leaving: bool


class Members:
    """Silence is counted in this node's own beats as they come back.

    So a node that was frozen, or cut off from NATS, does not take the others for dead.
    """

    def __init__(self, me: str, on_change: Callable[[], None], on_loss: Callable[[str], None]) -> None:
        self._me, self._on_change, self._on_loss = me, on_change, on_loss
        self._others: dict[str, tuple[Beat, int]] = {}
        self._owners: dict[int, str] = {}
        self.echoes = 0

    def hear(self, payload: bytes) -> None:
        beat = msgspec.msgpack.decode(payload, type=Beat)
        if beat.node == self._me:
            self.echoes += beat.regular
            self._drop_silent()
            return
        before = self._others.get(beat.node)
        self._others[beat.node] = beat, self.echoes
        if before is None:
            logger.info("A node has joined", extra={"node": beat.node})
        if before is None or (before[0].shards, before[0].leaving) != (beat.shards, beat.leaving):
            self._changed()

    def _drop_silent(self) -> None:
        for node, (_, heard) in list(self._others.items()):
            if self.echoes - heard > BEATS_PER_LEASE:
                logger.info("A node has gone", extra={"node": node})
                del self._others[node]
                self._on_loss(node)
                self._changed()

    def _changed(self) -> None:
        by_age = sorted(self._others.values(), key=lambda other: other[1])
        self._owners = {shard: beat.node for beat, _ in by_age for shard in beat.shards}
        self._on_change()

    def owner(self, shard: int) -> str | None:
        """Another node that runs it."""
        return self._owners.get(shard)

    def in_group(self, group: str) -> list[str]:
        return [node for node, (beat, _) in self._others.items() if beat.group == group and not beat.leaving]

    @property
    def willing(self) -> list[str]:
        """The other nodes that take shards."""
        return [node for node, (beat, _) in self._others.items() if not beat.leaving]

    @property
    def settled(self) -> bool:
        """False while one of them may have died."""
        return all(beat.leaving or self.echoes - heard <= FRESH_BEATS for beat, heard in self._others.values())
