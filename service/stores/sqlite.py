"""The store of one machine: a folder with three SQLite files.

`sessions.db` is in WAL mode and has one writing connection, behind a lock on the folder, because two can corrupt it
before SQLite 3.51.3. Tokens are changed by other processes while the server runs, so they have a file of their own.
"""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from thetahat.service.sessions.serialization import deserialize, serialize
from thetahat.service.sessions.stored import LISTING, Listing, Record
from thetahat.service.settings import WEBHOOK_SECRET_FILE
from thetahat.service.stores import sqlite_files
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.sqlite_samples import SAMPLES_FILE
from thetahat.service.stores.sqlite_shard import SqliteShard

SESSIONS_FILE, TOKENS_FILE = "sessions.db", "tokens.db"
TOKENS_MIGRATIONS = ["CREATE TABLE tokens (id TEXT PRIMARY KEY, record BLOB NOT NULL)"]


class SqliteTokens:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def _execute(self, statement: str, *arguments: object) -> dict[str, bytes]:
        def execute() -> dict[str, bytes]:
            with closing(sqlite_files.connect(self._path, TOKENS_MIGRATIONS)) as connection:
                sqlite_files.migrate(connection, TOKENS_MIGRATIONS)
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
    if (folder / WEBHOOK_SECRET_FILE).exists():
        shutil.copy(folder / WEBHOOK_SECRET_FILE, target)
    # The samples come last, so that they hold all that the snapshots count on.
    for name in (TOKENS_FILE, SESSIONS_FILE, SAMPLES_FILE):
        if not (folder / name).exists():
            continue
        partial = sqlite_files.new_file(target / name)
        try:
            with closing(sqlite_files.read_only(folder / name)) as source:
                source.execute("VACUUM INTO ?", (str(partial),))  # which leaves the free pages behind
            if name == SESSIONS_FILE:
                _drop_deleted(partial)
        except sqlite3.Error as error:
            raise StoreError(f"Could not copy {folder / name} to {target}: {error}") from error
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, target / name)


def _drop_deleted(path: Path) -> None:
    """The log holds the last samples of a session for a moment after it was deleted."""
    with closing(sqlite3.connect(path)) as db, db, suppress(ValueError):  # what cannot be read is copied as it is
        db.execute("PRAGMA secure_delete=ON")
        listings = db.execute("SELECT body FROM documents WHERE name = ?", (LISTING,))
        epochs = {deserialize(body, Listing).epoch for (body,) in listings}
        for (position,) in db.execute("SELECT position FROM log").fetchall():
            (body,) = db.execute("SELECT record FROM log WHERE position = ?", (position,)).fetchone()
            entries = list((record := deserialize(body, Record)).entries)
            if len(kept := [entry for entry in entries if entry.epoch in epochs]) < len(entries):
                db.execute("REPLACE INTO log VALUES (?, ?)", (position, serialize(Record(record.time, kept))))
