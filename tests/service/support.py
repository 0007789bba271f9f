"""Data and raw sockets for the tests of the service and its clients."""

import io
import json
import struct
from contextlib import ExitStack

import numpy as np
import polars as pl
from websockets.sync.client import connect

from tests.servers import wait_until
from thetahat.kernels import Estimator

SPEC = {"inputs": ["pedal", "slope"], "outputs": ["speed"], "dt": 0.1, "model": {"kind": "neural", "hidden": [3]}}
SLOW_SPEC = SPEC | {"model": {"kind": "neural", "hidden": [24, 24]}}


def drive(count, seed=0):
    """u (count, 2) and y (count, 1) of a noisy first-order plant."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    u = np.repeat(rng.normal(size=(count // 5 + 1, 2)), 5, axis=0)[:count]
    y = lfilter([0, 0.1], [1, -0.9], u @ [2.0, -1.0]) + 0.05 * rng.normal(size=count)
    return u, y[:, None]


def reference(u, y, spec=SPEC, **more):
    """A bare estimator that has had these samples, and its predictions."""
    estimator = Estimator(spec)
    return estimator, estimator.update(u, y, **more)


def as_json(report):
    return json.loads(report.model_dump_json())


def assert_same_state(client, session, estimator):
    assert client.theta(session) == as_json(estimator.estimate())
    assert client.export(session) == as_json(estimator.export())


def kept_samples(client, session, **options):
    return pl.read_parquet(io.BytesIO(client.samples(session, **options)))


def replayed(client, session, state="done"):
    return wait_until(lambda: (replay := client.session(session)["replay"])["state"] == state and replay)


def assert_kept_and_replayable(client, session, u, y, estimator):
    """The kept samples are exactly these, and a session that is taught them ends like the estimator."""
    samples = kept_samples(client, session)
    assert np.array_equal(samples["seq"], np.arange(len(u)))
    assert np.array_equal(samples[:, 3:].to_numpy(), np.c_[u, y])
    client.create(again := f"again-{session}", estimator.spec, replay_from=session)
    replayed(client, again)
    assert_same_state(client, again, estimator)
    client.delete(again)


def binary_frame(header, values):
    text = json.dumps(header).encode()
    return struct.pack("<I", len(text)) + text + np.asarray(values, "<f8").tobytes()


class Socket:
    """A websocket that is driven by hand, as a program in another language would."""

    def __init__(self, url, path, **options):
        self._stack = ExitStack()
        options |= {"proxy": None, "max_size": None, "close_timeout": 1}
        self.raw = self._stack.enter_context(connect("ws" + url.removeprefix("http") + path, **options))

    def send(self, message=None, **fields):
        self.raw.send(message if isinstance(message, str | bytes) else json.dumps(message or fields))

    def next(self, timeout=60):
        frame = self.raw.recv(timeout)
        if isinstance(frame, str):
            return json.loads(frame)
        (length,) = struct.unpack_from("<I", frame)
        return json.loads(frame[4 : 4 + length]) | {"values": np.frombuffer(frame[4 + length :], "<f8")}

    def expect(self, kind):
        """The next message of a type. Acks and estimates may come between; nothing else may."""
        while (message := self.next())["type"] != kind:
            assert message["type"] in ("ack", "estimate"), message
        return message

    def predictions(self, count):
        rows = []
        while len(rows) < count:
            rows += self.expect("predictions")["yhat"]
        return np.array(rows)

    def wait_for_ack(self, count):
        while self.next().get("acked", -1) < count:
            pass

    def close(self):
        self._stack.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def open_stream(url, session, query="", **options):
    socket = Socket(url, f"/v1/sessions/{session}/stream{query}", **options)
    socket.hello = socket.expect("hello")
    return socket
