"""Puts a shard together, and runs its clockwork."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from thetahat.service.background import Pacer, Tasks, Threads
from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.receivers import Receiver
from thetahat.service.sessions.session import Session
from thetahat.service.settings import Settings
from thetahat.service.shards.catalog import Catalog
from thetahat.service.shards.context import Conversation
from thetahat.service.shards.fleet import Fleet
from thetahat.service.shards.journal import CLUSTER_GATHER_SECONDS, InArrays, Journal
from thetahat.service.shards.keeper import Keeper
from thetahat.service.shards.operations import READING, REPEATABLE, Operations
from thetahat.service.shards.ports import Inlet, NotHere, Opening, Outlet
from thetahat.service.shards.publisher import Publisher
from thetahat.service.shards.replays import Call, Replays
from thetahat.service.shards.scheduler import Scheduler
from thetahat.service.shards.silence import watch_for_silence
from thetahat.service.shards.snapshotter import Snapshotter
from thetahat.service.shards.stream import Stream
from thetahat.service.shards.watch import Watch
from thetahat.service.shards.webhooks import Webhooks
from thetahat.service.stores.base import ShardStore, StoreError

logger = logging.getLogger(__name__)
ACK_SECONDS = 0.007
TEND_SECONDS = 1.0
DRAIN_SECONDS = 6.0
LEAVING = "The server is handing over or shutting down. Try again"
CONVERSATIONS: dict[str, Callable[..., Inlet]] = {"stream": Stream, "fleet": Fleet, "watch": Watch}


class Shard:
    """`share` is its part of the limits in `settings`. `call` reaches the sessions of all shards."""

    def __init__(
        self,
        store: ShardStore,
        settings: Settings,
        metrics: Metrics,
        threads: Threads,
        receivers: list[Receiver],
        call: Call,
        share: float = 1.0,
    ) -> None:
        self.store, self.metrics, self.threads = store, metrics, threads
        self.tasks = Tasks()
        self.conversations: set[Conversation] = set()
        self.catalog = Catalog(store, settings, threads, self.tasks, share)
        self.journal = Journal(store, metrics, self._committed)
        if settings.nats:
            self.journal.gather_seconds = CLUSTER_GATHER_SECONDS
        self.scheduler = Scheduler(self.journal, threads, self.tasks, self.catalog.fail)
        self.keeper = Keeper(store.samples, self.journal, threads.errands, metrics, settings, share)
        self.webhooks = Webhooks(receivers, store, self.catalog, self.journal, self.tasks, metrics, share)
        self.replays = Replays(self.catalog, self.scheduler, self.journal, self.tasks, call)
        self.snapshotter = Snapshotter(
            store, self.catalog, self.journal, self.scheduler, self.keeper, self.webhooks, settings
        )
        self.publisher = Publisher(self.catalog, self.scheduler)
        self._operations = Operations(self)
        self._sweeping = Tasks()
        self._stopping = False

    async def start(self) -> None:
        self.journal.position = await self.catalog.read()
        await self.webhooks.start()
        for work in (self.journal.run, self.publisher.run, self._tend):
            self.tasks.start(work())
        self.tasks.start(self.keeper.run(self.catalog.loaded.values()))
        self.replays.start(self.catalog.listings.values())
        self._sweeping.start(watch_for_silence(self.catalog, self.scheduler))
        self._sweeping.start(self.snapshotter.run())

    async def stop(self, *, drain: bool = True) -> None:
        """Draining commits all that was accepted and snapshots every session, as far as that is done in time."""
        self._stopping = True
        self.replays.stop()
        for conversation in list(self.conversations):
            conversation.end(self._leaving())
        for session in self.catalog.loaded.values():
            if session.incoming is not None:
                session.incoming = None
        try:
            if drain:
                async with asyncio.timeout(DRAIN_SECONDS):
                    await self.journal.flushed()
                    await self._sweeping.cancel()
                    await self.snapshotter.sweep(share=1.0)
                    await self.snapshotter.sweep(share=1.0)
                    await self.webhooks.save()
                    await self.store.erase()
        except (StoreError, ServiceError, TimeoutError) as error:
            logger.warning("Not all was snapshotted; the next start replays the log", extra={"error": repr(error)})
        finally:
            await self._sweeping.cancel()
            await self.tasks.cancel()

    @staticmethod
    def _leaving() -> ServiceError:
        return ServiceError("unavailable", LEAVING)

    @property
    def problem(self) -> str | None:
        return self.journal.problem or self.snapshotter.problem

    async def call(self, operation: str, arguments: dict[str, Any]) -> Any:
        if self._stopping:
            raise NotHere(LEAVING)
        session = self.catalog.loaded.get(arguments["session"]) if operation == "report" else None
        if session is not None and not (session.in_thread or session.reads_slowly):
            # This never waits, and a task would cost three turns of a busy loop.
            outcome = await self._answer(operation, arguments)
        else:
            # In a task of the shard's, so that a caller who gives up leaves nothing half done.
            task = self.tasks.start(self._answer(operation, arguments))
            try:
                await asyncio.wait([task])
            finally:
                if operation in READING:
                    task.cancel()
            if task.cancelled():
                raise NotHere(LEAVING) if operation in REPEATABLE else self._leaving()
            outcome = task.result()
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome

    async def _answer(self, operation: str, arguments: dict[str, Any]) -> Any:
        try:
            return await getattr(self._operations, operation)(**arguments)
        except ServiceError as error:
            return error
        except StoreError as error:
            self.metrics.store_errors.inc()
            return ServiceError("unavailable", f"The store fails: {error}")

    def open(self, opening: Opening, outlet: Outlet) -> Inlet:
        if self._stopping:
            raise self._leaving()
        return CONVERSATIONS[opening.kind](self, opening, outlet)

    def _committed(self, sessions: list[Session], all_arrays: InArrays) -> None:
        for arrays, slots in all_arrays:
            sessions += arrays.acknowledge(slots)
        # A reply in the meantime carries the acknowledgement for free, but a feed that sends much is waiting for it.
        delay = 0 if any(session.acked - session.told > 1000 for session in sessions[:8]) else ACK_SECONDS
        asyncio.get_running_loop().call_later(delay, self._acknowledge, sessions)

    @staticmethod
    def _acknowledge(sessions: list[Session]) -> None:
        due = [one for one in sessions if one.told < one.acked and (one.jobs is None or one.told < one.predicted)]
        for feed, same_feed in groupby(dict.fromkeys(due), attrgetter("feed")):
            if feed is not None:
                feed.acknowledge(list(same_feed))

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(TEND_SECONDS)
            async with self.threads.round:
                await self._make_round()
            if self.catalog.crowded:
                self.snapshotter.unload_idle()

    async def _make_round(self) -> None:
        pacer = Pacer(share=0.1)
        for session in list(self.catalog.loaded.values()):
            if session.stale_snapshots and time.monotonic() >= session.tend_after:
                session.tend_after = math.inf
                self.scheduler.attend(session, partial(_mark, session), partial(self._refresh, session))
            elif not (session.in_thread or session.gone):
                self.scheduler.guard(session, partial(self._refresh, session))
            await pacer.breathe()

    def _refresh(self, session: Session, _: None = None) -> None:
        self.catalog.weigh(session)
        self.webhooks.take(session)
        session.describe(self.catalog.listings[session.id])
        if session.trace.is_due:
            session.trace.fold(session.last_seen or time.time())


def _mark(session: Session) -> None:
    """The history of a large model gets fewer points, so that these take a tenth of its time at most."""
    started = time.monotonic()
    session.mark()
    session.tend_after = started + 10 * (time.monotonic() - started)
