"""Group commit: all that the shard's sessions accept between two commits becomes one record of the log."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from thetahat.service import limits
from thetahat.service.background import settle
from thetahat.service.errors import ServiceError
from thetahat.service.metrics import Metrics
from thetahat.service.sessions.arrays import SessionArrays, Slots
from thetahat.service.sessions.serialization import add_checksum
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import Entry, Record, Singles
from thetahat.service.stores.base import ShardStore, StoreError

logger = logging.getLogger(__name__)
# A commit to a cluster costs several times as much, and a node makes them for many shards.
GATHER_SECONDS, CLUSTER_GATHER_SECONDS = 0.007, 0.010
RETRY_SECONDS = 0.2
LARGE_BYTES, CROWDED_BYTES = 1 << 18, 4 << 20
ENTRY_OVERHEAD = 100
InArrays = list[tuple[SessionArrays, Slots]]


class Journal:
    def __init__(
        self, store: ShardStore, metrics: Metrics, on_commit: Callable[[list[Session], InArrays], None]
    ) -> None:
        self._store, self._metrics, self._on_commit = store, metrics, on_commit
        self._entries: list[Entry | Singles] = []
        self._reached: dict[Session, int] = {}  # next_seq after each one's last entry
        self._all_arrays: list[tuple[SessionArrays, Slots, Slots]] = []  # and the same for parked sessions
        self._samples = 0
        self._wake = asyncio.Event()
        self._hurry = asyncio.Event()
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self.added_bytes = self.committed_bytes = 0
        self.gather_seconds = GATHER_SECONDS
        self.position = 0
        self.held_up = False  # by samples that wait to be kept
        self.problem: str | None = None

    def add(self, session: Session, entry: Entry) -> None:
        """The session has yet to accept the entry."""
        if not self._entries:
            self._wake.set()
        self._entries.append(entry)
        self._reached[session] = session.next_seq + entry.count
        self._samples += entry.count
        self.added_bytes += len(entry.rows) + len(entry.cursor or b"") + ENTRY_OVERHEAD

    def add_singles(self, singles: Singles, arrays: SessionArrays, slots: Slots, reached: Slots) -> None:
        self._wake.set()
        self._entries.append(singles)
        self._all_arrays.append((arrays, slots, reached))
        self._samples += len(slots)
        self.added_bytes += len(singles.rows) + len(singles.epochs) + len(singles.steps) + ENTRY_OVERHEAD
        self.added_bytes += sum(map(len, filter(None, singles.cursors)))

    @property
    def overfull(self) -> bool:
        return self.added_bytes - self.committed_bytes > limits.UNCOMMITTED_BYTES

    @property
    def lacks_room(self) -> bool:
        return self.overfull or self.held_up

    async def room(self) -> None:
        while self.lacks_room:
            await self.flushed()
            await asyncio.sleep(0.01 if self.held_up else 0)

    @property
    def crowded(self) -> bool:
        """Whether those who send much should wait, lest the next commit be a long one for everybody."""
        return self.lacks_room or (self.problem is None and self.added_bytes - self.committed_bytes > CROWDED_BYTES)

    def check(self) -> None:
        if self.problem is not None:
            raise ServiceError("unavailable", self.problem)

    async def flushed(self) -> None:
        """Returns when all that was added so far is durable. Raises if the store fails first."""
        if self.committed_bytes == self.added_bytes:
            return
        self.check()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((self.added_bytes, waiter))
        self._hurry.set()
        await waiter

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._wake.wait()
            if not self._waiters and self.added_bytes - self.committed_bytes < LARGE_BYTES:
                self._hurry.clear()
                timer = loop.call_later(self.gather_seconds, self._hurry.set)
                await self._hurry.wait()
                timer.cancel()
            self._wake.clear()
            await self._commit()

    async def _commit(self) -> None:
        body = msgspec.msgpack.encode(Record(time.time(), self._entries))
        reached, all_arrays, samples, added = self._reached, self._all_arrays, self._samples, self.added_bytes
        self._entries, self._reached, self._all_arrays, self._samples = [], {}, [], 0
        record = await asyncio.to_thread(add_checksum, body) if len(body) > LARGE_BYTES else add_checksum(body)
        await self._append(record)
        self.committed_bytes = added
        for session, next_seq in reached.items():
            session.acked = next_seq
        for arrays, slots, next_seqs in all_arrays:
            arrays.note_durable(slots, next_seqs)
        self._metrics.samples.inc(samples)
        self._release(added)
        self._on_commit(list(reached), [(arrays, slots) for arrays, slots, _ in all_arrays])

    async def _append(self, record: bytes) -> None:
        while True:
            try:
                started = time.perf_counter()
                self.position = await self._store.append(record)
                break
            except StoreError as error:
                self._metrics.store_errors.inc()
                if self.problem is None:
                    logger.error("The store fails, so nothing is acknowledged", extra={"error": str(error)})
                self.problem = f"The store cannot be written to: {error}"
                self._release(self.added_bytes)
                await asyncio.sleep(RETRY_SECONDS)
        self._metrics.commit_seconds.observe(time.perf_counter() - started)
        if self.problem is not None:
            logger.info("The store works again")
            self.problem = None

    def _release(self, reached: int) -> None:
        for wanted, waiter in self._waiters:
            if wanted <= reached:
                settle(waiter, None if self.problem is None else ServiceError("unavailable", self.problem))
        self._waiters = [pair for pair in self._waiters if pair[0] > reached]
