"""The three websockets. After the handshake, frames go straight between the socket and a shard."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket

from thetahat.service import limits
from thetahat.service.api.access import FEED, READ, SUBPROTOCOL
from thetahat.service.api.channel import EXTENSION, Channel
from thetahat.service.errors import ServiceError
from thetahat.service.node import Node
from thetahat.service.protocol.messages import check_session_id
from thetahat.service.shards.ports import Frame, Inlet, Opening, Outlet, hang_up
from thetahat.service.tokens import Grant

router = APIRouter(prefix="/v1")
Writer = Annotated[str, Query(max_length=64)]
SESSIONS_PER_SECOND = 2500


async def converse(websocket: WebSocket, grant: Grant, kind: str, start: Callable[[Outlet], Inlet]) -> None:
    state = websocket.app.state
    node: Node = state.node
    if len(state.keyring.on_revoke) >= node.settings.max_sockets:
        raise ServiceError("limit_reached", "The server has as many sockets as --max-sockets allows")
    channel: Channel = websocket.scope["extensions"][EXTENSION]["channel"]
    inlet = None

    def revoked() -> None:
        hang_up(channel, ServiceError("unauthorized", "The token was revoked"))

    state.keyring.on_revoke[revoked] = grant
    node.metrics.sockets.labels(kind).inc()
    try:
        await websocket.accept(SUBPROTOCOL if SUBPROTOCOL in websocket.scope["subprotocols"] else None)
        channel.receive = lambda frames: None
        inlet = start(channel)
        channel.receive = inlet.receive
        await websocket.receive()  # only the end of the socket comes this way
    except ServiceError as error:
        hang_up(channel, error)
    finally:
        del state.keyring.on_revoke[revoked]
        node.metrics.sockets.labels(kind).dec()
        if inlet is not None:
            channel.deliver()
            inlet.close()


@router.websocket("/sessions/{id}/stream")
async def stream(
    websocket: WebSocket,
    id: str,
    grant: Annotated[Grant, FEED],
    estimate_every: Annotated[float, Query(ge=0, le=86400)] = 1.0,
    feed: Writer = "",
    resume: bool = False,
) -> None:
    every = max(0.01, estimate_every) if estimate_every else 0.0
    opening = Opening(kind="stream", session=check_session_id(id), writer=feed, resume=resume, every=every)
    await converse(websocket, grant, "stream", lambda outlet: websocket.app.state.node.open(opening, outlet))


@router.websocket("/fleet")
async def fleet(websocket: WebSocket, grant: Annotated[Grant, FEED], feed: Writer = "") -> None:
    opening = Opening(kind="fleet", writer=feed, prefix=grant.prefix)
    await converse(websocket, grant, "fleet", lambda outlet: websocket.app.state.node.open(opening, outlet))


@router.websocket("/watch")
async def watch(
    websocket: WebSocket,
    grant: Annotated[Grant, READ],
    session: str | None = None,
    every: Annotated[float, Query(ge=0.05, le=86400)] = 0.5,
) -> None:
    state = websocket.app.state
    if session is None:
        await converse(websocket, grant, "watch", lambda out: SummaryWatch(state.summaries, grant.prefix, every, out))
    else:
        grant.check("read", check_session_id(session))
        opening = Opening(kind="watch", session=session, every=every)
        await converse(websocket, grant, "watch", lambda outlet: state.node.open(opening, outlet))


class Summaries:
    """The list of sessions as a message. Watchers share it, and the longer it is the less often it is made."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = asyncio.Lock()
        self._latest: dict[str, tuple[float, bytes]] = {}

    async def latest(self, prefix: str) -> tuple[float, bytes]:
        """Returns when a newer one can be had, and the message."""
        async with self._lock:
            self._latest = {key: made for key, made in self._latest.items() if made[0] > time.monotonic()}
            if prefix not in self._latest:
                fields = {"type": "summary", "time": time.time()}
                count, message = await self._node.listings(prefix, [], "", limits.PAGE_SESSIONS, **fields)
                self._latest[prefix] = time.monotonic() + 0.05 + count / SESSIONS_PER_SECOND, message
            return self._latest[prefix]


class SummaryWatch:
    def __init__(self, summaries: Summaries, prefix: str, every: float, outlet: Outlet) -> None:
        self._outlet = outlet
        self._task = asyncio.create_task(self._publish(summaries, prefix, every))

    async def _publish(self, summaries: Summaries, prefix: str, every: float) -> None:
        try:
            while True:
                expires = 0.0
                if not self._outlet.unsent:
                    expires, message = await summaries.latest(prefix)
                    self._outlet.send(message)
                await asyncio.sleep(max(every, expires - time.monotonic()))
        except ServiceError as error:
            hang_up(self._outlet, error)

    def receive(self, frames: Sequence[Frame]) -> None:
        hang_up(self._outlet, ServiceError("bad_message", "A watch socket takes no messages"))

    def close(self) -> None:
        self._task.cancel()
