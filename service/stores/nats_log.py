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
from nats.js.api import Header

from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats_connection import RETRY_SECONDS
from thetahat.service.stores.nats_stream import Stream

WRITE, LEASE, PIECE = "Thetahat-Write", "Thetahat-Lease", "Thetahat-Piece"
RENEWALS_PER_LEASE = 4
IDLE_MESSAGES = 64


class Taken(StoreError):
    """Another owner has the shard."""


class Lookout:
    """Tells when a shard's lease has run out: by its message's time or, should clocks disagree, by watching it."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._seen = (0, 0.0)

    async def vacant_after(self) -> int:
        """The sequence that a claim has to follow."""
        last = await self._stream.last(self._stream.subject)
        if last is None:
            return 0
        if self._seen[0] != last.sequence:
            self._seen = last.sequence, time.monotonic()
        age = max((datetime.now(UTC) - last.time).total_seconds(), time.monotonic() - self._seen[1])
        if age < float(last.headers[LEASE]):
            raise Taken(f"A node holds the lease on {self._stream.name}. Stop all nodes, and wait for it to run out")
        return last.sequence


class Log:
    def __init__(self, stream: Stream, lease_seconds: float, after: int) -> None:
        self._stream, self._lease_seconds, self._last = stream, lease_seconds, after
        self._owner, self._writes = secrets.token_hex(6), 0
        self._turn = asyncio.Lock()
        self._renewed = -math.inf
        self._trimmed, self._newest_record = 0, math.inf
        self.lost = False

    @property
    def leased(self) -> bool:
        return not self.lost and time.monotonic() - self._renewed < self._lease_seconds

    async def _write(self, body: bytes, more: dict[str, str]) -> int:
        self._writes += 1
        headers = {WRITE: f"{self._owner}-{self._writes}", LEASE: str(self._lease_seconds), **more}
        started = time.monotonic()
        while not self.lost:
            headers[Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value] = str(self._last)
            sequence = await self._stream.publish(self._stream.subject, body, headers)
            if sequence is not None or (sequence := await self._find(headers[WRITE])) is not None:
                self._last, self._renewed = sequence, started
                return sequence
        raise Taken(f"Another node has taken over {self._stream.name}")

    async def _find(self, write: str) -> int | None:
        """After a refusal: the message in the way is a rival's, or one of ours whose acknowledgement was lost."""
        last = await self._stream.last(self._stream.subject)
        if last is None or last.sequence <= self._last:
            await asyncio.sleep(RETRY_SECONDS)  # a new leader has yet to catch up
        elif last.headers[WRITE] == write:
            return last.sequence
        elif last.headers[WRITE].startswith(self._owner):
            self._last = last.sequence
        else:
            self.lost = True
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
                    if self._newest_record <= self._trimmed < sequence - IDLE_MESSAGES:
                        await self.trim(sequence)

    async def append(self, record: bytes) -> int:
        size = self._stream.connection.piece_bytes
        count = max(1, math.ceil(len(record) / size))
        async with self._turn:
            self._newest_record = math.inf
            for k in range(count):
                position = await self._write(record[k * size : (k + 1) * size], {PIECE: f"{k}/{count}"})
            self._newest_record = position
        return position

    async def records(self) -> list[tuple[int, bytes]]:
        records: list[tuple[int, bytes]] = []
        pieces: list[bytes] = []

        def take(sequence: int, message: Msg) -> None:
            # A record whose writer stopped half-way was never acknowledged, and is left out.
            if message.headers and PIECE in message.headers:
                k, count = map(int, message.headers[PIECE].split("/"))
                if k == 0:
                    pieces.clear()
                pieces.append(message.data)
                if len(pieces) == k + 1 == count:
                    records.append((sequence, b"".join(pieces)))

        until = self._last
        await self._stream.replay(until, take)
        if self._last == until:
            self._newest_record = records[-1][0] if records else 0
        return records

    async def trim(self, position: int) -> None:
        # The newest message has to stay, as the lease.
        await self._stream.remove_before(min(position + 1, await self.renew()))
        self._trimmed = max(self._trimmed, position)
