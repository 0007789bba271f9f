"""Snapshots the sessions that changed, trims the log behind them, and lets idle ones leave memory.

A session is saved in two sweeps running, once to each of its snapshots, and the log is trimmed to where it ended at the
start of the sweep before. So either snapshot and the log are enough to rebuild it.
"""

import asyncio
import contextlib
import logging
import time
from functools import partial

from thetahat.service.background import Pacer
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.serialization import deserialize, serialize
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import SET_ASIDE
from thetahat.service.settings import Settings
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.documents import documents_of
from thetahat.service.shards.journal import Journal
from thetahat.service.shards.keeper import Keeper
from thetahat.service.shards.recovery import Tail, tails_by_epoch
from thetahat.service.shards.scheduler import Scheduler
from thetahat.service.shards.webhooks import Webhooks
from thetahat.service.stores.base import Document, ShardStore, StoreError

logger = logging.getLogger(__name__)
LOG_BYTES = 64 << 20
BATCH_SESSIONS = 32
HISTORIES_PER_SWEEP = 500


class Snapshotter:
    def __init__(
        self,
        store: ShardStore,
        catalog: Catalog,
        journal: Journal,
        scheduler: Scheduler,
        keeper: Keeper,
        webhooks: Webhooks,
        settings: Settings,
    ):
        self._keeper, self._webhooks = keeper, webhooks
        # The log shares a folder, and so a budget, with the kept samples.
        self._log_bytes = min(LOG_BYTES, max(1 << 20, settings.samples_bytes // 16)) if keeper.budget else LOG_BYTES
        self._store, self._catalog, self._journal, self._scheduler = store, catalog, journal, scheduler
        self._settings = settings
        self._trim_to = self._trimmed = 0
        self._saved_bytes = 0
        self._erased, self._to_erase = 0, -1  # counts of deletions
        self._one_at_a_time = asyncio.Lock()
        self._set_aside: set[str] = set()
        self.problem: str | None = None

    async def run(self) -> None:
        # A log that was found at the start is swept away at once, or a run of crashes would make each recovery longer.
        hurried = 2 if self._journal.position else 0
        self._erased = -1 if hurried else 0  # it may hold what was deleted just before a crash
        started = ended = time.monotonic()
        while True:
            pause = 1.0 if self.problem else 0.0 if hurried else self._settings.snapshot_seconds
            hurried = max(0, hurried - 1)
            due, soon = max(started + pause, ended + pause / 10), ended + 4 * (ended - started)
            full = self._journal.committed_bytes + max(self._log_bytes, 8 * self._saved_bytes)
            while time.monotonic() < due and self._journal.committed_bytes < full:
                await asyncio.sleep(min(0.1, self._settings.snapshot_seconds))
                if self._erased < self._catalog.deletions:
                    due = min(due, soon)
                elif self._catalog.full:  # only what is saved can leave memory
                    due = min(due, soon + 1.0)
            started = time.monotonic()
            try:
                await self.sweep(share=0.25)
                self.problem = None
            except (StoreError, ServiceError) as error:
                if self.problem is None:
                    logger.error("Snapshots cannot be saved", extra={"error": str(error)})
                self.problem = f"Snapshots cannot be saved: {error}"
                if self._erased < self._catalog.deletions:  # the room that they took may be what is lacking
                    with contextlib.suppress(StoreError):
                        await self._store.erase()
            ended = time.monotonic()
            self.unload_idle()

    async def _recover(self) -> None:
        for session_id in list(self._catalog.tails):
            try:
                await self._catalog.get(session_id)
            except ServiceError as error:
                if error.passing:
                    return

    async def sweep(self, share: float) -> None:
        async with self._one_at_a_time:
            await self._sweep(share)

    async def _sweep(self, share: float) -> None:
        if (deletions := self._catalog.deletions) > self._erased:
            await self._journal.flushed()
        position = self._journal.position
        await self._recover()
        if any(not self._catalog.listings[session_id].failure for session_id in self._catalog.tails):
            raise StoreError("some sessions could not be read")
        changed = [session for session in self._catalog.loaded.values() if session.stale_snapshots]
        # Histories are large beside snapshots, and less dear. In a big fleet they take turns.
        history_every = 1 + len(changed) // HISTORIES_PER_SWEEP
        self._saved_bytes, pacer = 0, Pacer(share)
        small = [session for session in changed if not session.is_large]
        batches = [small[start : start + BATCH_SESSIONS] for start in range(0, len(small), BATCH_SESSIONS)]
        for batch in batches + [[session] for session in changed if session.is_large]:
            for session in batch:
                with contextlib.suppress(ServiceError):
                    await self._scheduler.caught_up(session)
            await self.save(batch, history_every, pacer)
        await self._set_failed_aside()
        if self._trim_to > self._trimmed:
            await self._store.trim(self._trim_to)
        self._trimmed, self._trim_to = self._trim_to, position
        # The log has now lost all that it held of the sessions that were deleted before the last sweep.
        if self._erased < self._to_erase and await self._store.erase():
            self._erased = self._to_erase
        self._to_erase = deletions

    async def save(self, sessions: list[Session], history_every: int = 1, pacer: Pacer | None = None) -> None:
        async with self._catalog.filing(*(session.id for session in sessions)):
            documents: list[Document] = []
            taken = []
            for session in sessions:
                if not session.gone:
                    try:
                        part, state = await self._scheduler.read(session, partial(self._take, session, history_every))
                    except Exception as error:
                        self._catalog.fail(session, error)
                        continue
                    documents += part
                    taken.append((session, *state))
                if pacer is not None:
                    await pacer.breathe()
            # A snapshot must never be ahead of the log, or the other snapshot could not catch up with it.
            await self._journal.flushed()
            await self._keeper.store(sessions)
            await self._webhooks.save(sessions)
            await self._store.save(documents)
            self._saved_bytes += sum(len(document.body or b"") for document in documents)
            for session, version, unsaved in taken:
                session.generation += 1
                if version == (session.step, session.checkpoints.count):
                    session.stale_snapshots = max(0, session.stale_snapshots - 1)
                for name, body in unsaved.items():
                    if session.unsaved.get(name) is body:
                        del session.unsaved[name]

    def _take(
        self, session: Session, history_every: int
    ) -> tuple[list[Document], tuple[tuple[int, int], dict[str, bytes | None]]]:
        history = (session.generation + hash(session.id)) % history_every == 0
        listing = self._catalog.listings[session.id]
        documents = documents_of(session, listing, history=history, settled=session.stale_snapshots < 2)
        return documents, ((session.applied, session.checkpoints.count), dict(session.unsaved))

    async def _set_failed_aside(self) -> None:
        """Moves a failed session's entries out of the log's way, so that it neither loses them nor blocks trimming."""
        failed = [one for one in self._catalog.listings.values() if one.failure and one.epoch not in self._set_aside]
        if not failed:
            return
        await self._journal.flushed()
        tails = await asyncio.to_thread(tails_by_epoch, await self._store.records())
        async with self._catalog.filing(*(listing.id for listing in failed)):
            for listing in failed:
                if listing.epoch in tails and self._catalog.listings.get(listing.id) is listing:
                    (earlier,) = await self._store.load(listing.id, [SET_ASIDE])
                    tail = tails[listing.epoch]
                    with contextlib.suppress(ValueError):
                        tail = deserialize(earlier or b"", Tail) + tail
                    await self._store.save([Document(listing.id, SET_ASIDE, serialize(tail))])
                self._catalog.tails.pop(listing.id, None)
                self._set_aside.add(listing.epoch)

    def unload_idle(self) -> None:
        idle = min(self._settings.idle_seconds, 1.0) if self._catalog.crowded else self._settings.idle_seconds
        for session in list(self._catalog.loaded.values()):
            if session.stale_snapshots or session.jobs is not None or session.watchers:
                continue
            if self._catalog.is_filing(session.id) or (session.feed and session.feed.keeps_in_memory(session)):
                continue
            if min(time.monotonic() - session.used, time.time() - (session.last_seen or 0.0)) >= idle:
                self._catalog.unload(session)
