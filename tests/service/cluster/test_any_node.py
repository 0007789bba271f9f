"""Two nodes on one NATS server: whichever is asked, the answer is the same."""

import asyncio
import json
import os
from contextlib import ExitStack

import numpy as np
import pytest
from nats.aio.client import Client as NatsClient
from websockets.asyncio.client import connect

from tests.commands import thetahat
from tests.nats_servers import NatsServer
from tests.servers import wait_until
from tests.service import heavy
from tests.service.cluster.harness import SHARDS, get, metric, one_per_shard
from tests.service.endurance import QUICK_SPEC
from tests.service.heavy import assert_forecast_is_dropped
from tests.service.support import Socket, assert_same_state, binary_frame, drive, open_stream, reference
from thetahat.clients import Client, ServiceError
from thetahat.service import limits
from thetahat.service.cluster.node import ClusterNode
from thetahat.service.protocol import frames
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.shards.operations import Operations

GAIN = {"inputs": ["pedal", "slope"], "outputs": ["speed"], "model": {"kind": "regression"}}


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="module")
def nodes(nats, tmp_path_factory):
    # Threads of one process hold each other up, which a short lease would take for a fault.
    settings = Settings(port=0, nats=nats.url, shards=SHARDS, lease_seconds=10, data_dir=tmp_path_factory.mktemp("x"))
    with ExitStack() as stack:
        started = [ClusterNode(settings) for _ in range(2)]
        by_url = {stack.enter_context(running(settings, node)): node for node in started}
        wait_until(lambda: all(metric(url, "thetahat_shards") == SHARDS / 2 for url in by_url))
        yield by_url


@pytest.fixture
def clients(nodes):
    with ExitStack() as stack:
        yield [stack.enter_context(Client(url)) for url in nodes]


@pytest.fixture
def far(nodes, clients):
    """The first node's URL, and a new session that the other node runs."""
    url, node = next(iter(nodes.items()))
    session = next(name for name in one_per_shard(os.urandom(3).hex()) if node.index_of(name) not in node.local)
    clients[0].create(session, GAIN)
    return url, session


def test_requests_are_answered_alike_by_both_nodes(clients):
    u, y = drive(200)
    estimator, yhat = reference(u, y, QUICK_SPEC)
    for name in one_per_shard("rest"):
        clients[0].create(name, QUICK_SPEC)
        halves = [
            client.post_samples(name, u[cut], y[cut]) for client, cut in zip(clients, np.s_[:90, 90:], strict=True)
        ]
        assert halves[0]["yhat"] + halves[1]["yhat"] == yhat.tolist()
        for client in clients:
            assert_same_state(client, name, estimator)
            with pytest.raises(ServiceError, match="another spec") as refusal:
                client.create(name, GAIN)
            assert refusal.value.status == 409
        clients[1].upload(f"copy-{name}", clients[0].download(name))
        clients[0].delete(name)
        assert_same_state(clients[0], f"copy-{name}", estimator)
        assert [get(url, f"/v1/sessions/{name}").status_code for url in map(url_of, clients)] == [404, 404]


def url_of(client):
    return client._address.url


def test_lists_and_watches_cover_the_whole_cluster(clients):
    names = one_per_shard("listed")
    for name in names:
        clients[0].create(name, GAIN)
        clients[0].post_samples(name, *drive(50))
    for client in clients:
        first = client.sessions(prefix="listed", limit=3)
        rest = client.sessions(prefix="listed", after=first["next"])
        assert [row["id"] for row in first["sessions"] + rest["sessions"]] == names
        assert first["total"] == SHARDS
        assert {row["id"] for row in client.parameter("pedal")["sessions"]} >= set(names)
        with Socket(url_of(client), "/v1/watch") as watch:
            assert {row["id"] for row in watch.expect("summary")["sessions"]} >= set(names)
        for name in names:
            with Socket(url_of(client), f"/v1/watch?session={name}") as watch:
                assert watch.expect("estimate")["estimate"]["samples"] == 50


def test_blocks_far_larger_than_a_nats_message_reach_the_other_node(far, clients):
    u, y = drive(240_000)
    estimator, yhat = reference(u, y, GAIN)
    with open_stream(*far) as socket:
        socket.send(binary_frame({}, np.hstack([u, y])))
        assert socket.expect("predictions")["values"].tobytes() == yhat.tobytes()
    assert_same_state(clients[1], far[1], estimator)


def test_a_refusal_and_a_takeover_come_back_through_the_other_node(far, nodes):
    with open_stream(*far) as first:
        first.send(u=[1, 2], y=[3], seq=7)
        assert first.expect("error")["code"] == "bad_seq"
        with open_stream(list(nodes)[1], far[1]):
            assert first.expect("error")["code"] == "taken_over"
    with Socket(far[0], "/v1/sessions/nobody/stream") as socket:
        assert socket.expect("error")["code"] == "not_found"


@pytest.mark.parametrize("asked", [0, 1])
def test_a_request_that_a_handover_breaks_off_is_made_again_only_if_that_is_safe(far, clients, monkeypatch, asked):
    def break_off_once(operation):
        whole = getattr(Operations, operation)

        async def cancelled(*_, **__):
            monkeypatch.setattr(Operations, operation, whole)
            raise asyncio.CancelledError

        monkeypatch.setattr(Operations, operation, cancelled)

    break_off_once("describe")
    assert clients[asked].session(far[1])["samples"] == 0
    break_off_once("samples")
    with pytest.raises(ServiceError, match="handing over"):
        clients[asked].post_samples(far[1], *drive(5))


def test_a_feed_that_does_not_read_is_slowed_down_across_nodes_and_loses_nothing(far, nodes, clients, monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_BYTES", 100_000)
    frame, most = binary_frame({}, np.hstack(drive(50_000))), 200  # more than the sockets can buffer
    link = nodes[far[0]].link_to_owner(nodes[far[0]].index_of(far[1]))

    held = asyncio.Event()

    def held_up():
        outlets = [one.outlet for one in list(link.conversations.values())]
        return any(outlet.unsent > limits.UNSENT_BYTES and outlet.paused for outlet in outlets)

    async def send(socket):
        for count in range(1, most):
            await socket.send(frame)
            if held.is_set():
                return count
        raise AssertionError("the feed was never slowed down")

    async def run():
        url = f"ws{far[0].removeprefix('http')}/v1/sessions/{far[1]}/stream?estimate_every=0"
        async with connect(url, proxy=None, max_size=None, max_queue=1, ping_interval=None) as socket:
            sending = asyncio.create_task(send(socket))
            await asyncio.to_thread(wait_until, held_up)
            held.set()
            acked = 0
            while not sending.done() or acked < sending.result() * 50_000:
                message = await socket.recv()
                acked = (json.loads(message) if isinstance(message, str) else frames.unpack(message, dict)[0])["acked"]
            assert clients[1].session(far[1])["samples"] == acked

    asyncio.run(run())


@pytest.mark.parametrize("loss", ["silent", "closed socket"])
def test_a_lost_packet_costs_a_reconnection_and_no_sample(far, clients, monkeypatch, loss):
    publish, seen = NatsClient.publish, []

    async def lossy(self, subject, payload=b"", **more):
        if subject.startswith("thetahat.nodes.") and len(payload) > 300:
            seen.append(subject)
            if len(seen) in (5, 14, 27):
                if loss == "silent":
                    return
                raise RuntimeError("the handler is closed")
        await publish(self, subject, payload, **more)

    monkeypatch.setattr(NatsClient, "publish", lossy)
    u, y = drive(3000)
    with clients[0].stream(far[1]) as stream:
        for start in range(0, 3000, 50):
            stream.update(u[start : start + 50], y[start : start + 50])
    assert len(seen) > 27
    assert_same_state(clients[1], far[1], reference(u, y, GAIN)[0])


def test_a_token_holds_and_is_revoked_on_every_node(nats, nodes, far):
    token = thetahat("token", "create", "--nats", nats.url, "--name", "reader").stdout.strip()
    with ExitStack() as stack:
        options = {"additional_headers": {"Authorization": f"Bearer {token}"}}
        watches = [stack.enter_context(Socket(url, f"/v1/watch?session={far[1]}", **options)) for url in nodes]
        assert "Revoked" in thetahat("token", "revoke", "reader", THETAHAT_NATS=nats.url).stdout
        assert [watch.expect("error")["code"] for watch in watches] == ["unauthorized"] * 2


def test_a_large_session_moves_through_any_node(far, clients):
    client, spec, (u, y) = clients[0], heavy.wide_spec(200, 1), heavy.wide_samples(400, 200, 1)
    client.delete(far[1])
    client.create(far[1], spec)
    with open_stream(far[0], far[1]) as socket:
        socket.send(u=[1] * 200, y=[1], learn=False)
        socket.send(binary_frame({}, np.c_[u, y]))
        socket.send(u=[2] * 200, y=[1], learn=False)
        socket.wait_for_ack(402)
    download, theta = client.download(far[1]), client.theta(far[1])
    assert len(download) > 1 << 20
    client.delete(far[1])
    client.upload(far[1], download)
    assert client.theta(far[1]) == theta
    assert client.session(far[1])["next_seq"] == 402


def test_a_forecast_on_another_node_is_dropped_when_its_caller_leaves(far, clients, monkeypatch):
    clients[0].delete(far[1])
    assert_forecast_is_dropped(clients[0], far[1], monkeypatch, lambda caller: caller.close())


def test_nothing_of_a_deleted_session_stays_in_the_streams(far, nats, clients):
    marker, (u, y) = os.urandom(8).hex(), drive(5)

    def is_stored():
        return any(marker.encode() in path.read_bytes() for path in nats.folder.rglob("*.blk"))

    clients[0].delete(far[1])
    clients[0].create(far[1], GAIN | {"tags": {"owner": marker}})
    clients[0].post_samples(far[1], u, y, cursor=marker)
    clients[0].checkpoint(far[1])
    wait_until(is_stored)
    clients[0].delete(far[1])
    wait_until(lambda: not is_stored(), seconds=25, every=0.2)
