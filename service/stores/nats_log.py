"""A shard's log in JetStream, which is also its lease and its fence.

Every message states the sequence that it must follow, and JetStream refuses it otherwise. So once a new owner has
written, the old one cannot, whatever it believes and whatever its clock says. Every message also renews the lease, and
an owner with nothing to write sends empty ones. The lease only decides when another may try.

Each run of messages has a subject of its own, a segment. Trimming notes the position, and drops the segments that lie
wholly before it by writing a roll-up to each, so it is fenced too.
"""

import asyncio
import contextlib
import math
import secrets
import time
from datetime import UTC, datetime

from nats.aio.msg import Msg
from nats.js.api import Header

from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats_connection import RETRY_SECONDS
from thetahat.service.stores.nats_stream import Stream

WRITE, LEASE, PIECE, TRIMMED = "Thetahat-Write", "Thetahat-Lease", "Thetahat-Piece", "Thetahat-Trimmed"
RENEWALS_PER_LEASE = 4
SEGMENT_MESSAGES = 128


class Taken(StoreError):
    """Another owner has the shard."""


class Lookout:
    """Tells when a shard's lease has run out: by its message's time or, should clocks disagree, by watching it."""

    def __init__(self, stream: Stream, lease_seconds: float) -> None:
        self._stream, self._lease_seconds = stream, lease_seconds
        self._seen = (0, 0.0)

    async def vacant_after(self) -> int:
        """The sequence that a claim has to follow."""
        sequence = await self._stream.last_sequence()
        if sequence == 0:
            return 0
        if self._seen[0] != sequence:
            self._seen = sequence, time.monotonic()
        age, lease = time.monotonic() - self._seen[1], self._lease_seconds
        if last := await self._stream.get(seq=sequence):
            age, lease = max(age, (datetime.now(UTC) - last.time).total_seconds()), float(last.headers[LEASE])
        if age < lease:
            raise Taken(f"A node holds the lease on {self._stream.name}. Stop all nodes, and wait for it to run out")
        return sequence


class Log:
    def __init__(self, stream: Stream, lease_seconds: float, after: int) -> None:
        self._stream, self._lease_seconds, self._last = stream, lease_seconds, after
        self._owner, self._writes = secrets.token_hex(6), 0
        self._turn = asyncio.Lock()
        self._renewed = -math.inf
        self._trimmed, self._newest_record = 0, math.inf
        self._has_appended = False
        self._segment_ends: dict[str, int] = {}
        self.lost = False

    @property
    def leased(self) -> bool:
        return not self.lost and time.monotonic() - self._renewed < self._lease_seconds

    @property
    def _segment(self) -> str:
        return f"{self._stream.subject}.{self._last // SEGMENT_MESSAGES}"

    async def _write(self, body: bytes, more: dict[str, str], segment: str | None = None) -> int:
        self._writes += 1
        headers = {WRITE: f"{self._owner}-{self._writes}", LEASE: str(self._lease_seconds), **more}
        subject = segment or self._segment
        while not self.lost:
            started = time.monotonic()
            sequence = await self._stream.publish(subject, body, headers, self._last)
            if sequence is not None or (sequence := await self._find(headers[WRITE])) is not None:
                self._last, self._renewed, self._segment_ends[subject] = sequence, started, sequence
                return sequence
        raise Taken(f"Another node has taken over {self._stream.name}")

    async def _find(self, write: str) -> int | None:
        """After a refusal or a silence: the last message is a rival's, or one of ours that was not acknowledged."""
        sequence = await self._stream.last_sequence()
        if sequence <= self._last:
            await asyncio.sleep(RETRY_SECONDS)
            return None
        last = await self._stream.get(seq=sequence)
        if last is None or not last.headers[WRITE].startswith(self._owner):
            self.lost = True
        elif last.headers[WRITE] == write:
            return sequence
        else:
            self._last = self._segment_ends[last.subject] = sequence
        return None

    async def renew(self) -> int:
        """Proves that nobody else has claimed the shard."""
        async with self._turn:
            return await self._write(b"", {})

    async def release(self) -> None:
        async with self._turn:
            await self._write(b"", {LEASE: "0"})
            self.lost = True

    async def keep_leased(self) -> None:
        interval = self._lease_seconds / RENEWALS_PER_LEASE
        while not self.lost:
            await asyncio.sleep(max(RETRY_SECONDS, self._renewed + interval - time.monotonic()))
            if time.monotonic() - self._renewed >= interval:
                with contextlib.suppress(StoreError):
                    sequence = await self.renew()
                    if self._newest_record <= self._trimmed < sequence - SEGMENT_MESSAGES:
                        await self.trim(sequence)

    async def append(self, record: bytes) -> int:
        size = self._stream.connection.piece_bytes
        count = max(1, math.ceil(len(record) / size))
        async with self._turn:
            self._newest_record, self._has_appended = math.inf, True
            for k in range(count):
                position = await self._write(record[k * size : (k + 1) * size], {PIECE: f"{k}/{count}"})
            self._newest_record = position
        return position

    async def records(self) -> list[tuple[int, bytes]]:
        records: list[tuple[int, bytes]] = []
        pieces: list[bytes] = []

        def take(sequence: int, message: Msg) -> None:
            headers = message.headers or {}
            self._segment_ends[message.subject] = max(sequence, self._segment_ends.get(message.subject, 0))
            self._trimmed = max(self._trimmed, int(headers.get(TRIMMED, 0)))
            # A record whose writer stopped half-way was never acknowledged, and is left out.
            if PIECE in headers:
                k, count = map(int, headers[PIECE].split("/"))
                if k == 0:
                    pieces.clear()
                pieces.append(message.data)
                if len(pieces) == k + 1 == count:
                    records.append((sequence, b"".join(pieces)))

        until = await self.renew()
        await self._stream.replay(until, take)
        if not self._has_appended:
            self._newest_record = records[-1][0] if records else 0
        return [record for record in records if record[0] > self._trimmed]

    async def trim(self, position: int) -> None:
        self._trimmed = max(self._trimmed, position)
        note = {TRIMMED: str(self._trimmed)}
        dropped = [name for name, end in self._segment_ends.items() if end <= position and name != self._segment]
        roll_ups = {}
        for segment in dropped:
            async with self._turn:
                roll_ups[segment] = await self._write(b"", note | {Header.ROLLUP.value: "sub"}, segment)
        async with self._turn:
            await self._write(b"", note)
        for segment, sequence in roll_ups.items():
            await self._stream.remove(sequence)
            self._segment_ends.pop(segment, None)
