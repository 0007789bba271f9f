"""Each model under each learner, and each library call, at a usual size and with about ten times the parameters."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.signal import lfilter

from benchmarks.rows import Row, best_seconds
from thetahat.kernels import Estimator
from thetahat.kernels.learners import LEARNERS

SAMPLES = 6000


def _equations(inputs: int) -> dict:
    gains = {f"b{i}": {"initial": 1.0} for i in range(inputs)}
    rate = " + ".join(f"b{i} * u{i}" for i in range(inputs)) + " - a * y"
    return {"states": {"y": rate}, "parameters": gains | {"a": {"initial": 2.0}}}


# For each model: its inputs and keys at the usual size, and at ten times that.
SIZES: dict[str, list[tuple[int, dict]]] = {
    "regression": [(4, {}), (49, {})],
    "arx": [(1, {"na": 2, "nb": 2}), (8, {"na": 9, "nb": 5})],
    "armax": [(1, {"na": 2, "nb": 2, "nc": 1}), (8, {"na": 9, "nb": 6, "nc": 2})],
    "oe": [(1, {"nb": 2, "nf": 2}), (8, {"nb": 4, "nf": 2})],
    "bj": [(1, {"nb": 2, "nf": 2}), (8, {"nb": 6, "nf": 2, "nc": 2, "nd": 2})],
    "equations": [(2, _equations(2)), (29, _equations(29))],
    "neural": [(1, {}), (1, {"hidden": [90]})],
    "polynomial": [(1, {"degree": 3}), (4, {"degree": 4})],
    "auto": [(1, {}), (10, {})],
}


def _record(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(inputs)
    u = lfilter([0.3], [1, -0.7], random.standard_normal((2 * SAMPLES, inputs)), axis=0)
    y = lfilter([0, 0.1], [1, -0.9], u @ random.uniform(0.5, 1.5, inputs))
    return u, y + 0.02 * random.standard_normal(len(y))


def trained(model: str, learner: str, inputs: int, keys: dict) -> tuple[Estimator, np.ndarray, np.ndarray]:
    """An estimator that has had half of a record, and the other half."""
    names = {"inputs": [f"u{i}" for i in range(inputs)], "outputs": ["y"], "dt": 0.1}
    (u, y), estimator = (
        _record(inputs),
        Estimator(names | {"model": {"kind": model} | keys, "learner": {"kind": learner}}),
    )
    estimator.update(u[:SAMPLES], y[:SAMPLES])
    return estimator, u[SAMPLES:], y[SAMPLES:]


def _sample_microseconds(estimator: Estimator, u: np.ndarray, y: np.ndarray) -> float:
    copies = [Estimator.from_bytes(estimator.to_bytes()) for _ in range(3)]
    return 1e6 * best_seconds(lambda: copies.pop().update(u, y), rounds=3)[0] / len(y)


def _calls(estimator: Estimator, u: np.ndarray) -> dict[str, Callable[[], object]]:
    return {
        "create": partial(Estimator, estimator.spec),
        "estimate": estimator.estimate,
        "diagnostics": estimator.diagnostics,
        "export": estimator.export,
        "forecast of 100": partial(estimator.forecast, u[:100]),
        "to_bytes": estimator.to_bytes,
        "from_bytes": partial(Estimator.from_bytes, estimator.to_bytes()),
    }


def measure() -> Iterator[Row]:
    calls = []
    for model, sizes in SIZES.items():
        figures = []
        for learner in ["kalman"] if model == "auto" else LEARNERS:
            pair = [trained(model, learner, *size) for size in sizes]
            figures.append("{} {:.2g} and {:.3g}".format(learner, *(_sample_microseconds(*one) for one in pair)))
            if learner == "kalman" and model in ("regression", "equations", "neural", "auto"):
                calls.append((model, [_calls(estimator, u) for estimator, u, _ in pair]))
        counts = " and ".join(str(len(estimator.theta)) for estimator, _, _ in pair)
        yield Row(f"`{model}`, {counts} parameters: µs a sample", "; ".join(figures))
    for model, (usual, tenfold) in calls:
        seconds = {name: best_seconds(usual[name], tenfold[name]) for name in usual}
        figures = [f"{name} {1e3 * first:.2g} and {1e3 * second:.2g}" for name, (first, second) in seconds.items()]
        yield Row(f"The same `{model}` models: ms a call", "; ".join(figures))
