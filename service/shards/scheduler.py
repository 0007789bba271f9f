"""Logs what a session accepts and applies it: on the spot if that is quick, else in pieces on a thread."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any, TypeVar, cast

import numpy as np

from thetahat.service import limits
from thetahat.service.background import Tasks, Threads, settle
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_blocks import join_rows, write_rows
from thetahat.service.protocol.rows import Rows
from thetahat.service.sessions.arrays import Learned, SessionArrays, Slots
from thetahat.service.sessions.session import SLOW_MICROSECONDS, Session
from thetahat.service.sessions.stored import Command, Entry
from thetahat.service.shards.journal import Journal

T = TypeVar("T")
INLINE_MICROSECONDS = 1000
PIECE_MICROSECONDS = 4000
TEXT_PIECE_VALUES = 8000
Later = Callable[[Session, int, Any], None]


def is_behind(session: Session) -> bool:
    waiting = session.next_seq - session.learned
    return waiting * session.row_bytes > limits.UNLEARNED_BYTES or (
        waiting * session.cost > limits.UNLEARNED_SECONDS * 1e6
    )


def why_gone(session: Session) -> ServiceError:
    return session.ending or ServiceError("unavailable", f"Session {session.id!r} left memory meanwhile. Try again")


def when_at_rest(session: Session, action: Callable[[], None]) -> None:
    """Acts now or, if a thread has the estimator, after its present piece."""
    if session.in_thread:
        session.waiting_for_rest.append(action)
    else:
        action()


async def at_rest(session: Session, read: Callable[[], T]) -> T:
    if not session.in_thread:
        return read()
    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def action() -> None:
        try:
            settle(result, read())
        except Exception as error:
            settle(result, error)

    session.waiting_for_rest.append(action)
    return await result


class Scheduler:
    def __init__(
        self, journal: Journal, threads: Threads, tasks: Tasks, on_failure: Callable[[Session, Exception], None]
    ) -> None:
        self._journal, self._threads, self._tasks, self._on_failure = journal, threads, tasks, on_failure

    def submit(
        self,
        session: Session,
        rows: Rows,
        cursor: bytes | None,
        now: float,
        later: Later,
        text: bool,
        bare: memoryview | None = None,
    ) -> Rows | None:
        """Returns the predictions, or None if they will be handed to `later` with the seq of their first row:
        as JSON if `text`, which is then written piece by piece too.

        `bare` is the rows without t and learn, if those say nothing. It spares the disk up to half of its work.
        """
        if session.paused:
            rows[:, -1], bare = 0.0, None
        count = len(rows)
        raw: Any = rows.tobytes() if count < 64 else rows.data.cast("B")
        if bare is None:
            self._journal.add(session, Entry(session.epoch, session.step, count, raw, cursor))
        else:
            self._journal.add(
                session, Entry(session.epoch, session.step, count, cast(bytes, bare.cast("B")), cursor, bare=True)
            )
        session.accept(raw, count, cursor, now)
        quick = session.cost < SLOW_MICROSECONDS and count * session.cost < INLINE_MICROSECONDS
        if session.jobs is None and quick and (session.steady or session.learned + count < session.estimator.next_work):
            try:
                return session.apply(rows)
            except Exception as error:
                self._on_failure(session, error)
                return None
        self._enqueue(session, lambda: self._learn(session, rows, later, text))
        return None

    def submit_each(
        self, arrays: SessionArrays, slots: Slots, rows: Rows, cursors: list[bytes | None], now: float
    ) -> Learned:
        """Row k is for the session in `slots[k]`."""
        entry = arrays.entry(slots, rows, cursors)
        learned = arrays.learn(slots, rows, cursors, now)
        self._journal.add_singles(entry, arrays, slots, learned.reached)
        for session, error in learned.failures:
            self._on_failure(session, error)
        return learned

    async def _learn(self, session: Session, rows: Rows, later: Later, text: bool) -> None:
        seq, pieces = session.learned, list[Any]()
        longest = TEXT_PIECE_VALUES // session.layout.n_outputs if text else len(rows)
        while len(rows) and not session.gone:
            length = max(1, min(longest, session.piece_length(), int(PIECE_MICROSECONDS / max(session.cost, 0.01))))
            piece, rows = rows[:length], rows[length:]
            async with self._threads.turn:
                yhat = await self._in_thread(session, self._threads.learning, session.estimator.update_rows, piece)
            session.note(piece, yhat)
            pieces.append(write_rows(yhat) if text else yhat)
            self._rest(session)
        if not session.gone:
            session.predicted = session.learned
            later(session, seq, join_rows(pieces) if text else np.concatenate(pieces))

    def command(self, session: Session, command: Command) -> asyncio.Future[None]:
        """Logs the command at once. The future ends when it has been applied."""
        command.time = time.time()
        self._journal.add(session, Entry(session.epoch, session.step, 0, b"", command=command))
        session.accept_command(command)
        return self.in_turn(session, lambda: session.apply_command(command))

    def name_writer(self, session: Session, writer: str) -> None:
        if session.writer != writer:
            self.command(session, Command("writer", writer=writer)).cancel()

    def in_turn(self, session: Session, action: Callable[[], T], *, slow: bool = False) -> asyncio.Future[T]:
        """Acts once all that the session has accepted is applied; on a thread if `slow`."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def act() -> Any:
            try:
                return why_gone(session) if session.gone else action()
            except Exception as error:
                return error

        async def job() -> None:
            settle(result, await self._in_thread(session, self._threads.errands, act) if slow else act())

        if slow or session.jobs is not None:
            self._enqueue(session, job)
        else:
            settle(result, act())
        return result

    def attend(self, session: Session, action: Callable[[], object]) -> None:
        """Does a chore as soon as the estimator is at rest. If it raises, only that session suffers."""

        def guarded() -> None:
            try:
                if not session.gone:
                    action()
            except Exception as error:
                self._on_failure(session, error)

        when_at_rest(session, guarded)

    async def caught_up(self, session: Session) -> None:
        if session.jobs is not None or session.gone:
            await self.in_turn(session, lambda: None)

    async def _in_thread(self, session: Session, pool: Executor, work: Callable[..., T], *arguments: Any) -> T:
        session.in_thread = True
        return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)

    def _rest(self, session: Session) -> None:
        session.in_thread = False
        actions, session.waiting_for_rest = session.waiting_for_rest, []
        for action in actions:
            action()

    def _enqueue(self, session: Session, job: Callable[[], Awaitable[None]]) -> None:
        if session.jobs is None:
            session.jobs, session.predicted = deque(), session.learned
            self._tasks.start(self._work(session, session.jobs))
        session.jobs.append(job)

    async def _work(self, session: Session, jobs: deque[Callable[[], Awaitable[None]]]) -> None:
        while jobs:
            try:
                await jobs.popleft()()
            except Exception as error:
                self._on_failure(session, error)
            self._rest(session)
        session.jobs = None
