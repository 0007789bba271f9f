"""Which sessions a shard has, and which of them are in memory."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from thetahat import kernels
from thetahat.service.background import Tasks
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.replay import Replay
from thetahat.service.sessions.serialization import Damaged, check_formats, deserialize, serialize, todays_formats
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import (
    EPOCH_LENGTH,
    FORMAT,
    HISTORY,
    LISTING,
    PARAMETERS,
    SNAPSHOTS,
    TRACE,
    Listing,
    Snapshot,
)
from thetahat.service.settings import Settings
from thetahat.service.shards import recovery
from thetahat.service.stores.base import Document, ShardStore, StoreError

logger = logging.getLogger(__name__)
SESSION_OVERHEAD = 32 << 10


def documents_of(session: Session, listing: Listing, *, history: bool, settled: bool) -> list[Document]:
    """The next snapshot and what goes with it. `settled` adds what is needed while the session is out of memory."""
    session.mark()
    snapshot = session.snapshot()
    session.trace.fold(session.last_seen or 0.0)
    snapshot.unstored = session.recorder.for_snapshot()
    session.checkpoint_if_due(snapshot.estimator)
    bodies = {name: body for name, body in session.unsaved.items() if body is not None}
    bodies[SNAPSHOTS[(session.generation + 1) % 2]] = serialize(snapshot)
    if history or settled:
        bodies[HISTORY] = serialize(session.history)
    if settled:
        session.describe(listing)
        if session.trace.gap is None:  # or else the older one still shows where that starts
            bodies[TRACE] = serialize(session.trace.points.tobytes())
        bodies[PARAMETERS] = bytes(session.report("estimate"))
        bodies[LISTING] = serialize(replace(listing, rate=0.0, connected=False))
    removed = [Document(session.id, name, None) for name, body in session.unsaved.items() if body is None]
    return [*(Document(session.id, name, body) for name, body in bodies.items()), *removed]


class Catalog:
    def __init__(self, store: ShardStore, settings: Settings, threads: Executor, tasks: Tasks, share: float) -> None:
        self._store, self._threads, self._tasks = store, threads, tasks
        self._most_sessions = max(1, round(settings.max_sessions * share))
        self._most_bytes = settings.max_memory_mb * share * 2**20
        self._keeps_samples = settings.samples_bytes > 0
        self._loading: dict[str, asyncio.Task[Exception | None]] = {}
        self._sizes: dict[str, int] = {}
        self.bytes = self.deletions = 0
        self.listings: dict[str, Listing] = {}
        self.loaded: dict[str, Session] = {}
        # Log entries from before this start, until their session has been loaded.
        self.tails: dict[str, recovery.Tail] = {}
        # Orders the writing of documents: a snapshot must not land after its session was deleted.
        self.filing = asyncio.Lock()

    async def read(self) -> int:
        """Learns what the store holds, and returns the position of the end of the log."""
        (formats,) = await self._store.load("", [FORMAT])
        check_formats(formats)
        records = await self._store.records()
        end = records[-1][0] if records else 0
        tails = await asyncio.to_thread(recovery.tails_by_epoch, records)
        for session_id, data in (await self._store.scan(LISTING)).items():
            try:
                listing = deserialize(data, Listing)
            except Damaged:
                listing = await self._list_again(session_id)
            self.listings[session_id] = listing
            if listing.epoch in tails:
                self.tails[session_id] = tails[listing.epoch]
        # Nothing has been written so far. From here on, an earlier release must keep away.
        if formats != (now := todays_formats()):
            await self._store.save([Document("", FORMAT, now)])
        return end

    async def _list_again(self, session_id: str) -> Listing:
        try:
            return _new_listing(
                recovery.rebuild(session_id, await self._store.load(session_id, recovery.DOCUMENTS), [])
            )
        except ValueError as error:
            return Listing(id=session_id, epoch="", failure=str(error))

    def listing(self, session_id: str) -> Listing:
        if session_id not in self.listings:
            raise ServiceError("not_found", f"There is no session {session_id!r}. Create it from a spec first")
        return self.listings[session_id]

    async def get(self, session_id: str) -> Session:
        while (session := self.loaded.get(session_id)) is None:
            if self.listing(session_id).failure:
                raise _failure(self.listings[session_id])
            if session_id not in self._loading:
                self._loading[session_id] = self._tasks.start(self._load(self.listings[session_id]))
            if error := await asyncio.shield(self._loading[session_id]):
                raise ServiceError("unavailable", f"The store cannot be read: {error}")
        session.used = time.monotonic()
        return session

    async def _load(self, listing: Listing) -> Exception | None:
        try:
            documents = await self._store.load(listing.id, recovery.DOCUMENTS)
            session = await asyncio.get_running_loop().run_in_executor(
                self._threads, recovery.rebuild, listing.id, documents, self.tails.get(listing.id, [])
            )
            if self.listings.get(listing.id) is listing:
                session.describe(listing)
                self.tails.pop(listing.id, None)
                self._admit(session)
        except StoreError as error:
            logger.warning("A session cannot be read now", extra={"session": listing.id, "error": str(error)})
            return error
        except Exception as error:
            logger.exception("A session cannot be loaded", extra={"session": listing.id})
            listing.failure = str(error) or type(error).__name__
        finally:
            del self._loading[listing.id]
        return None

    def _admit(self, session: Session) -> None:
        self.loaded[session.id] = session
        if not self._keeps_samples:
            session.recorder.disable()
        self.weigh(session)

    def weigh(self, session: Session) -> None:
        """Some estimators grow as they learn."""
        size = session.estimator.nbytes + SESSION_OVERHEAD
        self.bytes += size - self._sizes.get(session.id, 0)
        self._sizes[session.id] = size

    @property
    def crowded(self) -> bool:
        return self.bytes > 0.8 * self._most_bytes

    async def create(
        self,
        session_id: str,
        estimator: "kernels.Estimator",
        start: Snapshot | None,
        history: ParameterHistory,
        source: Replay | None = None,
    ) -> bool:
        """Returns False if the id is taken. `start` gives what is carried over from a downloaded session."""
        fresh = Snapshot(estimator=b"", epoch=secrets.token_hex(EPOCH_LENGTH // 2), created=time.time())
        if start is not None:
            fresh = replace(start, epoch=fresh.epoch, generation=0, step=0, writer="", checkpoints=None, unstored=b"")
        fresh.source = source
        async with self.filing:
            if session_id in self.listings:
                return False
            if len(self.listings) >= self._most_sessions:
                raise ServiceError("limit_reached", "The server has as many sessions as --max-sessions allows")
            if self.bytes + estimator.nbytes > self._most_bytes:
                raise ServiceError("limit_reached", "The sessions in use take all that --max-memory-mb allows")
            session = Session(session_id, estimator, fresh, history)
            session.checkpoint("created")
            listing = _new_listing(session)
            documents = [Document(session_id, SNAPSHOTS[0], serialize(replace(session.snapshot(), generation=0)))]
            # The listing comes last, and only with it does the session exist.
            await self._store.save(documents + documents_of(session, listing, history=True, settled=True))
            session.generation, session.stale_snapshots, session.unsaved = 1, 0, {}
            self.listings[session_id] = listing
            self._admit(session)
            return True

    async def delete(self, session_id: str, with_samples: Callable[[str], AbstractAsyncContextManager[None]]) -> None:
        async with self.filing, with_samples(self.listing(session_id).epoch):
            await self._store.delete(session_id)
            del self.listings[session_id]
            self.tails.pop(session_id, None)
            if session := self.loaded.get(session_id):
                self.unload(session, ServiceError("not_found", f"Session {session_id!r} was deleted"))
            self.deletions += 1

    def fail(self, session: Session, error: Exception) -> None:
        """Takes a session out of service until the next start. What it had accepted stays in the store."""
        logger.error("A session has failed", extra={"session": session.id}, exc_info=error)
        if not session.gone:
            listing = self.listings[session.id]
            listing.failure = str(error) or type(error).__name__
            self.unload(session, _failure(listing))

    def unload(self, session: Session, reason: ServiceError | None = None) -> None:
        session.gone, session.ending = True, reason
        del self.loaded[session.id]
        self.bytes -= self._sizes.pop(session.id)
        if listing := self.listings.get(session.id):
            listing.rate, listing.connected = 0.0, False
        if session.feed is not None:
            session.feed.lose(session, reason)


def _failure(listing: Listing) -> ServiceError:
    return ServiceError("session_failed", f"Session {listing.id!r} is out of service: {listing.failure}")


def _new_listing(session: Session) -> Listing:
    spec = session.estimator.spec
    listing = Listing(
        id=session.id, epoch=session.epoch, model=spec.model.kind, tags=dict(spec.tags), created=session.created
    )
    session.describe(listing)
    return listing
