import json

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from tests.datasets import read_columns
from tests.servers import wait_until
from tests.service.support import (
    SLOW_SPEC,
    Socket,
    as_json,
    assert_same_state,
    binary_frame,
    drive,
    open_stream,
    reference,
)


def test_a_real_drive_over_the_websocket_gives_the_library_s_bits(url, client):
    columns = read_columns("vehicles/comma_rav4_accel_cmd.csv")
    _, command, speed = columns.dtype.names[:3]
    u, y = columns[command][:, None], columns[speed][:, None]
    spec = {"inputs": [command], "outputs": [speed], "dt": 0.05, "model": {"kind": "neural", "order": 1, "hidden": [8]}}
    estimator, expected = reference(u, y, spec)
    client.create("rav4", spec)
    with open_stream(url, "rav4") as socket:
        for k in range(len(u)):
            socket.send(u=u[k].tolist(), y=y[k].tolist())
        assert socket.predictions(len(u)).tobytes() == expected.tobytes()
    assert_same_state(client, "rav4", estimator)
    assert client.diagnostics("rav4") == as_json(estimator.diagnostics())
    assert client.forecast("rav4", u[:40])["mean"] == estimator.forecast(u[:40]).mean.tolist()


def test_a_new_session_says_hello_from_zero(url, car):
    with open_stream(url, car) as socket:
        assert socket.hello.items() >= {"next_seq": 0, "acked": 0, "cursor": None, "outputs": ["speed"]}.items()


def test_every_form_of_message_gives_the_same_bits(url, client, car):
    u, y = drive(60)
    t, learn = 0.1 * np.arange(60), np.arange(60) % 7 > 0
    estimator, expected = reference(u, y, t=t, learn=learn)
    with open_stream(url, car) as socket:
        for k in range(10):
            socket.send(u=u[k].tolist(), y=y[k].tolist(), t=t[k], learn=bool(learn[k]), seq=k)
        socket.send(u=u[10:20].tolist(), y=y[10:20].tolist(), t=t[10:20].tolist(), learn=learn[10:20].tolist())
        for k in range(20, 30):
            socket.send(u={"slope": u[k, 1], "pedal": u[k, 0]}, y={"speed": y[k, 0]}, t=t[k], learn=bool(learn[k]))
        assert socket.predictions(30).tobytes() == expected[:30].tobytes()
        socket.send(binary_frame({"seq": 30, "t": True, "learn": True}, np.c_[u, y, t, learn][30:]))
        reply = socket.expect("predictions")
        assert (reply["seq"], reply["values"].tobytes()) == (30, expected[30:].tobytes())
    assert_same_state(client, car, estimator)


@pytest.mark.parametrize("columns", [{}, {"t": True}, {"learn": True}])
def test_a_binary_frame_may_leave_out_t_and_learn(url, client, car, columns):
    u, y = drive(50)
    given = {name: {"t": 0.2 * np.arange(50), "learn": np.arange(50) < 40}[name] for name in columns}
    with open_stream(url, car) as socket:
        socket.send(binary_frame(columns, np.column_stack([u, y, *given.values()])))
        socket.wait_for_ack(50)
    assert_same_state(client, car, reference(u, y, **given)[0])


@pytest.mark.parametrize("form", ["compact", "indented", "bare NaN", "by name"])
def test_a_long_json_block_gives_the_same_bits_however_it_is_written(url, client, car, form):
    u, y = drive(6001)
    y[3000] = np.nan
    estimator, expected = reference(u, y)
    message = {"seq": 0, "u": u[:-1].tolist(), "y": y[:-1].tolist(), "cursor": [[1], [2]]}
    if form == "by name":
        message["u"] = {"pedal": u[:-1, 0].tolist(), "slope": u[:-1, 1].tolist()}
    text = json.dumps(message, indent=1 if form == "indented" else None)
    with open_stream(url, car) as socket:
        socket.send(text.replace("NaN", "1, 2"))
        assert socket.expect("error")["code"] == "bad_message"
        socket.send(text if form == "bare NaN" else text.replace("NaN", "null"))
        socket.send(u=u[-1].tolist(), y=y[-1].tolist())
        assert socket.predictions(len(u)).tobytes() == expected.tobytes()
    assert client.session(car)["cursor"] == [[1], [2]]
    assert_same_state(client, car, estimator)


def test_by_name_an_absent_input_is_held_and_an_absent_output_is_not_measured(url, client, car):
    with open_stream(url, car) as socket:
        socket.send(u={"pedal": 1.0}, y={"speed": 2.0})
        socket.send(u={"slope": 3.0})
        socket.wait_for_ack(2)
    with open_stream(url, car) as socket:
        socket.send(y={"speed": 4.0})
        socket.wait_for_ack(3)
    trace = client.trace(car)
    assert trace["u"] == {"pedal": [1.0, 1.0, 1.0], "slope": [None, 3.0, 3.0]}
    assert trace["y"] == {"speed": [2.0, None, 4.0]}


def test_null_nan_and_absurd_values_are_counted_not_refused(url, client, car):
    u, y = drive(40)
    y[10], y[20], u[25, 0], y[30] = np.nan, np.inf, 1e300, np.nan
    with open_stream(url, car) as socket:
        for k in range(40):
            socket.send(json.dumps({"u": u[k].tolist(), "y": [None] if k == 10 else y[k].tolist()}))
        assert np.isfinite(socket.predictions(40)).all()
    assert client.diagnostics(car) == as_json(reference(u, y)[0].diagnostics())


def test_rows_that_the_session_has_are_skipped(url, client, car):
    u, y = drive(10)
    estimator, expected = reference(u, y)
    with open_stream(url, car) as socket:
        socket.send(u=u[:6].tolist(), y=y[:6].tolist(), seq=0)
        socket.wait_for_ack(6)
        socket.send(u=u[2].tolist(), y=y[2].tolist(), seq=2)
        assert socket.next() == {"type": "ack", "acked": 6}
        socket.send(u=u[4:].tolist(), y=y[4:].tolist(), seq=4)
        reply = socket.expect("predictions")
        assert (reply["seq"], reply["yhat"]) == (6, expected[6:].tolist())
    assert_same_state(client, car, estimator)


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        ({"u": [1, 2], "y": [3], "seq": 5}, "bad_seq", "Expected seq 1"),
        ({"u": [1, 2], "y": [3], "seq": -1}, "bad_seq", "Expected seq 1"),
        ({"u": [1], "y": [3]}, "bad_message", "['pedal', 'slope']"),
        ({"u": [[1, 2], [1]], "y": [[3], [3]]}, "bad_message", "equal length"),
        ({"u": [[1, 2], [1, 2]], "y": [[3]]}, "bad_message", "u has 2 samples, but y has 1"),
        ({"u": [[1, 2], [1, 2]], "y": [[3], [3]], "t": 1.0}, "bad_message", "t has 1"),
        ({"u": {"Pedal": 1}}, "bad_message", "no signal 'Pedal'"),
        ({"u": ["1", 2], "y": [3]}, "bad_message", "$.u[0]"),
        ({"u": [1, 2], "y": [3], "sequence": 1}, "bad_message", "sequence"),
        ({"seq": 1}, "bad_message", "needs u or y"),
        ("pedal=1", "bad_message", "Not valid JSON"),
        (b"\x01", "bad_message", "binary frame"),
        (binary_frame({}, [1, 2, 3, 4]), "bad_message", "rows of 3"),
        (binary_frame({}, []), "bad_message", "at least one"),
        (binary_frame({"learn": True}, [1, 2, 3, 0.5]), "bad_message", "1.0 or 0.0"),
    ],
)
def test_a_bad_message_is_refused_whole_and_the_socket_stays_open(url, car, message, code, words):
    with open_stream(url, car) as socket:
        for sent in ({"u": [1, 2], "y": [3]}, message, {"u": [1, 2], "y": [3]}):
            socket.send(sent)
        assert socket.expect("predictions")["seq"] == 0
        error = socket.expect("error")
        assert error["code"] == code
        assert words in error["message"]
        assert socket.expect("predictions")["seq"] == 1


def test_the_cursor_is_stored_with_its_samples(url, car):
    with open_stream(url, car) as socket:
        socket.send(u=[1, 2], y=[3], cursor={"file": "a.csv", "line": 2})
        socket.send(u=[1, 2], y=[3], seq=0, cursor="a duplicate's")
        socket.send(u=[1, 2], y=[3])
        socket.wait_for_ack(2)
    with open_stream(url, car) as socket:
        assert (socket.hello["cursor"], socket.hello["cursor_seq"]) == ({"file": "a.csv", "line": 2}, 1)


def test_a_new_feed_takes_over_and_the_old_one_is_told_why(url, car):
    with open_stream(url, car) as old, open_stream(url, car) as new:
        assert old.expect("error")["code"] == "taken_over"
        with pytest.raises(ConnectionClosed, match="4409"):
            old.next()
        new.send(u=[1, 2], y=[3])
        new.wait_for_ack(1)


def test_deleting_a_session_closes_its_feed_and_changes_the_epoch(url, client, car):
    spec = client.session(car)["spec"]
    with open_stream(url, car) as old:
        client.delete(car)
        assert old.expect("error")["code"] == "not_found"
    client.create(car, spec)
    with open_stream(url, car) as new:
        assert new.hello["epoch"] != old.hello["epoch"]


def test_a_stream_to_no_session_is_told_so(url):
    with Socket(url, "/v1/sessions/nobody/stream") as socket:
        assert socket.next()["code"] == "not_found"


def test_estimates_come_unasked(url, car):
    with open_stream(url, car, "?estimate_every=0.05") as socket:
        socket.send(u=[1, 2], y=[3])
        socket.expect("predictions")
        message = socket.expect("estimate")
        assert message["estimate"]["samples"] == message["diagnostics"]["counts"]["samples"] == 1


def test_what_a_feed_sent_before_hanging_up_is_learned(url, client, car):
    with open_stream(url, car, max_queue=None) as socket:
        for _ in range(2000):
            socket.send(u={"pedal": 1, "slope": 2}, y={"speed": 3})
    wait_until(lambda: client.theta(car)["samples"] == 2000)


def test_a_slow_session_holds_up_neither_another_nor_its_own_readers(url, client, car):
    client.create("slow", SLOW_SPEC)
    u, y = drive(250_000)
    with open_stream(url, "slow") as slow, open_stream(url, car) as quick:
        slow.send(binary_frame({}, np.c_[u, y]))
        wait_until(lambda: client.theta("slow")["samples"] > 0)
        quick.send(u=[1, 2], y=[3])
        quick.wait_for_ack(1)
        assert client.theta("slow")["samples"] < len(u)
        client.delete("slow")
