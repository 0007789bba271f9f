"""A shard's documents in JetStream: a subject each, in a stream that keeps the last message of each subject.

Every message states the sequence of the whole stream that it must follow, which fences documents like the log. A new
owner claims the log first and writes here second. So after a refusal, a write to the log tells who is the owner.
"""

import asyncio
import itertools
import secrets
from collections import defaultdict, deque
from collections.abc import Sequence
from urllib.parse import quote, unquote

from nats.aio.msg import Msg

from thetahat.service.stores.base import Document, StoreError
from thetahat.service.stores.nats_log import Log
from thetahat.service.stores.nats_stream import Stored, Stream

PIECES, REMOVED = "Thetahat-Pieces", "Thetahat-Removed"
READS_AT_ONCE = 32
SLACK_MESSAGES = 20_000


class Documents:
    """A key is a document's name or, for the pieces of a large one, `name~version~number`."""

    def __init__(self, stream: Stream, log: Log) -> None:
        self._stream, self._log = stream, log
        self._last: int | None = None
        self._turn = asyncio.Lock()
        self._reads = asyncio.Semaphore(READS_AT_ONCE)
        # The sequence of each session's keys, by which a stale read is known. 0 if a write may or may not have landed.
        self._index: dict[str, dict[str, int]] = defaultdict(dict)
        self._notes: deque[int] = deque()
        self._marked = self._tidied_to = 0

    async def open(self) -> None:
        def take(sequence: int, message: Msg) -> None:
            if message.subject != self._stream.subject:
                *_, session, key = message.subject.split(".")
                if message.headers and REMOVED in message.headers:
                    self._notes.append(sequence)
                    self._forget(unquote(session), key)
                else:
                    self._index[unquote(session)][key] = sequence

        await self._stream.replay(await self._mark(), take, headers_only=True)

    def _subject(self, session: str, key: str) -> str:
        return f"{self._stream.subject}.{quote(session, safe=':').replace('.', '%2E')}.{key}"

    def _forget(self, session: str, key: str) -> None:
        self._index[session].pop(key, None)
        if not self._index[session]:
            del self._index[session]

    async def _write(self, subject: str, body: bytes, headers: dict[str, str]) -> int:
        while True:
            if self._last is None:
                last = await self._stream.last_sequence()
                await self._log.renew()
                self._last = last
            expected, self._last = self._last, None
            self._last = await self._stream.publish(subject, body, headers, expected)
            if self._last is not None:
                return self._last

    async def _mark(self) -> int:
        self._marked = await self._write(self._stream.subject, b"", {})
        return self._marked

    async def _put(self, session: str, key: str, body: bytes, headers: dict[str, str]) -> None:
        self._index[session].setdefault(key, 0)
        self._index[session][key] = await self._write(self._subject(session, key), body, headers)

    async def _remove(self, session: str, keys: list[str]) -> None:
        """Deleting cannot be fenced. So a fenced note takes each key's place, and is itself deleted later."""
        for key in keys:
            self._notes.append(await self._write(self._subject(session, key), b"", {REMOVED: "1"}))
            self._forget(session, key)

    async def _get(self, session: str, key: str) -> Stored | None:
        written = self._index.get(session, {}).get(key)
        if written is None:
            return None
        async with self._reads:
            # It is missing from its place if a write has replaced it that has not been acknowledged.
            message = await self._stream.get(seq=written) if written else None
            message = message or await self._stream.get(subject=self._subject(session, key))
        if (message.sequence if message else 0) < written:
            raise StoreError(f"JetStream has answered with an old state of {self._stream.name}")
        return None if message is None or REMOVED in message.headers else message

    async def save(self, documents: Sequence[Document]) -> None:
        size = self._stream.connection.piece_bytes
        async with self._turn:
            for session, name, body in documents:
                keys = self._index.get(session, {})
                outdated = [key for key in keys if key.startswith(f"{name}~")]
                if body is None:
                    outdated[:0] = [name] if name in keys else []
                elif len(body) <= size:
                    await self._put(session, name, body, {})
                else:
                    version, starts = secrets.token_hex(4), range(0, len(body), size)
                    for k, start in enumerate(starts):
                        await self._put(session, f"{name}~{version}~{k}", body[start : start + size], {})
                    await self._put(session, name, b"", {PIECES: f"{version} {len(starts)}"})
                await self._remove(session, outdated)

    async def load(self, session: str, name: str) -> bytes | None:
        stored = await self._get(session, name)
        if stored is not None and PIECES in stored.headers:
            async with self._turn:  # or the pieces could be replaced while they are read
                stored = await self._get(session, name)
                if stored is not None and PIECES in stored.headers:
                    version, count = stored.headers[PIECES].split()
                    pieces = [await self._get(session, f"{name}~{version}~{k}") for k in range(int(count))]
                    return b"".join(piece.data for piece in pieces if piece)
        return None if stored is None else stored.data

    async def scan(self, name: str) -> dict[str, bytes]:
        sessions = (session for session, keys in list(self._index.items()) if name in keys)
        found = {}
        while batch := list(itertools.islice(sessions, 4 * READS_AT_ONCE)):
            bodies = await asyncio.gather(*(self.load(session, name) for session in batch))
            found.update({session: body for session, body in zip(batch, bodies, strict=True) if body is not None})
        return found

    def names(self, session: str) -> list[str]:
        return sorted(key for key in self._index.get(session, ()) if "~" not in key)

    async def delete(self, session: str) -> None:
        async with self._turn:
            await self._remove(session, sorted(self._index.get(session, ())))

    async def tidy(self) -> None:
        """JetStream accounts for each gap after a stream's first message, so nothing may stay first for ever."""
        while self._notes and self._notes[0] < self._tidied_to:
            await self._stream.remove(self._notes[0])
            self._notes.popleft()
        self._tidied_to = self._last or 0
        oldest = (self._last or 0) - 4 * sum(map(len, self._index.values())) - SLACK_MESSAGES
        old = [(session, key) for session, keys in self._index.items() for key, at in keys.items() if at < oldest]
        if self._marked < oldest:
            async with self._turn:
                await self._mark()
        for session, key in old[: SLACK_MESSAGES // 10]:
            async with self._turn:
                if stored := await self._get(session, key):
                    await self._put(session, key, stored.data, stored.headers)
                else:
                    await self._remove(session, [key])
