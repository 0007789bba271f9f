"""What is on the disk: a damaged page costs no session, and a deleted session leaves nothing."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.servers import Server, wait_until
from tests.service import heavy
from tests.service.endurance import QUICK_SPEC
from tests.service.support import as_json, drive, reference
from thetahat.clients import Client, ServiceError
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.stores import sqlite_shard
from thetahat.service.stores.sqlite import SqliteStore, back_up
from thetahat.service.stores.sqlite_files import PAGE_BYTES

U, Y = drive(900)
SMALL = QUICK_SPEC | {"model": {"kind": "regression"}}
SPECS = {"small": SMALL, "logged": SMALL, "overflowing": SMALL | {"tags": {f"{k}": "x" * 200 for k in range(64)}}}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("sessions.db*"))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """The bytes of a small sessions.db with samples in its log, and with free pages that a session once had."""
    folder = tmp_path_factory.mktemp("whole")
    with running(Settings(port=0, data_dir=folder)) as url, Client(url) as client:
        for name, spec in SPECS.items():
            client.create(name, spec)
            client.post_samples(name, U[:200], Y[:200])

    async def feed_and_crash():
        settings = Settings(data_dir=folder, keep_samples_gb=0)
        await (node := Node(SqliteStore(folder), settings)).start()
        await node.call("samples", "logged", body=json.dumps({"u": U[200:].tolist(), "y": Y[200:].tolist()}).encode())
        await node.call("create", "deleted", spec=json.dumps(SMALL).encode())
        await node.call("delete", "deleted")
        await node.local.pop(0).stop(drain=False)
        await node.stop()

    asyncio.run(feed_and_crash())
    return (folder / "sessions.db").read_bytes()


async def thetas_and_further_use(folder):
    node = Node(SqliteStore(folder), Settings(data_dir=folder, keep_samples_gb=0))
    await node.start()
    try:
        assert sorted(node.local[0].catalog.listings) == sorted(SPECS)
        thetas = {name: json.loads(await node.call("report", name, name="estimate")) for name in SPECS}
        await node.call("delete", "small")
        assert (await node.call("create", "small", spec=json.dumps(SMALL).encode()))[0]
        for _ in range(2):
            await node.local[0].snapshotter.sweep(share=1.0)
        assert node.problem is None
        return thetas
    finally:
        await node.stop()


@pytest.mark.parametrize("block", [PAGE_BYTES, 4096], ids=["pages", "blocks of the disk"])
def test_zeroing_any_page_loses_no_session(database, tmp_path, caplog, monkeypatch, block):
    monkeypatch.setattr(sqlite_shard, "RESERVE_BYTES", 0)
    fed = {name: as_json(reference(U[:200], Y[:200], spec)[0].estimate()) for name, spec in SPECS.items()}
    logged, lost_log = as_json(reference(U, Y, SMALL)[0].estimate()), 0
    rows = np.c_[U, Y][200:]
    for start in range(0, len(database), block):
        around = database[start - start % PAGE_BYTES :][:PAGE_BYTES]
        # In the further pages of a long value, which start with a zero, all blocks are alike. Every fifth is tried.
        if not any(database[start : start + block]) or (block < PAGE_BYTES and not around[0] and start // block % 5):
            continue
        (folder := tmp_path / str(start)).mkdir()
        (folder / "sessions.db").write_bytes(database[:start] + bytes(block) + database[start + block :])
        caplog.clear()
        thetas = asyncio.run(thetas_and_further_use(folder))
        if thetas != fed | {"logged": logged}:
            assert thetas == fed, start
            # Only if this page held the log's record, whose cell header may lie in the block before its samples.
            assert any(row.tobytes() in around for row in rows), start
            assert "damaged" in caplog.text or "lost" in caplog.text
            lost_log += 1
        shutil.rmtree(folder)
    assert 0 < lost_log <= (2 * rows.nbytes + PAGE_BYTES) // block + 1


def test_a_page_that_is_damaged_while_the_server_runs_is_repaired_and_logged(tmp_path, caplog):
    settings = Settings(port=0, data_dir=tmp_path, snapshot_seconds=0.02, idle_seconds=0)
    spec, (u, y), node = heavy.wide_spec(60, 1), heavy.wide_samples(100, 60, 1), Node(SqliteStore(tmp_path), settings)
    with running(settings, node) as url, Client(url) as client:
        client.create("car", spec)
        client.post_samples("car", u[:50], y[:50])
        wait_until(lambda: not node.local[0].catalog.loaded)
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
            wait_until(lambda: not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            (body,) = db.execute("SELECT body FROM documents WHERE name = 'snapshot-0'").fetchone()
            pages = db.execute(
                "SELECT pageno FROM dbstat WHERE name = 'documents' AND pagetype = 'overflow'"
            ).fetchall()
        content = (tmp_path / "sessions.db").read_bytes()
        starts = [(number - 1) * PAGE_BYTES for (number,) in pages]
        with (tmp_path / "sessions.db").open("rb+") as file:
            for start in (start for start in starts if content[start + 4 : start + PAGE_BYTES] in body):
                file.seek(start)
                file.write(bytes(4096))
                break
        client.post_samples("car", u[50:], y[50:])
        assert client.theta("car") == as_json(reference(u, y, spec)[0].estimate())
        wait_until(lambda: not node.local[0].catalog.loaded)
        assert client.ready()
        client.delete("car")
        assert client.create("car", spec)["samples"] == 0
    assert "was damaged" in caplog.text


def test_a_deleted_session_leaves_nothing_in_the_folder_or_a_backup_and_its_room_is_given_back(tmp_path):
    marker, reading = os.urandom(8).hex(), 0.123456789012345

    def traces(folder):
        contents = [path.read_bytes() for path in folder.iterdir() if path.is_file()]
        return sum(text in content for content in contents for text in (marker.encode(), np.float64(reading).tobytes()))

    with Server(tmp_path) as server, Client(server.url) as client:
        client.create("stays", QUICK_SPEC)
        client.create(marker, heavy.wide_spec(300, 1) | {"tags": {"owner": marker}})
        for _ in range(3):
            client.post_samples("stays", U[:100], Y[:100])
            client.post_samples(marker, np.full((100, 300), reading), np.ones((100, 1)), cursor=marker)
            client.checkpoint(marker)
        client.post_samples(marker, np.full((1, 300), reading), np.ones((1, 1)), cursor=marker)
        assert traces(server.data_dir)
        assert size_of(server.data_dir) > 20 << 20
        client.delete(marker)
        back_up(server.data_dir, tmp_path / "backup")
        assert not traces(tmp_path / "backup")
        wait_until(lambda: not traces(server.data_dir) and size_of(server.data_dir) < 1 << 20, seconds=25, every=0.1)
        assert client.session("stays")["samples"] == 300


class ServerOnSmallDisk(Server):
    """Its folder is a file system of 40 MB that only it can see."""

    def launch(self, arguments, log):
        self.data_dir.mkdir()
        script = 'mount -t tmpfs -o size=40m none "$0" && exec "$@"'
        program = [sys.executable, "-m", "thetahat.clients.cli", *arguments]
        return subprocess.Popen([*UNSHARE, "sh", "-c", script, self.data_dir, *program], stdout=log, stderr=log)


UNSHARE = ["unshare", "--map-root-user", "--mount"]


def test_deleting_frees_a_full_disk(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's user namespaces, for a small disk of its own")
    with ServerOnSmallDisk(tmp_path, snapshot_seconds=0.2) as server, Client(server.url) as client:
        stream = client.stream("car", QUICK_SPEC)
        with pytest.raises(ServiceError, match="full"):
            [client.create(f"filler-{k}", heavy.wide_spec(150, 1)) for k in range(100)]
        stream.send(*drive(100_000))
        wait_until(lambda: not client.ready())
        for k in range(5):
            client.delete(f"filler-{k}")
        stream.close(30)
        wait_until(client.ready)
        assert client.session("car")["acked"] == 100_000
