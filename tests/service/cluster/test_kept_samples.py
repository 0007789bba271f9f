"""Kept samples and webhooks on JetStream. The fault tests check the samples too."""

import numpy as np
import pytest

from tests.commands import run
from tests.nats_servers import NatsServer
from tests.plants import valve, valve_spec
from tests.servers import wait_until
from tests.service.cluster.harness import one_per_shard
from tests.service.receivers import SECRET, Receiver
from tests.service.support import assert_kept_and_replayable, assert_same_state, kept_samples, reference
from thetahat.clients import Client
from thetahat.service.server import running
from thetahat.service.settings import Settings

U, Y = valve(0, 70_000)


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server.url


def test_samples_go_with_their_sessions_into_a_cluster_and_back(nats, tmp_path):
    estimator = reference(U, Y, valve_spec())[0]
    with running(Settings(port=0, data_dir=tmp_path / "first")) as url, Client(url) as client:
        for name in ("stays", "goes"):
            with client.stream(name, valve_spec()) as stream:
                stream.send(U, Y)
    run("migrate", tmp_path / "first", nats, "--shards", 2)
    # A budget that no disk has room for is cut down to what JetStream can give.
    with running(Settings(port=0, nats=nats, keep_samples_gb=1e6)) as url, Client(url) as client:
        assert_kept_and_replayable(client, "goes", U, Y, estimator)
        client.delete("goes")
        client.post_samples("stays", U[:1000], Y[:1000])
    run("migrate", nats, tmp_path / "back")
    with running(Settings(port=0, data_dir=tmp_path / "back")) as url, Client(url) as client:
        assert np.array_equal(kept_samples(client, "stays")["y"], np.r_[Y[:, 0], Y[:1000, 0]])
        assert client.kept("stays")["bytes"] > 0.8 * (tmp_path / "back" / "samples.db").stat().st_size


def test_followers_and_waiting_webhooks_move_with_their_shards(nats):
    (source, follower), spec = one_per_shard("valve", 2), valve_spec(alerts={"steep": {"when": "u > 1"}})
    receiver = Receiver().start()
    receiver.stop()
    settings = Settings(port=0, nats=nats, nats_name="hooks", shards=2, webhook=receiver.url, webhook_secret=SECRET)
    with running(settings) as url, Client(url) as client:
        client.create(source, spec)
        client.create(follower, spec, replay_from=source, follow=True)
        client.post_samples(source, U[:1000], Y[:1000])
    with receiver, running(settings) as url, running(settings), Client(url) as client:
        wait_until(lambda: "thetahat_shards 1.0" in client._call("GET", "/metrics"))
        with client.stream(source) as stream:
            stream.send(U[1000:], Y[1000:])
        wait_until(lambda: client.session(follower)["samples"] == len(U))
        assert_same_state(client, follower, reference(U, Y, spec)[0])
        assert wait_until(lambda: receiver.events(follower, SECRET)) == wait_until(
            lambda: receiver.events(source, SECRET)
        )
