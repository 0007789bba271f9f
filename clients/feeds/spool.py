"""A queue on disk between a live source and the server, so that the source goes on while the server is away."""

import sqlite3
import struct
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thetahat.clients.reading.source import Batch

#: How many messages back a repeated one is recognised.
REMEMBERED_MESSAGES = 200_000
READ_BYTES = 1 << 21
_RECORD_OVERHEAD = 64
_DAMAGED = (
    "is damaged or cut short. Move it away to start afresh; the readings that were waiting in it are then not sent"
)
_TROUBLES = {
    sqlite3.SQLITE_BUSY: "is in use by another feed",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}
_SHAPE = struct.Struct("<?xxxI")
#: What takes a spool from each format to the next; a new one goes through them all. Steps are only ever added.
MIGRATIONS = (
    (
        "CREATE TABLE IF NOT EXISTS about (identity TEXT, signals TEXT)",
        "CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT, data BLOB)",
        "CREATE INDEX IF NOT EXISTS by_session ON records (session)",
        "CREATE TABLE IF NOT EXISTS progress (session TEXT PRIMARY KEY, state BLOB)",
        "CREATE TABLE IF NOT EXISTS seen (id INTEGER PRIMARY KEY, digest BLOB UNIQUE)",
    ),
    (
        "CREATE TABLE broker (client_id TEXT, subscribed INTEGER)",
        # Format 1 went by the file's name, under which a broker may still hold its messages.
        "INSERT INTO broker SELECT 'thetahat' || :stem, 1 FROM about",
    ),
)


class Record(NamedTuple):
    id: int
    session: str
    batch: Batch


class Spool:
    """One thread puts and another takes. What was put survives a power cut, until it is released."""

    def __init__(self, path: Path, signals: Sequence[str], limit: int, durable: bool = True) -> None:
        self.path = path
        self.limit = limit
        self._changed = threading.Condition()
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = sqlite3.connect(path, check_same_thread=False, timeout=2)
        try:
            self.identity = self._prepare(repr(list(signals)), durable)
        except BaseException:
            self._database.close()
            raise

    def _prepare(self, signals: str, durable: bool) -> str:
        with self._transaction() as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._migrate(durable)
            if not database.execute("SELECT 1 FROM broker").fetchone():
                database.execute("INSERT INTO broker VALUES (?, 0)", (f"thetahat{uuid.uuid4().hex[:14]}",))
            self.size: int = self._bytes("", ())
            about = database.execute("SELECT identity, signals FROM about").fetchone()
            if about and about[1] == signals:
                return str(about[0])
            if self.size:
                raise ValueError(
                    f"{self.path} still holds readings of {about[1]}. Run the feed as before until they are sent, "
                    "or delete that file to drop them."
                )
            identity = uuid.uuid4().hex[:12]
            database.execute("DELETE FROM about")
            database.execute("DELETE FROM progress")
            database.execute("INSERT INTO about VALUES (?, ?)", (identity, signals))
            return identity

    def _migrate(self, durable: bool) -> None:
        """Within one transaction, so that a power cut leaves the old format whole."""
        database = self._database
        found = database.execute("PRAGMA user_version").fetchone()[0]
        if found > len(MIGRATIONS):
            raise ValueError(
                f"{self.path} has format {found}, from a newer version of thetahat, and is left as it is. "
                "Run that version to send what it holds."
            )
        database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {'FULL' if durable else 'OFF'}; PRAGMA fullfsync = ON"
        )
        database.execute("BEGIN IMMEDIATE")
        for statement in chain.from_iterable(MIGRATIONS[found:]):
            database.execute(statement, {"stem": self.path.stem})
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def broker_session(self) -> tuple[str, bool]:
        """This spool's own id with an MQTT broker, and whether it has subscribed under it before."""
        with self._transaction() as database:
            client_id, subscribed = database.execute("SELECT client_id, subscribed FROM broker").fetchone()
        return client_id, bool(subscribed)

    def note_subscription(self) -> None:
        with self._transaction() as database:
            database.execute("UPDATE broker SET subscribed = 1")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._changed:
            try:
                with self._database:
                    yield self._database
            except sqlite3.Error as error:
                trouble = _TROUBLES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, f"failed: {error}")
                raise OSError(f"the spool {self.path} {trouble}.") from None

    def _bytes(self, where: str, values: tuple) -> int:
        query = f"SELECT total(length(data) + {_RECORD_OVERHEAD}) FROM records {where}"
        return int(self._database.execute(query, values).fetchone()[0])

    def has_room(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.size < self.limit, timeout)

    def known(self, digests: Sequence[bytes]) -> set[bytes]:
        with self._transaction() as database:
            query = "SELECT 1 FROM seen WHERE digest = ?"
            return {digest for digest in digests if database.execute(query, (digest,)).fetchone()}

    def put(self, batches: Sequence[tuple[str, Batch]], digests: Sequence[bytes] = ()) -> None:
        records = [(session, _packed(batch)) for session, batch in batches]
        with self._transaction() as database:
            database.executemany("INSERT INTO records (session, data) VALUES (?, ?)", records)
            if digests:
                database.executemany("INSERT OR IGNORE INTO seen (digest) VALUES (?)", ((d,) for d in digests))
                database.execute("DELETE FROM seen WHERE id <= (SELECT max(id) FROM seen) - ?", (REMEMBERED_MESSAGES,))
            self.size += sum(len(data) + _RECORD_OVERHEAD for _, data in records)
            self._changed.notify_all()

    def after(self, last: int, timeout: float) -> list[Record]:
        """The next records, or none if none comes in time."""
        with self._transaction() as database:
            query = "SELECT id, session, data FROM records WHERE id > ? ORDER BY id LIMIT 10000"
            if not database.execute(query, (last,)).fetchone():
                self._changed.wait(timeout)
            rows, size = [], 0
            for row in database.execute(query, (last,)):
                rows.append(row)
                if (size := size + len(row[2])) > READ_BYTES:
                    break
        return [Record(number, session, _unpacked(data)) for number, session, data in rows]

    def sessions(self) -> list[str]:
        with self._transaction() as database:
            return [
                row[0] for row in database.execute("SELECT session FROM records UNION SELECT session FROM progress")
            ]

    def progress(self, session: str) -> bytes | None:
        with self._transaction() as database:
            row = database.execute("SELECT state FROM progress WHERE session = ?", (session,)).fetchone()
        return row[0] if row else None

    def release(self, done: Sequence[tuple[str, int, bytes]]) -> None:
        """Forgets each session's records up to an id, and keeps the state that its reader had after them."""
        with self._transaction() as database:
            for session, last, state in done:
                self.size -= self._bytes("WHERE session = ? AND id <= ?", (session, last))
                database.execute("DELETE FROM records WHERE session = ? AND id <= ?", (session, last))
                database.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", (session, state))
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._database.close()


def _packed(batch: Batch) -> bytes:
    columns = batch.columns if batch.t is None else [batch.t, *batch.columns]
    return _SHAPE.pack(batch.t is not None, len(columns)) + np.array(columns, dtype="<f8").tobytes()


def _unpacked(data: bytes) -> Batch:
    timed, count = _SHAPE.unpack_from(data)
    values = np.frombuffer(data, "<f8", offset=_SHAPE.size)
    columns = list(values.reshape(count, len(values) // count))
    return Batch(columns[0], columns[1:]) if timed else Batch(None, columns)
