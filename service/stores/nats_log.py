"""A shard's log in JetStream, which is also its lease and its fence.

Every message states the sequence that it must follow, and JetStream refuses it otherwise. So once a new owner has
written, the old one cannot, whatever it believes and whatever its clock says. Every message also renews the lease, and
an owner with nothing to write sends empty ones. The lease only decides when another may try.
"""

import asyncio
import contextlib
import math
import secrets
import time
from datetime import UTC, datetime

from nats.aio.msg import Msg

from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats_connection import RETRY_SECONDS
from thetahat.service.stores.nats_segments import PIECE, SEGMENT_MESSAGES, Joiner, Segments, in_pieces
from thetahat.service.stores.nats_stream import Stream

WRITE, LEASE = "Thetahat-Write", "Thetahat-Lease"
RENEWALS_PER_LEASE = 4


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
        if last := await self._stream.get(sequence):
            age, lease = max(age, (datetime.now(UTC) - last.time).total_seconds()), float(last.headers[LEASE])
        if age < lease:
            raise Taken(f"A node holds the lease on {self._stream.name}. Stop all nodes, and wait for it to run out")
        return sequence


class Log:
    def __init__(self, stream: Stream, lease_seconds: float, after: int) -> None:
        self._stream, self._lease_seconds, self._last = stream, lease_seconds, after
        self._owner, self._writes = secrets.token_hex(6), 0
        self._turn = asyncio.Lock()
        self._renewed, self._behind_since = -math.inf, math.inf
        self._newest_record = math.inf
        self._has_appended = False
        self._erased = 0
        self._segments = Segments(stream)
        self.lost = False

    @property
    def leased(self) -> bool:
        return not self.lost and time.monotonic() - self._renewed < self._lease_seconds

    async def _write(self, body: bytes, more: dict[str, str], subject: str | None = None) -> int:
        self._writes += 1
        headers = {WRITE: f"{self._owner}-{self._writes}", LEASE: str(self._lease_seconds), **more}
        while not self.lost:
            started = time.monotonic()
            to = subject or self._segments.subject_after(self._last)
            sequence = await self._stream.publish(to, body, headers, self._last)
            if sequence is not None or (sequence := await self._find(headers[WRITE])) is not None:
                self._last, self._renewed, self._behind_since = sequence, started, math.inf
                return sequence
        raise Taken(f"Another node has taken over {self._stream.name}")

    async def _find(self, write: str) -> int | None:
        """After a refusal or a silence: the last message is a rival's, or one of ours that was not acknowledged."""
        sequence = await self._stream.last_sequence()
        if sequence <= self._last:
            # A new leader may lag for a moment. If it lasts, NATS has lost writes, and only a new claim can go on.
            self._behind_since = min(self._behind_since, time.monotonic()) if sequence < self._last else math.inf
            self.lost |= time.monotonic() - self._behind_since > self._lease_seconds
            await asyncio.sleep(RETRY_SECONDS)
            return None
        last = await self._stream.get(sequence)
        if last is None or not last.headers[WRITE].startswith(self._owner):
            self.lost = True
        elif last.headers[WRITE] == write:
            return sequence
        else:
            self._last = sequence
        return None

    async def renew(self) -> int:
        """Proves that nobody else has claimed the shard."""
        return await self._note({}, None)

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
                    if self._newest_record <= self._segments.floor < sequence - SEGMENT_MESSAGES:
                        await self.trim(sequence)

    async def append(self, record: bytes) -> int:
        async with self._turn:
            self._newest_record, self._has_appended = math.inf, True
            for piece, headers in in_pieces(record, self._stream.connection.piece_bytes):
                position = await self._write(piece, headers)
            self._newest_record = position
        return position

    async def records(self) -> list[tuple[int, bytes]]:
        records: list[tuple[int, bytes]] = []
        joiner = Joiner[bytes]()

        def take(sequence: int, message: Msg) -> None:
            self._segments.see(message)
            headers = message.headers or {}
            if PIECE in headers and (pieces := joiner.add(headers, message.data)):
                records.append((sequence, b"".join(pieces)))

        await self._stream.replay(await self.renew(), take)
        if not self._has_appended:
            self._newest_record = records[-1][0] if records else 0
        return [record for record in records if record[0] > self._segments.floor]

    async def trim(self, position: int) -> None:
        await self._segments.raise_floor(position, self._note)

    async def erase(self) -> None:
        """Trimming drops whole segments. This removes what is left of the one that holds the floor."""
        floor = self._segments.floor
        for sequence in range(max(self._erased, floor - SEGMENT_MESSAGES) + 1, floor + 1):
            await self._stream.remove(sequence)
        self._erased = floor

    async def _note(self, headers: dict[str, str], subject: str | None) -> int:
        async with self._turn:
            return await self._write(b"", headers, subject)
