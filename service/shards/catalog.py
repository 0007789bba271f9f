"""Which sessions a shard has, and which of them are in memory."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from thetahat.service.background import Tasks, Threads
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.serialization import Damaged, check_formats, deserialize, todays_formats
from thetahat.service.sessions.session import LARGE_BYTES, Session
from thetahat.service.sessions.stored import (
    FORMAT,
    LISTING,
    Listing,
)
from thetahat.service.settings import Settings
from thetahat.service.shards import recovery
from thetahat.service.shards.documents import NewSession, new_listing
from thetahat.service.stores.base import Document, ShardStore, StoreError

logger = logging.getLogger(__name__)
# Python's objects, a place among a gateway's arrays, and the smallest trace.
SESSION_OVERHEAD, SMALLEST_TRACE = 32 << 10, 8 << 10
CROWDED = 0.8
TRACE_POINTS = 2_000_000
LONG_REPLAY_SAMPLES = 5000


class Catalog:
    def __init__(self, store: ShardStore, settings: Settings, threads: Threads, tasks: Tasks, share: float) -> None:
        self._store, self._threads, self._tasks = store, threads, tasks
        self._most_sessions = max(1, round(settings.max_sessions * share))
        self._most_bytes = settings.max_memory_mb * share * 2**20
        self._trace_points = int(TRACE_POINTS * share)
        self._keeps_samples = settings.samples_bytes > 0
        self._loading: dict[str, asyncio.Task[Exception | None]] = {}
        self._sizes: dict[str, int] = {}
        self.bytes = self.deletions = 0
        self.listings: dict[str, Listing] = {}
        self.loaded: dict[str, Session] = {}
        # Log entries from before this start, until their session has been loaded.
        self.tails: dict[str, recovery.Tail] = {}
        self._filing: dict[str, asyncio.Event] = {}
        self._coming = 0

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
            documents = await self._store.load(session_id, recovery.DOCUMENTS)
            return new_listing(await self._threads.run(recovery.rebuild, session_id, documents, []))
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
            tail = self.tails.get(listing.id, [])
            large = len(documents[0] or b"") > LARGE_BYTES or sum(one.count for _, one in tail) > LONG_REPLAY_SAMPLES
            session = await self._threads.run(recovery.rebuild, listing.id, documents, tail, large=large)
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
        """Counts what a session that is at rest holds now. Traces share what the rest leaves of the limit."""
        size = session.nbytes + SESSION_OVERHEAD
        self.bytes += size - self._sizes.get(session.id, 0)
        self._sizes[session.id] = size
        count = len(self.loaded)
        room = int(CROWDED * self._most_bytes - self.bytes) // count
        session.short_of_memory = room < 4 * size
        session.trace.limit(max(200, self._trace_points // count), max(SMALLEST_TRACE, room))

    @property
    def crowded(self) -> bool:
        return self.bytes > CROWDED * self._most_bytes

    @property
    def full(self) -> bool:
        return self.bytes > self._most_bytes

    @contextlib.asynccontextmanager
    async def filing(self, *session_ids: str) -> AsyncIterator[None]:
        """Orders the writing of these sessions' documents: a snapshot must not land after its session was deleted."""
        while earlier := next(filter(None, map(self._filing.get, session_ids)), None):
            await earlier.wait()
        self._filing |= dict.fromkeys(session_ids, done := asyncio.Event())
        try:
            yield
        finally:
            for session_id in session_ids:
                self._filing.pop(session_id, None)
            done.set()

    def is_filing(self, session_id: str) -> bool:
        return session_id in self._filing

    def check_room(self, count: int, size: int) -> None:
        """For that many more sessions, of so many bytes in all."""
        if len(self.listings) + self._coming + count > self._most_sessions:
            raise ServiceError("limit_reached", "The server has as many sessions as --max-sessions allows")
        if self.bytes + size + count * SESSION_OVERHEAD > self._most_bytes:
            raise ServiceError("limit_reached", "The sessions in use take all that --max-memory-mb allows")

    async def add(self, offered: list[NewSession]) -> list[NewSession]:
        """Stores and returns those whose ids are free."""
        async with self.filing(*(new.listing.id for new in offered)):
            free = [new for new in offered if new.listing.id not in self.listings]
            self.check_room(len(free), size := sum(new.session.nbytes for new in free if new.session))
            self._coming, self.bytes = self._coming + len(free), self.bytes + size
            try:
                await self._store.save([document for new in free for document in new.documents])
            finally:
                self._coming, self.bytes = self._coming - len(free), self.bytes - size
            for listing, *_, session in free:
                self.listings[listing.id] = listing
                if session is not None:
                    self._admit(session)
            return free

    async def delete(self, session_id: str, with_samples: Callable[[str], AbstractAsyncContextManager[None]]) -> None:
        async with self.filing(session_id), with_samples(self.listing(session_id).epoch):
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
