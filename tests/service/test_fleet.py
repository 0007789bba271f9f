import numpy as np
import pytest

from tests.service.stores.memory import MemoryStore
from tests.service.support import SPEC, Socket, assert_same_state, binary_frame, drive, open_stream, reference
from thetahat.clients import Client
from thetahat.service.node import Node
from thetahat.service.server import running
from thetahat.service.settings import Settings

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
