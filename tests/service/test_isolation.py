"""No session's work, however heavy, holds up another's. `benchmarks/isolation.py` has the times."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from tests.plants import lag, lag_spec
from tests.servers import ForkedServer, wait_until
from tests.service import heavy
from tests.service.endurance import QUICK_SPEC
from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, Socket, assert_same_state, binary_frame, drive, open_stream, reference
from thetahat.clients import Client, ServiceError
from thetahat.kernels import Estimator
from thetahat.kernels.driver.recursion import Recursion
from thetahat.service import limits
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.sessions.checkpoints import Checkpoints
from thetahat.service.settings import Settings
from thetahat.service.shards.journal import Journal

LARGE_SPEC, (LARGE_U, LARGE_Y) = heavy.wide_spec(150, 1), heavy.wide_samples(300, 150, 1)


@contextmanager
def serving(**options):
    settings = Settings(port=0, **options)
    node = Node(MemoryStore(), settings)
    with running(settings, node) as url, Client(url) as client:
        yield client, node.local[0]


def calls_on_the_loop(monkeypatch, owner, *names):
    """Collects those of the methods that are called on the server's event loop."""
    found = set()

    def watched(name, method):
        def call(*arguments, **options):
            if threading.current_thread().name == "thetahat-server":
                found.add(name)
            return method(*arguments, **options)

        return call

    for name in names:
        monkeypatch.setattr(owner, name, watched(name, getattr(owner, name)))
    return found


def test_no_route_works_on_a_large_model_on_the_event_loop(monkeypatch):
    found = calls_on_the_loop(monkeypatch, Recursion, "__init__", "assessed", "stored", "restore", "reset", "adopt")
    expected, predictions = reference(LARGE_U, LARGE_Y, LARGE_SPEC)
    with serving(snapshot_seconds=0.1, idle_seconds=0) as (client, shard):
        client.create("large", LARGE_SPEC)
        assert client.post_samples("large", LARGE_U[:200], LARGE_Y[:200])["yhat"] == predictions[:200].tolist()
        with open_stream(client.url, "large", "?estimate_every=0.05") as socket:
            socket.send(binary_frame({}, np.c_[LARGE_U, LARGE_Y][200:]))
            while socket.next().get("estimate", {}).get("samples") != 300:
                pass
        assert next(iter(client.watch("large")))["trace"]["seq"][-1] == 299
        checkpoint = client.checkpoint("large")["id"]
        wait_until(lambda: not shard.catalog.loaded)
        client.upload("copy", client.download("large"))
        client.create("warm", LARGE_SPEC, start_from="large")
        client.reset("warm")
        for name in ("large", "copy"):
            assert_same_state(client, name, expected)
        assert client.forecast("large", LARGE_U)["mean"] == expected.forecast(LARGE_U).mean.tolist()
        for read in (client.diagnostics, client.history, client.trace, client.events, client.linearize, client.pause):
            read("large")
        assert len(client.parameter("u0")["sessions"]) == 3
        client.reset("large")
        client.rollback("large", checkpoint)
        assert client.theta("large")["theta"] == expected.theta.tolist()
    assert not found


@pytest.mark.parametrize("kind", ["neural", "auto"])
def test_no_model_is_built_on_the_event_loop_however_its_samples_come(kind, monkeypatch):
    found = calls_on_the_loop(monkeypatch, Recursion, "attend")
    spec, (u, y), names = lag_spec(model={"kind": kind}), lag(0, seconds=8), [f"car-{k}" for k in range(16)]
    with serving() as (client, _), Socket(client.url, "/v1/fleet") as socket:
        for name in (*names, "blocks"):
            client.create(name, spec)
        for row in np.c_[u, y]:
            socket.send(binary_frame({"sessions": names}, np.tile(row, len(names))))
        for start in range(0, len(u), 20):
            client.post_samples("blocks", u[start : start + 20], y[start : start + 20])
        wait_until(lambda: all(one["samples"] == len(u) for one in client.sessions()["sessions"]))
        for name in (names[0], names[-1], "blocks"):
            assert_same_state(client, name, reference(u, y, spec)[0])
    assert not found


def test_others_are_served_created_and_deleted_while_a_large_model_is_saved(client, car, monkeypatch):
    begun, may_end, to_bytes = threading.Event(), threading.Event(), Estimator.to_bytes

    def slow(estimator):
        if len(estimator.spec.inputs) > 100:
            begun.set()
            assert may_end.wait(60)
        return to_bytes(estimator)

    client.create("saved", LARGE_SPEC)
    client.checkpoint("saved")
    monkeypatch.setattr(Estimator, "to_bytes", slow)
    with ThreadPoolExecutor(1) as pool:
        client.post_samples("saved", LARGE_U[:10], LARGE_Y[:10])
        saving = pool.submit(client.checkpoint, "saved")
        assert begun.wait(60)
        assert [one["samples"] for one in client.sessions(prefix="saved")["sessions"]] == [10]
        assert client.post_samples(car, *drive(2000))["acked"] == 2000
        client.checkpoint(car)
        client.upload("another", client.download(car))
        client.delete("another")
        assert (client.ready(), saving.done()) == (True, False)
        may_end.set()


def test_a_backlog_of_samples_to_keep_slows_a_feed_only_once_it_has_sent_much():
    u, y = drive(3000)
    with serving() as (client, shard):
        client.create("small", QUICK_SPEC)
        with open_stream(client.url, "small", "?estimate_every=0") as socket, pytest.MonkeyPatch.context() as patch:
            patch.setattr(Journal, "held_up", property(lambda _: True, lambda *_: None), raising=False)
            for k in range(len(u)):
                socket.send(u=u[k].tolist(), y=y[k].tolist())
                if k < 100:
                    socket.expect("predictions")
            wait_until(lambda: any(feed._held and feed._must_wait() for feed in shard.conversations))
            assert client.session("small")["next_seq"] < len(u)
            patch.undo()
            socket.wait_for_ack(len(u))


def test_a_large_model_stays_rolled_back_after_a_crash(tmp_path):
    with ForkedServer(tmp_path) as server, Client(server.url) as client:
        client.create("large", LARGE_SPEC)
        client.post_samples("large", LARGE_U[:100], LARGE_Y[:100])
        client.rollback("large", 0)
        client.post_samples("large", LARGE_U[100:], LARGE_Y[100:])
        before = client.export("large")
        server.kill()
        server.start()
        assert client.export("large") == before


def test_the_largest_model_can_be_moved(client):
    client.create("largest", heavy.wide_spec())
    download = client.download("largest")
    client.delete("largest")
    assert len(download) > 128 << 20
    assert client.upload("largest", download)["samples"] == 0
    client.delete("largest")


@pytest.mark.parametrize("size", [30_000, 40 << 20, 256 << 20])
def test_checkpoints_stay_within_their_budget_and_the_last_command_can_be_undone(size):
    checkpoints = Checkpoints()
    for k in range(2000):
        checkpoints.add(k, k, "before reset" if k % 7 == 0 else "automatic", size)
        assert len(checkpoints.listed()) * size <= limits.CHECKPOINT_BYTES
    assert {1995, 1999} <= {one.id for one in checkpoints.listed()}


def test_a_forecast_that_would_take_too_long_is_refused_with_what_would_fit(client):
    client.create("stiff", heavy.STIFF_SPEC)
    client.post_samples("stiff", *heavy.stiff_samples(2))
    with pytest.raises(ServiceError, match=r"would take about \d+ s.*fewer than \d+ steps"):
        client.forecast("stiff", heavy.stiff_samples(limits.FORECAST_ROWS)[0])
    assert len(client.forecast("stiff", heavy.stiff_samples(5)[0])["mean"]) == 5


@pytest.mark.parametrize("why", ["left", "deleted"])
def test_a_forecast_ends_with_its_caller_or_its_session(client, monkeypatch, why):
    cause = (lambda caller: caller.close()) if why == "left" else lambda _: client.delete(why)
    heavy.assert_forecast_is_dropped(client, why, monkeypatch, cause)


@pytest.mark.parametrize("kind", ["equations", "neural", "auto", "oe"])
def test_the_longest_forecast_is_that_of_a_bare_estimator(client, kind):
    spec = lag_spec(dt=0.1) | ({} if kind == "equations" else {"model": {"kind": kind}})
    (u, y), future = lag(0, seconds=30), np.sin(np.arange(limits.FORECAST_ROWS) / 30)[:, None]
    client.create(kind, spec)
    client.post_samples(kind, u, y)
    answer, expected = client.forecast(kind, future), reference(u, y, spec)[0].forecast(future)
    assert (answer["mean"], answer["std"]) == (expected.mean.tolist(), expected.std.tolist())


def test_a_slow_model_accepts_only_what_it_can_soon_learn_and_stops_with_the_server(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNLEARNED_SECONDS", 0.2)
    u, y = heavy.stiff_samples(60_000)
    settings = Settings(port=0, data_dir=tmp_path)
    with running(settings) as url, Client(url) as client:
        client.create("stiff", heavy.STIFF_SPEC)
        with open_stream(url, "stiff", "?estimate_every=0") as socket:
            socket.send(binary_frame({"cursor": "all"}, np.c_[u, y]))
            wait_until(lambda: client.session("stiff")["samples"] > 10)
            paused = client.pause("stiff")
            assert paused["paused"]
            assert paused["next_seq"] < paused["samples"] + 200
    with running(settings) as url, Client(url) as client:
        after = client.session("stiff")
        assert (after["cursor"], after["samples"]) == (None, after["next_seq"])


def test_a_block_that_is_accepted_in_parts_gets_one_reply_and_its_cursor_comes_last(url, client):
    spec, (u, y) = lag_spec(dt=0.1), lag(0, seconds=300)
    estimator, expected = reference(u, y, spec)
    for name in ("streamed", "posted"):
        client.create(name, spec)
    assert client.post_samples("posted", u, y, cursor="end")["yhat"] == expected.tolist()
    with open_stream(url, "streamed") as socket:
        socket.send(u=u.tolist(), y=y.tolist(), cursor="end")
        assert socket.expect("predictions")["yhat"] == expected.tolist()
    for name in ("streamed", "posted"):
        assert_same_state(client, name, estimator)
        assert (client.session(name)["cursor"], client.session(name)["cursor_seq"]) == ("end", len(u))


@pytest.mark.parametrize("first", ["resume", "samples"])
def test_a_gateway_never_notices_that_its_sessions_leave_memory(first):
    names = [f"car-{k}" for k in range(80)]
    with serving(snapshot_seconds=0.02, idle_seconds=0) as (client, shard):
        for name in names:
            client.create(name, QUICK_SPEC)
        with Socket(client.url, "/v1/fleet?feed=depot") as socket:
            socket.send(open=names)
            socket.expect("hello")
        wait_until(lambda: not shard.catalog.loaded)
        load = shard.store.load

        async def load_across_a_sweep(*arguments):
            await asyncio.sleep(0.05)
            return await load(*arguments)

        shard.store.load = load_across_a_sweep
        with Socket(client.url, "/v1/fleet?feed=depot") as socket:
            if first == "resume":
                socket.send(resume=names)
                assert sorted(socket.expect("hello")["sessions"]) == sorted(names)
            for seq in range(2):
                socket.send(samples=[{"session": name, "u": [1, 2], "y": [3], "seq": seq} for name in names])
                count = 0
                while count < len(names):
                    count += len(socket.expect("predictions")["predictions"])
                wait_until(lambda: not shard.catalog.loaded)


def test_fed_sessions_stay_within_the_memory_limit():
    def held(session):
        trace, history = session.trace, session.history
        arrays = trace.points.nbytes + len(trace._pending) + sum(len(one.points) for one in history.stretches)
        return session.estimator.nbytes + arrays + sum(len(body or b"") for body in list(session.unsaved.values()))

    spec, rows = heavy.wide_spec(20, 1) | {"learner": {"kind": "gradient"}}, np.ones((1900, 21))
    with serving(max_memory_mb=8) as (client, shard):
        names = [client.create(f"car-{k}", spec)["id"] for k in range(60)]
        with Socket(client.url, "/v1/fleet") as socket:
            for name in names:
                socket.send(binary_frame({"sessions": [name], "rows": [len(rows)]}, rows))
                socket.expect("predictions")
            assert len(names) * rows.nbytes > 16 << 20
            wait_until(lambda: sum(map(held, list(shard.catalog.loaded.values()))) < 8 << 20, seconds=20)
            assert len(shard.catalog.loaded) > 30
            assert client.trace(names[0])["seq"][-1] == len(rows) - 1


def test_a_port_that_kubernetes_sets_for_a_service_is_not_the_servers(monkeypatch):
    monkeypatch.setenv("THETAHAT_PORT", "tcp://10.96.0.7:80")
    assert Settings().port == 8000


def test_the_longest_list_of_new_sessions_and_the_longest_spec_are_taken(http, client):
    spec = heavy.longest_spec()
    assert 0.95 * limits.SPEC_BYTES < len(json.dumps(spec, separators=",:")) < limits.SPEC_BYTES
    assert client.create_many(["x" * 128] * limits.NEW_SESSIONS, spec)["created"] == 1
    body = {"sessions": ["x"] * (limits.NEW_SESSIONS + 1), "spec": SPEC}
    assert http.post("/v1/sessions", json=body).status_code == 422


def test_the_longest_patch_is_taken_and_builds_nothing_on_the_event_loop(monkeypatch):
    found, patch = calls_on_the_loop(monkeypatch, Recursion, "__init__"), heavy.longest_patch()
    assert 0.95 * limits.SPEC_BYTES < len(patch) < limits.SPEC_BYTES
    with serving() as (client, _):
        client.create("tagged", lag_spec(dt=0.1))
        spec = httpx.patch(f"{client.url}/v1/sessions/tagged", content=patch, trust_env=False).json()["spec"]
        assert (spec["tags"], len(spec["alerts"])) == (heavy.most_tags(), 32)
        client.rollback("tagged", 0)
    assert not found


def test_the_longest_responses_are_those_of_a_bare_estimator(http, client):
    (u, y), wanted = heavy.wide_samples(20, 5, 5), heavy.LONGEST_RESPONSE
    client.create("responding", heavy.RESPONSE_SPEC)
    client.post_samples("responding", u, y)
    answer = http.get("/v1/sessions/responding/response", params=wanted).json()
    estimator = reference(u, y, heavy.RESPONSE_SPEC)[0]
    step = estimator.step_response(wanted["seconds"], points=wanted["points"])
    assert step.mean.size == limits.RESPONSE_VALUES
    assert (answer["step"]["t"], answer["step"]["std"]) == (step.t.tolist(), step.std.tolist())
    assert answer["frequency"]["gain"] == estimator.frequency_response(wanted["hz"]).gain.tolist()


@pytest.mark.parametrize("shards", [1, 3])
def test_a_page_of_sessions_with_the_most_tags_ends_early_and_the_next_goes_on(shards):
    settings, tags = Settings(port=0), heavy.most_tags()
    names, wanted = sorted(f"car-{k}" for k in range(400)), list(map(":".join, tags.items()))
    with running(settings, Node(MemoryStore(shards=shards), settings)) as url, Client(url) as client:
        client.create_many(names, lag_spec(tags=tags))
        client.create("untagged", lag_spec())
        first = client.sessions(tag=wanted, limit=limits.PAGE_SESSIONS)
        assert 0.8 * limits.PAGE_BYTES < len(first["sessions"]) * len(json.dumps(tags)) < 1.02 * limits.PAGE_BYTES
        second = client.sessions(tag=wanted, limit=limits.PAGE_SESSIONS, after=first["next"])
        assert [one["id"] for one in first["sessions"] + second["sessions"]] == names
        assert (second["next"], second["total"]) == (None, len(names))
        found = client.parameter("gain", tag=wanted)["sessions"]
        assert [(one["id"], one["tags"]) for one in found] == [(name, tags) for name in names]
