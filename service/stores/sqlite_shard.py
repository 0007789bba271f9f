"""sessions.db in the hands of its server: one connection, on one thread.

Every session's acknowledgements wait for that thread, so all else is done in steps of about a megabyte.
"""

import asyncio
import contextlib
import logging
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from thetahat.service.stores import sqlite_files, sqlite_schema
from thetahat.service.stores.base import KEPT_APART, Document, StoreError
from thetahat.service.stores.sqlite_samples import SqliteSamples

logger = logging.getLogger(__name__)
T = TypeVar("T")
ROWS_AT_ONCE = 256
STEP_BYTES = 1 << 20
STEP_PAGES = STEP_BYTES // sqlite_files.PAGE_BYTES
# Deleting writes before it frees anything, so this much of the disk is held back for it.
RESERVE_FILE, RESERVE_BYTES = "reserve", 4 << 20
# Commits wait for a checkpoint, so each is kept to 2 MB.
WRITING = """
    PRAGMA journal_mode=WAL; PRAGMA journal_size_limit=33554432; PRAGMA wal_autocheckpoint=128; PRAGMA secure_delete=ON
"""


class SqliteShard:
    def __init__(self, path: Path) -> None:
        self._path, self._reserve = path, path.with_name(RESERVE_FILE)
        self.samples = SqliteSamples(path.parent)
        self._thread = ThreadPoolExecutor(1, "store")
        self._db: sqlite3.Connection
        self._is_open = self._has_written = False
        self._position = self._lowest_rowid = 0
        # The rows that hold the pieces of long documents, by session and name.
        self._pieces: dict[tuple[str, str], list[str]] = defaultdict(list)

    async def _run(self, work: Callable[[], T], *, writes: bool = False) -> T:
        def attempt() -> T:
            if not self._is_open:
                self._connect()
            if writes and not self._has_written:
                self._begin_writing()
            return work()

        def run() -> T:
            try:
                return attempt()
            except sqlite3.Error as error:
                if not sqlite_files.is_damage(error):
                    raise
            if self._is_open:
                self._db.close()
            self._is_open = self._has_written = False
            sqlite_schema.repair(self._path, self._position)
            return attempt()

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except StoreError:
            raise
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._path.name}: {error}") from error

    def _connect(self) -> None:
        sqlite_files.check_whole(self._path)
        self._db, self._is_open = sqlite_files.connect(self._path, sqlite_schema.MIGRATIONS), True

    async def open(self) -> None:
        def read() -> None:
            # Not all damage is an error to a query: it may just not find a session.
            if not sqlite_schema.is_sound(self._db):
                self._db.close()
                self._is_open = False
                sqlite_schema.repair(self._path, 0)
                self._connect()
            for session, row in self._db.execute("SELECT session, name FROM documents WHERE name LIKE '%/%'"):
                self._pieces[session, row.partition("/")[0]].append(row)

        await self._run(read)

    def _begin_writing(self) -> None:
        """The file stays as it was found until its reader has seen that it may go on."""
        db = self._db
        db.executescript(WRITING)
        if db.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            try:
                db.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            except sqlite3.OperationalError as error:
                logger.warning("Deleting will not shrink the file until a later start", extra={"error": str(error)})
        sqlite_files.migrate(db, sqlite_schema.MIGRATIONS)
        (self._lowest_rowid,) = db.execute("SELECT min(0, ifnull(min(rowid), 0)) FROM documents").fetchone()
        self._keep_reserve()
        self._has_written = True

    def _keep_reserve(self) -> None:
        if not self._reserve.exists() or self._reserve.stat().st_size < RESERVE_BYTES:
            with contextlib.suppress(OSError):
                self._reserve.write_bytes(bytes(RESERVE_BYTES))

    def _remove(self, statement: str, *arguments: Any) -> int:
        """Leaves the freed pages as they are, which halves the writing. `erase` cuts them off the file."""
        self._db.execute("PRAGMA secure_delete=FAST")
        try:
            return self._db.execute(statement, arguments).rowcount
        finally:
            # A page that is used again while it is still in the cache keeps part of what it held.
            self._db.executescript("PRAGMA secure_delete=ON; PRAGMA shrink_memory")

    async def append(self, record: bytes) -> int:
        def write() -> int:
            self._position = self._db.execute("INSERT INTO log (record) VALUES (?)", (record,)).lastrowid or 0
            return self._position

        return await self._run(write, writes=True)

    async def records(self) -> list[tuple[int, bytes]]:
        records = await self._run(lambda: self._db.execute("SELECT position, record FROM log ORDER BY 1").fetchall())
        self._position = max(self._position, records[-1][0] if records else 0)
        return records

    async def trim(self, position: int) -> None:
        def trim_some() -> int:
            query = "SELECT position, length(record) FROM log WHERE position <= ? ORDER BY 1 LIMIT 32"
            last = size = 0
            for last, length in self._db.execute(query, (position,)).fetchall():  # noqa: B007
                if (size := size + length) > 8 * STEP_BYTES:
                    break
            return last and self._remove("DELETE FROM log WHERE position <= ?", last)

        while await self._run(trim_some, writes=True):
            pass

    async def save(self, documents: Sequence[Document]) -> None:
        for batch in _batches(list({document[:2]: document for document in documents}.values())):
            rows: list[tuple[str, str, Any]] = list(batch)
            session, name, body = batch[0]
            write = secrets.token_hex(4)
            if body is not None and len(body) > STEP_BYTES:
                starts = range(0, len(body), STEP_BYTES)
                for number, start in enumerate(starts):
                    self._pieces[session, name].append(row := f"{name}/{write}/{number}")
                    piece = session, row, memoryview(body)[start : start + STEP_BYTES]
                    await self._run(partial(self._write, [piece]), writes=True)
                rows = [(session, name, f"{write}/{len(starts)}")]
            await self._run(partial(self._write, rows), writes=True)
            for session, name, _ in batch:
                await self._drop_pieces(session, name, but=f"{name}/{write}/")

    def _write(self, rows: list[tuple[str, str, Any]]) -> None:
        def execute(statement: str, values: list[tuple[Any, ...]]) -> None:
            # Each statement waits for the GIL several times, and commits of the log wait behind it. So there are few.
            if values:
                marks = ",".join([f"({','.join('?' * len(values[0]))})"] * len(values))
                self._db.execute(statement.format(marks), [value for row in values for value in row])

        kept = [(self._rowid(row[1]), *row) for row in rows if row[2] is not None]
        dropped = [row[:2] for row in rows if row[2] is None]
        with self._db:
            self._db.execute("BEGIN")
            execute("DELETE FROM documents WHERE (session, name) IN (SELECT * FROM (VALUES {}))", dropped)
            execute("REPLACE INTO documents (rowid, session, name, body) VALUES {}", kept)

    def _rowid(self, name: str) -> int | None:
        if not name.startswith(KEPT_APART):
            return None
        self._lowest_rowid -= 1
        return self._lowest_rowid

    async def _drop_pieces(self, session: str, name: str, but: str = "/") -> None:
        for row in [row for row in self._pieces.get((session, name), ()) if not row.startswith(but)]:
            statement = "DELETE FROM documents WHERE session = ? AND name = ?"
            await self._run(partial(self._remove, statement, session, row), writes=True)
            self._pieces[session, name].remove(row)
        if not self._pieces.get((session, name)):
            self._pieces.pop((session, name), None)

    async def _fetch(self, query: str, *arguments: Any) -> list[Any]:
        return await self._run(lambda: self._db.execute(query, arguments).fetchall())

    async def _joined(self, session: str, name: str, body: bytes | str | None) -> bytes | None:
        if not isinstance(body, str):
            return body
        (write, _, count), pieces = body.partition("/"), []
        for number in range(int(count) if count.isdigit() else 0):
            query = "SELECT body FROM documents WHERE session = ? AND name = ?"
            pieces += [piece for (piece,) in await self._fetch(query, session, f"{name}/{write}/{number}")]
        return await asyncio.to_thread(b"".join, pieces)

    async def load(self, session: str, names: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT name, body FROM documents WHERE session = ? AND name IN ({','.join('?' * len(names))})"
        found = dict(await self._fetch(query, session, *names))
        return [await self._joined(session, name, found.get(name)) for name in names]

    async def scan(self, name: str) -> dict[str, bytes]:
        query = "SELECT rowid, session, body FROM documents WHERE name = ? AND rowid > ? ORDER BY 1 LIMIT ?"
        found, after = {}, -(2**63)
        while rows := await self._fetch(query, name, after, ROWS_AT_ONCE):
            after = rows[-1][0]
            for _, session, body in rows:
                found[session] = await self._joined(session, name, body) or b""
        return found

    async def names(self, session: str) -> list[str]:
        query = "SELECT name FROM documents WHERE session = ? AND name NOT LIKE '%/%' ORDER BY 1"
        return [name for (name,) in await self._fetch(query, session)]

    async def delete(self, session: str) -> None:
        delete = partial(self._remove, "DELETE FROM documents WHERE session = ?", session)
        await self._run(partial(self._even_if_full, delete), writes=True)
        for key in [key for key in self._pieces if key[0] == session]:
            del self._pieces[key]

    def _even_if_full(self, work: Callable[[], int]) -> int:
        try:
            return work()
        except sqlite3.OperationalError:
            # All at a stretch, or the log would take the room first.
            self._reserve.unlink(missing_ok=True)
            with contextlib.suppress(sqlite3.OperationalError):
                self._empty_wal()
            result = work()
            with contextlib.suppress(sqlite3.OperationalError):
                while self._shrink():
                    self._empty_wal()
            self._keep_reserve()
            return result

    def _shrink(self) -> int:
        (free,) = self._db.execute("PRAGMA freelist_count").fetchone()
        self._db.executescript(f"PRAGMA incremental_vacuum({STEP_PAGES})")
        return free - self._db.execute("PRAGMA freelist_count").fetchone()[0]

    def _empty_wal(self) -> bool:
        """False while a backup reads it."""
        self._db.execute("PRAGMA busy_timeout=0")
        return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    async def erase(self) -> bool:
        while await self._run(partial(self._even_if_full, self._shrink), writes=True):
            pass
        emptied = await self._run(partial(self._even_if_full, self._empty_wal))
        await self._run(self._keep_reserve)
        return bool(emptied)

    async def close(self) -> None:
        await self.samples.close()

        def close() -> None:
            if self._has_written:
                self._db.close()
            elif self._is_open:
                sqlite_files.close_untouched(self._db, self._path)

        await asyncio.get_running_loop().run_in_executor(self._thread, close)
        self._thread.shutdown()


def _batches(documents: list[Document]) -> Iterator[list[Document]]:
    """A document that is longer than a step comes alone."""
    batch, size = list[Document](), 0
    for document in documents:
        if batch and (size + len(document.body or b"") > STEP_BYTES or len(batch) == ROWS_AT_ONCE):
            yield batch
            batch, size = [], 0
        batch.append(document)
        size += len(document.body or b"")
    if batch:
        yield batch
