"""What a release has stored opens whole in every later one, and what a later one has stored is left alone."""

import asyncio
import json
import sqlite3
import struct
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.nats_servers import NatsServer
from tests.plants import lag
from tests.servers import wait_until
from tests.service.support import SPEC, assert_same_state, drive, reference
from thetahat.clients import Client, ServiceError
from thetahat.kernels import NewerFormatError
from thetahat.kernels import formats as estimator_formats
from thetahat.service.server import running
from thetahat.service.sessions import formats
from thetahat.service.sessions.stored import Record, Snapshot
from thetahat.service.settings import Settings
from thetahat.service.stores import nats
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.sqlite import back_up

HERE = Path(__file__).parent
U, Y = drive(600)


@pytest.fixture(params=sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def release(request, tmp_path):
    """Unpacks into tmp_path what `make` wrote, and gives what that release said of it."""
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def starts_with(now, then):
    """Later releases may add keys to a dict, and later samples add items to a list."""
    if isinstance(then, dict):
        return all(starts_with(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) >= len(then) and all(map(starts_with, now, then))
    return now == then


def assert_whole(client, name, then, *, killed=False, downloaded=False):
    logged = killed and "at_the_kill" in then
    now, session = client.session(name), then["at_the_kill" if logged else "session"]
    for key in ("tags", "model", "samples", "next_seq", "cursor", "cursor_seq", "paused", "created"):
        assert now[key] == session[key], (name, key)
    assert starts_with(client.history(name), then["history"]), name
    assert starts_with(client.events(name)["events"], then["events"]), name
    if logged:  # these samples are learned by today's estimator, so θ̂ may differ
        assert client.trace(name)["y"]["y"][-60:] == lag(0, seconds=20)[1][-60:, 0].tolist()
        # An automatic one comes before it, once the fixture is five minutes old.
        later = client.checkpoints(name)["checkpoints"][len(then["checkpoints"]) :]
        assert [one["reason"] for one in later if one["reason"] != "automatic"] == ["before rollback"]
        client.resume(name)
    else:
        assert client.theta(name)["theta"] == then["theta"], name
    if not downloaded:
        assert now["epoch"] == session["epoch"]
        assert starts_with(client.checkpoints(name)["checkpoints"], then["checkpoints"]), name
        client.rollback(name, 1)
        assert client.theta(name)["theta"] == then["checkpoint_theta"], name
    before, (u, y) = client.theta(name)["theta"], lag(1, seconds=20)
    answer = client.post_samples(name, u, y)
    assert answer["acked"] == now["next_seq"] + len(u)
    assert np.isfinite(answer["yhat"]).all()
    assert client.theta(name)["theta"] != before or max(before) > 1e6, name  # the literal learner has run away


@pytest.mark.parametrize("state", ["stopped", "killed"])
def test_a_released_folder_opens_whole_and_goes_on_learning(release, tmp_path, state):
    settings = Settings(port=0, data_dir=tmp_path / state, require_token=True)
    with running(settings) as url, Client(url, release["token"]) as client:
        assert [one["id"] for one in client.sessions()["sessions"]] == sorted(release["folder"])
        for name, then in release["folder"].items():
            assert_whole(client, name, then, killed=state == "killed")


def test_released_streams_open_whole_and_go_on_learning(release, tmp_path):
    with (
        NatsServer(tmp_path / "nats") as server,
        running(Settings(port=0, nats=server.url)) as url,
        Client(url) as client,
    ):
        wait_until(client.ready)
        for name, then in release["cluster"].items():
            assert_whole(client, name, then, killed=True)


def test_released_downloads_open_whole_and_go_on_learning(release, tmp_path, client):
    for path in (tmp_path / "downloads").iterdir():
        client.upload(path.name, path.read_bytes())
        assert_whole(client, path.name, release["folder"][path.name], downloaded=True)
        client.delete(path.name)


def test_a_data_folder_with_a_token_and_a_reset_in_its_log_opens(tmp_path):
    with zipfile.ZipFile(HERE / "data-folder.zip") as archive:
        archive.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    settings = Settings(port=0, data_dir=tmp_path, require_token=True)
    with running(settings) as url, Client(url, expected["token"]) as client:
        assert [one["id"] for one in client.sessions()["sessions"]] == sorted(expected["sessions"])
        for name, then in expected["sessions"].items():
            now = client.session(name)
            for key in ("epoch", "tags", "next_seq", "cursor", "cursor_seq", "paused"):
                assert now[key] == then["session"][key]
            if name != "physical":  # whose log is replayed by today's estimator
                assert client.theta(name)["theta"] == then["theta"]
            assert client.history(name)["samples"][-1] == now["next_seq"]
            client.rollback(name, client.checkpoints(name)["checkpoints"][0]["id"])
            assert client.post_samples(name, [400.0], [20.0])["acked"] == now["next_seq"] + 1


@pytest.fixture
def crashed(tmp_path):
    """A folder with 400 samples in its snapshots, and 200 more in its log."""
    with running(Settings(port=0, data_dir=tmp_path / "live")) as url, Client(url) as client:
        client.create("car", SPEC)
        client.post_samples("car", U[:400], Y[:400], cursor="bookmark")
        client.checkpoint("car")
        client.post_samples("car", U[400:], Y[400:])
        back_up(tmp_path / "live", tmp_path / "crashed")
    return Settings(port=0, data_dir=tmp_path / "crashed")


def test_a_new_field_and_a_new_format_lose_nothing(crashed, monkeypatch):
    class Wider(Snapshot, kw_only=True, rename={"cursor": "bookmark"}):
        cursor: bytes | None = None
        colour: str = "blue"

    seen = []
    steps = {
        Wider: lambda old: {("bookmark" if key == "cursor" else key): value for key, value in old.items()},
        Record: lambda old: seen.append(old) or old,
    }
    monkeypatch.setitem(formats.MIGRATIONS, max(formats.MIGRATIONS) + 1, steps)
    for module in ("shards.recovery", "sessions.session"):
        monkeypatch.setattr(f"thetahat.service.{module}.Snapshot", Wider)
    for _ in range(2):
        with running(crashed) as url, Client(url) as client:
            assert_same_state(client, "car", reference(U, Y)[0])
            assert client.session("car")["cursor"] == "bookmark"
    assert seen


def contents(folder):
    # SQLite keeps an index of its write-ahead log in -shm, and makes it anew at will.
    return {path.name: path.read_bytes() for path in folder.glob("*.db*") if not path.name.endswith("-shm")}


def assert_refused_untouched(settings, error, words):
    before = contents(settings.data_dir)
    with pytest.raises(error, match=words), running(settings):
        pass
    assert contents(settings.data_dir) == before


@pytest.mark.parametrize("migrations", [formats.MIGRATIONS, estimator_formats.MIGRATIONS], ids=["values", "estimators"])
def test_a_folder_that_a_later_release_has_served_is_refused_untouched(crashed, monkeypatch, migrations):
    with monkeypatch.context() as patch:
        patch.setitem(migrations, max(migrations) + 1, {})
        with running(crashed):
            pass
    assert_refused_untouched(crashed, NewerFormatError, "later release")


def test_a_later_record_in_a_killed_folder_is_not_taken_for_damage(release, tmp_path):
    path = tmp_path / "killed" / "sessions.db"
    with closing(sqlite3.connect(path)) as db:
        with db:
            db.execute("INSERT INTO log (record) VALUES (?)", (struct.pack("<8sII", b"thetahat", 99, 0),))
        killed = contents(path.parent)
    for name, content in killed.items():
        path.with_name(name).write_bytes(content)
    assert killed["sessions.db-wal"]
    assert_refused_untouched(Settings(port=0, data_dir=path.parent), NewerFormatError, "format 99")


@pytest.mark.parametrize(("size", "words"), [(0, "is empty"), (50, "cut short"), (3 * 16384, "cut short")])
def test_an_empty_or_short_database_is_refused_untouched(crashed, size, words):
    with (crashed.data_dir / "sessions.db").open("rb+") as file:
        file.truncate(size)
    assert_refused_untouched(crashed, StoreError, f"{words}.*backup")


def test_a_later_download_is_refused_as_such(client, car):
    download = bytearray(client.download(car))
    download[8] = 99
    with pytest.raises(ServiceError, match=r"^What is stored has format 99, from a later release"):
        client.upload("later", bytes(download))


def test_a_cluster_is_upgraded_only_once_earlier_nodes_have_left_and_never_downgraded(tmp_path, monkeypatch):
    async def run(settings):
        with monkeypatch.context() as patch:
            patch.setattr(nats, "FORMAT", nats.FORMAT - 1)
            await (earlier := nats.NatsStore(settings)).open()
            await earlier.claim(1)
        later = nats.NatsStore(settings)
        with pytest.raises(StoreError, match="earlier release still run"):
            await later.open()
        await earlier.close()
        await later.open()
        await (await later.claim(0)).append(struct.pack("<8sII", b"thetahat", 99, 0))
        await later.close()

    with NatsServer(tmp_path) as server:
        settings = Settings(port=0, nats=server.url, shards=2)
        asyncio.run(run(settings))
        for _ in range(2):
            with pytest.raises(NewerFormatError, match="format 99"), running(settings):
                pass
        monkeypatch.setattr(nats, "FORMAT", nats.FORMAT - 1)
        with pytest.raises(ValueError, match="later release"), running(settings):
            pass
