import numpy as np
import pytest

from tests.datasets import read_columns
from tests.plants import cruise_car
from tests.reference import chain as twin
from thetahat.kernels import Estimator

SHAPES = [
    *({"order": order} for order in range(4)),
    {"order": 2, "hidden": [5, 3, 6], "activation": "sigmoid", "outputs": 2},
    {"order": 1, "hidden": [7], "activation": "softplus", "input_derivatives": 2, "outputs": 3},
    {"order": 0, "hidden": [3, 9], "activation": "silu", "input_derivatives": 1, "outputs": 2},
    {"order": 3, "hidden": [2], "measurement": [[1.0, 0.5, 0.0], [0.0, -1.0, 2.0]], "outputs": 2},
    {"order": 2, "hidden": []},
]
ADAMS = {"standard": {}, "sign-sign": {"beta1": 0, "beta2": 0, "epsilon": 0}, "1/t": {"decay": True}}


def literal(shape, learner, count=60):
    keys = {"outputs": 1} | shape
    outputs, random = keys.pop("outputs"), np.random.default_rng(3)
    spec = {"inputs": ["a", "b"], "outputs": list("xyz"[:outputs]), "dt": 0.1, "literal": True, "learner": learner}
    estimator = Estimator(spec | {"model": {"kind": "neural"} | keys})
    u, y = 0.2 * random.standard_normal((count, 2)), random.standard_normal((count, outputs))
    return estimator, twin.Chains(outputs=outputs, dt=0.1, **keys), u, y


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("setting", ADAMS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_literal_adam_is_equation_11(shape, setting):
    estimator, model, u, y = literal(shape, {"kind": "adam", "alpha": 0.01} | ADAMS[setting], count=40)
    predictions, theta = twin.adam(model, estimator.theta, u, y, 0.01, **ADAMS[setting])
    assert np.abs(theta - estimator.theta).max() > 0.001
    np.testing.assert_allclose(estimator.update(u, y), predictions, rtol=0, atol=1e-9)
    np.testing.assert_allclose(estimator.theta, theta, rtol=0, atol=1e-9)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape["order"]], ids=str)
def test_psi_equals_finite_differences(shape):
    estimator, model, u, y = literal(shape, {"kind": "adam"}, count=25)
    estimator.update(u, y, learn=False)
    theta, engine = estimator.theta, estimator._engine
    psi = model.C @ engine.state.observer.sensitivity[:, engine.assembly.places]
    changes = 1e-6 * np.eye(len(theta))
    differences = [(model.run(theta + change, u)[-1] - model.run(theta - change, u)[-1]) / 2e-6 for change in changes]
    np.testing.assert_allclose(psi, np.transpose(differences), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape["order"]], ids=str)
def test_the_two_stages_are_the_joint_kalman_filter(shape):
    estimator, model, u, y = literal(shape, {"kind": "kalman", "measurement_noise": 0.7, "process_noise": 0}, count=30)
    predictions, theta = twin.joint_kalman(model, estimator.theta, estimator.std, u, y, 0.7)
    np.testing.assert_allclose(estimator.update(u, y), predictions, rtol=0, atol=1e-9)
    np.testing.assert_allclose(estimator.theta, theta, rtol=0, atol=1e-9)


def test_tanh_is_right_to_rounding():
    model = {"kind": "neural", "order": 0, "hidden": [1], "initial": [1, 0, 1, 0]}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "literal": True, "model": model})
    u = np.r_[np.linspace(-25, 25, 20_001), np.geomspace(1e-200, 1e20, 1000)]
    np.testing.assert_allclose(estimator.update(u, u, learn=False), np.tanh(u), rtol=1e-15)


def test_a_literal_run_that_diverges_keeps_its_last_finite_state():
    model = {"kind": "neural", "hidden": [], "initial": [50.0, 1.0, 0.0]}
    spec = {"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "literal": True, "model": model, "learner": {"kind": "adam"}}
    estimator = Estimator(spec)
    assert np.isfinite(estimator.update(np.ones(1000), np.zeros(1000))).all()
    assert np.isfinite(Estimator.from_bytes(estimator.to_bytes()).theta).all()
    assert {parameter.status for parameter in estimator.estimate().parameters.values()} == {"invalid"}


def cruise_car_errors():
    errors = []
    for seed in range(10):
        estimator = Estimator({"inputs": ["u"], "outputs": ["v"], "dt": 0.1, "model": {"kind": "neural", "seed": seed}})
        estimator.update(*cruise_car(seed, 10_000)[:2])
        u, y, true = cruise_car(seed + 100, 3000)
        errors.append(rms((estimator.simulate(u, y[:50]) - true)[50:]))
    return errors


def test_the_cruise_car_is_learned_with_no_tuning():
    errors = cruise_car_errors()
    assert np.median(errors) < 0.1
    assert max(errors) < 0.5


def real_car_ratios():
    drive = read_columns("vehicles/comma_rav4_accel_cmd.csv")
    u, y, ratios = drive["accel_cmd_mps2"], drive["speed_mps"], []
    for seed in range(10):
        model = {"kind": "neural", "order": 1, "hidden": [8], "seed": seed}
        estimator, ours, held = Estimator({"inputs": ["a"], "outputs": ["v"], "dt": 0.05, "model": model}), [], []
        for k in range(300, len(u) - 39, 20):
            estimator.update(u[estimator.samples : k], y[estimator.samples : k])
            ours.append(estimator.forecast(u[k : k + 40]).mean[:, 0] - y[k : k + 40])
            held.append(y[k - 1] - y[k : k + 40])
        ratios.append(rms(ours) / rms(held))
    return ratios


def test_forecasts_of_a_real_car_beat_holding_its_speed():
    assert np.median(real_car_ratios()) < 0.8


@pytest.mark.parametrize("keys", [{"order": 2}, {"order": 2, "measurement": [[1.0, 0.0], [0.0, 1.0]]}], ids=str)
def test_two_outputs_in_any_units_are_learned(keys):
    def spring(seed):
        random, x, v, rows = np.random.default_rng(seed), 0.0, 0.0, []
        for force in np.repeat(random.uniform(-1, 1, 300), 20).tolist():
            rows.append((force, x, v))
            v += 0.05 * (force - 2 * x - 3 * x**3 - v)
            x += 0.05 * v
        table = np.array(rows)
        return 1e3 * table[:, :1], 1e-2 * (table[:, 1:] + 0.003 * random.standard_normal((len(rows), 2)))

    estimator = Estimator({"inputs": ["F"], "outputs": ["x", "v"], "dt": 0.05, "model": {"kind": "neural"} | keys})
    estimator.update(*spring(0))
    u, y = spring(1)
    assert rms(estimator.simulate(u, y[:20]) - y) < 0.1 * y.std()


def test_a_network_knows_dull_data_and_an_unseen_operating_point():
    estimator = Estimator({"inputs": ["u"], "outputs": ["v"], "dt": 0.1, "model": {"kind": "neural"}})
    estimator.update(*cruise_car(0, 10_000)[:2])
    lively = estimator.diagnostics().excitation
    assert (estimator.estimate().status, lively.covered) == ("trusted", True)
    estimator.update(np.full(6000, 1 / 3), 20 + 0.1 * np.random.default_rng(0).standard_normal(6000))
    assert estimator.estimate().status == "unexcited"
    assert estimator.diagnostics().excitation.effective_rank < 0.7 * lively.effective_rank
    estimator.update([6.0], [20.0])
    estimator.update([6.0], [20.6])
    assert estimator.diagnostics().excitation.covered is False
