"""The conversation on a session's stream socket."""

from functools import partial
from typing import Any

import msgspec
import numpy as np

from thetahat.kernels.rows import EXTRAS
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.long_texts import LONG_BYTES, read_in_slices
from thetahat.service.protocol.messages import (
    Ack,
    PlainSample,
    Predictions,
    Samples,
    decode,
    duplicates,
    encode,
    encode_cursor,
)
from thetahat.service.protocol.rows import Allowance, GivenColumns, Rows
from thetahat.service.sessions.session import Session
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.feed import Feed
from thetahat.service.shards.ports import Opening, Outlet
from thetahat.service.shards.publisher import Subscription
from thetahat.service.shards.scheduler import PART_BYTES, is_behind

MOST_JOINED = 1024
_decode_plain = msgspec.json.Decoder(PlainSample).decode


def fresh_rows(
    session: Session, message: Samples | PlainSample, allowance: Allowance | None = None
) -> Rows | GivenColumns:
    """The message's rows that the session does not have yet."""
    given = session.layout.columns(message.u, message.y, message.t, message.learn, session.held)
    known = duplicates(message.seq, session.next_seq)
    if allowance is not None:
        allowance.take(len(given) * session.layout.width)
    given = given[known:] if known else given
    return given if len(given) * session.row_bytes > PART_BYTES else given.rows()


class Stream(Feed):
    def __init__(self, shard: ShardContext, opening: Opening, outlet: Outlet) -> None:
        super().__init__(shard, opening, outlet)
        self._session: Session | None = None
        self._subscription: Subscription | None = None
        self._greeted = False
        self.hold(self._greet())

    async def _greet(self) -> None:
        session = await self.shard.catalog.get(self.opening.session)
        self.shard.journal.check()
        if self.ended:
            return
        self.take(session, self.opening.resume)
        self._session = session
        # The feed builds on next_seq and the cursor, so they have to be durable before it hears them.
        await self.shard.scheduler.caught_up(session)
        await self.shard.journal.flushed()
        if self.ended:
            return
        if not self.opening.resume and session.learned > session.checkpoints.automatic[-1][1].samples:
            self.shard.scheduler.attend(session, partial(session.checkpoint, "feed connected"))
        session.told = session.acked
        self._greeted = True
        self.outlet.send(encode(session.hello()))
        if self.opening.every > 0:
            self._subscription = self.shard.publisher.subscribe(
                session, self.outlet, self.opening.every, watching=False
            )

    def step(self, now: float) -> None:
        session = self._session
        assert session is not None
        binary, payload = self.waiting[0]
        cursor = bare = None
        rows: Rows | GivenColumns
        if binary:
            self.waiting.popleft()
            header, values = frames.unpack(payload, frames.BlockHeader)
            rows = frames.widen(values, header, session.layout.width - EXTRAS)
            session.layout.check_length(len(rows))
            session.layout.check_time(header.t)
            known, cursor = duplicates(header.seq, session.next_seq), encode_cursor(header.cursor)
            rows = rows[known:]
            if not (header.t or header.learn or known):
                bare = values.data
        elif isinstance(payload, Samples):
            self.waiting.popleft()
            rows, cursor = fresh_rows(session, payload), encode_cursor(payload.cursor)
        elif len(payload) > LONG_BYTES:
            self.read_by_turns(read_in_slices(self.waiting.popleft()[1]), lambda message: [(False, message)])
            return
        elif joined := self._join_plain_samples(session):
            rows = np.array(joined, np.float64)
        else:
            self.waiting.appendleft((False, decode(self.waiting.popleft()[1], Samples)))
            return
        if not len(rows):
            self.acknowledge([session])
            return
        seq, reply = session.next_seq, self._reply_binary if binary else self._reply
        yhat = self.shard.scheduler.submit(session, rows, cursor, now, reply, not binary, bare)
        if yhat is not None:
            reply(session, seq, yhat if binary else yhat.tolist())

    def _join_plain_samples(self, session: Session) -> list[list[float]]:
        """Takes the run of flawless single samples at the front, so that they cost one update and one reply."""
        waiting, plain_row = self.waiting, session.layout.plain_row
        joined: list[list[float]] = []
        while waiting and not waiting[0][0] and len(waiting[0][1]) <= LONG_BYTES and len(joined) < MOST_JOINED:
            try:
                sample = _decode_plain(waiting[0][1])
            except ValueError:
                break
            row = plain_row(
                sample.u, sample.y, sample.t, sample.learn, lambda: joined[-1] if joined else session.held_values()
            )
            if row is None or (sample.seq is not None and sample.seq != session.next_seq + len(joined)):
                break
            joined.append(row)
            waiting.popleft()
        return joined

    def _reply(self, session: Session, seq: int, yhat: Any) -> None:
        self.outlet.send(encode(Predictions(seq, yhat, session.tell())))

    def _reply_binary(self, session: Session, seq: int, yhat: Rows) -> None:
        self.outlet.send(frames.pack({"type": "predictions", "seq": seq, "acked": session.tell()}, yhat.data), True)

    def acknowledge(self, sessions: list[Session]) -> None:
        if self._greeted:
            (session,) = sessions
            self.outlet.send(encode(Ack(session.tell())))

    def learning(self) -> list[Session]:
        return [self._session] if self._session else []

    def is_ahead(self) -> bool:
        return self._session is not None and self._session.jobs is not None and is_behind(self._session)

    def lose(self, session: Session, reason: ServiceError | None) -> None:
        self.end(reason)

    def release(self) -> None:
        if self._subscription is not None:
            self.shard.publisher.unsubscribe(self._subscription)
        if self._session is not None and self._session.feed is self:
            self._session.feed = None
