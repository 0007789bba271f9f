"""Trained models: each kind of the conformance suite, and then each feature that changes its formulas."""

from functools import cache

import numpy as np
from scipy.signal import lfilter

from tests.kernels.test_conformance import CASES, U, Y, trained
from tests.plants import Car, car_spec
from tests.reference.integration import steps
from thetahat.kernels import Estimator
from thetahat.kernels.engine.assembly import assembly_for
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.filter.whitening import set_coefficients
from thetahat.kernels.models.corrected import SENSOR_LAG, Correction, Term
from thetahat.kernels.models.felt import set_jumps
from thetahat.kernels.state.corrections import DELAY, FINE, GLIDE, LAG, SPIKES

EVERY_FUNCTION = (
    "sin(y) + cos(u)*tan(0.3*y) + asin(0.2*y)*acos(0.1*y) + atan(y) + atan2(y, 2 + v) + sinh(y) - cosh(y) + tanh(y)"
    " + exp(y)*log(5 + y) + log10(5 + y) + sqrt(5 + y) + abs(y - 9)*sign(u) + (5 + y)^(1 + 0.1*a*y) + (y + 7) % -30"
    " + min(y, u) + max(y, v) + curve(y) + where(u > v and not v >= 0.5 or u != u, y, -y) + (u <= v) + (u == 3)"
)
_LAG = {"kind": "equations", "states": {"y": "(a*u + 0.5*v - y)/b"}, "parameters": {"a": 1.5, "b": 0.7}}
_FEATURES = {
    "delays": _LAG | {"delays": {"u": 0.3, "v": 0.15}, "outputs": {"y": "y + 0.1*v"}},
    "static equations": {
        "kind": "equations",
        "outputs": {"y": "a*u + v"},
        "parameters": {"a": 1},
        "delays": {"u": 0.2},
    },
    "every function": _LAG
    | {
        "states": {"y": f"(a*u + 0.5*v - y)/b + 0.02*({EVERY_FUNCTION})"},
        "tables": {"curve": {"x": [-0.5, 0, 0.2, 0.6], "y": [1, 0, 2, -1]}},
    },
    "disturbances": _LAG
    | {
        "states": {"y": "(a*(u + load) + 0.5*v + bias - y)/b"},
        "disturbances": {"load": {"std": 0.1}, "bias": {"time": 5}},
    },
    "delay as a parameter": _LAG | {"delays": {"u": "late"}, "parameters": {"a": 1.5, "b": 0.7, "late": 0.13}},
    "two outputs, curved": _LAG | {"outputs": {"y": "y + 0.3*y^3", "z": "tanh(y) + 0.3*v"}},
    "stiff": _LAG | {"states": {"y": "(w - y)/b", "w": "2000*(a*u + 0.5*v - w - 0.1*w^3)"}},
    "friction": _LAG
    | {
        "states": {"y": "w", "w": "(a*u + 0.5*v - y)*9/b - 6*w - 0.5*tanh(30*w)"},
        "initial_states": {"w": {"initial": 0.3, "std": 0.1}},
    },
    "bj of high order": {"kind": "bj", "nb": [2, 1], "nk": [0, 3], "nf": [2, 1], "nc": 2, "nd": 2},
    "fir": {"kind": "arx", "na": 0, "nb": 3},
    "deep network": {"kind": "neural", "order": 2, "hidden": [5, 3], "activation": "softplus", "input_derivatives": 1},
    "static network": {"kind": "neural", "order": 0, "activation": "sigmoid"},
    "static polynomial": {"kind": "polynomial", "order": 0, "input_derivatives": 1},
    "two outputs, full": {"kind": "neural", "form": "full", "order": 2, "activation": "silu", "delay": [1, 4]},
    "two outputs, end stops": {"kind": "neural", "order": 2, "saturation": True, "input_lags": 6, "hidden_lags": 1},
    "two outputs, cubic": {"kind": "polynomial", "scaled": True, "degree": 3, "input_lags": 2},
    "two outputs, regression": {"kind": "regression"},
    "two outputs, auto": {"kind": "auto"},
    "two outputs, linear": {"kind": "linear", "delay": [1, 4]},
    "curves at the stops": {"kind": "linear", "curves": True},
    "process of order 2": {"kind": "process", "order": 2},
}
# Terms of a correction with their sizes, and its other keys. They are set here, since an audit finds few at once.
_SHAPING = {(LAG, 0): 0.4, (SPIKES, 0): 0.9, (FINE, 1): 0.5}
_FLAWS = {
    "late and gliding inputs": ({(DELAY, 0): 0.17, (GLIDE, 0): 0.8, (GLIDE, 1): 0.3}, {"reach": 4}),
    "an input that is logged late": ({(DELAY, 0): -0.14}, {"behind": 2, "reach": 2}),
    "lags": ({(LAG, 0): 0.6, (DELAY, 0): 0.25, (SENSOR_LAG, 0): 0.7}, {"reach": 4}),
    "two outputs, all flaws": (
        _SHAPING | {(DELAY, 1): -0.14, (SENSOR_LAG, 1): 0.5},
        {"behind": 3, "late": (0, 2), "reach": 2, "coloured": True},
    ),
    "two outputs, flawed regression": ({(DELAY, 0): 0.12, (SENSOR_LAG, 0): 0.8}, {"reach": 3, "coloured": True}),
}
# The learner makes no difference to the formulas, but `literal` does.
KINDS = {case[0] + ", literal" * case[2]: case for case in CASES if case[1] == ("adam" if case[2] else "kalman")}
NAMES = [*KINDS, *_FEATURES, *_FLAWS, "car", "heading"]


def _record(name):
    random = np.random.default_rng(0)
    if name == "car":
        return car_spec(), *Car(0).drive(150)
    u = np.c_[steps(random, 1500, 5, -1, 1), steps(random, 1500, 8, -1, 1)]
    y = np.c_[lfilter([0, 0.2], [1, -0.9], u @ [1, 0.25]), lfilter([0, 0, 0, 0, 0.3], [1, -0.7], u[:, 1])]
    y = y[:, : 1 + name.startswith("two")] + 0.01 * random.standard_normal((1500, 1))
    spec = {"inputs": ["u", "v"], "outputs": ["y", "z"][: y.shape[1]], "dt": 0.1}
    if name == "heading":
        model = {"kind": "equations", "states": {"y": "a*(u + 1)"}, "parameters": {"a": 1}}
        heading = lfilter([0, 0.1], [1, -1], u[:, :1] + 1, axis=0) + 0.01 * random.standard_normal((1500, 1))
        return spec | {"model": model, "periodic": {"y": 6.0}, "auxiliary": ["v"]}, u, heading % 6
    if name in _FLAWS:
        model = _LAG | {"outputs": {"z": "y + 0.3*v"} if name.startswith("two") else {}}
        u[::37, 0] += 3
        u += 0.02 * random.standard_normal(u.shape)
        return spec | {"model": {"kind": "regression"} if "regression" in name else model}, u, y
    # Most of these are not the plant's form, and flaws would be found to make up for that.
    return spec | {"model": _FEATURES[name], "corrections": False}, u, y.clip(-0.6, 0.7) if "stops" in name else y


def _correct(engine, terms, keys):
    plain = engine.state
    engine.assembly = assembly_for(engine.spec, Correction(tuple(Term(*term) for term in terms), step=0.1, **keys))
    s = engine.state = engine.assembly.new_state()
    carry(plain, s, ("signals", "clock", "noise", "counts", "archive"))
    s.theta[:], s.prior_std[:], s.built = [*plain.theta, *terms.values()], 0.1, True
    set_jumps(s, [0.2, 0.2])
    if s.whitening.active:
        set_coefficients(s.whitening, np.random.default_rng(0).uniform(0, 0.08, s.whitening.coefficients.shape))
    started(s)


@cache
def case(name):
    """The estimator, and some inputs with their outputs."""
    if name in KINDS:
        return trained(KINDS[name]), U[:300], Y[:300]
    spec, u, y = _record(name)
    estimator = Estimator(spec)
    estimator.update(u[: 40 if name in _FLAWS else None], y[: 40 if name in _FLAWS else None])
    if name in _FLAWS:
        _correct(estimator._engine, *_FLAWS[name])
    return estimator, u[-300:], y[-300:]
