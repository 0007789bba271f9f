import io
import json
import zipfile
from pathlib import Path

import control
import numpy as np
import pytest
from scipy.io import loadmat

from tests.kernels.exports.cases import NAMES, case
from tests.kernels.exports.test_c import HOSTILE, hostile_estimator
from tests.plants import lag, lag_spec
from thetahat.kernels import Estimator
from thetahat.kernels.reports import Export

HZ = np.geomspace(0.005, 4.9, 30)


def matrices(model):
    n, inputs, outputs = len(model.states), len(model.inputs), len(model.outputs)
    shapes = {"A": (n, n), "B": (n, inputs), "C": (outputs, n), "D": (outputs, inputs)}
    return [np.reshape(getattr(model, key), shape) for key, shape in shapes.items()]


def response(model, hz, hold=0.0):
    """With `hold`, of a continuous model whose inputs are held for so many seconds."""
    (A, B, C, D), s = matrices(model), 2j * np.pi * hz[:, None, None]
    if hold and len(A):
        A, B, C, D = control.ssdata(control.c2d(control.ss(A, B, C, D), hold))
    at = np.exp(s * (model.dt or hold)) if model.dt or hold else s
    return (C @ np.linalg.inv(at * np.eye(len(A)) - A) @ B + D) * np.exp(-s * model.delays)


@pytest.mark.parametrize("name", [name for name in NAMES if "literal" not in name])
def test_the_linear_models_have_the_models_response(name):
    estimator = case(name)[0]
    found, discrete, continuous = (
        estimator.frequency_response(HZ),
        *(estimator.linear_model(continuous=c) for c in (False, True)),
    )
    expected = found.gain * np.exp(1j * np.radians(found.phase))
    assert np.abs(response(discrete, HZ) - expected).max() < 1e-6 * found.gain.max()
    if "gliding" in name:
        # A glide is how the log was sampled, and no part of the plant.
        assert continuous.delays == pytest.approx([0.17, 0])
        return
    # Slowly enough that a dead time's fraction of a sample, and an approximation, do not show.
    slow = HZ < 0.15
    assert (
        np.abs(response(continuous, HZ, 0.1) - expected)[slow].max()
        < (0.01 if continuous.exact else 0.02) * found.gain.max()
    )
    if continuous.exact and estimator.spec.model.kind not in ("equations", "process"):
        assert np.abs(response(continuous, HZ, 0.1) - expected).max() < 1e-6 * found.gain.max()


def test_equations_keep_their_states_and_their_dead_time_and_lose_what_does_not_matter():
    states = {"y": "w + wind", "w": "(3*u - 4*y - w)/mass", "wind": "-wind", "odometer": "y"}
    model = {"kind": "equations", "states": states, "parameters": {"mass": 2}, "delays": {"u": 0.25}}
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": 0.1, "model": model})
    found = estimator.linear_model(continuous=True)
    assert (found.A, found.B, found.C, found.states) == ([[0, 1], [-2, -0.5]], [[0], [1.5]], [[1, 0]], ["y", "w"])
    assert (found.dt, found.delays) == (0, pytest.approx([0.25]))
    sampled = estimator.linear_model()
    assert (sampled.states, sampled.delays) == (["y", "w", "u[-3]"], pytest.approx([0.2]))


@pytest.mark.parametrize("seed", range(8))
def test_a_transfer_function_has_the_order_of_its_denominator(seed):
    random, order = np.random.default_rng(seed), seed % 4 + 1
    a = np.poly(random.uniform(0.3, 0.99, order))[1:]
    b = random.standard_normal(2 * order) * np.repeat([0.1, 100], order)
    parameters = {
        f"{letter}{k + 1}": value for letter, values in (("a", a), ("b", b)) for k, value in enumerate(values)
    }
    model = {"kind": "arx", "na": order, "nb": order, "nk": [1, 40], "parameters": parameters}
    estimator = Estimator({"inputs": ["u", "v"], "outputs": ["y"], "dt": 0.1, "model": model})
    found, z = estimator.linear_model(), np.exp(0.2j * np.pi * HZ)
    assert (len(found.A), found.delays) == (order, pytest.approx([0, 3.9]))
    expected = np.c_[np.polyval(b[:order], z), np.polyval(b[order:], z) * z**-39] / np.polyval([1, *a], z)[:, None]
    np.testing.assert_allclose(response(found, HZ)[:, 0], expected, rtol=1e-5)
    assert estimator.linear_model(continuous=True).exact


def read_mat(estimator):
    return loadmat(io.BytesIO(estimator.export_files("mat").files["model.mat"]), simplify_cells=True)


def test_the_mat_file_has_the_linear_models_and_the_parameters():
    estimator = case("delays")[0]
    mat, export = read_mat(estimator), estimator.export()
    for part, model in ((mat, estimator.linear_model()), (mat["continuous"], estimator.linear_model(continuous=True))):
        assert all(np.array_equal(part[key], np.squeeze(getattr(model, key))) for key in "ABCD")
    assert (mat["Ts"], mat["InputDelay"].tolist()) == (0.1, [3, 1])
    assert (mat["continuous"]["Ts"], mat["continuous"]["InputDelay"]) == (0, pytest.approx([0.3, 0.15]))
    assert (mat["theta"].tolist(), mat["covariance"].tolist()) == (export.theta, export.covariance)
    assert (mat["parameter_names"].tolist(), mat["status"], mat["version"]) == (
        ["a", "b"],
        export.status,
        export.version,
    )
    assert mat["InputRange"].tolist() == [list(export.ranges[name]) for name in "uv"]
    assert read_mat(hostile_estimator()[0])["InputName"].tolist() == HOSTILE[:-1]


@pytest.mark.parametrize("format", ["c", "fmu", "mat", "json"])
def test_every_export_says_whether_it_is_trusted(format, monkeypatch):
    monkeypatch.setenv("CC", "false")
    estimator = Estimator(lag_spec(dt=0.1))
    for seconds, status in ((2, "learning"), (300, "trusted")):
        estimator.update(*lag(0, seconds))
        files, warnings = estimator.export_files(format)
        data = b"".join(files.values())
        text = zipfile.ZipFile(io.BytesIO(data)).read("modelDescription.xml") if format == "fmu" else data
        assert any("NOT TRUSTED" in warning for warning in warnings) == (status != "trusted")
        assert (b"NOT TRUSTED" in text or b'"status": "learning"' in text) == (status != "trusted")
        assert estimator.export().version.encode() in text


def test_the_ranges_are_those_that_were_learned_from():
    (u, y), spec = lag(0), lag_spec(dt=0.1, learn_when="y > 0")
    estimator = Estimator(spec | {"model": {"kind": "neural"}})
    estimator.update(u, y)
    ranges = estimator.export().ranges
    assert ranges["u"] == (-1, 1)
    assert ranges["y"] == pytest.approx((0, y.max()), abs=0.02)


def test_an_export_of_the_first_release_still_validates():
    old = json.loads(Path(__file__).with_name("export-format-1.json").read_text())
    assert Export.model_validate(old).theta == old["theta"]
    assert case("car")[0].export().model_dump().keys() >= old.keys()
