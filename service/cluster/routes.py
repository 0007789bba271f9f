"""The way to a shard, wherever it runs. While it changes hands, callers wait instead of being turned away."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any, Protocol

from thetahat.service.cluster.forwarding import Forwarder
from thetahat.service.errors import ServiceError
from thetahat.service.shards.ports import Frame, Inlet, NotHere, Opening, Outlet, ShardPort, hang_up
from thetahat.service.stores.nats import NatsStore

WAIT_SECONDS = 12.0
RECONNECT_SECONDS = 1.0
LOOK_SECONDS = 0.02
HELD_BYTES = 1 << 16


class Directory(Protocol):
    """Where shards run, as a node knows it."""

    store: NatsStore

    @property
    def problem(self) -> str | None: ...

    def serving(self, index: int) -> ShardPort | None: ...

    def link_to_owner(self, index: int) -> Forwarder | None: ...


class Route:
    def __init__(self, node: Directory, index: int) -> None:
        self._node, self._index = node, index

    @property
    def problem(self) -> str | None:
        return self._node.problem

    async def wait(self, since: float) -> None:
        waited = time.monotonic() - since
        if waited > RECONNECT_SECONDS and (problem := self._node.store.connection.problem):
            raise ServiceError("unavailable", problem)
        if waited > WAIT_SECONDS:
            raise ServiceError("unavailable", f"No node runs shard {self._index} now. Try again")
        await asyncio.sleep(LOOK_SECONDS + waited / 40)

    async def call(self, operation: str, arguments: dict[str, Any]) -> Any:
        since = time.monotonic()
        while True:
            with contextlib.suppress(NotHere):
                if shard := self._node.serving(self._index):
                    return await shard.call(operation, arguments)
                if link := self._node.link_to_owner(self._index):
                    return await link.call(self._index, operation, arguments)
            await self.wait(since)

    def open(self, opening: Opening, outlet: Outlet) -> Inlet:
        return self.open_now(opening, outlet) or Waiting(self, opening, outlet)

    def open_now(self, opening: Opening, outlet: Outlet) -> Inlet | None:
        if shard := self._node.serving(self._index):
            return shard.open(opening, outlet)
        if link := self._node.link_to_owner(self._index):
            return link.open(self._index, opening, outlet)
        return None


class Waiting:
    """A conversation that began while its shard had no owner."""

    def __init__(self, route: Route, opening: Opening, outlet: Outlet) -> None:
        self._outlet = outlet
        self._held: list[Frame] = []
        self._held_bytes = 0
        self._inlet: Inlet | None = None
        self._task = asyncio.create_task(self._connect(route, opening))

    async def _connect(self, route: Route, opening: Opening) -> None:
        since = time.monotonic()
        try:
            while self._inlet is None:
                await route.wait(since)
                self._inlet = route.open_now(opening, self._outlet)
        except ServiceError as error:
            hang_up(self._outlet, error)
            return
        self._outlet.resume()
        if self._held:
            self._inlet.receive(self._held)
            self._held = []

    def receive(self, frames: Sequence[Frame]) -> None:
        if self._inlet is not None:
            self._inlet.receive(frames)
            return
        self._held += frames
        self._held_bytes += sum(len(payload) + 1 for _, payload in frames)
        if self._held_bytes > HELD_BYTES:
            self._outlet.pause()

    def close(self) -> None:
        self._task.cancel()
        if self._inlet is not None:
            self._inlet.close()
