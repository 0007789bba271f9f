"""The client for asyncio programs."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterable
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from thetahat.clients.address import Address
from thetahat.clients.calls import Calls
from thetahat.clients.link import PENDING_BYTES, Link
from thetahat.clients.socket_links import FleetLink, FleetState, StreamLink, StreamState
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.rows import Rows

F = TypeVar("F", bound="AsyncFeed")
TURN_SECONDS = 0.002
HASTY_FLUSH_SECONDS = 2.0


def shaped_like(yhat: Rows, u: Any, y: Any) -> Rows:
    """A single sample gets a single prediction."""
    given = [np.ndim(v) + 1 for side in (u, y) if isinstance(side, dict) for v in side.values()]
    given += [np.ndim(side) for side in (u, y) if not isinstance(side, dict)]
    return yhat[0] if len(yhat) == 1 and max(given) < 2 else yhat


async def leave(link: Link, failing: bool) -> None:
    """Ends a `with` block. One that is left by an exception waits only briefly, and keeps that exception."""
    with contextlib.suppress(Exception) if failing else contextlib.nullcontext():
        await link.close(HASTY_FLUSH_SECONDS if failing else None)


async def watch(address: Address, session: str | None, every: float | None) -> AsyncGenerator[dict[str, Any], None]:
    try:
        async with connect(
            **address.socket_options("/v1/watch", session=session, every=every), close_timeout=1
        ) as socket:
            while True:
                message = msgspec.json.decode(await socket.recv())
                if message["type"] == "error":
                    raise ServiceError.from_body(message)
                yield message
    except (OSError, WebSocketException) as error:
        raise address.socket_failure(error) from None


class AsyncFeed:
    _link: Link
    _yielded = 0.0

    @property
    def connected(self) -> bool:
        """Whether the socket is open. While it is not, samples are kept and sent later."""
        return self._link.connected

    async def _put(self, session: str, *sample: Any) -> None:
        self._link.put(session, *sample)
        if self._link.pending_bytes > PENDING_BYTES:
            await self._link.room()
        elif time.monotonic() - self._yielded > TURN_SECONDS:
            # A loop of sends that never waits would otherwise keep the socket from being served.
            await asyncio.sleep(0)
            self._yielded = time.monotonic()

    async def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was sent is durable."""
        await self._link.flush(timeout)

    async def close(self, timeout: float | None = None) -> None:
        """Flushes, and hangs up."""
        await self._link.close(timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await leave(self._link, kind is not None)


class AsyncStream(StreamState, AsyncFeed):
    """See `Stream`."""

    _link: StreamLink

    def __init__(self, link: StreamLink) -> None:
        self._link = link

    async def send(self, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None) -> None:
        """Queues one sample or a block, by position or as dicts by name."""
        await self._put(self._link.session, u, y, t, learn, cursor)

    async def update(self, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None) -> Rows:
        """Sends, and waits for the predictions."""
        future = self._link.put(self._link.session, u, y, t, learn, cursor, wait=True)
        return shaped_like(await asyncio.wrap_future(future), u, y)


class AsyncFleet(FleetState, AsyncFeed):
    """See `Fleet`."""

    def __init__(self, link: FleetLink) -> None:
        self._link = link

    async def open(self, sessions: Iterable[str]) -> None:
        """Takes sessions over. `send` does so when needed, but one at a time."""
        await self._link.open(sessions)

    async def send(
        self, session: str, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None
    ) -> None:
        """Queues samples for one session, as `AsyncStream.send` does."""
        if not self._link.knows(session):
            await self.open([session])
        await self._put(session, u, y, t, learn, cursor)


class Opened(Generic[F]):
    """A feed that is being opened. Use it with `await` or with `async with`."""

    def __init__(self, opening: Callable[[], Awaitable[F]]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, F]:
        return self._opening().__await__()

    async def __aenter__(self) -> F:
        self._feed = await self
        return self._feed

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._feed.__aexit__(kind)


class AsyncClient(Calls[Awaitable[Any]]):
    """`Client`, with `await`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        verify: bool | str | Path = True,
        timeout: float = 120,
    ) -> None:
        import httpx

        self._address = Address(url, token, verify)
        self._http = httpx.AsyncClient(**self._address.http_options(timeout))
        self._links = Links()

    async def _send(self, request: dict[str, Any]) -> Any:
        import httpx

        try:
            return self._read(await self._http.request(**request))
        except httpx.TransportError as error:
            raise self._address.unreachable(error) from None

    async def ready(self) -> bool:
        """Whether the server answers, and can make samples durable."""
        try:
            return bool(await self._call("GET", "/readyz"))
        except ServiceError as error:
            return self._not_ready(error)

    def stream(self, session: str, spec: Any = None, **options: Any) -> Opened[AsyncStream]:
        """As `Client.stream`. Use it with `await` or with `async with`."""

        async def opening() -> AsyncStream:
            link = StreamLink(self._address, asyncio.get_running_loop(), session, **options)
            if spec is not None:
                await self.create(session, spec)
            await self._links.start(link, [session])
            return AsyncStream(link)

        return Opened(opening)

    def fleet(self, sessions: Iterable[str] = (), **options: Any) -> Opened[AsyncFleet]:
        """As `Client.fleet`. Use it with `await` or with `async with`."""

        async def opening() -> AsyncFleet:
            link = FleetLink(self._address, asyncio.get_running_loop(), **options)
            await self._links.start(link, sessions)
            return AsyncFleet(link)

        return Opened(opening)

    def watch(self, session: str | None = None, *, every: float | None = None) -> AsyncIterator[dict[str, Any]]:
        """As `Client.watch`. Use it with `async for`."""
        return watch(self._address, session, every)

    async def close(self) -> None:
        """Flushes and closes its feeds."""
        await self.__aexit__(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            await self._links.close(kind is not None)
        finally:
            await self._http.aclose()


class Links:
    """A client's feeds, which it flushes when it is closed."""

    def __init__(self) -> None:
        self._links: list[Link] = []

    async def start(self, link: Link, sessions: Iterable[str]) -> None:
        try:
            await link.open(sessions)
        except BaseException:
            await leave(link, failing=True)
            raise
        self._links = [*(other for other in self._links if not other.closed), link]

    async def close(self, failing: bool) -> None:
        for outcome in await asyncio.gather(*(leave(link, failing) for link in self._links), return_exceptions=True):
            if outcome is not None:
                raise outcome
