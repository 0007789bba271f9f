"""A node's links to the others: one for what it forwards to each, and one for what each forwards to it."""

import asyncio
import secrets
from collections.abc import Callable

import msgspec

from thetahat.service.background import Tasks
from thetahat.service.cluster.forwarding import Forwarder
from thetahat.service.cluster.hosting import Host
from thetahat.service.cluster.links import BROKEN, Link, Packet
from thetahat.service.shards.ports import ShardPort
from thetahat.service.stores.nats_connection import ANSWER_SECONDS, Connection

_decode = msgspec.msgpack.Decoder(Packet).decode


class Exchange:
    def __init__(self, connection: Connection, prefix: str, me: str, shard: Callable[[int], ShardPort | None]) -> None:
        self._connection, self._prefix, self._me, self._shard = connection, prefix, me, shard
        self._links: dict[str, Link] = {}
        self._forwarders: dict[str, Forwarder] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self._tasks = Tasks()
        connection.listen(f"{prefix}.{me}", self._receive)

    def to(self, node: str) -> Forwarder:
        if node not in self._forwarders or self._forwarders[node].broken:
            link = Forwarder(self._connection, secrets.token_hex(6), self._me, node, f"{self._prefix}.{node}")
            self._forwarders[node] = link
            self._run(link)
        return self._forwarders[node]

    def _run(self, link: Link) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            link.close()
            self._sending.discard(task)
            del self._links[link.name]
            if self._forwarders.get(link.peer) is link:
                del self._forwarders[link.peer]

        self._links[link.name] = link
        task = self._tasks.start(link.run())
        self._sending.add(task)
        task.add_done_callback(forget)

    def _receive(self, payload: bytes) -> None:
        packet = _decode(payload)
        if packet.link not in self._links:
            if packet.from_owner or packet.number == BROKEN:
                return
            # If this is not the link's first packet, it breaks at once, and the other side is told.
            subject = f"{self._prefix}.{packet.sender}"
            self._run(Host(self._shard, self._tasks, self._connection, packet.link, self._me, packet.sender, subject))
        self._links[packet.link].receive(packet)

    def beat(self) -> None:
        for link in self._links.values():
            link.beat()

    def cut(self, node: str) -> None:
        for link in self._links.values():
            if link.peer == node:
                link.close()

    async def close(self) -> None:
        for link in self._links.values():
            link.close()
        if self._sending:
            await asyncio.wait(self._sending, timeout=ANSWER_SECONDS)
        await self._tasks.cancel()
