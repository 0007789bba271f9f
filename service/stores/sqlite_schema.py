"""What sessions.db holds, in each of its formats, and how it is made anew from what is left of a damaged one."""

import contextlib
import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from thetahat.service.stores import sqlite_files
from thetahat.service.stores.base import KEPT_APART, StoreError
from thetahat.service.stores.sqlite_files import PAGE_BYTES
from thetahat.service.stores.sqlite_salvage import Pages

logger = logging.getLogger(__name__)
MIGRATIONS = [
    """
    CREATE TABLE log (position INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB NOT NULL);
    CREATE TABLE documents (session TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (session, name));
    CREATE INDEX documents_by_name ON documents (name)
    """,
    # Rows lie in the order of their rowids. Row 0 fills a page, so no page holds rows from both sides of it.
    # From this format on, a long body is cut into rows named `name/write/number`, and its own row holds `write/count`.
    f"""
    INSERT INTO documents (rowid, session, name, body) VALUES (0, '', 'spacer', zeroblob({PAGE_BYTES - 50}));
    UPDATE documents SET rowid = -rowid WHERE name = '{KEPT_APART}'
    """,
]


def is_sound(db: sqlite3.Connection) -> bool:
    try:
        return db.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
    except sqlite3.Error as error:
        if sqlite_files.is_damage(error):
            return False
        raise


def repair(path: Path, position: int) -> None:
    """No connection may be open. `position` is the highest that the log is known to have given out."""
    if sqlite_files.wal_of(path).exists() and sqlite_files.wal_of(path).stat().st_size:
        raise StoreError(f"{path} is damaged, and cannot be repaired while its write-ahead log is in use")
    partial = sqlite_files.new_file(path)
    try:
        if not _copy_trees(path, partial):
            _copy_pages(path, sqlite_files.new_file(path), position)
        kept = path.with_name(f"{path.name}.damaged")
        kept.unlink(missing_ok=True)
        os.link(path, kept)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    logger.error(f"{path.name} was damaged, and is made anew from all that could be read. The old file is {kept}")


def _copy_trees(path: Path, partial: Path) -> bool:
    """Enough where only the list of free pages is damaged, without which old pages would pass for live ones."""
    with contextlib.suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as damaged:
        damaged.execute("VACUUM INTO ?", (str(partial),))
        with closing(sqlite3.connect(partial)) as copy:
            # The copy is not synced by itself.
            copy.execute(f"PRAGMA user_version={copy.execute('PRAGMA user_version').fetchone()[0]}")
            return is_sound(copy)
    return False


def _copy_pages(path: Path, partial: Path, position: int) -> None:
    keys, found = set(), False
    with path.open("rb") as file, closing(sqlite_files.create(partial, MIGRATIONS)) as db, db:
        db.execute("BEGIN")
        for rowid, values in Pages(file, PAGE_BYTES).cells():
            match values:
                case [None, bytes(record)] if rowid:
                    db.execute("REPLACE INTO log VALUES (?, ?)", (rowid, record))
                case [str(session), str(name), body] if (session + name).isprintable():
                    found = True
                    if rowid is None:
                        keys.add((session, name))
                    elif rowid and body is not None:
                        side = -1 if name.startswith(KEPT_APART) else 1
                        db.execute(_KEEP_NEWEST, (side * abs(rowid), session, name, body))
        if not found:
            raise StoreError(f"{path} is not a thetahat store, or nothing is left of it. Restore it from a backup")
        # A document whose row is lost is still named in the index. Left empty, it counts as damaged, and not as absent.
        db.executemany("INSERT OR IGNORE INTO documents VALUES (?, ?, x'')", keys)
        db.execute("INSERT OR IGNORE INTO log VALUES (?, x'')", (position + 1,))
        db.execute("DELETE FROM log WHERE position = ? AND record = x''", (position + 1,))


_KEEP_NEWEST = """
    INSERT OR IGNORE INTO documents (rowid, session, name, body) VALUES (?, ?, ?, ?) ON CONFLICT (session, name)
    DO UPDATE SET rowid = excluded.rowid, body = excluded.body WHERE abs(excluded.rowid) > abs(documents.rowid)
"""
