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


def longest_spec(tables=30):
    """With 30 tables it is nearly the limit, as JSON without spaces."""
    table = {"x": list(range(5000)), "y": [0] * 5000}
    model = {"kind": "equations", "outputs": {"y": "gain*u"}, "parameters": {"gain": 1.0}}
    return {"inputs": ["u"], "outputs": ["y"], "model": model | {"tables": {f"table{k}": table for k in range(tables)}}}


def most_tags(value="v"):
    return {f"{k:0200}": value * 200 for k in range(64)}


def longest_patch(value="v"):
    """The most tags and alerts for a model with a `gain`, and as many removals of other tags as then fit."""
    alerts = {f"{k:0200}": {"when": " or ".join([f"gain > {k}"] * 20).ljust(10_000)} for k in range(32)}
    patch = {"tags": most_tags(value) | dict.fromkeys(map(str, range(10_000, 62_000))), "alerts": alerts}
    return json.dumps(patch, separators=",:")


# Its 25 pairs of an input and an output make the most values at the most points.
RESPONSE_SPEC = {
    "inputs": [f"u{k}" for k in range(5)],
    "outputs": [f"y{k}" for k in range(5)],
    "dt": 0.1,
    "model": {
        "kind": "equations",
        "states": {f"y{k}": f"(gain*(u0 + u1 + u2 + u3 + u4) - y{k})/{k + 1}" for k in range(5)},
        "parameters": {"gain": 1.0},
    },
}
LONGEST_RESPONSE = {"hz": [k / 1000 for k in range(1, 2001)], "points": 10_000, "seconds": 999.9}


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
