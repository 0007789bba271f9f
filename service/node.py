"""One server's view of all shards: it sends each request to the right one, and joins their answers."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from prometheus_client import generate_latest

from thetahat.service import limits
from thetahat.service.background import Threads, at_once, by_turns
from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.protocol.fleet import LONG_BYTES, split_message
from thetahat.service.protocol.long_texts import Steps
from thetahat.service.protocol.messages import encode
from thetahat.service.receivers import Receiver
from thetahat.service.settings import Settings
from thetahat.service.shards.collector import ShardCollector, scrape_alerts
from thetahat.service.shards.gauges import scrape_parameters
from thetahat.service.shards.lists import page_of, parameter_of
from thetahat.service.shards.ports import Frame, Inlet, Opening, Outlet, ShardPort, hang_up
from thetahat.service.shards.responses import CreatedSessions
from thetahat.service.shards.shard import Shard
from thetahat.service.stores.base import Store, shard_of


class Node:
    """Owns every shard of its store. To own only some, override `start`, `stop`, `port` and `problem`."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings = store, settings
        self.metrics = Metrics()
        self.threads = Threads()
        self._receivers = [Receiver(url, settings, self.metrics) for url in settings.webhook]
        self.local: dict[int, Shard] = {}
        self.metrics.registry.register(ShardCollector(self.local.values, lambda: self.problem is None))

    async def start(self) -> None:
        for index in range(self.store.shards):
            await self.run_shard(index)

    async def run_shard(self, index: int) -> None:
        store, share = await self.store.claim(index), 1 / self.store.shards
        shard = Shard(store, self.settings, self.metrics, self.threads, self._receivers, self.call, share)
        await shard.start()
        self.local[index] = shard

    async def stop(self) -> None:
        await asyncio.gather(*(shard.stop() for shard in self.local.values()))
        await asyncio.gather(*(receiver.close() for receiver in self._receivers))
        await self.store.close()
        self.threads.shutdown()

    @property
    def problem(self) -> str | None:
        return next((shard.problem for shard in self.local.values() if shard.problem), None)

    async def scrape(self) -> bytes:
        parameters = await scrape_parameters(self.local.values(), self.settings.max_gauges)
        listings = [listing for shard in self.local.values() for listing in shard.catalog.listings.values()]
        return generate_latest(self.metrics.registry) + await self.threads.run(scrape_alerts, listings) + parameters

    def port(self, index: int) -> ShardPort:
        return self.local[index]

    def index_of(self, session: str) -> int:
        return shard_of(session, self.store.shards)

    async def call(self, operation: str, session: str, **arguments: Any) -> Any:
        return await self.port(self.index_of(session)).call(operation, {"session": session, **arguments})

    async def gather(self, operation: str, **arguments: Any) -> list[Any]:
        ports = [self.port(index) for index in range(self.store.shards)]
        return await asyncio.gather(*(port.call(operation, arguments) for port in ports))

    async def create_many(self, sessions: list[str], spec: bytes) -> CreatedSessions:
        by_shard = defaultdict(list)
        for session in sessions:
            by_shard[self.index_of(session)].append(session)
        calls = (self.port(k).call("create_many", {"sessions": some, "spec": spec}) for k, some in by_shard.items())
        answers = await asyncio.gather(*calls)
        created, refused = sum(count for count, _ in answers), [one for _, some in answers for one in some]
        return CreatedSessions(created, len(sessions) - created - len(refused), refused)

    async def listings(self, prefix: str, tags: list[str], after: str, limit: int, **fields: Any) -> tuple[int, bytes]:
        """How many sessions the page holds, and its JSON."""
        share = limits.PAGE_BYTES // self.store.shards
        answers = await self.gather("listings", prefix=prefix, tags=tags, after=after, limit=limit, most_bytes=share)
        return await page_of(answers, limit, **fields)

    async def parameter(self, name: str, prefix: str, tags: list[str]) -> bytes:
        return await parameter_of(await self.gather("parameter", name=name, prefix=prefix, tags=tags), name)

    def open(self, opening: Opening, outlet: Outlet) -> Inlet:
        if opening.kind == "fleet" and self.store.shards > 1:
            return FleetSplitter(self, opening, outlet)
        return self.port(self.index_of(opening.session)).open(opening, outlet)


class FleetSplitter:
    """Gives each shard its part of a fleet's messages. Their replies name their sessions, and go straight back."""

    def __init__(self, node: Node, opening: Opening, outlet: Outlet) -> None:
        self._node, self._opening, self._outlet = node, opening, outlet
        self._inlets: dict[int, Inlet] = {}
        self._pausing: set[_Branch] = set()
        self._own = _Branch(outlet, self._pausing)
        self._waiting: deque[Frame] = deque()
        self._working: asyncio.Task[None] | None = None
        self._peer_gone = False

    def receive(self, frames: Sequence[Frame]) -> None:
        self._waiting.extend(frames)
        if self._working is not None:
            return
        if sum(len(payload) for _, payload in frames) > LONG_BYTES:
            self._own.pause()
            self._working = asyncio.create_task(self._work())
        else:
            at_once(self._pass_on())

    async def _work(self) -> None:
        await by_turns(self._pass_on())
        self._working = None
        self._own.resume()
        if self._peer_gone:
            self.close()

    def _pass_on(self) -> Steps[None]:
        while self._waiting:
            binary, payload = self._waiting.popleft()
            try:
                messages = yield from split_message(binary, payload, self._node.index_of)
            except ServiceError as error:
                self._outlet.send(encode(error.body()))
                continue
            try:
                for index, message in messages:
                    if index not in self._inlets:
                        branch = _Branch(self._outlet, self._pausing)
                        self._inlets[index] = self._node.port(index).open(self._opening, branch)
                    self._inlets[index].receive([(binary, message)])
                    yield
            except ServiceError as error:
                hang_up(self._outlet, error)
                self._waiting.clear()

    def close(self) -> None:
        self._peer_gone = True
        if self._working is None:
            for inlet in self._inlets.values():
                inlet.close()


class _Branch:
    """One shard's use of a shared outlet, which is read from only while no shard wants a pause."""

    def __init__(self, outlet: Outlet, pausing: set["_Branch"]) -> None:
        self._outlet, self._pausing = outlet, pausing

    @property
    def unsent(self) -> int:
        return self._outlet.unsent

    def send(self, payload: bytes, binary: bool = False) -> None:
        self._outlet.send(payload, binary)

    def pause(self) -> None:
        self._pausing.add(self)
        self._outlet.pause()

    def resume(self) -> None:
        self._pausing.discard(self)
        if not self._pausing:
            self._outlet.resume()

    def close(self, code: int) -> None:
        self._outlet.close(code)
