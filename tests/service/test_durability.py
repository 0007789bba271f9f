import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import numpy as np
import pytest

from tests.commands import thetahat
from tests.servers import ForkedServer, wait_until
from tests.service.endurance import kill_repeatedly, soak
from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, assert_same_state, binary_frame, drive, open_stream, reference
from thetahat import kernels
from thetahat.clients import Client, ServiceError
from thetahat.kernels import Estimator
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings

U, Y = drive(600)


@contextmanager
def serving(store, **options):
    settings = Settings(port=0, **options)
    node = Node(store.again(), settings)
    with running(settings, node) as url, Client(url) as client:
        yield client, node.local[0]


def query(folder, statement):
    with closing(sqlite3.connect(folder / "sessions.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_kill_9_under_load_loses_nothing_and_ends_with_the_same_bits(tmp_path):
    assert kill_repeatedly(tmp_path, rounds=5) > 1000


def test_memory_and_disk_level_off(tmp_path):
    # Trimming lags by a time, not a share, so a busy machine needs a long run to tell it from none.
    samples = 4_000_000
    memory, disk = zip(*soak(tmp_path, samples, snapshot_seconds=0.02, keep_samples_gb=0.03), strict=True)
    assert memory[-1] - max(memory[:10]) < 15 << 20
    assert disk[-1] < samples * 40 / 2


def test_no_ack_goes_out_before_its_commit_has_returned():
    store = MemoryStore()
    disk = store.parts[0]
    with serving(store) as (client, _), ThreadPoolExecutor(1) as pool:
        client.create("streamed", SPEC)
        client.create("posted", SPEC)
        with open_stream(client.url, "streamed", "?estimate_every=0.05") as socket:
            disk.held = True
            socket.send(u=[1, 2], y=[3])
            posted = pool.submit(client.post_samples, "posted", [1, 2], [3])
            wait_until(lambda: disk.waiting and client.theta("posted")["samples"])
            socket.send(u=[1, 2], y=[3], seq=0)
            socket.send(u=[1, 2], y=[3])
            heard = []
            while sum(message["type"] == "estimate" for message in heard) < 4 or len(heard) < 7:
                heard.append(socket.next())
            assert {message.get("acked", 0) for message in heard} == {0}
            assert not posted.done()
            disk.held = False
            socket.wait_for_ack(2)
            assert posted.result()["acked"] == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to stop another process's files growing")
def test_a_full_disk_stops_acks_and_fails_readyz_until_there_is_space(tmp_path):
    with ForkedServer(tmp_path, snapshot_seconds=0.2) as server, Client(server.url) as client:
        stream = client.stream("car", SPEC)
        stream.send(U[:200], Y[:200])
        stream.flush()
        before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        stream.update(U[200:], Y[200:])
        wait_until(lambda: not client.ready())
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200
        with pytest.raises(ServiceError, match=r"(?i)store") as caught:
            client.create("another", SPEC)
        assert (caught.value.status, stream.acked) == (503, 200)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
        stream.close(60)
        wait_until(client.ready)
        server.kill()
        server.start()
        assert_same_state(client, "car", reference(U, Y)[0])
        assert client.sessions()["total"] == 1


def test_sigterm_drains_and_a_backup_of_the_live_store_serves_the_same(tmp_path):
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        client.create("car", SPEC)
        client.post_samples("car", U[:500], Y[:500])
        assert thetahat("backup", tmp_path / "copy", "--data-dir", server.data_dir).returncode == 0
        assert "in the way" in thetahat("backup", tmp_path / "copy", "--data-dir", server.data_dir).stderr
        second = thetahat("serve", "--port", 0, THETAHAT_DATA_DIR=str(server.data_dir))
        assert (second.returncode, "Another thetahat server" in second.stderr) == (1, True)
        with open_stream(server.url, "car") as socket:
            socket.send(u=U[500:].tolist(), y=Y[500:].tolist())
            socket.expect("predictions")
            assert server.stop() == 0
    assert query(server.data_dir, "SELECT count(*) FROM log") == [(0,)]
    for folder, count in ((server.data_dir, 600), (tmp_path / "copy", 500)):
        with running(Settings(port=0, data_dir=folder)) as url, Client(url) as client:
            assert_same_state(client, "car", reference(U[:count], Y[:count])[0])


def test_damage_costs_nothing_until_both_snapshots_have_it_and_then_only_that_session(tmp_path):
    damaged = {"first": "= 'snapshot-0'", "second": "= 'snapshot-1'", "extras": "NOT LIKE 'snapshot-%'"}
    settings = Settings(port=0, data_dir=tmp_path)
    with running(settings) as url, Client(url) as client:
        for name in (*damaged, "both"):
            client.create(name, SPEC)
            client.post_samples(name, U, Y)
    for name, which in (damaged | {"both": "LIKE 'snapshot-%'"}).items():
        query(tmp_path, f"UPDATE documents SET body = substr(body, 1, 60) WHERE session = '{name}' AND name {which}")
    with running(settings) as url, Client(url) as client:
        for name in damaged:
            assert_same_state(client, name, reference(U, Y)[0])
        with pytest.raises(ServiceError, match="snapshots are damaged"):
            client.theta("both")
        assert [one["id"] for one in client.sessions()["sessions"] if one["failure"]] == ["both"]
        client.delete("both")
        assert client.create("both", SPEC)["samples"] == 0


@pytest.mark.parametrize("count", [1, 20_000], ids=["on the loop", "on a thread"])
def test_a_session_that_raises_harms_no_other_and_is_whole_after_a_restart(monkeypatch, count):
    store = MemoryStore()
    u, y = drive(count)

    def faulty(update):
        def instead(estimator, rows):
            if estimator.spec.tags:
                raise ArithmeticError("a fault in a kernel")
            return update(estimator, rows)

        return instead

    with monkeypatch.context() as patch, serving(store, snapshot_seconds=0.02) as (client, _):
        patch.setattr(Estimator, "update_rows", faulty(Estimator.update_rows))
        patch.setattr(kernels, "update_until_work", faulty(kernels.update_until_work))
        client.create("bad", SPEC | {"tags": {"fault": "yes"}})
        with client.stream("good", SPEC) as good, open_stream(client.url, "bad") as bad:
            bad.send(u=u.tolist(), y=y.tolist())
            assert "a fault in a kernel" in bad.expect("error")["message"]
            good.send(U, Y)
        client.create("posted", SPEC | {"tags": {"fault": "yes"}})
        with pytest.raises(ServiceError, match="a fault in a kernel"):
            client.post_samples("posted", u, y)
        wait_until(lambda: not store.parts[0].log)
        assert client.ready()
    with serving(store) as (client, _):
        assert_same_state(client, "good", reference(U, Y)[0])
        assert client.theta("bad")["theta"] == reference(u, y)[0].theta.tolist()


def test_idle_sessions_leave_memory_and_return_on_demand():
    with serving(MemoryStore(), snapshot_seconds=0.02, idle_seconds=0) as (client, shard):
        client.create("car", SPEC)
        with client.fleet(["car"]) as fleet:
            for part in (slice(0, 300), slice(300, 600)):
                fleet.send("car", U[part], Y[part])
                fleet.flush()
                history, trace = client.history("car"), client.trace("car")
                wait_until(lambda: not shard.catalog.loaded)
                assert client.sessions()["sessions"][0]["samples"] == part.stop
                assert (client.history("car"), client.trace("car")) == (history, trace)
        estimator = reference(U, Y)[0]
        wait_until(lambda: not shard.catalog.loaded)
        (found,) = client.parameter(estimator.parameter_names[0])["sessions"]
        assert (found["value"], shard.catalog.loaded) == (estimator.theta[0], {})
        assert_same_state(client, "car", estimator)


def test_the_log_of_a_deleted_session_does_not_leak_into_its_successor(tmp_path):
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        client.create("car", SPEC)
        client.post_samples("car", U[100:], Y[100:])
        client.delete("car")
        client.create("car", SPEC)
        with open_stream(server.url, "car") as socket:
            socket.send(binary_frame({}, np.c_[U, Y][:100]))
            socket.wait_for_ack(100)
        server.kill()
        server.start()
        assert_same_state(client, "car", reference(U[:100], Y[:100])[0])
