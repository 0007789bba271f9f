"""A feed's connection: it sends what the outboxes hold, and mends itself. Both clients run this on an event loop."""

import asyncio
import contextlib
import logging
import random
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from thetahat.clients.address import Address
from thetahat.clients.pending_predictions import Awaited
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import Hello
from thetahat.service.protocol.outbox import Block, Outbox
from thetahat.service.protocol.rows import Rows

logger = logging.getLogger(__name__)
PENDING_BYTES = 32 << 20
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.05, 2.0
BLOCKS_AT_ONCE = 500


class Link(ABC):
    """`put` may be called from any thread; all else belongs to the loop."""

    def __init__(
        self,
        address: Address,
        loop: asyncio.AbstractEventLoop,
        retry_for: float | None,
        on_predictions: Callable[[str, int, Rows], object] | None,
        on_ack: Callable[[str, int], object] | None,
    ) -> None:
        self._address, self._loop, self._retry_for = address, loop, retry_for
        self._on_predictions, self._on_ack = on_predictions, on_ack
        self._name = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._task: asyncio.Task[None] | None = None
        self._wake, self._progress = asyncio.Event(), asyncio.Event()
        self._woken = False
        self._down_since: float | None = None
        self._reached = False

        self.outboxes: dict[str, Outbox] = {}
        self._wanted: set[str] = set()
        self._asked: set[str] = set()
        self._ready: set[str] = set()
        self._filled: dict[str, Outbox] = {}
        self._awaited: dict[str, list[Awaited]] = {}
        self._refused: dict[str, ServiceError] = {}
        self._loss: ServiceError | None = None
        self.failure: Exception | None = None
        self.pending_bytes = 0

    @abstractmethod
    def _socket_options(self) -> dict[str, Any]: ...

    @abstractmethod
    def _write(self, opening: list[str], blocks: list[tuple[Outbox, Block]]) -> Iterator[bytes | str]: ...

    @abstractmethod
    def _read(self, frame: bytes | str) -> None: ...

    @property
    def connected(self) -> bool:
        return bool(self._ready)

    @property
    def closed(self) -> bool:
        return self._task is None

    def put(self, session: str, u: Any, y: Any, t: Any, learn: Any, cursor: Any, wait: bool = False) -> Any:
        """Queues samples. With `wait`, returns a future of their predictions."""
        future = None
        with self._lock:
            outbox = self.outboxes.get(session)
            if self.failure is not None or outbox is None:
                raise self.failure or self._refused[session]
            count = outbox.put(u, y, t, learn, cursor)
            self.pending_bytes += count * outbox.row_bytes
            self._filled[session] = outbox
            if wait:
                awaited = Awaited(outbox.next_seq - count, count, outbox.layout.n_outputs)
                future = awaited.future
                if count:
                    self._awaited.setdefault(session, []).append(awaited)
                else:
                    awaited.finish()
            wake, self._woken = not self._woken, True
        if wake:
            self._loop.call_soon_threadsafe(self._wake.set)
        return future

    def outbox(self, session: str) -> Outbox:
        """Raises why, if the session was lost to this feed."""
        if session in self._refused:
            raise self._refused[session]
        return self.outboxes[session]

    def knows(self, session: str) -> bool:
        return session in self.outboxes or session in self._refused

    async def open(self, sessions: Iterable[str]) -> None:
        wanted = set(sessions) - self.outboxes.keys()
        for session in wanted:
            self._refused.pop(session, None)
        self._wanted |= wanted
        self._asked -= wanted
        self._wake.set()
        self._task = self._task or asyncio.create_task(self._run())
        await self._until(lambda: self._wanted.isdisjoint(wanted))
        for session in wanted & self._refused.keys():
            raise self._refused.pop(session)

    async def room(self) -> None:
        await self._until(lambda: self.pending_bytes <= PENDING_BYTES)

    async def flush(self, timeout: float | None = None) -> None:
        with self._lock:
            goals = [(box, box.next_seq) for box in self.outboxes.values() if box.acked < box.next_seq]

        def reached() -> bool:
            while goals and (goals[-1][0].acked >= goals[-1][1] or goals[-1][0].session in self._refused):
                goals.pop()
            return not goals

        try:
            async with asyncio.timeout(timeout):
                await self._until(reached)
        except TimeoutError:
            raise TimeoutError(f"{self._address.url} has not acknowledged all samples in {timeout} s") from None
        loss, self._loss = self._loss, None
        if loss is not None:
            raise loss

    async def close(self, timeout: float | None = None) -> None:
        try:
            if self._task is not None:
                await self.flush(timeout)
        finally:
            task, self._task = self._task, None
            self._fail(ServiceError("bad_request", "This feed is closed"))
            if task is not None:
                task.cancel()
                await asyncio.wait([task])

    async def _until(self, done: Callable[[], bool]) -> None:
        while not done():
            if self.failure is not None:
                raise self.failure
            self._progress.clear()
            await self._progress.wait()

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self.failure = self.failure or error
            waiting, self._awaited = self._awaited, {}
        for awaited in (one for of_session in waiting.values() for one in of_session):
            awaited.finish(self.failure)
        self._progress.set()

    async def _run(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while True:
            try:
                await self._converse()
            except ServiceError as error:
                problem = error
            except Exception as error:  # raised by one of the user's callbacks
                return self._fail(error)
            if self._down_since is None:
                self._down_since, delay = time.monotonic(), FIRST_RETRY_SECONDS
                if problem.passing and self._reached:
                    logger.warning("%s. Samples are kept, and the connection is tried again", problem)
            waited_out = self._retry_for is not None and time.monotonic() - self._down_since >= self._retry_for
            # A server that was never reached is more likely a wrong address than a tunnel.
            never_reached = problem.code == "unreachable" and not self._reached and self._retry_for is None
            if waited_out or never_reached or not (problem.passing or (problem.status == 429 and self._reached)):
                return self._fail(problem)
            await asyncio.sleep(delay * random.uniform(0.5, 1.0))
            delay = min(LONGEST_RETRY_SECONDS, 1.6 * delay)

    async def _converse(self) -> None:
        """Lasts as long as one socket, and ends by raising why."""
        try:
            socket = await connect(**self._socket_options(), close_timeout=1)
        except (OSError, WebSocketException) as error:
            raise self._address.socket_failure(error) from None
        if not (self.outboxes or self._wanted):  # a fleet without sessions gets no hello
            self._reached, self._down_since = True, None
        writing = asyncio.create_task(self._keep_writing(socket))
        try:
            while True:
                try:
                    frame = await socket.recv()
                except WebSocketException as error:
                    raise self._address.unreachable(error) from None
                self._read(frame)
                self._progress.set()
        finally:
            self._ready.clear()
            self._asked.clear()
            writing.cancel()
            if self.pending_bytes:
                socket.transport.abort()
            await socket.close()

    async def _keep_writing(self, socket: ClientConnection) -> None:
        with contextlib.suppress(WebSocketException):
            while True:
                self._wake.clear()
                opening = []
                if len(self._asked) < len(self.outboxes) + len(self._wanted):
                    opening = sorted((self.outboxes.keys() | self._wanted) - self._asked)
                    self._asked.update(opening)
                blocks = self._take_blocks()
                for frame in self._write(opening, blocks):
                    await socket.send(frame)
                await (asyncio.sleep(0) if blocks else self._wake.wait())

    def _take_blocks(self) -> list[tuple[Outbox, Block]]:
        blocks: list[tuple[Outbox, Block]] = []
        size = 0
        with self._lock:
            self._woken = False
            filled, self._filled = self._filled, {}
            for session, outbox in filled.items():
                if len(blocks) >= BLOCKS_AT_ONCE or size >= 1 << 20:
                    self._filled[session] = outbox
                elif session in self._ready and (block := outbox.take()):
                    blocks.append((outbox, block))
                    size += len(block.rows)
            self._filled.update((outbox.session, outbox) for outbox, block in blocks if block.end < outbox.next_seq)
        return blocks

    def _greeted(self, session: str, message: dict[str, Any]) -> None:
        hello = msgspec.convert(message, Hello)
        self._reached, self._down_since = True, None
        with self._lock:
            if session in self.outboxes:
                self.outboxes[session].resume(hello)
            else:
                self.outboxes[session] = Outbox(session, hello)
            self._filled[session] = self.outboxes[session]
        self._wanted.discard(session)
        self._ready.add(session)
        self._wake.set()
        self._acked(session, hello.acked)

    def _predicted(self, session: str, seq: int, yhat: Rows) -> None:
        if self._on_predictions is not None:
            self._on_predictions(session, seq, yhat)
        if session in self._awaited:
            self._deliver(session, seq, yhat)

    def _deliver(self, session: str, seq: int, yhat: Rows) -> None:
        with self._lock:
            waiting = self._awaited.pop(session)
            if later := [one for one in waiting if one.end > seq + len(yhat)]:
                self._awaited[session] = later
        for one in waiting:
            one.fill(seq, yhat)

    def _acked(self, session: str, acked: int) -> None:
        outbox = self.outboxes.get(session)
        if outbox is None or acked <= outbox.acked:
            return
        with self._lock:
            self.pending_bytes -= outbox.acknowledge(acked) * outbox.row_bytes
        if session in self._awaited:
            self._deliver(session, acked, np.empty(0))
        if self._on_ack is not None:
            self._on_ack(session, acked)

    def _refuse(self, session: str, error: ServiceError) -> None:
        """One session is lost to this feed. The others go on."""
        with self._lock:
            self._refused.setdefault(session, error)
            outbox = self.outboxes.pop(session, None)
            waiting = self._awaited.pop(session, [])
            if outbox is not None and outbox.acked < outbox.next_seq:
                self.pending_bytes -= (outbox.next_seq - outbox.acked) * outbox.row_bytes
                self._loss = error
        for sessions in (self._wanted, self._asked, self._ready):
            sessions.discard(session)
        for awaited in waiting:
            awaited.finish(error)
