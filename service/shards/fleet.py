"""The conversation on the fleet socket, where one message carries samples of many sessions.

A fault of the frame refuses all of it. A fault in one session's part refuses that part, and names the session.
"""

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.fleet import Batch, read_batch
from thetahat.service.protocol.messages import check_session_id, duplicates, encode, encode_cursor
from thetahat.service.sessions.session import Session
from thetahat.service.shards.feed import Feed
from thetahat.service.shards.ports import Opening, Outlet
from thetahat.service.shards.runner import is_behind
from thetahat.service.shards.stream import fresh_rows

if TYPE_CHECKING:
    from thetahat.service.shards.shard import Shard

PARTS_PER_STEP = 256
LOADS_AT_ONCE = 32
Answer = tuple[Session, int, Any]  # the predictions are an array for a binary reply, and ready for JSON otherwise


class Fleet(Feed):
    keeps_in_memory = False

    def __init__(self, shard: "Shard", opening: Opening, outlet: Outlet) -> None:
        super().__init__(shard, opening, outlet)
        self._sessions: dict[str, Session] = {}
        # Sessions that this feed had and may take up again only if no other has written since.
        self._former: dict[str, str] = {}
        self._refused: dict[str, ServiceError] = {}
        self._slow: set[Session] = set()

    def step(self, now: float) -> None:
        batch = self.waiting.popleft()
        if not isinstance(batch, Batch):
            self.waiting.extendleft(reversed(read_batch(*batch).split(PARTS_PER_STEP)))
            return
        absent = [] if batch.opened else [name for name in batch.sessions if name not in self._sessions]
        if absent or batch.open or batch.resume:
            self.hold(self._open(batch, absent))
        else:
            self._learn(batch, now)

    async def _open(self, batch: Batch, absent: list[str]) -> None:
        self._refused = {}
        for name in batch.open:
            self._former.pop(name, None)
        names = list(dict.fromkeys(batch.open or batch.resume or absent))
        for start in range(0, len(names), LOADS_AT_ONCE):
            await asyncio.gather(*(self._take(name, bool(batch.resume)) for name in names[start:][:LOADS_AT_ONCE]))
        if self.ended:
            return
        if batch.sessions:
            batch.opened = True
            self.waiting.appendleft(batch)
        else:
            await self._greet(names)

    async def _take(self, name: str, resume: bool) -> None:
        try:
            if not check_session_id(name).startswith(self.opening.prefix):
                raise ServiceError("forbidden", f"This token is for sessions that start with {self.opening.prefix!r}")
            session = await self.shard.catalog.get(name)
            if self._former.get(name, session.epoch) != session.epoch:
                raise ServiceError("taken_over", f"Session {name!r} was taken over or deleted. Open it again to write")
            if not self.ended:
                self.take(session, resume or name in self._former)
                self._sessions[name] = session
        except ServiceError as error:
            if error.passing:
                self.end(error)
            self._refused[name] = error

    async def _greet(self, names: list[str]) -> None:
        for name in names:
            if (session := self._sessions.get(name)) and session.jobs is not None:
                await self.shard.runner.caught_up(session)
        await self.shard.journal.flushed()
        hellos = {}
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
        answers: list[Answer] = []
        repeated = []
        submit, later = self.shard.runner.submit, partial(self._reply_later, batch.binary)
        for name, part in zip(batch.sessions, batch.parts, strict=True):
            try:
                session = self._sessions.get(name)
                if session is None:
                    raise self._missing(name)
                if isinstance(part, tuple):
                    given_seq, cursor, rows = part
                    if len(rows) != 1 or rows.size != session.layout.width:
                        session.layout.check_block(rows)
                    if not batch.timed:
                        session.layout.check_time(False)
                    if given_seq != session.next_seq:
                        rows = rows[duplicates(given_seq, session.next_seq) :]
                else:
                    rows, cursor = fresh_rows(session, part), part.cursor
                if cursor is not None:
                    cursor = encode_cursor(cursor)
            except ServiceError as error:
                self._refuse_part(name, error)
                continue
            seq = session.next_seq
            if not len(rows):
                repeated.append(session)
            elif (yhat := submit(session, rows, cursor, now, later, not batch.binary)) is not None:
                answers.append((session, seq, yhat if batch.binary else yhat.tolist()))
            else:
                self._slow.add(session)
        if answers:
            self._reply(batch.binary, answers)
        if repeated:
            self.acknowledge(repeated)

    def _refuse_part(self, name: str, error: ServiceError) -> None:
        self.refuse(ServiceError(error.code, str(error), **{**error.details, "session": name[:200]}))

    def _reply_later(self, binary: bool, session: Session, seq: int, yhat: Any) -> None:
        self._reply(binary, [(session, seq, yhat)])

    def _reply(self, binary: bool, answers: list[Answer]) -> None:
        sessions, seqs, blocks = zip(*answers, strict=True)
        for session in sessions:
            session.told = session.answerable
        if binary:
            header = {
                "type": "predictions",
                "sessions": [session.id for session in sessions],
                "seq": seqs,
                "rows": list(map(len, blocks)),
                "acked": [session.told for session in sessions],
            }
            self.outlet.send(frames.pack(header, np.concatenate(blocks, axis=None).data), True)
        else:
            parts = [{"session": s.id, "seq": seq, "yhat": yhat, "acked": s.told} for s, seq, yhat in answers]
            self.outlet.send(encode({"type": "predictions", "predictions": parts}))

    def acknowledge(self, sessions: list[Session]) -> None:
        for session in sessions:
            session.told = session.answerable
        self.outlet.send(encode({"type": "ack", "acked": {session.id: session.told for session in sessions}}))

    def is_ahead(self) -> bool:
        if not self._slow:
            return False
        self._slow = {session for session in self._slow if session.jobs is not None}
        return any(map(is_behind, self._slow))

    def lose(self, session: Session, reason: ServiceError | None) -> None:
        session.feed = None
        del self._sessions[session.id]
        self._former[session.id] = session.epoch if reason is None else ""
        if reason is not None:
            self._refuse_part(session.id, reason)

    def release(self) -> None:
        for session in self._sessions.values():
            session.feed = None
        self._sessions.clear()
