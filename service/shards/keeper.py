"""Moves sessions' samples from their recorders into the store, and reads them back from both.

A snapshot either carries a session's unstored samples, or is saved after they are stored. So the store, a snapshot and
the log after it always hold every acknowledged sample between them. After a crash some are stored a second time, and
where chunks overlap, the later one counts.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Executor
from typing import Any, TypeVar

import numpy as np

from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.protocol.rows import Rows
from thetahat.service.sessions.chunks import compress, decompress
from thetahat.service.sessions.recorder import Block, fill
from thetahat.service.sessions.serialization import Damaged
from thetahat.service.sessions.session import Session
from thetahat.service.settings import Settings
from thetahat.service.shards.journal import Journal
from thetahat.service.stores.base import CHUNK_SAMPLES, Chunk, SampleStore, Span, StoreError

logger = logging.getLogger(__name__)
T = TypeVar("T")
LOOK_SECONDS, LIMIT_SECONDS = 0.05, 10.0
# Between sweeps a session's samples are stored when they take this much memory, or all of them this share of
# --max-memory-mb or of the budget. At twice that, feeds are slowed.
SESSION_BYTES, MEMORY_SHARE = 4 << 20, 1 / 16
# A look visits every session, so it waits until each has had this much on average.
LOOK_BYTES = 2048
PAGE_BYTES = 4 << 20
# Snapshots wait this long for a store that takes no samples. Then they go on, and the samples are not kept.
PATIENCE_SECONDS = 30.0
Unstored = list[tuple[Session, list[Block]]]


class Keeper:
    def __init__(
        self,
        store: SampleStore,
        journal: Journal,
        threads: Executor,
        metrics: Metrics,
        settings: Settings,
        share: float,
    ) -> None:
        self._store, self._journal, self._threads, self._metrics = store, journal, threads, metrics
        self.budget = settings.samples_bytes
        self._most_bytes = max(1 << 20, min(settings.max_memory_mb * 2**20, self.budget) * MEMORY_SHARE * share)
        self._writing = asyncio.Lock()
        self._limited = -math.inf
        self._failing_since = math.inf

    async def _off_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def run(self, loaded: Collection[Session]) -> None:
        looked = 0
        while True:
            with contextlib.suppress(StoreError, ServiceError):
                between_looks = max(SESSION_BYTES / 4, min(LOOK_BYTES * len(loaded), self._most_bytes / 4))
                if self._journal.held_up or self._journal.committed_bytes > looked + between_looks:
                    looked = self._journal.committed_bytes
                    await self._relieve(list(loaded))
                await self._limit()
            await asyncio.sleep(LOOK_SECONDS)

    async def _limit(self) -> None:
        """Now and then, since others may fill the disk too."""
        if time.monotonic() > self._limited + LIMIT_SECONDS:
            await self._store.limit(self.budget)
            self._limited = time.monotonic()

    async def _relieve(self, sessions: list[Session]) -> None:
        sizes = [session.recorder.nbytes for session in sessions]
        self._journal.held_up = sum(sizes) > 2 * self._most_bytes
        enough = SESSION_BYTES if sum(sizes) < self._most_bytes else sum(sizes) / len(sizes)
        large = [session for session, size in zip(sessions, sizes, strict=True) if size >= enough]
        for session in large:
            session.recorder.owed = session.recorder.stop
        for start in range(0, len(large), 32):
            await self.store(large[start : start + 32])

    async def store(self, sessions: list[Session]) -> None:
        """Stores what these sessions' snapshots leave out. Raises StoreError if those must not be saved yet."""
        if not any(session.recorder.is_due for session in sessions):
            return
        async with self._writing:
            unstored = [(one, list(one.recorder.blocks)) for one in sessions if one.recorder.is_due and not one.gone]
            await self._journal.flushed()
            try:
                await self._limit()
                await self._write(unstored)
                self._failing_since = math.inf
            except StoreError as error:
                self._give_up_or_raise(error, unstored)
            for session, blocks in unstored:
                session.recorder.release(blocks[-1].stop)

    async def _write(self, unstored: Unstored) -> None:
        parts: list[tuple[Session, list[Block], int, int]] = []
        size = 0
        for session, blocks in unstored:
            row_bytes = 8 * session.recorder.width
            # A column that does not compress grows a little.
            length = max(1, min(CHUNK_SAMPLES, self._store.largest_chunk // row_bytes - 8))
            for first in range(blocks[0].first, blocks[-1].stop, length):
                stop = min(first + length, blocks[-1].stop)
                parts.append((session, blocks, first, stop))
                if (size := size + (stop - first) * row_bytes) > 2 * PAGE_BYTES:
                    await self._store.add(await self._off_loop(_as_chunks, parts))
                    parts, size = [], 0
        await self._store.add(await self._off_loop(_as_chunks, parts))

    def _give_up_or_raise(self, error: StoreError, unstored: Unstored) -> None:
        self._metrics.store_errors.inc()
        if self._failing_since == math.inf:
            self._failing_since = time.monotonic()
            logger.error("Samples cannot be kept now", extra={"error": str(error)})
        if not self._journal.held_up and time.monotonic() < self._failing_since + PATIENCE_SECONDS:
            raise error
        self._metrics.samples_not_kept.inc(sum(blocks[-1].stop - blocks[0].first for _, blocks in unstored))

    @contextlib.asynccontextmanager
    async def deleting(self, epoch: str) -> AsyncIterator[None]:
        """Surrounds the deletion of a session. Its samples go first, so that a crash leaves none without an owner."""
        async with self._writing:
            with contextlib.suppress(StoreError):
                await self._store.delete(epoch)
                epoch = ""
            yield
            try:
                if epoch:  # a full disk has room for it now
                    await self._store.delete(epoch)
            except StoreError as error:
                logger.error("A deleted session's samples stay until they are the oldest", extra={"error": str(error)})

    async def extent(self, session: Session, until: int) -> tuple[int, int]:
        """The first sample that is kept, and the bytes that the stored ones take."""
        held = min(session.recorder.first, until) if session.recorder.enabled else until
        spans = await self._store.spans(session.epoch, 0, held)
        return min([held, *(span.first for span in spans)]), sum(span.size for span in spans)

    @staticmethod
    def page_length(session: Session) -> int:
        return max(1, PAGE_BYTES // (8 * session.recorder.width))

    async def read(
        self, session: Session, since: int, until: int, columns: list[int] | None = None
    ) -> tuple[int, Rows]:
        """The first unbroken run of kept samples in that range, up to a page: its first seq, and those columns."""
        recorder = session.recorder
        columns = columns or list(range(recorder.width))
        blocks = list(recorder.blocks)
        held = blocks[0].first if blocks else recorder.stop
        until = min(until, recorder.stop)
        while since < until and recorder.enabled:
            stop = min(until, since + self.page_length(session))
            spans = await self._store.spans(session.epoch, since, min(stop, held)) if since < held else []
            if not spans and stop <= held:
                later = await self._store.spans(session.epoch, stop, held) if stop < held else []
                since = max(stop, min([held, *(span.first for span in later)]))
                continue
            bodies = await self._store.load(session.epoch, spans) if spans else []
            start, table = await self._off_loop(_join, session, since, stop, columns, spans, bodies, blocks)
            if table.size:
                return start, table
            since = stop
        return until, np.empty((len(columns), 0))


def _as_chunks(parts: list[tuple[Session, list[Block], int, int]]) -> list[Chunk]:
    chunks = []
    for session, blocks, first, stop in parts:
        table = np.empty((session.recorder.width, stop - first))
        fill(table, first, blocks)
        chunks.append(Chunk(session.epoch, first, stop, compress(table)))
    return chunks


def _join(
    session: Session,
    since: int,
    until: int,
    columns: list[int],
    spans: list[Span],
    bodies: list[bytes | None],
    blocks: list[Block],
) -> tuple[int, Rows]:
    low, high = min([since, *(span.first for span in spans)]), max([until, *(span.stop for span in spans)])
    table, present = np.empty((len(columns), high - low)), np.zeros(high - low, bool)
    for span, body in zip(spans, bodies, strict=True):
        try:
            if body is not None:
                decompress(body, table[:, span.first - low : span.stop - low], columns)
                present[span.first - low : span.stop - low] = True
        except Damaged as error:
            logger.error("Kept samples are lost", extra={"session": session.id, "seq": span.first, "error": str(error)})
    if blocks and (held := max(low, blocks[0].first)) < high:
        fill(newest := np.empty((session.recorder.width, high - held)), held, blocks)
        table[:, held - low :], present[held - low :] = newest[columns], True
    present = np.append(present[since - low : until - low], False)
    start = int(present.argmax())
    stop = start + int(present[start:].argmin())
    return since + start, table[:, since - low :][:, start:stop]
