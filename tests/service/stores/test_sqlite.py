import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.service.stores.conformance import StoreConformance
from tests.service.stores.memory import MemoryStore
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.sqlite import SqliteStore


class TestSqlite(StoreConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        async def opened():
            return SqliteStore(tmp_path / "data")

        return opened

    def test_commits_would_survive_a_power_cut(self, lives):
        async def check(shard, _):
            await shard.append(b"x")
            settings = [shard._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")]
            assert settings == ["wal", 2]  # 2 is FULL. Killing a process cannot tell it from NORMAL

        lives(check)

    def test_only_the_owner_can_read_the_files(self, lives, tmp_path):
        async def check(shard, store):
            await shard.append(b"x")
            await store.tokens.save("a", b"x")
            assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data").glob("*.db*")} == {0}

        lives(check)

    def test_a_folder_of_another_format_is_refused_untouched(self, lives, tmp_path):
        path = tmp_path / "data" / "sessions.db"
        path.parent.mkdir()
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version=99")
        before = path.read_bytes()
        with pytest.raises(StoreError, match="format 99"):
            lives(lambda *_: asyncio.sleep(0))
        assert path.read_bytes() == before


class TestTheStoreThatOtherTestsUse(StoreConformance):
    @pytest.fixture
    def open_store(self):
        store = MemoryStore()

        async def opened():
            return store.again()

        return opened
