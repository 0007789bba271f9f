"""A node of a cluster. It claims the shards that fall to it, hands over those that no longer do, and says which."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Coroutine
from typing import Any

import msgspec
from prometheus_client import Gauge

from thetahat.kernels import NewerFormatError
from thetahat.service.background import Tasks
from thetahat.service.cluster.exchange import Exchange
from thetahat.service.cluster.forwarding import Forwarder
from thetahat.service.cluster.members import BEATS_PER_LEASE, Beat, Members
from thetahat.service.cluster.placement import place
from thetahat.service.cluster.routes import Route
from thetahat.service.errors import ServiceError
from thetahat.service.node import Node
from thetahat.service.settings import Settings
from thetahat.service.shards.ports import ShardPort
from thetahat.service.shards.shard import Shard
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats import NatsStore
from thetahat.service.stores.nats_connection import Connection, Misconfigured
from thetahat.service.stores.nats_log import Log, Taken

logger = logging.getLogger(__name__)
LOOK_SECONDS = 0.1
# The others answer a newcomer at once. It listens this long before it concludes that it is alone.
GREETING_SECONDS = 0.3
START_SECONDS = 15.0
HANDOVERS_AT_ONCE = 4


class ClusterNode(Node):
    """`group` is shared by the workers behind one port."""

    store: NatsStore

    def __init__(self, settings: Settings, group: str = "") -> None:
        super().__init__(NatsStore(settings), settings)
        self.id, self.group = secrets.token_hex(6), group
        self._subject = f"{settings.nats_name}.nodes"
        # NATS works through a connection's messages in order, and a write to a stream may take it a second.
        self._forwarding = Connection(settings)
        self.exchange = Exchange(self._forwarding, self._subject, self.id, self.hosted)
        self._stirred = asyncio.Event()
        self.members = Members(self.id, self._stirred.set, self.exchange.cut)
        self.store.connection.listen(self._subject, self.members.hear)
        self._logs: dict[int, Log] = {}
        self._claiming: dict[int, asyncio.Task[None]] = {}
        self._giving: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self._not_open: str | None = "NATS has not been reached yet"
        self._leaving = False
        self._too_new: NewerFormatError | None = None
        for name, about, read in (
            ("thetahat_shards", "Shards that this node runs", lambda: len(self._served())),
            ("thetahat_shards_unserved", "Shards that no node runs, as far as this one knows", self._unserved),
            ("thetahat_nodes", "Nodes that this one hears, with itself", lambda: 1 + len(self.members.willing)),
        ):
            Gauge(name, about, registry=self.metrics.registry).set_function(read)

    async def start(self) -> None:
        """Returns when all shards are served or, if NATS is away, without waiting for it. Wrong settings are raised."""
        await self._open(StoreError)
        self._tasks.start(self._run())
        deadline = time.monotonic() + START_SECONDS
        while self._unserved() and not self._not_open and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_SECONDS / 4)
            if self._too_new:
                raise self._too_new

    async def _open(self, *passing: type[Exception]) -> None:
        try:
            await self.store.open()
            await self._forwarding.open()
            self._not_open = None
        except passing as error:
            if self._not_open != str(error):
                logger.warning("Not ready until NATS can be used", extra={"error": str(error)})
            self._not_open = str(error)

    async def stop(self) -> None:
        self._leaving = True
        await self._announce()
        for task in self._claiming.values():
            task.cancel()
        await asyncio.gather(*self._claiming.values(), return_exceptions=True)
        for index in self._logs.keys() - self._giving.keys():
            self._begin(self._giving, index, self._give_up(index))
        await asyncio.gather(*self._giving.values(), return_exceptions=True)
        await self._announce()
        await self._tasks.cancel()
        await self.exchange.close()
        await self._forwarding.close()
        await super().stop()

    @property
    def problem(self) -> str | None:
        if problem := self._not_open or self.store.connection.problem or self._forwarding.problem or super().problem:
            return problem
        # One shard without an owner is no reason for a load balancer to drop every node.
        if self._unserved() == self.store.shards:
            return "No node holds a lease from JetStream"
        return None

    def _unserved(self) -> int:
        return sum(not (self.serving(index) or self.members.owner(index)) for index in range(self.store.shards))

    def port(self, index: int) -> ShardPort:
        if self._not_open:  # and so the number of shards is not known
            raise ServiceError("unavailable", self._not_open)
        return Route(self, index)

    def serving(self, index: int) -> Shard | None:
        """Without a lease, what a shard has in memory may be out of date."""
        held = index in self._logs and self._logs[index].leased and index not in self._giving
        return self.local[index] if held else None

    def hosted(self, index: int) -> ShardPort | None:
        """What other nodes reach here under that index."""
        return self.serving(index)

    def link_to_owner(self, index: int) -> Forwarder | None:
        owner = self.members.owner(index)
        return (
            None
            if owner is None or self.store.connection.problem or self._forwarding.problem
            else self.exchange.to(owner)
        )

    def _served(self) -> list[int]:
        return [index for index in sorted(self._logs) if self.serving(index)]

    async def _announce(self, *, regular: bool = False) -> None:
        beat = Beat(self.id, self.group, self._served(), regular, self._leaving)
        await self.store.connection.tell(self._subject, msgspec.msgpack.encode(beat))

    async def _beat(self) -> None:
        while True:
            await self._announce(regular=True)
            self.exchange.beat()
            await asyncio.sleep(self.settings.lease_seconds / BEATS_PER_LEASE)

    async def _run(self) -> None:
        while self._not_open:
            await asyncio.sleep(5 * LOOK_SECONDS)
            await self._open(StoreError, Misconfigured)
        self._tasks.start(self._beat())
        await asyncio.sleep(GREETING_SECONDS)
        told = None
        while True:
            self._stirred.clear()
            if not self._leaving:
                self._balance()
            if told != (told := (self._served(), self.members.willing)):
                await self._announce()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await self._stirred.wait()

    def _balance(self) -> None:
        for index, node in place(self.store.shards, [self.id, *self.members.willing]).items():
            if index in self._claiming or index in self._giving:
                continue
            if index in self._logs:
                if self._is_void(self._logs[index]) or (node != self.id and self._may_move(self._logs[index])):
                    self._begin(self._giving, index, self._give_up(index))
            elif node == self.id and not self.members.owner(index) and not self.store.connection.problem:
                self._begin(self._claiming, index, self._claim(index))

    def _is_void(self, log: Log) -> bool:
        """Cut off from NATS, a node lets its feeds go, so that they can find one that is not."""
        return log.lost or (not log.leased and self.store.connection.problem is not None)

    def _may_move(self, log: Log) -> bool:
        return log.leased and self.members.settled and len(self._giving) < HANDOVERS_AT_ONCE

    def _begin(self, among: dict[int, asyncio.Task[None]], index: int, work: Coroutine[Any, Any, None]) -> None:
        def end(_: object) -> None:
            del among[index]
            self._stirred.set()

        among[index] = self._tasks.start(work)
        among[index].add_done_callback(end)

    async def _claim(self, index: int) -> None:
        try:
            await self.run_shard(index)
        except Taken:
            pass
        except Exception as error:  # whatever it is, the lease must not be kept for a shard that does not run
            if isinstance(error, NewerFormatError):
                self._too_new = error
            logger.warning("A shard could not be claimed", extra={"shard": index, "error": repr(error)})
        else:
            self._logs[index] = self.store.claimed[index].log
            logger.info("This node now runs a shard", extra={"shard": index})
            return
        await self.store.release(index)
        await asyncio.sleep(LOOK_SECONDS)

    async def _give_up(self, index: int) -> None:
        log = self._logs[index]
        if self._is_void(log):
            logger.warning("This node has lost a shard", extra={"shard": index, "fenced": log.lost})
        else:
            logger.info("Handing over a shard", extra={"shard": index})
        await self._announce()
        await self.local[index].stop(drain=log.leased and not self.store.connection.problem)
        await self.store.release(index)
        del self._logs[index], self.local[index]
