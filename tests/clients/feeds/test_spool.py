"""spools/ holds a spool of each released format, as a killed feed left it. They are added to, and never rewritten."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.logs import lag
from thetahat.clients.feeds import spool
from thetahat.clients.feeds.spool import Spool

TABLE = lag(400, start=1.8e9)


def released(path):
    """Session van has had the table's first 250 rows and waits for the rest. Session bus waits for the first 300."""
    for ending in ("", "-wal"):
        shutil.copy(Path(__file__).parent / "spools" / f"format1.sqlite{ending}", f"{path}{ending}")
    return path


def opened(path):
    return closing(Spool(path, ["u", "y"], 1 << 30))


@pytest.mark.parametrize("later", [(), (("ALTER TABLE records ADD COLUMN note TEXT DEFAULT ''",),)])
def test_a_spool_of_an_earlier_format_opens_whole(tmp_path, monkeypatch, later):
    monkeypatch.setattr(spool, "MIGRATIONS", spool.MIGRATIONS + later)
    path = released(tmp_path / "abc.sqlite")
    for _ in range(2):
        with opened(path) as old:
            van = [record.batch for record in old.after(0, 0) if record.session == "van"]
            assert_array_equal(np.hstack([[batch.t, *batch.columns] for batch in van]).T, TABLE[250:])
            assert (old.identity, old.broker_session()) == ("9acf00b54902", ("thetahatabc", True))
            assert old.known([b"first", b"second", b"third"]) == {b"first", b"second"}
            assert old.progress("van")


def test_a_migration_that_fails_leaves_the_old_format(tmp_path, monkeypatch):
    path = released(tmp_path / "abc.sqlite")
    with monkeypatch.context() as patch:
        patch.setattr(spool, "MIGRATIONS", (*spool.MIGRATIONS, ("DELETE FROM records", "no such statement")))
        with pytest.raises(OSError, match="failed"):
            opened(path)
    with opened(path) as old:
        assert len(old.after(0, 0)) == 3


def test_a_spool_from_the_future_is_refused_untouched(tmp_path):
    path = released(tmp_path / "abc.sqlite")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {len(spool.MIGRATIONS) + 1}")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="newer version of thetahat"):
        opened(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_spool_that_is_cut_short_is_named_with_what_to_do(tmp_path):
    with opened(path := released(tmp_path / "abc.sqlite")):
        pass
    path.write_bytes(path.read_bytes()[:10_000])
    with pytest.raises(OSError, match=r"abc\.sqlite is damaged or cut short\. Move it away"):
        opened(path)
