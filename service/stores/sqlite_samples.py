"""The kept samples of one machine. They have a file and a thread of their own, so that no commit waits for them."""

import asyncio
import logging
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from thetahat.service.stores import sqlite_files
from thetahat.service.stores.base import CHUNK_SAMPLES, Chunk, Span, StoreError
from thetahat.service.stores.sqlite_files import PAGE_BYTES

logger = logging.getLogger(__name__)
T = TypeVar("T")
SAMPLES_FILE = "samples.db"
MIGRATIONS = [
    """
    CREATE TABLE chunks (
        position INTEGER PRIMARY KEY AUTOINCREMENT, epoch TEXT, first INTEGER, stop INTEGER, size INTEGER, body BLOB
    );
    CREATE INDEX chunks_in_order ON chunks (epoch, first, stop, size)
    """
]
STEP_BYTES = 4 << 20
# The samples leave this much of the disk free, or a tenth of a small one.
SPARE_BYTES = 2 << 30
# The rest of the folder may grow between two looks at it.
FULLNESS, LEAST_SHARE = 0.85, 0.25


class SqliteSamples:
    def __init__(self, folder: Path) -> None:
        self._path = folder / SAMPLES_FILE
        self._thread = ThreadPoolExecutor(1, "samples")
        self._connection: sqlite3.Connection | None = None
        self._budget, self._warned = 1 << 60, False

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite_files.connect(self._path, MIGRATIONS)
            self._configure()
        return self._connection

    def _configure(self) -> None:
        self._db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA secure_delete=FAST; "
            f"PRAGMA wal_autocheckpoint={self._step // PAGE_BYTES}; PRAGMA journal_size_limit={2 * self._step}"
        )

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        def run() -> T:
            try:
                return work(*arguments)
            except sqlite3.Error as error:
                if not sqlite_files.is_damage(error):
                    raise
            self._repair()
            return work(*arguments)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._path.name}: {error}") from error

    def _repair(self) -> None:
        """Makes the file anew from the chunks that can still be found, by the table or by its index."""
        self._close()
        partial, positions, copied = sqlite_files.new_file(self._path), set[tuple[int]](), 0
        with closing(sqlite3.connect(self._path)) as old, closing(sqlite_files.create(partial, MIGRATIONS)) as new, new:
            for way in ("NOT INDEXED", "INDEXED BY chunks_in_order"):
                with suppress(sqlite3.DatabaseError):
                    positions.update(old.execute(f"SELECT position FROM chunks {way}"))
            new.execute("BEGIN")
            for position in sorted(positions, reverse=True):
                if shutil.disk_usage(partial).free < 8 * STEP_BYTES:
                    break
                with suppress(sqlite3.DatabaseError):
                    rows = old.execute("SELECT * FROM chunks WHERE position = ?", position)
                    copied += new.executemany("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", rows).rowcount
        sqlite_files.wal_of(self._path).unlink(missing_ok=True)
        partial.replace(self._path)
        logger.error(
            f"{self._path.name} was damaged, and is made anew", extra={"found": len(positions), "kept": copied}
        )

    @property
    def _step(self) -> int:
        """The most that one transaction writes, since the write-ahead log holds all of that."""
        return max(PAGE_BYTES, min(STEP_BYTES, self._budget // 32))

    @property
    def largest_chunk(self) -> int:
        return min(512 << 10, self._step)  # which a cluster can take too

    def _pages(self, which: str) -> int:
        return PAGE_BYTES * self._db.execute(f"PRAGMA {which}_count").fetchone()[0]

    def _allowed(self) -> float:
        """The folder's other files count against the budget, but leave the samples a share of it."""
        others = 0
        for path in self._path.parent.iterdir():
            with suppress(FileNotFoundError):
                others += path.stat().st_size if path != self._path else 0
        disk = shutil.disk_usage(self._path.parent)
        fits = self._pages("page") + disk.free - min(SPARE_BYTES, disk.total // 10)
        budget = max(FULLNESS * self._budget - others, LEAST_SHARE * self._budget)
        if fits < budget and not self._warned:
            self._warned = True
            logger.warning(
                "The disk has room for fewer samples than --keep-samples-gb", extra={"gb": max(0, fits) / 1e9}
            )
        return min(budget, fits)

    def _remove(self, query: str, arguments: tuple[object, ...], wanted: float) -> bool:
        """Removes the first chunks of a query, until `wanted` bytes or a step's worth are gone."""
        positions, wanted = [], min(wanted, self._step)
        for position, size in self._db.execute(f"SELECT position, size FROM chunks {query} LIMIT 512", arguments):
            if wanted > 0:
                positions.append(position)
                wanted -= size
        self._db.execute(f"DELETE FROM chunks WHERE position IN ({','.join('?' * len(positions))})", positions)
        return bool(positions)

    def _shrink(self) -> bool:
        """Gives a step's worth of free pages back to the disk, and says whether there were any."""
        free = self._pages("freelist")
        self._db.executescript(f"PRAGMA incremental_vacuum({self._step // PAGE_BYTES})")
        return free > 0

    def _make_room(self, size: int) -> bool | None:
        """One step towards room for `size` more bytes. True if there is room, and False if there never will be."""
        allowed, total = self._allowed(), self._pages("page")
        excess = total - self._pages("freelist") + size - allowed
        if excess > 0 and self._remove("ORDER BY position", (), excess):
            return None
        if total > allowed + self._step * (excess <= 0) and self._shrink():
            return None
        return excess <= 0

    async def _room_for(self, size: int) -> bool:
        while (room := await self._run(self._make_room, size)) is None:
            pass
        return room

    async def limit(self, most_bytes: int) -> None:
        self._budget = most_bytes
        if most_bytes or self._path.exists():
            await self._run(self._configure)
            await self._room_for(0)

    async def add(self, chunks: Sequence[Chunk]) -> None:
        start = size = 0
        for end, chunk in enumerate(chunks, 1):
            size += len(chunk.body)
            if size >= self._step or end - start == 128 or end == len(chunks):
                if await self._room_for(size):
                    await self._run(self._insert, chunks[start:end])
                start, size = end, 0

    def _insert(self, chunks: Sequence[Chunk]) -> None:
        values = [value for epoch, first, stop, body in chunks for value in (epoch, first, stop, len(body), body)]
        self._db.execute(f"INSERT INTO chunks VALUES {','.join(['(NULL,?,?,?,?,?)'] * len(chunks))}", values)

    async def spans(self, epoch: str, since: int, until: int) -> list[Span]:
        query = "SELECT position, first, stop, size FROM chunks WHERE epoch = ? AND first BETWEEN ? AND ? AND stop > ?"
        arguments = epoch, since - CHUNK_SAMPLES, until - 1, since
        if not self._path.exists():
            return []
        return await self._run(lambda: sorted(map(Span._make, self._db.execute(query, arguments))))

    async def load(self, epoch: str, spans: Sequence[Span]) -> list[bytes | None]:
        def load(span: Span) -> bytes | None:
            found = self._db.execute("SELECT body FROM chunks WHERE position = ? AND epoch = ?", (span.position, epoch))
            return next(iter(found.fetchall()), [None])[0]

        return await self._run(lambda: list(map(load, spans)))

    async def delete(self, epoch: str) -> None:
        removed = False
        while self._path.exists() and await self._run(self._remove, "WHERE epoch = ?", (epoch,), self._step):
            removed = True
        # Free pages and the write-ahead log would still hold the samples.
        while removed and await self._run(self._shrink):
            pass
        if removed:
            await self._run(lambda: self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    async def close(self) -> None:
        await self._run(self._close)
        self._thread.shutdown()
