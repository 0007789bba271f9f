"""The conversation on the fleet socket, where one message carries samples of many sessions.

A fault of the frame refuses all of it. A fault in one session's part refuses that part, and names the session.
"""

import asyncio
import math
import time
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.service.background import at_once
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.fleet import LONG_BYTES, Batch, Block, read_batches, single_rows
from thetahat.service.protocol.messages import check_session_id, duplicates, encode, encode_cursor
from thetahat.service.protocol.rows import GivenColumns, Layout, Rows
from thetahat.service.sessions.arrays import SessionArrays
from thetahat.service.sessions.session import Session
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.feed import TURN_SECONDS, Feed
from thetahat.service.shards.fleet_reply import Reply
from thetahat.service.shards.ports import Opening, Outlet
from thetahat.service.shards.scheduler import is_behind
from thetahat.service.shards.stream import fresh_rows

PARTS_PER_STEP = 256
FEWEST_TOGETHER = 16
LOADS_AT_ONCE = 32


class Fleet(Feed):
    def __init__(self, shard: ShardContext, opening: Opening, outlet: Outlet) -> None:
        super().__init__(shard, opening, outlet)
        self._sessions: dict[str, Session] = {}
        # Sessions that this feed had and may take up again only if no other has written since.
        self._former: dict[str, str] = {}
        self._refused: dict[str, ServiceError] = {}
        self._slow: set[Session] = set()
        self._all_arrays: dict[Layout, SessionArrays] = {}
        self._ungreeted: set[str] = set()
        self._opening: set[str] = set()

    def keeps_in_memory(self, session: Session) -> bool:
        return session.id in self._opening or session.told < session.next_seq

    def step(self, now: float) -> None:
        batch = self.waiting.popleft()
        if isinstance(batch, tuple):
            binary, payload = batch
            reading = read_batches(binary, payload, PARTS_PER_STEP)
            if len(payload) > LONG_BYTES:
                self.read_by_turns(reading, lambda batches: [batches])
            else:
                self.waiting.extendleft(reversed(list(at_once(reading))))
            return
        if not isinstance(batch, Batch):  # what is left of a long message
            if (first := next(batch, None)) is not None:
                self.waiting.extendleft((batch, first))
            return
        absent = [] if batch.opened else [name for name in batch.sessions if name not in self._sessions]
        if absent or batch.open or batch.resume:
            self.hold(self._open(batch, absent))
        else:
            self._opening = set()
            self._learn(batch, now)

    async def _open(self, batch: Batch, absent: list[str]) -> None:
        self._refused = {}
        for name in batch.open:
            self._former.pop(name, None)
        names = list(dict.fromkeys(batch.open or batch.resume or absent))
        self._opening = {*names, *batch.sessions}
        self._ungreeted = set() if batch.sessions else set(names)
        for start in range(0, len(names), LOADS_AT_ONCE):
            await asyncio.gather(*(self._take(name, bool(batch.resume)) for name in names[start:][:LOADS_AT_ONCE]))
        if self.ended:
            return
        if batch.sessions:
            batch.opened = True
            self.waiting.appendleft(batch)
        else:
            await self._greet(names)
            self._opening = set()

    async def _take(self, name: str, resume: bool) -> None:
        try:
            if not check_session_id(name).startswith(self.opening.prefix):
                raise ServiceError("forbidden", f"This token is for sessions that start with {self.opening.prefix!r}")
            session = await self.shard.catalog.get(name)
            if self._former.get(name, session.epoch) != session.epoch:
                raise ServiceError("taken_over", f"Session {name!r} was taken over or deleted. Open it again to write")
            if not self.ended:
                self.take(session, resume or name in self._former)
                if name not in self._sessions:
                    self._sessions[name] = session
                    self._arrays_of(session).add(session)
        except ServiceError as error:
            if error.passing:
                self.end(error)
            self._refused[name] = error

    def _arrays_of(self, session: Session) -> SessionArrays:
        if session.layout not in self._all_arrays:
            self._all_arrays[session.layout] = SessionArrays(session.layout, self._send_acks)
        return self._all_arrays[session.layout]

    async def _greet(self, names: list[str]) -> None:
        for name in names:
            if (session := self._sessions.get(name)) and session.jobs is not None:
                await self.shard.scheduler.caught_up(session)
        await self.shard.journal.flushed()
        hellos, self._ungreeted = {}, set()
        for name in names:
            if session := self._sessions.get(name):
                session.told = session.acked
                hellos[name] = session.hello()
            else:
                self._refuse_part(name, self._missing(name))
        if hellos:
            self.outlet.send(encode({"type": "hello", "sessions": hellos}))

    def _missing(self, name: str) -> ServiceError:
        return self._refused.get(name) or ServiceError("taken_over", f"This feed no longer has session {name!r}")

    def _learn(self, batch: Batch, now: float) -> None:
        reply, repeated = Reply(batch.binary), list[Session]()
        left = np.ones(len(batch.sessions), bool)
        if len(set(batch.sessions)) == len(batch.sessions) >= FEWEST_TOGETHER:
            # A look at some parts finds the kinds of session that are common enough to be worth learning together.
            some = map(self._sessions.get, batch.sessions[:: max(1, FEWEST_TOGETHER - 1)])
            for layout in dict.fromkeys(session.layout for session in some if session):
                self._learn_singles(self._all_arrays[layout], batch, left, now, reply)
        for place, k in enumerate(rest := np.flatnonzero(left).tolist()):
            if self._must_break_off(batch.sessions[k], now if place else math.inf):
                self.waiting.appendleft(batch.only(rest[place:]))
                break
            try:
                self._learn_part(batch, k, now, reply, repeated)
            except ServiceError as error:
                self._refuse_part(batch.sessions[k], error)
        reply.send(self.outlet)
        if repeated:
            self.acknowledge(repeated)

    def _must_break_off(self, name: str, started: float) -> bool:
        if (session := self._sessions.get(name)) and session.jobs is not None and is_behind(session):
            self._slow.add(session)
            return True
        return time.time() - started > TURN_SECONDS

    def _learn_singles(
        self, arrays: SessionArrays, batch: Batch, left: NDArray[np.bool_], now: float, reply: Reply
    ) -> None:
        """Learns together the parts that are one flawless sample for a session in `arrays`, and strikes them off."""
        singles = single_rows(batch, arrays.layout, arrays.held)
        if singles is None:
            return
        fit, rows, cursors = singles
        chosen, slots = arrays.choose(batch.sessions, np.array([part.seq for part in batch.parts], np.float64), fit)
        if len(chosen):
            left[chosen], names = False, batch.sessions
            if len(chosen) < len(names):
                names, cursors = [names[k] for k in chosen.tolist()], cursors and [cursors[k] for k in chosen.tolist()]
            reply.add_singles(names, self.shard.scheduler.submit_each(arrays, slots, rows[chosen], cursors, now))

    def _learn_part(self, batch: Batch, k: int, now: float, reply: Reply, repeated: list[Session]) -> None:
        session, part = self._sessions.get(batch.sessions[k]), batch.parts[k]
        if session is None:
            raise self._missing(batch.sessions[k])
        rows: Rows | GivenColumns
        if isinstance(part, Block):
            rows = batch.rows[part.first : part.first + part.count]
            session.layout.check_block(rows)
            session.layout.check_time(batch.timed)
            rows = rows[duplicates(part.seq, session.next_seq) :]
        else:
            rows = fresh_rows(session, part, batch.allowance)
        seq, cursor, later = session.next_seq, encode_cursor(part.cursor), partial(self._reply_later, batch.binary)
        if not len(rows):
            repeated.append(session)
        elif (yhat := self.shard.scheduler.submit(session, rows, cursor, now, later, not batch.binary)) is not None:
            reply.add(session, seq, yhat if batch.binary else yhat.tolist())
        else:
            self._slow.add(session)

    def _refuse_part(self, name: str, error: ServiceError) -> None:
        self.refuse(ServiceError(error.code, str(error), **{**error.details, "session": name[:200]}))

    def _reply_later(self, binary: bool, session: Session, seq: int, yhat: Any) -> None:
        reply = Reply(binary)
        reply.add(session, seq, yhat)
        reply.send(self.outlet)

    def acknowledge(self, sessions: list[Session]) -> None:
        if self._ungreeted:  # the hello comes first, and says where these stand
            sessions = [session for session in sessions if session.id not in self._ungreeted]
        self._send_acks({session.id: session.tell() for session in sessions})

    def _send_acks(self, acked: dict[str, int]) -> None:
        if acked:
            self.outlet.send(encode({"type": "ack", "acked": acked}))

    def learning(self) -> set[Session]:
        return self._slow

    def is_ahead(self) -> bool:
        if not self._slow:
            return False
        self._slow = {session for session in self._slow if session.jobs is not None}
        return any(map(is_behind, self._slow))

    def lose(self, session: Session, reason: ServiceError | None) -> None:
        session.feed = None
        del self._sessions[session.id]
        self._all_arrays[session.layout].remove(session)
        if not self._all_arrays[session.layout]:
            del self._all_arrays[session.layout]
        self._former[session.id] = session.epoch if reason is None else ""
        if reason is not None:
            self._refuse_part(session.id, reason)

    def release(self) -> None:
        for session in self._sessions.values():
            session.feed = None
        self._sessions.clear()
        self._all_arrays.clear()
