from functools import cache

import control
import numpy as np
import pytest
from scipy import signal

from tests.reference.integration import steps
from thetahat.kernels import Estimator

LAG = {"kind": "equations", "states": {"y": "(a*u + 0.5*v - y)/b"}, "parameters": {"a": 1.5, "b": 0.7}}
MODELS = {
    "regression": {"kind": "regression"},
    "arx": {"kind": "arx", "na": 2, "nb": [2, 1], "nk": [1, 3]},
    "arx without delay": {"kind": "arx", "na": 1, "nb": 2, "nk": 0},
    "fir": {"kind": "arx", "na": 0, "nb": 3},
    "armax": {"kind": "armax", "na": 2, "nb": 2},
    "oe": {"kind": "oe", "nb": 2, "nf": [1, 2]},
    "bj": {"kind": "bj", "nk": [0, 2]},
    "neural": {"kind": "neural", "order": 2, "input_derivatives": 1},
    "static neural": {"kind": "neural", "order": 0},
    "polynomial": {"kind": "polynomial"},
    "static polynomial": {"kind": "polynomial", "order": 0, "input_derivatives": 1},
    "equations": LAG,
    "delayed equations": LAG | {"delays": {"u": 0.3, "v": 0.15}},
    "direct equations": LAG | {"outputs": {"y": "tanh(y) + u*v"}, "delays": {"v": 0.2}},
    "static equations": {"kind": "equations", "outputs": {"y": "a*exp(u)*v"}, "parameters": {"a": 1}},
    "auto": {"kind": "auto"},
}


def system(linear):
    n, inputs, outputs = len(linear.states), len(linear.inputs), len(linear.outputs)
    shapes = {"A": (n, n), "B": (n, inputs), "C": (outputs, n), "D": (outputs, inputs)}
    return [np.reshape(getattr(linear, key), shape) for key, shape in shapes.items()]


@cache
def _saved(name):
    random = np.random.default_rng(0)
    u = np.c_[steps(random, 3000, 5, -1, 1), steps(random, 3000, 8, -1, 1)]
    y = signal.lfilter([0, 0.2], [1, -0.9], u @ [1, 0.25]) + 0.01 * random.standard_normal(3000)
    estimator = Estimator(
        {"inputs": ["u", "v"], "outputs": ["y"], "dt": 0.1, "corrections": False, "model": MODELS[name]}
    )
    estimator.update(u, y)
    return estimator.to_bytes()


def trained(name):
    return Estimator.from_bytes(_saved(name))


@pytest.mark.parametrize("name", MODELS)
def test_the_linear_model_answers_small_inputs_as_the_model_does(name):
    estimator, random = trained(name), np.random.default_rng(1)
    rest = np.tile([0.3, -0.2], (1000, 1))
    estimator.update(rest, np.full(1000, np.nan))

    linear, nudges = estimator.linearize(), random.standard_normal((60, 2))
    up, down = (estimator.forecast(rest[:60] + size * nudges).mean for size in (1e-4, -1e-4))
    expected = (up - down) / 2e-4
    assert np.abs(expected).max() > 0.01
    matrices = [getattr(linear, key) for key in "ABCD"]
    by_scipy = signal.dlsim(signal.StateSpace(*matrices, dt=linear.dt), nudges)[1]
    by_control = control.forced_response(control.ss(*matrices, linear.dt), U=nudges.T, squeeze=False).outputs.T
    # `auto` forecasts with several models, and linearises the one in the lead.
    tolerance = 0.05 if name == "auto" else 1e-5
    np.testing.assert_allclose(by_scipy, expected, atol=tolerance)
    np.testing.assert_allclose(by_control, expected, atol=tolerance)
    assert linear.y == pytest.approx(estimator.forecast(rest[:1]).mean[0], abs=max(tolerance, 1e-3))
    assert (linear.dt, linear.u) == (0.1, [0.3, -0.2])


def test_equations_give_the_zero_order_hold_of_their_jacobians():
    model = {"kind": "equations", "states": {"y": "w", "w": "u - a*sin(y) - 0.5*w"}, "parameters": {"a": 9}}
    linear = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.05, "model": model}).linearize([0], [np.pi, 0])
    held = control.c2d(control.ss([[0, 1], [9, -0.5]], [[0], [1]], [[1, 0]], 0), 0.05)
    for found, expected in zip(system(linear), (held.A, held.B, held.C, held.D), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_size_of_the_units_does_not_matter(scale):
    model = {"kind": "equations", "states": {"y": "u - a*y^3/s^2"}, "parameters": {"a": 1}, "constants": {"s": scale}}
    linear = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.01, "model": model}).linearize([scale], [scale])
    assert (linear.A[0][0], linear.B[0][0]) == pytest.approx((np.exp(-0.03), (1 - np.exp(-0.03)) / 3), rel=1e-6)


def test_arx_gives_its_own_transfer_function():
    parameters = {"a1": -1.2, "a2": 0.5, "b1": 1.0, "b2": 0.3}
    model = {"kind": "arx", "na": 2, "nb": 2, "nk": 2, "parameters": parameters}
    linear = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model}).linearize([0])
    impulse = signal.dimpulse(signal.StateSpace(*system(linear), dt=0.1), n=30)[1][0][:, 0]
    np.testing.assert_allclose(impulse, signal.lfilter([0, 0, 1, 0.3], [1, -1.2, 0.5], np.eye(30)[0]), atol=1e-8)


def test_a_delay_can_be_linearised_from_timestamps_alone():
    estimator = Estimator({"inputs": ["u", "v"], "outputs": ["y"], "model": LAG | {"delays": {"u": 0.3}}})
    estimator.update(np.ones((50, 2)), np.full(50, np.nan), t=0.1 * np.arange(50))
    response = signal.dstep(signal.StateSpace(*system(estimator.linearize()), dt=0.1), n=20)[1][0][:, 0]
    np.testing.assert_allclose(response, 1.5 * -np.expm1(-np.maximum(0.1 * np.arange(20) - 0.3, 0) / 0.7), atol=1e-4)


def test_a_point_outside_the_equations_domain_is_refused():
    model = {"kind": "equations", "states": {"y": "u - a*sqrt(y)"}, "parameters": {"a": 1}}
    with pytest.raises(ValueError, match="no finite value"):
        Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model}).linearize([0], [-1])
