"""Logs what a session accepts, and decides where the work on its estimator is done.

The event loop serves every session, so it does only what has been measured to be quick. All else is a job of the
session's, done in order, and on a thread in short pieces. While a thread has the session, the loop only accepts for it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from thetahat import kernels
from thetahat.kernels.rows import LEARN
from thetahat.service import limits
from thetahat.service.background import Tasks, Threads, settle
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import join_rows, write_rows
from thetahat.service.protocol.rows import GivenColumns, Rows
from thetahat.service.sessions.arrays import Learned, SessionArrays, Slots
from thetahat.service.sessions.session import MARK_SAMPLES, Session
from thetahat.service.sessions.stored import Command, Entry
from thetahat.service.shards.journal import Journal

T = TypeVar("T")
LOOP_SECONDS = 0.001
# The loop looks at the clock this often, in case samples have suddenly become dearer.
GLANCE_SECONDS = 0.0001
PIECE_SECONDS = 0.004
SLOW_READ_SECONDS, SLOW_FOR_SECONDS = 0.003, 60.0
TEXT_PIECE_VALUES = 8000
PART_BYTES = 2 << 20
SINGLES_AT_ONCE = 16
# These build an estimator from its spec, which takes as long as the spec is.
_BUILDING = ("amend", "rollback", "reset")
Later = Callable[[Session, int, Any], None]


@dataclass(eq=False, slots=True)
class _Block:
    """One message's samples on their way. Of a long one, `rest` has yet to be accepted, and the cursor with it."""

    seq: int
    later: Later
    text: bool
    rest: Rows | GivenColumns
    cursor: bytes | None = None
    predictions: list[Any] = field(default_factory=list)

    def add(self, yhat: Rows) -> None:
        self.predictions.append(write_rows(yhat) if self.text else yhat)


@dataclass(eq=False, slots=True)
class _Singles:
    """A job for single samples that have queued up. They share their way to a thread, but each gets its own reply."""

    learn: Callable[[Rows, _Block], Awaitable[None]]
    seq: int
    samples: list[tuple[Rows, Later, bool]] = field(default_factory=list)

    def __call__(self) -> Awaitable[None]:
        rows = np.concatenate([row for row, _, _ in self.samples])
        return self.learn(rows, _Block(self.seq, self._reply, False, rows[:0]))

    def _reply(self, session: Session, seq: int, yhat: Rows) -> None:
        for k, (_, later, text) in enumerate(self.samples):
            session.predicted = seq + k + 1
            later(session, seq + k, yhat[k : k + 1].tolist() if text else yhat[k : k + 1])


def is_behind(session: Session) -> bool:
    waiting = session.next_seq - session.learned
    return (
        session.incoming is not None
        or waiting * session.row_bytes > limits.UNLEARNED_BYTES
        or len(session.jobs or ()) > limits.UNLEARNED_JOBS
        or waiting > session.cost.samples_in(limits.UNLEARNED_SECONDS)
    )


def is_cut_short(block: object) -> bool:
    """Of what was a session's `incoming`, and no longer is."""
    return isinstance(block, _Block) and len(block.rest) > 0


def why_gone(session: Session) -> ServiceError:
    return session.ending or ServiceError("unavailable", f"Session {session.id!r} left memory meanwhile. Try again")


def when_at_rest(session: Session, action: Callable[[], None]) -> None:
    """For what is quick whatever the model: acts now or, if a thread has the estimator, after its present piece."""
    if session.in_thread:
        session.waiting_for_rest.append(action)
    else:
        action()


async def at_rest(session: Session, read: Callable[[], T]) -> T:
    if not session.in_thread:
        return read()
    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    session.waiting_for_rest.append(lambda: settle(result, _outcome(read)))
    return await result


def _outcome(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:
        return error


def _timed(session: Session, work: Callable[[], T]) -> T | Exception:
    started = time.thread_time()
    outcome = _outcome(work)
    if time.thread_time() - started > SLOW_READ_SECONDS:
        session.slow_until = time.monotonic() + SLOW_FOR_SECONDS
    return outcome


def _part_length(session: Session) -> int:
    return max(1, min(PART_BYTES // session.row_bytes, session.cost.samples_in(limits.UNLEARNED_SECONDS)))


class Scheduler:
    def __init__(
        self, journal: Journal, threads: Threads, tasks: Tasks, on_failure: Callable[[Session, Exception], None]
    ) -> None:
        self._journal, self._threads, self._tasks, self._on_failure = journal, threads, tasks, on_failure

    def submit(
        self,
        session: Session,
        rows: Rows | GivenColumns,
        cursor: bytes | None,
        now: float,
        later: Later,
        text: bool,
        bare: memoryview | None = None,
    ) -> Rows | None:
        """Returns the predictions, or None if they will be handed to `later` with the seq of their first row:
        as JSON if `text`, which is then written piece by piece too.

        `bare` is the rows without t and learn, if those say nothing. It spares the disk up to half of its work.
        A block that is long to write or to learn is accepted in parts, and meanwhile the session `is_behind`.
        """
        seq, count = session.next_seq, len(rows)
        if isinstance(rows, GivenColumns) or (count > 1 and count > _part_length(session)):
            self._accept_part(session, _Block(seq, later, text, rows, cursor))
            return None
        self._accept(session, rows, cursor, now, bare)
        pieces: list[Rows] = []
        if (
            session.jobs is None
            and not session.is_large
            and count * session.cost.seconds < LOOP_SECONDS
            and session.learned + count < session.estimator.next_work
        ):
            try:
                if count == 1:
                    return self._learn_now(session, rows)
                pieces = self._learn_while_quick(session, rows)
            except Exception as error:
                self._on_failure(session, error)
                return None
            if session.learned == session.next_seq:
                return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if count == 1:
            jobs = self._start_working(session)
            if not (jobs and isinstance(singles := jobs[-1], _Singles) and len(singles.samples) < SINGLES_AT_ONCE):
                jobs.append(singles := _Singles(partial(self._learn, session), seq))
            singles.samples.append((rows, later, text))
            return None
        block = _Block(seq, later, text, rows[:0])
        for yhat in pieces:
            block.add(yhat)
        self._enqueue(session, partial(self._learn, session, rows[sum(map(len, pieces)) :], block))
        if pieces:
            session.predicted = seq
        return None

    def _accept(self, session: Session, rows: Rows, cursor: bytes | None, now: float, bare: memoryview | None) -> None:
        if session.paused:
            rows[:, LEARN], bare = 0.0, None
        count = len(rows)
        raw: Any = rows.tobytes() if count < 64 else rows.data.cast("B")
        if bare is None:
            self._journal.add(session, Entry(session.epoch, session.step, count, raw, cursor))
        else:
            self._journal.add(
                session, Entry(session.epoch, session.step, count, cast(bytes, bare.cast("B")), cursor, bare=True)
            )
        session.accept(raw, count, cursor, now)

    def _accept_part(self, session: Session, block: _Block) -> None:
        length = _part_length(session)
        first, block.rest = block.rest[:length], block.rest[length:]
        part = first.rows() if isinstance(first, GivenColumns) else first
        session.incoming = block if len(block.rest) else None
        self._accept(session, part, None if session.incoming else block.cursor, time.time(), None)
        self._enqueue(session, partial(self._learn, session, part, block))

    def _learn_now(self, session: Session, rows: Rows) -> Rows:
        """Stops after a row for which the estimator has longer work to do, and leaves that to a thread."""
        cost = session.cost
        started = cost.clock()
        yhat, work = kernels.update_until_work(session.estimator, rows)
        cost.note_on_loop(len(yhat), cost.clock() - started)
        if work is None:
            session.note(rows, yhat)
        else:
            session.note(rows[: len(yhat)], yhat)
            self._finish_on_a_thread(session, work)
        return yhat

    def _learn_while_quick(self, session: Session, rows: Rows) -> list[Rows]:
        pieces, until = [], time.perf_counter() + 2 * LOOP_SECONDS
        while len(rows) and session.jobs is None:
            length = session.cost.samples_in(GLANCE_SECONDS) if session.cost.may_jump else len(rows)
            length = min(length, session.piece_length()) if len(rows) > MARK_SAMPLES else length
            pieces.append(self._learn_now(session, rows[:length]))
            rows = rows[len(pieces[-1]) :]
            if session.jobs is None and session.books_are_due:
                self.attend(session, session.keep_books)
            if time.perf_counter() > until:
                break
        return pieces

    def _finish_on_a_thread(self, session: Session, work: Callable[[], None]) -> None:
        async def finish() -> None:
            async with self._threads.turn:
                await self._in_thread(session, self._threads.learning, work)

        self._enqueue(session, finish)
        session.in_thread = True  # from now, since nobody may see the estimator in the middle of an update

    def submit_each(
        self, arrays: SessionArrays, slots: Slots, rows: Rows, cursors: list[bytes | None], now: float
    ) -> Learned:
        """Row k is for the session in `slots[k]`."""
        entry = arrays.entry(slots, rows, cursors)
        learned = arrays.learn(slots, rows, cursors, now)
        self._journal.add_singles(entry, arrays, slots, learned.reached)
        for session, work in learned.unfinished:
            self._finish_on_a_thread(session, work)
        return learned

    async def _learn(self, session: Session, rows: Rows, block: _Block) -> None:
        longest = TEXT_PIECE_VALUES // session.layout.n_outputs if block.text else len(rows)
        while len(rows) and not session.gone:
            length = min(longest, session.piece_length(), session.cost.samples_in(PIECE_SECONDS))
            piece, rows = rows[:length], rows[length:]
            if session.is_large:  # one sample may take a second, and would keep the others from their turns
                yhat = await self._in_thread(session, self._threads.large_learning, session.update, piece)
            else:
                async with self._threads.turn:
                    yhat = await self._in_thread(session, self._threads.learning, session.update, piece)
            session.note(piece, yhat)
            block.add(yhat)
            if len(piece) > 1 and session.books_are_due:  # single samples come slowly enough for the shard's round
                self.attend(session, session.keep_books)
            await self._rest(session)
        while session.incoming is block and self._journal.crowded and not session.gone:
            await asyncio.sleep(0.002)
            await self._rest(session)
        if session.gone:
            return
        if session.incoming is block:
            self._accept_part(session, block)  # behind any command that has come meanwhile, as it is in the log
        else:
            session.predicted = session.learned
            join: Any = join_rows if block.text else np.concatenate
            block.later(session, block.seq, join(block.predictions))

    def command(self, session: Session, command: Command) -> asyncio.Future[None]:
        """Logs the command at once. The future ends when it has been applied.

        The state that a large model is rolled back to would hold up the log, so only its snapshots make that durable.
        """
        command.time = time.time()
        logged = replace(command, estimator=b"") if session.is_large else command
        self._journal.add(session, Entry(session.epoch, session.step, 0, b"", command=logged))
        session.accept_command(command)
        slow = command.verb in _BUILDING or (command.verb != "writer" and session.reads_slowly)
        return self.in_turn(session, lambda: session.apply_command(command), slow=slow)

    def name_writer(self, session: Session, writer: str) -> None:
        if session.writer != writer:
            self.command(session, Command("writer", writer=writer)).cancel()

    def in_turn(self, session: Session, action: Callable[[], T], *, slow: bool = False) -> asyncio.Future[T]:
        """Acts once all that the session has accepted is applied; on a thread if `slow`."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def act() -> Any:
            return why_gone(session) if session.gone else _outcome(action)

        async def job() -> None:
            pool = self._threads.for_errand(large=session.is_large)
            settle(result, await self._in_thread(session, pool, act) if slow else act())

        if slow or session.jobs is not None:
            self._enqueue(session, job)
        else:
            settle(result, act())
        return result

    async def caught_up(self, session: Session) -> None:
        if session.jobs is not None or session.gone:
            await self.in_turn(session, lambda: None)

    async def done_with_block(self, session: Session) -> None:
        """Like `caught_up`, which may end between two parts of a block."""
        block = session.incoming
        while block is not None and session.incoming is block:
            await self.caught_up(session)
        await self.caught_up(session)

    def read(self, session: Session, work: Callable[[], T]) -> asyncio.Future[T]:
        """Does work that may grow with the model, as soon as the estimator is at rest: on a thread if it is slow."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._chore(session, lambda: None if result.cancelled() else work(), partial(settle, result))
        return result

    def attend(self, session: Session, work: Callable[[], T], then: Callable[[T], None] | None = None) -> None:
        """Like `read`, with `then` run on the loop. If either raises, only that session suffers."""

        def done(outcome: Any) -> None:
            if isinstance(outcome, Exception):
                self._on_failure(session, outcome)
            elif then is not None and not session.gone:
                self.guard(session, partial(then, outcome))

        self._chore(session, lambda: None if session.gone else work(), done)

    def guard(self, session: Session, action: Callable[[], None]) -> None:
        if isinstance(error := _outcome(action), Exception):
            self._on_failure(session, error)

    def _chore(self, session: Session, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        if not (session.in_thread or session.reads_slowly):
            done(_timed(session, work))
            return

        async def chore() -> None:
            if session.reads_slowly:
                pool = self._threads.for_errand(large=session.is_large)
                done(await self._in_thread(session, pool, _timed, session, work))
            else:
                done(_timed(session, work))

        session.chores.append(chore)
        self._start_working(session)

    async def _in_thread(self, session: Session, pool: Executor, work: Callable[..., T], *arguments: Any) -> T:
        session.in_thread = True
        return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)

    async def _rest(self, session: Session) -> None:
        """Between two pieces, lets those in who wait for the estimator. Later ones wait for the next piece."""
        chores, session.chores = session.chores, []
        self._release(session)
        for chore in chores:
            await chore()
            self._release(session)

    @staticmethod
    def _release(session: Session) -> None:
        session.in_thread = False
        actions, session.waiting_for_rest = session.waiting_for_rest, []
        for action in actions:
            action()

    def _enqueue(self, session: Session, job: Callable[[], Awaitable[None]]) -> None:
        self._start_working(session).append(job)

    def _start_working(self, session: Session) -> deque[Callable[[], Awaitable[None]]]:
        if session.jobs is None:
            session.jobs, session.predicted = deque(), session.learned
            self._tasks.start(self._work(session, session.jobs))
        return session.jobs

    async def _work(self, session: Session, jobs: deque[Callable[[], Awaitable[None]]]) -> None:
        if not session.in_thread:
            await self._rest(session)
        while jobs or session.chores:
            try:
                if jobs:
                    await jobs.popleft()()
            except Exception as error:
                self._on_failure(session, error)
            await self._rest(session)
        session.jobs = None
