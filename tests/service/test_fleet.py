from functools import cache

import numpy as np
import pytest

from tests.servers import Server
from tests.service.stores.memory import MemoryStore
from tests.service.support import (
    SLOW_SPEC,
    SPEC,
    Socket,
    assert_same_state,
    binary_frame,
    drive,
    open_stream,
    reference,
)
from thetahat.clients import Client, ServiceError
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings
from thetahat.service.shards import shard

U, Y = drive(40)


def test_json_and_binary_parts_reach_their_sessions_without_opening_them(url, client):
    estimator, expected = reference(U[:3], Y[:3])
    for name in ("one", "two"):
        client.create(name, SPEC)
    with Socket(url, "/v1/fleet") as socket:
        socket.send(samples=[{"session": name, "u": U[0].tolist(), "y": Y[0].tolist()} for name in ("one", "two")])
        parts = socket.expect("predictions")["predictions"]
        assert [(part["session"], part["yhat"]) for part in parts] == [
            (n, expected[:1].tolist()) for n in ("one", "two")
        ]
        header = {"sessions": ["one", "two", "two"], "rows": [3, 1, 1], "seq": [0, 1, None]}
        socket.send(binary_frame(header, np.c_[U, Y][[0, 1, 2, 1, 2]]))
        reply = socket.expect("predictions")
        assert (reply["sessions"], reply["seq"], reply["rows"]) == (["one", "two", "two"], [1, 1, 2], [2, 1, 1])
        assert reply["values"].tolist() == expected[[1, 2, 1, 2], 0].tolist()
        acked = {}
        while acked != {"one": 3, "two": 3}:
            acked |= socket.expect("ack")["acked"]
    for name in ("one", "two"):
        assert_same_state(client, name, estimator)


@pytest.mark.parametrize(
    ("part", "code"),
    [({"session": "nobody"}, "not_found"), ({"seq": 9}, "bad_seq"), ({"u": [1]}, "bad_message")],
)
def test_a_bad_part_is_refused_by_name_and_the_rest_is_learned(url, car, part, code):
    good = {"session": car, "u": [1, 2], "y": [3]}
    with Socket(url, "/v1/fleet") as socket:
        socket.send(samples=[good | part, good])
        error = socket.expect("error")
        assert (error["code"], error["session"]) == (code, (good | part)["session"])
        assert [one["seq"] for one in socket.expect("predictions")["predictions"]] == [0]


def test_a_gateway_that_lost_a_session_must_open_it_again(url, car):
    sample = {"session": car, "u": [1, 2], "y": [3]}
    with Socket(url, "/v1/fleet") as socket:
        socket.send(open=[car])
        assert socket.expect("hello")["sessions"][car]["next_seq"] == 0
        with open_stream(url, car) as rival:
            socket.send(samples=[sample])
            assert [socket.expect("error")["code"] for _ in range(2)] == ["taken_over"] * 2
            socket.send(open=[car], samples=[sample])
            socket.expect("hello")
            assert socket.expect("predictions")["predictions"][0]["seq"] == 0
            assert rival.expect("error")["code"] == "taken_over"


def test_one_socket_and_one_list_span_all_shards():
    settings, names = Settings(port=0), [f"car-{k:03}" for k in range(300)]
    with running(settings, Node(MemoryStore(shards=3), settings)) as url, Client(url) as client:
        for name in names:
            client.create(name, SPEC)
        with client.fleet(names) as fleet:
            for k in range(len(U)):
                for name in names:
                    fleet.send(name, U[k], Y[k])
        listed = client.sessions(after=names[9], limit=280)
        assert ([one["id"] for one in listed["sessions"]], listed["next"]) == (names[10:290], names[289])
        estimator = reference(U, Y)[0]
        found = client.parameter(estimator.parameter_names[0])["sessions"]
        assert [(one["id"], one["samples"], one["value"]) for one in found] == [
            (name, len(U), estimator.theta[0]) for name in names
        ]


def test_the_hello_comes_before_any_acknowledgement(monkeypatch):
    monkeypatch.setattr(shard, "ACK_SECONDS", 0)
    settings, sample = Settings(port=0), {"session": "car", "u": [1, 2], "y": [3]}
    with running(settings, node := Node(MemoryStore(shards=1), settings)) as url, Client(url) as client:
        client.create("car", SLOW_SPEC)
        with Socket(url, "/v1/fleet") as first, Socket(url, "/v1/fleet") as second:
            store = node.local[0].store
            store.held = True
            first.send(samples=[sample])
            first.expect("predictions")
            # While this is learned the hello has to wait, and the sample before it becomes durable.
            first.send(samples=[sample | {"u": np.tile(U, (10, 1)).tolist(), "y": np.tile(Y, (10, 1)).tolist()}])
            while client.session("car")["next_seq"] < 401:
                pass
            second.send(open=["car"])
            while (message := first.next())["type"] != "error":
                pass
            store.held = False
            assert (message["code"], second.next()["type"]) == ("taken_over", "hello")


NAMES = [f"car-{k:02}" for k in range(40)]
KINDS = [SPEC, SPEC, SPEC | {"model": {"kind": "regression"}}, SPEC | {"inputs": ["gas", "hill"]}]


@cache
def rows_of(k):
    u, y = drive(200, seed=k)
    return np.c_[u, y]


def singles(form, chosen, counts):
    """One message with the next sample of each chosen session."""
    rows, seqs = [rows_of(k)[counts[k]] for k in chosen], [counts[k] for k in chosen]
    cursors = [seq + 1 if seq % 7 == 0 else None for seq in seqs]
    if form == "binary":
        return binary_frame({"sessions": [NAMES[k] for k in chosen], "seq": seqs, "cursors": cursors}, rows)
    parts = []
    for k, seq, cursor, row in zip(chosen, seqs, cursors, np.array(rows).tolist(), strict=True):
        u, y = row[:2], row[2:]
        if form == "by name":
            before = rows_of(k)[seq - 1] if seq else [None] * 2
            u = {name: u[i] for i, name in enumerate(KINDS[k % 4]["inputs"]) if u[i] != before[i]}
            y = {"speed": y[0]}
        parts.append({"session": NAMES[k], "seq": seq, "cursor": cursor, "u": u, "y": y})
    return {"samples": parts}


@pytest.mark.parametrize("form", ["binary", "lists", "by name"])
def test_single_samples_of_many_sessions_give_the_bits_of_bare_estimators_also_after_a_crash(tmp_path, form):
    random, counts, heard, acked = np.random.default_rng(1), [0] * len(NAMES), {name: [] for name in NAMES}, {}

    def listen(message):
        assert message["type"] in ("ack", "predictions"), message
        if message["type"] == "ack":
            acked.update(message["acked"])
            return
        if form == "binary":
            parts = zip(message["sessions"], message["seq"], message["values"].tolist(), message["acked"], strict=True)
        else:
            parts = ((one["session"], one["seq"], one["yhat"][0][0], one["acked"]) for one in message["predictions"])
        for name, seq, yhat, durable in parts:
            assert seq == len(heard[name])
            heard[name].append(yhat)
            acked[name] = durable

    def check(client):
        for k, name in enumerate(NAMES):
            rows = rows_of(k)[: counts[k]]
            estimator, expected = reference(rows[:, :2], rows[:, 2:], KINDS[k % 4])
            assert heard[name] == expected[:, 0].tolist()
            assert_same_state(client, name, estimator)
            position, trace = client.session(name), client.trace(name)
            assert position["cursor"] == position["cursor_seq"] == (counts[k] - 1) // 7 * 7 + 1
            assert (trace["y"]["speed"], trace["yhat"]["speed"]) == (rows[:, 2].tolist(), heard[name])

    with Server(tmp_path) as server, Client(server.url) as client, Socket(server.url, "/v1/fleet") as socket:
        for k, name in enumerate(NAMES):
            client.create(name, KINDS[k % 4])
        for step in range(150):
            chosen = random.permutation(len(NAMES))[:30].tolist()
            for _ in range(1 + (step % 10 == 0)):
                socket.send(singles(form, chosen, counts))
            for k in chosen:
                counts[k] += 1
            if step % 5 == 0:
                client.theta(NAMES[chosen[0]])
        while acked != dict(zip(NAMES, counts, strict=True)):
            listen(socket.next())
        check(client)
        server.kill()
    with Server(tmp_path) as server, Client(server.url) as client:
        check(client)


def test_a_session_made_anew_under_its_name_is_not_told_of_the_old_ones_samples():
    settings, counts = Settings(port=0), [0] * len(NAMES)
    with running(settings, node := Node(MemoryStore(shards=1), settings)) as url, Client(url) as client:
        for name in NAMES:
            client.create(name, SPEC)
        with Socket(url, "/v1/fleet") as socket:
            for step in range(3):
                socket.send(singles("binary", range(len(NAMES)), [step] * len(NAMES)))
                socket.expect("predictions")
            client.delete(NAMES[0])
            assert socket.expect("error")["code"] == "not_found"
            client.create(NAMES[0], SPEC)
            socket.send(open=NAMES[:1])
            assert socket.expect("hello")["sessions"][NAMES[0]]["next_seq"] == 0
            node.local[0].store.held, counts[1:] = True, [3] * (len(NAMES) - 1)
            socket.send(singles("binary", range(len(NAMES)), counts))
            reply = socket.expect("predictions")
            node.local[0].store.held = False
            assert (reply["seq"], reply["acked"]) == (counts, counts)


def test_a_gateway_that_takes_over_hears_when_the_old_ones_samples_are_durable():
    settings, frame = Settings(port=0), singles("binary", range(len(NAMES)), [0] * len(NAMES))
    with running(settings, node := Node(MemoryStore(shards=1), settings)) as url, Client(url) as client:
        for name in NAMES:
            client.create(name, SPEC)
        with Socket(url, "/v1/fleet") as old, Socket(url, "/v1/fleet") as new:
            node.local[0].store.held = True
            old.send(frame)
            old.expect("predictions")
            new.send(frame)
            acked = new.expect("ack")["acked"]
            node.local[0].store.held = False
            assert acked == dict.fromkeys(NAMES, 0)
            while acked != dict.fromkeys(NAMES, 1):
                acked |= new.expect("ack")["acked"]


@pytest.mark.parametrize("count", [2, len(NAMES)])
def test_cursors_count_towards_what_may_wait_for_the_disk(count):
    settings, part = Settings(port=0), {"u": [1, 2], "y": [3], "cursor": "x" * 4000}
    with running(settings, node := Node(MemoryStore(shards=1), settings)) as url, Client(url) as client:
        for name in NAMES[:count]:
            client.create(name, SPEC)
        with Socket(url, "/v1/fleet") as socket:
            socket.send(samples=[part | {"session": name} for name in NAMES[:count]])
            socket.expect("predictions")
            assert node.local[0].journal.added_bytes > 4000 * count


def test_one_call_creates_many_sessions_that_learn_apart_and_names_those_it_cannot():
    store, settings, (u, y) = MemoryStore(shards=2), Settings(port=0, max_sessions=400), drive(100)
    names = [f"many-{k}" for k in range(300)]
    with running(settings, Node(store.again(), settings)) as url, Client(url) as client:
        client.create(names[0], SPEC)
        client.create(names[1], SPEC | {"dt": 1.0})
        answer = client.create_many([*names, names[5]], SPEC)
        assert (answer["created"], answer["existing"]) == (298, 1)
        assert [(one["session"], one["code"]) for one in answer["refused"]] == [(names[1], "conflict")]
        client.post_samples(names[2], u, y)
        answer = client.create_many([f"more-{k}" for k in range(500)], SPEC)
        assert {one["code"] for one in answer["refused"]} == {"limit_reached"}
        assert answer["created"] == 500 - len(answer["refused"]) == client.sessions()["total"] - 300 <= 100
        with pytest.raises(ServiceError, match="inputs"):
            client.create_many(["bad"], {})
    with running(settings, Node(store.again(), settings)) as url, Client(url) as client:
        assert_same_state(client, names[2], reference(u, y)[0])
        assert_same_state(client, names[3], reference(u[:0], y[:0])[0])
