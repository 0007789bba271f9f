import shutil

import pytest

from tests.commands import run
from tests.nats_servers import NatsServer
from tests.service.cluster.harness import one_per_shard
from tests.service.endurance import QUICK_SPEC
from tests.service.support import assert_same_state, drive, reference
from thetahat.clients import Client
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.stores.sqlite import back_up

NAMES = [*one_per_shard("car", 3), "odd.id:7"]
U, Y = drive(300)


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server.url


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A folder as a crash would leave it, with samples that are only in its log, and its token."""
    live, crashed = tmp_path_factory.mktemp("live"), tmp_path_factory.mktemp("crashed")
    token = run("token", "create", "--scope", "admin", "--data-dir", live).strip()
    with running(Settings(port=0, data_dir=live, snapshot_seconds=1000)) as url, Client(url) as client:
        for name in NAMES:
            client.create(name, QUICK_SPEC)
            client.post_samples(name, U[:50], Y[:50])
            client.checkpoint(name)
        with client.fleet(NAMES) as fleet:
            for name in NAMES:
                fleet.send(name, U[50:100], Y[50:100], cursor={"row": 100})
        back_up(live, crashed)
    return crashed, token


def check_and_feed(settings, token, have):
    with running(settings) as url, Client(url, token) as client:
        assert [row["id"] for row in client.sessions()["sessions"]] == sorted(NAMES)
        for name in NAMES:
            assert_same_state(client, name, reference(U[:have], Y[:have], QUICK_SPEC)[0])
            assert client.session(name)["cursor"] == {"row": 100}
            client.post_samples(name, U[have : have + 100], Y[have : have + 100], seq=have)


def test_a_folder_goes_into_a_cluster_into_other_shards_and_back(source, nats, tmp_path):
    folder, token = source
    assert "4 sessions and 1 tokens" in run("migrate", folder, nats, "--shards", 3)
    check_and_feed(Settings(port=0, nats=nats, require_token=True), token, 100)
    run("migrate", nats, nats, "--target-name", "wider", "--shards", 5)
    run("migrate", nats, tmp_path / "back", "--nats-name", "wider")
    back = Settings(port=0, data_dir=tmp_path / "back", require_token=True)
    check_and_feed(back, token, 200)
    with running(back) as url, Client(url, token) as client:
        (wanted,) = (one for one in client.checkpoints(NAMES[0])["checkpoints"] if one["reason"] == "requested")
        client.rollback(NAMES[0], wanted["id"])
        assert client.theta(NAMES[0])["theta"] == reference(U[:50], Y[:50], QUICK_SPEC)[0].theta.tolist()


def test_what_is_in_use_occupied_or_missing_is_refused(source, nats, tmp_path):
    folder, _ = source
    with running(Settings(port=0, nats=nats, nats_name="busy", shards=1)), pytest.raises(OSError, match="Stop all"):
        run("migrate", folder, nats, "--nats-name", "busy")
    shutil.copytree(folder, tmp_path / "twin")
    for arguments, message in (
        ((folder, tmp_path / "twin"), "already holds sessions"),
        ((tmp_path / "typo", nats), "holds no thetahat store"),
        ((nats, tmp_path / "new", "--nats-name", "typo"), "no thetahat cluster named 'typo'"),
        ((folder, "127.0.0.1:4222"), "nats://"),
    ):
        with pytest.raises(ValueError, match=message):
            run("migrate", *arguments)
    assert not (tmp_path / "typo").exists()
