"""Each limit, against a server whose memory is capped."""

import contextlib
import json
import resource
import threading

import httpx
import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.servers import Server, wait_until
from tests.service import heavy
from tests.service.stores.memory import MemoryStore
from tests.service.support import SLOW_SPEC, SPEC, Socket, binary_frame, drive, open_stream
from thetahat.clients import Client, ServiceError
from thetahat.service import limits
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings

pytestmark = pytest.mark.timeout(120, func_only=True)
QUICK_SPEC = SPEC | {"learner": {"kind": "adam"}, "diagnostics": False}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits"), max_sockets=6) as server:
        if hasattr(resource, "prlimit"):
            cap = psutil.Process(server.process.pid).memory_info().data + (700 << 20)
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server.url
        assert "Traceback" not in server.log


def block(count):
    return json.dumps({"u": [[0, 0]] * count, "y": [[0]] * count})


TOO_MUCH = {
    "rows": (lambda: block(limits.BLOCK_ROWS + 1), "at most 250000"),
    "empty lists": (lambda: '{"u": [' + "[]," * 5_000_000 + "[]]}", "at most 250000"),
    "values": (lambda: '{"u": [' + "0," * 8_000_000 + "0]}", "4000000 values"),
    "nesting": (lambda: '{"u": [1, 2], "cursor": ' + "[" * 100_000 + "]" * 100_000 + "}", "nested"),
    "cursor nesting": (lambda: '{"u": [1, 2], "cursor": ' + "[" * 17 + "]" * 17 + "}", "16 deep"),
    "cursor size": (lambda: json.dumps({"u": [1, 2], "cursor": "x" * limits.CURSOR_BYTES}), "4096 bytes"),
    "cursor objects": (lambda: f'{{"u": [1, 2], "cursor": {heavy.empty_objects()}}}', "4096 bytes"),
    "cursor objects and NaN": (lambda: f'{{"u": [1, NaN], "cursor": {heavy.empty_objects()}}}', "4096 bytes"),
    "objects for numbers": (lambda: f'{{"u": [1, NaN, {heavy.empty_objects()[1:]}}}', "object"),
    "keys": (lambda: json.dumps({"u": {f"{k:x}": 1 for k in range(1_000_000)}}), "2048 keys"),
    "digits": (lambda: '{"u": [1, 2], "seq": ' + "9" * 1_000_000 + "}", "range"),
}


@pytest.mark.parametrize("which", TOO_MUCH)
def test_a_message_past_a_limit_is_refused_by_socket_and_by_post(url, http, car, which):
    make, words = TOO_MUCH[which]
    response = http.post(f"/v1/sessions/{car}/samples", content=make())
    assert response.status_code in (413, 422)
    assert words in response.json()["message"]
    with open_stream(url, car) as socket:
        socket.send(make())
        assert socket.expect("error") == response.json()
        socket.send(u=[1, 2], y=[3])
        assert socket.expect("predictions")["seq"] == 0


def fleet_text(car, cursor):
    return f'{{"samples": [{{"session": "{car}", "u": [1, 2], "y": [3], "cursor": {cursor}}}]}}'


def frame_with_header(text):
    return len(text).to_bytes(4, "little") + text.encode() + bytes(24)


def test_a_cursor_of_millions_of_objects_is_refused_unparsed_in_every_form(url, car):
    cursor = heavy.empty_objects()
    with open_stream(url, car) as socket:
        socket.send(frame_with_header(f'{{"cursor": {cursor}}}'))
        assert socket.expect("error")["code"] == "too_large"
    with Socket(url, "/v1/fleet") as socket:
        for message in (
            fleet_text(car, cursor),
            f'{{"samples": {cursor}}}',
            frame_with_header(f'{{"sessions": ["{car}"], "cursors": [{cursor}]}}'),
            frame_with_header(f'{{"sessions": ["{car}"], "cursors": {cursor}}}'),
        ):
            socket.send(message)
            assert socket.expect("error")["code"] == "too_large"


def test_a_fleet_message_counts_for_the_rows_that_its_columns_stand_for(url, client):
    client.create("wide", heavy.wide_spec(1000, 1) | {"learner": {"kind": "gradient"}, "diagnostics": False})
    with Socket(url, "/v1/fleet") as socket:
        socket.send(heavy.named_columns("wide"))
        (part,) = socket.expect("predictions")["predictions"]
        errors = [socket.expect("error") for _ in range(9)]
    assert {(error["code"], error["session"]) for error in errors} == {("too_large", "wide")}
    assert len(part["yhat"]) == client.session("wide")["next_seq"] == limits.BLOCK_VALUES // 1003


def test_a_fleet_message_of_the_most_parts_is_learned_whole(url, client):
    names = [client.create(f"part-{k}", heavy.wide_spec(1, 1) | {"inputs": ["u"]})["id"] for k in range(256)]
    with Socket(url, "/v1/fleet") as socket:
        socket.send(heavy.most_parts(names))
        count = 0
        while count < limits.FLEET_PARTS:
            count += len(socket.expect("predictions")["predictions"])
    assert sum(one["samples"] for one in client.sessions(prefix="part-")["sessions"]) == limits.FLEET_PARTS


def test_the_longest_block_is_accepted_and_one_more_row_is_not(url, client):
    client.create("long", QUICK_SPEC)
    with open_stream(url, "long") as socket:
        socket.send(binary_frame({}, np.zeros((limits.BLOCK_ROWS + 1, 3))))
        assert socket.expect("error")["code"] == "too_large"
        socket.send(block(limits.BLOCK_ROWS))
        socket.wait_for_ack(limits.BLOCK_ROWS)


def test_a_message_that_is_too_large_closes_its_socket_with_1009(url, car):
    with open_stream(url, car, "?estimate_every=0") as socket:
        with contextlib.suppress(ConnectionClosed):
            socket.send(bytes(limits.MESSAGE_BYTES + 1))
        with pytest.raises(ConnectionClosed) as caught:
            socket.next()
    assert caught.value.rcvd is None or caught.value.rcvd.code == 1009  # the reset may overtake the close frame


@pytest.mark.parametrize(
    ("method", "path", "most"),
    [
        ("POST", "/samples", limits.MESSAGE_BYTES),
        ("PUT", "", limits.SPEC_BYTES),
        ("PUT", "/snapshot", limits.UPLOAD_BYTES),
    ],
)
def test_a_body_that_is_too_large_gets_413_even_with_no_length_given(http, car, method, path, most):
    chunks = (b" " * 2**20 for _ in range(most // 2**20 + 1))
    assert http.request(method, f"/v1/sessions/{car}{path}", content=chunks).status_code == 413


def test_a_huge_model_a_deep_spec_a_long_forecast_and_a_crowded_message_are_refused(url, http, client, car):
    huge = SPEC | {"model": {"kind": "neural", "hidden": [1024] * 16}}
    assert http.put("/v1/sessions/huge", json=huge).json()["code"] == "bad_spec"
    for kind, text in (("json", "[" * 400_000), ("toml", "a = " + "[" * 400_000)):
        response = http.put("/v1/sessions/deep", content=text, headers={"Content-Type": f"application/{kind}"})
        assert response.json()["code"] == "bad_spec"
    with pytest.raises(ServiceError, match="at most 100000 steps"):
        client.forecast(car, np.zeros((limits.FORECAST_ROWS + 1, 2)))
    with Socket(url, "/v1/fleet") as socket:
        socket.send(open=[car] * (limits.FLEET_PARTS + 1))
        assert socket.expect("error")["code"] == "too_large"


def test_sockets_are_counted(url):
    def try_another(stack):
        try:
            return stack.enter_context(Socket(url, "/v1/fleet"))
        except InvalidStatus as refusal:
            assert refusal.response.status_code == 429  # noqa: PT017

    with contextlib.ExitStack() as stack:
        sockets = [wait_until(lambda: try_another(stack)) for _ in range(6)]
        assert try_another(stack) is None
        sockets[0].close()
        wait_until(lambda: try_another(stack))


@pytest.mark.parametrize(("option", "value"), [("max_sessions", 3), ("max_memory_mb", 1)])
def test_sessions_are_counted_and_weighed(option, value):
    settings = Settings(port=0, **{option: value})
    with running(settings, Node(MemoryStore(), settings)) as url, httpx.Client(base_url=url, trust_env=False) as http:
        answers = [http.put(f"/v1/sessions/s{k}", json=SPEC) for k in range(40)]
        made = [answer.status_code for answer in answers].index(429)
        assert made == 3 if option == "max_sessions" else made > 3
        assert option.replace("_", "-") in answers[-1].json()["message"]
        http.delete("/v1/sessions/s0")
        assert http.put("/v1/sessions/s39", json=SPEC).status_code == 201


@pytest.mark.parametrize("cause", ["slow disk", "slow model", "replies not read"])
def test_a_feed_that_runs_ahead_is_slowed_and_others_are_not(cause, monkeypatch):
    monkeypatch.setattr(limits, "UNSENT_BYTES", 1 << 16)
    monkeypatch.setattr(limits, "UNCOMMITTED_BYTES", 4 << 20)
    store, settings = MemoryStore(), Settings(port=0)
    node, offered = Node(store, settings), 600
    frame = binary_frame({}, np.column_stack(drive(10_000)))
    with running(settings, node) as url, Client(url) as client:
        client.create("eager", SLOW_SPEC if cause == "slow model" else QUICK_SPEC)
        client.create("other", SPEC)
        socket = open_stream(url, "eager", max_queue=1 if cause == "replies not read" else None)
        store.parts[0].held = cause == "slow disk"

        def flood():
            with contextlib.suppress(ConnectionClosed):
                for _ in range(offered):
                    socket.send(frame)

        thread = threading.Thread(target=flood)
        thread.start()
        session = node.local[0].catalog.loaded["eager"]
        feed = session.feed
        wait_until(lambda: feed.outlet.paused and feed._must_wait())
        assert client.theta("other")["samples"] == 0
        assert session.next_seq < offered * 10_000 / 2
        assert thread.is_alive()
        store.parts[0].held = False
        assert client.post_samples("other", [1, 2], [3])["acked"] == 1
        client.delete("eager")
    thread.join()
    socket.close()


def test_a_stalled_watcher_is_skipped_and_holds_little():
    settings = Settings(port=0)
    node = Node(MemoryStore(), settings)
    wide = QUICK_SPEC | {"model": {"kind": "neural", "hidden": [64, 64]}}
    with running(settings, node) as url, Client(url) as client:
        client.create("car", wide)
        with Socket(url, "/v1/watch?session=car&every=0.05", max_queue=1):
            (watch,) = wait_until(lambda: list(node.local[0].conversations))
            wait_until(lambda: watch._outlet.unsent > 1 << 16)
            held = watch._outlet.unsent
            for count, message in zip(range(1, 6), client.watch("car", every=0.05), strict=False):
                assert message["estimate"]["samples"] < client.post_samples("car", [1, 2], [3])["acked"] == count
            assert watch._outlet.unsent < held + (1 << 20)
