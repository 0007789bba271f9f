"""The store of one machine: a folder with two SQLite files.

`sessions.db` is in WAL mode and has one writing connection, behind a lock on the folder, because two can corrupt it
before SQLite 3.51.3. Tokens are changed by other processes while the server runs, so they have a file of their own.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from thetahat.service.stores.base import Document, StoreError

T = TypeVar("T")
FORMAT = 1
ROWS_AT_ONCE = 256
SESSIONS_FILE, TOKENS_FILE = "sessions.db", "tokens.db"
SESSIONS_SCHEMA = """
    CREATE TABLE log (position INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB NOT NULL);
    CREATE TABLE documents (session TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (session, name));
    CREATE INDEX documents_by_name ON documents (name);
"""
TOKENS_SCHEMA = "CREATE TABLE IF NOT EXISTS tokens (id TEXT PRIMARY KEY, record BLOB NOT NULL);"


def _connect(path: Path, schema: str, *pragmas: str) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    # A cached statement keeps a copy of all that it last wrote. One is enough for a run of appends.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=1)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise StoreError(f"{path} has format {found}, and this version of thetahat reads format {FORMAT}")
        for pragma in (*pragmas, "synchronous=FULL"):
            connection.execute(f"PRAGMA {pragma}")
        if found == 0:
            connection.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version={FORMAT}; COMMIT;")
    except BaseException:
        connection.close()
        raise
    return connection


class SqliteShard:
    """All work is done on one thread, off the event loop."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "store")
        self._db: sqlite3.Connection

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise StoreError(f"{self._path.name}: {error}") from error

    async def open(self) -> None:
        pragmas: tuple[str, ...] = (
            "page_size=16384",
            "journal_mode=WAL",
            "journal_size_limit=33554432",
            "fullfsync=ON",
        )
        # Commits wait for a checkpoint, so each is kept to 2 MB.
        pragmas += ("wal_autocheckpoint=128", "secure_delete=FAST")
        self._db = await self._run(lambda: _connect(self._path, SESSIONS_SCHEMA, *pragmas))

    async def append(self, record: bytes) -> int:
        return await self._run(
            lambda: self._db.execute("INSERT INTO log (record) VALUES (?)", (record,)).lastrowid or 0
        )

    async def records(self) -> list[tuple[int, bytes]]:
        return await self._run(lambda: self._db.execute("SELECT position, record FROM log ORDER BY 1").fetchall())

    async def trim(self, position: int) -> None:
        # A little at a time, so that appends do not wait long.
        statement = (
            "DELETE FROM log WHERE position IN (SELECT position FROM log WHERE position <= ? ORDER BY 1 LIMIT 32)"
        )
        while await self._run(lambda: self._db.execute(statement, (position,)).rowcount):
            pass

    async def save(self, documents: Sequence[Document]) -> None:
        last = {document[:2]: document for document in documents}.values()
        kept = [value for document in last if document.body is not None for value in document]
        dropped = [value for document in last if document.body is None for value in document[:2]]

        def execute(statement: str, values: list[Any], width: int) -> None:
            # Each statement waits for the GIL several times, and commits of the log wait behind it. So there are few.
            for start in range(0, len(values), width * ROWS_AT_ONCE):
                some = values[start : start + width * ROWS_AT_ONCE]
                self._db.execute(
                    statement.format(",".join([f"({','.join('?' * width)})"] * (len(some) // width))), some
                )

        def write() -> None:
            with self._db:
                self._db.execute("BEGIN")
                execute("DELETE FROM documents WHERE (session, name) IN (SELECT * FROM (VALUES {}))", dropped, 2)
                execute("REPLACE INTO documents VALUES {}", kept, 3)

        await self._run(write)

    async def load(self, session: str, names: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT name, body FROM documents WHERE session = ? AND name IN ({','.join('?' * len(names))})"
        found = await self._run(lambda: dict(self._db.execute(query, (session, *names))))
        return [found.get(name) for name in names]

    async def scan(self, name: str) -> dict[str, bytes]:
        return await self._run(
            lambda: dict(self._db.execute("SELECT session, body FROM documents WHERE name = ?", (name,)))
        )

    async def names(self, session: str) -> list[str]:
        query = "SELECT name FROM documents WHERE session = ? ORDER BY 1"
        return await self._run(lambda: [name for (name,) in self._db.execute(query, (session,))])

    async def delete(self, session: str) -> None:
        await self._run(lambda: self._db.execute("DELETE FROM documents WHERE session = ?", (session,)).rowcount)

    async def close(self) -> None:
        if hasattr(self, "_db"):
            await self._run(self._db.close)
        self._thread.shutdown()


class SqliteTokens:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def _execute(self, statement: str, *arguments: object) -> dict[str, bytes]:
        def execute() -> dict[str, bytes]:
            with closing(_connect(self._path, TOKENS_SCHEMA)) as connection:
                return dict(connection.execute(statement, arguments))

        try:
            return await asyncio.to_thread(execute)
        except sqlite3.Error as error:
            raise StoreError(f"{self._path.name}: {error}") from error

    async def scan(self) -> dict[str, bytes]:
        return await self._execute("SELECT id, record FROM tokens") if self._path.exists() else {}

    async def save(self, token_id: str, record: bytes | None) -> None:
        if record is None:
            await self._execute("DELETE FROM tokens WHERE id = ?", token_id)
        else:
            await self._execute("REPLACE INTO tokens VALUES (?, ?)", token_id, record)


class SqliteStore:
    shards = 1

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokens = SqliteTokens(folder / TOKENS_FILE)
        self._lock = FileLock(folder / "lock", thread_local=False)
        self._shard: SqliteShard | None = None

    async def claim(self, shard: int) -> SqliteShard:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise StoreError(f"Another thetahat server is using {self.folder}. Stop it, or set --data-dir") from None
        self._shard = SqliteShard(self.folder / SESSIONS_FILE)
        await self._shard.open()
        return self._shard

    async def close(self) -> None:
        if self._shard is not None:
            await self._shard.close()
            self._shard = None
        self._lock.release(force=True)


def back_up(folder: Path, target: Path) -> None:
    """Copies a store as it stood at one moment into a new folder, whether or not a server is using it."""
    if not (folder / SESSIONS_FILE).exists():
        raise StoreError(f"{folder} holds no thetahat store. Name the server's folder with --data-dir")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise StoreError(f"{target} is in the way. Name a new or empty folder")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (TOKENS_FILE, SESSIONS_FILE):
        if not (folder / name).exists():
            continue
        partial = target / f"{name}.partial"
        partial.touch(mode=0o600)
        try:
            source = sqlite3.connect(f"{(folder / name).resolve().as_uri()}?mode=ro", uri=True)
            with closing(source), closing(sqlite3.connect(partial)) as copy:
                source.backup(copy)
        except sqlite3.Error as error:
            raise StoreError(f"Could not copy {folder / name} to {target}: {error}") from error
        os.replace(partial, target / name)
