"""A shard's documents in JetStream: each version and each removal is appended, and the last word on a document counts.

Every message states the sequence of the whole stream that it must follow, which fences documents like the log. A new
owner claims the log first and writes here second. So after a refusal, a write to the log tells who is the owner.

The stream's floor follows its oldest live document, which is written again when too much that is dead lies after it.
"""

import asyncio
import itertools
import logging
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from nats.aio.msg import Msg

from thetahat.service.stores.base import Document, StoreError
from thetahat.service.stores.nats_log import Log
from thetahat.service.stores.nats_segments import PIECE, SEGMENT_MESSAGES, Joiner, Segments, in_pieces
from thetahat.service.stores.nats_stream import Stream

logger = logging.getLogger(__name__)
# Both hold `session/name`. A removal without a name is of all the session's documents.
DOCUMENT, REMOVED = "Thetahat-Document", "Thetahat-Removed"
SIZE = "Nats-Msg-Size"
READS_AT_ONCE = MOVES_AT_ONCE = 32
MESSAGE_OVERHEAD = 200
SLACK_BYTES = 2 << 20
TIDY_SECONDS = 1.0


class Place(NamedTuple):
    """`offset` is how many bytes came before it in the stream."""

    sequences: tuple[int, ...]
    offset: int
    size: int


def _label(session: str, name: str) -> str:
    return f"{quote(session, safe=':')}/{name}"


def _key(label: str) -> tuple[str, str]:
    session, name = label.split("/")
    return unquote(session), name


class Documents:
    def __init__(self, stream: Stream, log: Log) -> None:
        self._stream, self._log = stream, log
        self._segments = Segments(stream)
        self._last: int | None = None
        self._highest = 0
        self._turn = asyncio.Lock()
        self._reads = asyncio.Semaphore(READS_AT_ONCE)
        # By session and name, oldest first.
        self._places: OrderedDict[tuple[str, str], Place] = OrderedDict()
        self._names: dict[str, set[str]] = {}
        self._written_bytes = self._live_bytes = 0
        # The messages of each session that are still in the stream, old versions too; and those of deleted sessions.
        self._sequences: dict[str, list[int]] = {}
        self._to_erase: list[int] = []

    async def open(self) -> None:
        joiner = Joiner[tuple[int, int]]()

        def take(sequence: int, message: Msg) -> None:
            self._segments.see(message)
            headers = message.headers or {}
            if REMOVED in headers:
                self._removed(*_key(headers[REMOVED]))
            elif PIECE in headers and (pieces := joiner.add(headers, (sequence, int(headers[SIZE])))):
                sequences, sizes = zip(*pieces, strict=True)
                self._enter(*_key(headers[DOCUMENT]), sequences, sum(sizes))

        await self._stream.replay(await self._write(b"", {}), take, headers_only=True)
        for key in [key for key, place in self._places.items() if place.sequences[0] <= self._segments.floor]:
            self._forget(*key)

    def _enter(self, session: str, name: str, sequences: tuple[int, ...], size: int) -> None:
        self._forget(session, name)
        dropped = self._segments.floor - SEGMENT_MESSAGES
        self._sequences[session] = [*(old for old in self._sequences.get(session, ()) if old > dropped), *sequences]
        self._places[session, name] = place = Place(sequences, self._written_bytes, size + MESSAGE_OVERHEAD)
        self._names.setdefault(session, set()).add(name)
        self._written_bytes += place.size
        self._live_bytes += place.size

    def _removed(self, session: str, name: str) -> None:
        self._forget(session, name)
        if not name:
            self._to_erase += self._sequences.pop(session, ())

    def _forget(self, session: str, name: str) -> None:
        names = self._names.get(session, set())
        for one in names & {name} if name else set(names):
            self._live_bytes -= self._places.pop((session, one)).size
            names.remove(one)
        if not names:
            self._names.pop(session, None)

    async def _write(self, body: bytes, headers: dict[str, str], subject: str | None = None) -> int:
        while True:
            if self._last is None:
                last = await self._stream.last_sequence()
                await self._log.renew()
                self._last = last
            after, self._last = self._last, None
            to = subject or self._segments.subject_after(after)
            self._last = await self._stream.publish(to, body, headers, after)
            if self._last is not None:
                if self._last <= self._highest:
                    self._log.lost, self._last = True, None
                    raise StoreError(f"NATS has lost writes to {self._stream.name}, so the shard must be read again")
                self._highest = self._last
                return self._last

    async def _put(self, session: str, name: str, body: bytes) -> None:
        label = {DOCUMENT: _label(session, name)}
        pieces = in_pieces(body, self._stream.connection.piece_bytes)
        sequences = [await self._write(piece, label | headers) for piece, headers in pieces]
        self._enter(session, name, tuple(sequences), len(body))

    async def _remove(self, session: str, name: str) -> None:
        await self._write(b"", {REMOVED: _label(session, name)})
        self._written_bytes += MESSAGE_OVERHEAD
        self._removed(session, name)

    async def save(self, documents: Sequence[Document]) -> None:
        for session, name, body in documents:
            async with self._turn:
                await (self._remove(session, name) if body is None else self._put(session, name, body))

    async def delete(self, session: str) -> None:
        async with self._turn:
            await self._remove(session, "")

    async def erase(self) -> None:
        while self._to_erase:
            await self._stream.remove(self._to_erase[0])
            del self._to_erase[0]

    async def load(self, session: str, name: str) -> bytes | None:
        while place := self._places.get((session, name)):
            async with self._reads:
                found = [await self._stream.get(sequence) for sequence in place.sequences]
            pieces = [one.data for one in found if one and one.headers.get(DOCUMENT) == _label(session, name)]
            if len(pieces) == len(found):
                return b"".join(pieces)
            if self._places.get((session, name)) is place:  # or else it has moved meanwhile
                raise StoreError(f"The NATS server that leads {self._stream.name} lacks {session}'s {name}")
        return None

    async def scan(self, name: str) -> dict[str, bytes]:
        sessions = (session for session, names in list(self._names.items()) if name in names)
        found = {}
        while batch := list(itertools.islice(sessions, 4 * READS_AT_ONCE)):
            bodies = await asyncio.gather(*(self.load(session, name) for session in batch))
            found.update({session: body for session, body in zip(batch, bodies, strict=True) if body is not None})
        return found

    def names(self, session: str) -> list[str]:
        return sorted(self._names.get(session, ()))

    async def keep_tidy(self) -> None:
        failing = False
        while not self._log.lost:
            await asyncio.sleep(TIDY_SECONDS)
            try:
                await self.tidy()
                failing = False
            except StoreError as error:
                if not failing:
                    logger.warning("Old documents cannot be dropped now", extra={"error": str(error)})
                failing = True

    async def tidy(self) -> None:
        """Keeps the stream within twice the size of what is live in it."""
        while await self._move_oldest():
            await self._drop_front()
        await self._drop_front()

    async def _move_oldest(self) -> bool:
        async with self._turn:
            bound = self._written_bytes - 2 * self._live_bytes - SLACK_BYTES
            oldest = itertools.islice(self._places.items(), MOVES_AT_ONCE)
            keys = [key for key, place in oldest if place.offset < bound]
            for key in keys:
                await self._put(*key, await self.load(*key) or b"")
            return bool(keys)

    async def _drop_front(self) -> None:
        async with self._turn:
            floor = next((place.sequences[0] - 1 for place in self._places.values()), self._last or 0)
        if self._segments.under(floor):
            await self._segments.raise_floor(floor, self._note)

    async def _note(self, headers: dict[str, str], subject: str | None) -> int:
        async with self._turn:
            return await self._write(b"", headers, subject)
