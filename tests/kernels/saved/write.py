"""Saves estimators as the installed release does, with what it reports of them.

Run it once for each released format, with that release: `python -m tests.kernels.saved.write`. It overwrites nothing.
"""

import io
import json
import pickle
import tarfile
from pathlib import Path

import msgspec
import numpy as np
from scipy.signal import lfilter

from tests.plants import Car, car_spec, lag, lag_spec
from thetahat.kernels import Estimator
from thetahat.kernels.learners import LEARNERS
from thetahat.kernels.models import MODELS

# The samples that are held back, for the saved estimator to go on with.
SEQUEL = 400


def coupled_lags(count):
    random = np.random.default_rng(3)
    u = np.repeat(random.choice([-1.0, 1.0], (count // 8, 2)), 8, axis=0)
    y = np.c_[lfilter([0, 0.2], [1, -0.9], u @ [1, 0.5]), lfilter([0, 0, 0.3], [1, -0.7], u @ [-0.4, 1])]
    return u, y + 0.05 * random.standard_normal(y.shape)


def cases():
    u, clean = lag(0, seconds=100)
    # A literal model has no defence against a spike, and would be saved diverged.
    y = clean.copy()
    y[300], y[320:325] = 40.0, np.nan
    yield "auto", {"inputs": ["u"], "outputs": ["y"], "dt": 0.1}, u, y
    for model in MODELS:
        for learner in LEARNERS:
            for literal in (False, True):
                spec = lag_spec(dt=0.1, literal=literal, learner={"kind": learner})
                spec |= {} if model == "equations" else {"model": {"kind": model}}
                yield f"{model}-{learner}" + "-literal" * literal, spec, u, clean if literal else y
    yield "auto-unbuilt", {"inputs": ["u"], "outputs": ["y"], "dt": 0.1}, u[: SEQUEL + 5], y[: SEQUEL + 5]
    two = {"inputs": ["a", "b"], "outputs": ["p", "q"], "dt": 0.1}
    yield "auto-two-outputs", two, *coupled_lags(1600)
    yield "neural-two-outputs", two | {"model": {"kind": "neural", "order": 2}}, *coupled_lags(1600)
    delayed = lag_spec(dt=0.1)
    delayed["model"]["delays"] = {"u": 0.5}
    yield "equations-delayed", delayed, *lag(1, seconds=100, delay=0.5)
    car = Car(0)
    before = car.drive(300)
    car.mass = 2400.0
    spec = car_spec(alerts={"heavy": {"when": "mass > 1500"}}, learn_when="speed > 1", tags={"fleet": "süd"})
    yield "car-loaded", spec, *map(np.vstack, zip(before, car.drive(240), strict=True))
    yield from cases_of_several_inputs()


def cases_of_several_inputs():
    """Those of format 1 are in an archive of their own."""
    random = np.random.default_rng(5)
    for count in (2, 6):
        u = random.normal(size=(1600, count))
        y = sum(lfilter([0, 0.3], [1, 0.05 * k - 0.9], u[:, [k]], axis=0) for k in range(count))
        y += 0.05 * random.standard_normal(y.shape)
        for model in ("oe", "bj"):
            for learner in ("kalman", "rls"):
                signals = {"inputs": [f"u{k}" for k in range(count)], "outputs": ["y"], "dt": 0.1}
                spec = signals | {"model": {"kind": model, "nb": 1, "nf": 1}, "learner": {"kind": learner}}
                yield f"{model}-{learner}-{count}-inputs", spec, u, y


def report(estimator, u, y):
    """What is said of the estimator, and how well it then predicts `u` and `y`."""
    said = {
        "samples": estimator.samples,
        "status": estimator.estimate().status,
        "theta": dict(zip(estimator.parameter_names, estimator.theta.tolist(), strict=True)),
        "std": dict(zip(estimator.parameter_names, estimator.std.tolist(), strict=True)),
        "events": [event.model_dump() for event in estimator.events()],
        "alerts": estimator.alerts(),
        "counts": estimator.diagnostics().counts.model_dump(),
        "last_inputs": estimator.last_inputs.tolist(),
        "forecast": estimator.forecast(u[:10]).mean.tolist(),
    }
    before, error = estimator.theta, float(np.nanmean(np.abs(estimator.update(u, y) - y)))
    return said | {"error": error, "stuck": np.array_equal(estimator.theta, before), "u": u.tolist(), "y": y.tolist()}


def main():
    number = msgspec.msgpack.decode(Estimator(lag_spec()).to_bytes()[12:])["format"]
    files, reports = {}, {}
    for name, spec, u, y in cases():
        u, y, estimator = u.round(2), y.round(2), Estimator(spec)
        estimator.update(u[:-SEQUEL], y[:-SEQUEL])
        files[f"{name}.model"] = estimator.to_bytes()
        if name in ("car-loaded", "auto-unbuilt"):
            files[f"{name}.pickle"] = pickle.dumps(estimator)
        reports[name] = report(estimator, u[-SEQUEL:], y[-SEQUEL:])
    with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz"), "x:xz") as archive:
        for name, data in (files | {"reports.json": json.dumps(reports).encode()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main()
