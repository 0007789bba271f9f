"""What the stream and the fleet socket have in common: frames in order, slowing down, and who writes to a session."""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from thetahat.service import limits
from thetahat.service.background import by_turns, give_way
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import Steps
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.session import Session
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.ports import Frame, Opening, Outlet, hang_up

logger = logging.getLogger(__name__)
T = TypeVar("T")
TURN_SECONDS = 0.003
MUCH_BYTES = 1 << 16


def taken_over(session: Session) -> ServiceError:
    return ServiceError("taken_over", f"Another feed has taken over session {session.id!r}", session=session.id)


class Feed(ABC):
    def __init__(self, shard: ShardContext, opening: Opening, outlet: Outlet) -> None:
        self.shard, self.opening, self.outlet = shard, opening, outlet
        self.name = opening.writer
        self.waiting: deque[Any] = deque()
        self._held = self._sends_much = False
        self._added_while_held_up = 0  # bytes. A feed that sends little is not the cause, and may go on
        self._peer_gone = False
        self.ended = False
        shard.conversations.add(self)

    @abstractmethod
    def step(self, now: float) -> None:
        """Deals with the first of `waiting`, and perhaps more."""

    @abstractmethod
    def acknowledge(self, sessions: list[Session]) -> None: ...

    @abstractmethod
    def lose(self, session: Session, reason: ServiceError | None) -> None:
        """The session is no longer this feed's. There is no reason if it merely left memory."""

    @abstractmethod
    def release(self) -> None:
        """Lets go of all sessions."""

    def keeps_in_memory(self, session: Session) -> bool:
        return True

    @abstractmethod
    def learning(self) -> Iterable[Session]:
        """Those that may still owe it predictions."""

    @abstractmethod
    def is_ahead(self) -> bool:
        """Whether learning lags too far behind what this feed has sent."""

    def take(self, session: Session, resume: bool) -> None:
        session.check_takes_feeds()
        if resume and session.writer != self.name:
            raise taken_over(session)
        if session.feed is not None and session.feed is not self:
            if self.name and session.feed.name == self.name:
                # Two sockets of one feed. A node that was stalled may bring the older one last, so neither is final.
                session.feed.end(ServiceError("unavailable", "This feed has connected a second time"))
            else:
                session.feed.lose(session, taken_over(session))
        session.feed, session.incoming = self, None
        self.shard.scheduler.name_writer(session, self.name)

    def receive(self, frames: Sequence[Frame]) -> None:
        if not self.ended:
            self.waiting.extend(frames)
            if self._held:
                self.outlet.pause()
            else:
                self._pump()

    def _must_wait(self) -> bool:
        journal = self.shard.journal
        return (
            (journal.crowded if self._sends_much else journal.overfull)
            or (journal.held_up and self._added_while_held_up > MUCH_BYTES)
            or self.is_ahead()
            or self.outlet.unsent > limits.UNSENT_BYTES
        )

    def _pump(self) -> None:
        journal = self.shard.journal
        started = now = time.time()
        while self.waiting and not self._held:
            if self._must_wait() or now - started > TURN_SECONDS:
                self.outlet.pause()
                self.hold(self._room())
                return
            before = journal.added_bytes
            try:
                self.step(now)
                added = journal.added_bytes - before
                self._sends_much = added > MUCH_BYTES
                self._added_while_held_up = self._added_while_held_up + added if journal.held_up else 0
            except ServiceError as error:
                if any(session.jobs is not None for session in self.learning()):
                    self.hold(self._refuse_in_turn(error))
                else:
                    self.refuse(error)
            except Exception:
                logger.exception("A feed has failed")
                self.end(ServiceError("unavailable", "The server could not deal with a message"))
            if self.waiting:
                now = time.time()
        if self._peer_gone and not self._held:
            self.end()

    async def _refuse_in_turn(self, error: ServiceError) -> None:
        """An error does not say which message it is for, so it must not overtake the replies to earlier ones."""
        for session in list(self.learning()):
            with contextlib.suppress(ServiceError):
                await self.shard.scheduler.caught_up(session)
        self.refuse(error)

    async def _room(self) -> None:
        await give_way()
        delay = 0.001
        while self._must_wait() and not self.ended:
            await asyncio.sleep(delay)
            delay = min(0.1, 1.3 * delay)

    def hold(self, work: Coroutine[Any, Any, None]) -> None:
        """Leaves further frames waiting until `work` is done."""

        async def then_go_on() -> None:
            try:
                await work
            except ServiceError as error:
                self.end(error)
            self._held = False
            self._pump()
            if not self._held:
                self.outlet.resume()

        self._held = True
        self.shard.tasks.start(then_go_on())

    def read_by_turns(self, reading: Steps[T], as_waiting: Callable[[T], Sequence[Any]]) -> None:
        """Leaves further frames waiting while a long one is read."""

        async def read() -> None:
            try:
                message = await by_turns(reading)
            except ServiceError as error:
                await self._refuse_in_turn(error)
                return
            if not self.ended:
                self.waiting.extendleft(reversed(as_waiting(message)))

        self.outlet.pause()
        self.hold(read())

    def refuse(self, error: ServiceError) -> None:
        self.shard.metrics.refusals.labels(error.code).inc()
        self.outlet.send(encode(error.body()))

    def close(self) -> None:
        # What the peer sent before it left is still learned.
        self._peer_gone = True
        if not self._held:
            self._pump()

    def end(self, reason: ServiceError | None = None) -> None:
        if not self.ended:
            self.ended = True
            self.waiting.clear()
            self.release()
            self.shard.conversations.discard(self)
            if reason is not None:
                hang_up(self.outlet, reason)
