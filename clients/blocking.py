"""The client for ordinary programs. Its sockets are served by a thread of its own."""

import asyncio
import atexit
import logging
import threading
from collections.abc import Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from thetahat.clients import asynchronous
from thetahat.clients.address import Address
from thetahat.clients.calls import Calls, session_path
from thetahat.clients.link import PENDING_BYTES, Link
from thetahat.clients.socket_links import FleetLink, FleetState, StreamLink, StreamState
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.rows import Rows

logger = logging.getLogger(__name__)
T = TypeVar("T")
EXIT_FLUSH_SECONDS = 30.0


class LoopThread:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="thetahat-client", daemon=True)
        self._thread.start()

    def check_caller(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("A callback runs on the client's own thread, so it cannot wait for the server")

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            self.check_caller()
            future = asyncio.run_coroutine_threadsafe(work, self.loop)
        except RuntimeError:
            work.close()
            raise
        try:
            return future.result()
        finally:
            future.cancel()

    def stop(self) -> None:
        async def finish() -> None:
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=2)  # watches that are hanging up
            await self.loop.shutdown_asyncgens()

        self.run(finish())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class Feed:
    _link: Link
    _thread: LoopThread

    @property
    def connected(self) -> bool:
        """Whether the socket is open. While it is not, samples are kept and sent later."""
        return self._link.connected

    def flush(self, timeout: float | None = None) -> None:
        """Waits until all that was sent is durable."""
        self._thread.run(self._link.flush(timeout))

    def close(self, timeout: float | None = None) -> None:
        """Flushes, and hangs up."""
        if not self._link.closed:
            self._thread.run(self._link.close(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._link.closed:
            self._thread.run(asynchronous.leave(self._link, kind is not None))


class Stream(StreamState, Feed):
    """Feeds one session. It keeps each sample until it is durable, and sends it again after a lost connection."""

    _link: StreamLink

    def __init__(self, link: StreamLink, thread: LoopThread) -> None:
        self._link, self._thread = link, thread

    def send(self, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None) -> None:
        """Queues one sample or a block, by position or as dicts by name. It waits only when far ahead of the server."""
        link = self._link
        link.put(link.session, u, y, t, learn, cursor)
        if link.pending_bytes > PENDING_BYTES:
            self._thread.run(link.room())

    def update(self, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None) -> Rows:
        """Sends, and waits for the predictions. They are NaN for samples whose reply was lost with a connection."""
        self._thread.check_caller()
        future = self._link.put(self._link.session, u, y, t, learn, cursor, wait=True)
        return asynchronous.shaped_like(future.result(), u, y)


class Fleet(FleetState, Feed):
    """Feeds many sessions on one socket, with a stream's guarantees for each."""

    def __init__(self, link: FleetLink, thread: LoopThread) -> None:
        self._link, self._thread = link, thread

    def open(self, sessions: Iterable[str]) -> None:
        """Takes sessions over. `send` does so when needed, but one at a time."""
        self._thread.run(self._link.open(sessions))

    def send(
        self, session: str, u: Any = None, y: Any = None, t: Any = None, learn: Any = True, cursor: Any = None
    ) -> None:
        """Queues samples for one session, as `Stream.send` does."""
        link = self._link
        if not link.knows(session):
            self.open([session])
        link.put(session, u, y, t, learn, cursor)
        if link.pending_bytes > PENDING_BYTES:
            self._thread.run(link.room())


class Client(Calls[Any]):
    """`url` and `token` default to $THETAHAT_URL (or http://127.0.0.1:8000) and $THETAHAT_TOKEN."""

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
        self._http = httpx.Client(**self._address.http_options(timeout))
        self._links = asynchronous.Links()
        self._running: LoopThread | None = None
        self._starting = threading.Lock()

    @property
    def _thread(self) -> LoopThread:
        with self._starting:
            if self._running is None:
                self._running = LoopThread()
                atexit.register(self._flush_at_exit)
            return self._running

    def _flush_at_exit(self) -> None:
        """A script that ends without closing its client must not lose its last samples."""
        try:
            self._thread.run(asyncio.wait_for(self._links.close(failing=False), EXIT_FLUSH_SECONDS))
        except Exception as error:
            logger.error("Some samples did not reach %s: %r", self.url, error)

    def _send(self, request: dict[str, Any]) -> Any:
        import httpx

        try:
            return self._read(self._http.request(**request))
        except httpx.TransportError as error:
            raise self._address.unreachable(error) from None

    def save_samples(self, session: str, path: str | Path, **options: Any) -> None:
        """Writes what `samples` would return to a file, of any size. A download that breaks off leaves none."""
        import httpx

        partial = Path(f"{path}.partial")
        query = {name: value for name, value in options.items() if value is not None}
        try:
            with self._http.stream("GET", session_path(session, "/samples"), params=query) as response:
                if not response.is_success:
                    raise self._address.refusal(response.status_code, response.read())
                with partial.open("wb") as file:
                    file.writelines(response.iter_bytes())
            partial.replace(path)
        except httpx.TransportError as error:
            raise self._address.unreachable(error) from None
        finally:
            partial.unlink(missing_ok=True)

    def ready(self) -> bool:
        """Whether the server answers, and can make samples durable."""
        try:
            return bool(self._call("GET", "/readyz"))
        except ServiceError as error:
            return self._not_ready(error)

    def stream(self, session: str, spec: Any = None, **options: Any) -> Stream:
        """Takes a session over, first creating it if `spec` is given.

        Options: `on_predictions(seq, yhat)`, `on_ack(acked)` and `on_event(event)`, which are called on the client's
        thread; `estimate_every` in seconds; `retry_for`, the seconds after which a lost connection is given up.
        """
        link = StreamLink(self._address, self._thread.loop, session, **options)
        if spec is not None:
            self.create(session, spec)
        self._thread.run(self._links.start(link, [session]))
        return Stream(link, self._thread)

    def fleet(self, sessions: Iterable[str] = (), **options: Any) -> Fleet:
        """Options: `on_predictions(session, seq, yhat)`, `on_ack(session, acked)` and `retry_for`."""
        link = FleetLink(self._address, self._thread.loop, **options)
        self._thread.run(self._links.start(link, sessions))
        return Fleet(link, self._thread)

    def watch(self, session: str | None = None, *, every: float | None = None) -> Iterator[dict[str, Any]]:
        """Yields a session's latest estimate, diagnostics, events and trace; without one, a summary of all."""
        thread, messages = self._thread, asynchronous.watch(self._address, session, every)
        try:
            while True:
                yield thread.run(anext(messages))
        finally:
            if self._running is thread:  # or else closing the client has closed it
                asyncio.run_coroutine_threadsafe(messages.aclose(), thread.loop)

    def close(self) -> None:
        """Flushes and closes its feeds."""
        self.__exit__(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        thread, self._running = self._running, None
        self._http.close()
        if thread is not None:
            atexit.unregister(self._flush_at_exit)
            try:
                thread.run(self._links.close(kind is not None))
            finally:
                thread.stop()
