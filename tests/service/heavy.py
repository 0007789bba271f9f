"""The heaviest things that a user may legally ask of a server."""

import http.client
import json
import threading

import numpy as np

from thetahat.kernels import Estimator
from thetahat.service import limits


def wide_spec(inputs=999, outputs=2):
    """By default 2,000 parameters with their covariance, which is the most."""
    names = {"inputs": [f"u{k}" for k in range(inputs)], "outputs": [f"y{k}" for k in range(outputs)]}
    return names | {"model": {"kind": "regression"}}


def wide_samples(count, inputs=999, outputs=2, seed=0):
    random = np.random.default_rng(seed)
    u = random.normal(size=(count, inputs))
    return u, u[:, :outputs] + 0.1 * random.normal(size=(count, outputs))


NETWORK_SPEC = {
    "inputs": ["u"],
    "outputs": ["y"],
    "model": {"kind": "neural", "hidden": [310, 310]},
    "learner": {"kind": "adam"},
}

# A chain of fast oscillators, which the integrator can only cross in its shortest steps.
STIFF_SPEC = {
    "inputs": ["u"],
    "outputs": ["x0"],
    "dt": 1.0,
    "model": {
        "kind": "equations",
        "states": {
            **{f"x{k}": f"rate*v{k}" for k in range(16)},
            **{f"v{k}": f"rate*({f'x{k + 1}' if k < 15 else 'u'} - x{k} - x{k}**3 - 0.01*v{k})" for k in range(16)},
        },
        "parameters": {"rate": {"initial": 300.0, "min": 299.0, "max": 301.0}},
    },
}


def stiff_samples(count, seed=0):
    return np.random.default_rng(seed).normal(size=(2, count, 1))


def longest_block(inputs=13):
    """The most rows, and nearly the most values, for `wide_spec(inputs, 1)`."""
    row = "[" + ",".join("1234567890123"[k % 13] for k in range(inputs)) + "]"
    return f'{{"u":[{",".join([row] * limits.BLOCK_ROWS)}],"y":[{",".join(["[1]"] * limits.BLOCK_ROWS)}]}}'


def most_parts(sessions):
    parts = ({"session": sessions[k % len(sessions)], "u": [k % 7], "y": [k % 5]} for k in range(limits.FLEET_PARTS))
    return json.dumps({"samples": list(parts)})


def named_columns(session, parts=10):
    """For `wide_spec(1000, 1)`. Each part is a few kilobytes, and stands for a whole block."""
    return json.dumps({"samples": [{"session": session, "u": {"u0": [1] * (limits.BLOCK_VALUES // 1003)}}] * parts})


def empty_objects(count=3_900_000):
    return "[" + "{}," * count + "{}]"


def assert_forecast_is_dropped(client, session, monkeypatch, cause):
    """Asks for half an hour of work, and calls `cause` with the caller's connection once that has begun."""
    begun, ended, forecast = threading.Event(), threading.Event(), Estimator.forecast

    def watched(estimator, u):
        begun.set()
        try:
            return forecast(estimator, u)
        finally:
            ended.set()

    monkeypatch.setattr(Estimator, "forecast", watched)
    monkeypatch.setattr(limits, "FORECAST_SECONDS", 1e9)
    client.create(session, STIFF_SPEC)
    client.post_samples(session, *stiff_samples(2))
    caller = http.client.HTTPConnection(client.url.removeprefix("http://"))
    body = json.dumps({"u": stiff_samples(limits.FORECAST_ROWS)[0].tolist()})
    caller.request("POST", f"/v1/sessions/{session}/forecast", body)
    assert begun.wait(60)
    assert client.post_samples(session, *stiff_samples(1))["acked"] == 3
    assert not ended.is_set()
    cause(caller)
    assert ended.wait(60)
    caller.close()
