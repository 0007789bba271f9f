"""Opening a SQLite file: making it, refusing one that must not be touched, and bringing an old one up to date.

A file's `user_version` is its format: how many of its migrations, which are SQL scripts, it has had.
"""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from thetahat.service.sessions.serialization import newer_format
from thetahat.service.stores.base import StoreError

PAGE_BYTES = 16384
_RESTORE = "Restore the folder from a backup, or delete the file to start without what it held"


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def wal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)


def new_file(path: Path) -> Path:
    """An empty file beside `path`, which takes its place once it is whole."""
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    return partial


def create(partial: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    connection = sqlite3.connect(partial, isolation_level=None)
    connection.executescript(f"PRAGMA page_size={PAGE_BYTES}; PRAGMA auto_vacuum=INCREMENTAL")
    migrate(connection, migrations)
    return connection


def migrate(connection: sqlite3.Connection, migrations: Sequence[str]) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    for number, script in enumerate(migrations[found:], found + 1):
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={number}; COMMIT")


def check_whole(path: Path) -> None:
    """SQLite would take an empty file for a new one, and say of a short one only that it is malformed."""
    has_wal = wal_of(path).exists() and wal_of(path).stat().st_size > 0
    if not path.exists():
        if has_wal:
            raise StoreError(f"{path} is missing, though {wal_of(path).name} shows that it was in use. {_RESTORE}")
        return
    if not (size := path.stat().st_size):
        raise StoreError(f"{path} is empty, which no server leaves it. {_RESTORE}")
    with path.open("rb") as file:
        header = file.read(100)
    expected = int.from_bytes(header[16:18]) * int.from_bytes(header[28:32])
    # Pages at the end may still be in the write-ahead log, but part of a page never is.
    if size < 100 or (header.startswith(b"SQLite") and size < expected and (size % 4096 or not has_wal)):
        raise StoreError(f"{path} is cut short, at {size:,} bytes. Was a copy broken off? {_RESTORE}")


def connect(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Makes the file if there is none. One of an earlier format is left so until `migrate`."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name("creation.lock")):  # a server and a command may both want the first token
            if not path.exists():
                create(partial := new_file(path), migrations).close()
                os.replace(partial, path)
    # A cached statement keeps a copy of all that it last wrote. One is enough for a run of appends.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=1)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > len(migrations):
            raise StoreError(str(newer_format(str(path), found, len(migrations))))
        if not found:
            raise StoreError(f"{path} holds nothing of thetahat's. {_RESTORE}")
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
    except StoreError:
        close_untouched(connection, path)
        raise
    except BaseException:
        connection.close()
        raise
    return connection


def close_untouched(connection: sqlite3.Connection, path: Path) -> None:
    """The last connection to close moves the write-ahead log into the file, unless it can only read."""
    if wal_of(path).exists() and wal_of(path).stat().st_size:
        with closing(read_only(path)) as last, closing(connection):
            last.execute("PRAGMA user_version")
    connection.close()
