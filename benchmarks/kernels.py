"""The library beside JAX, padasip and filterpy, on the same samples. Predictions are checked to agree."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import padasip
from filterpy.kalman import ExtendedKalmanFilter

from benchmarks import jax_peers
from benchmarks.rows import Row, best_seconds
from tests.plants import Car, car_spec, lag, lag_spec
from thetahat.kernels import Estimator

# Four stages of about 12 operations, each with four derivatives, and a filter of five unknowns.
CAR_OPERATIONS = 4 * 12 * 9 + 150


@cache
def _peak_rate() -> float:
    """Floating-point operations a second that one core reaches in products too small for BLAS to share out."""
    square, out = np.random.default_rng(0).random((64, 64)), np.empty((64, 64))
    return 200 * 2 * len(square) ** 3 / best_seconds(lambda: [np.dot(square, square, out) for _ in range(200)])[0]


def _network_operations(order: int, units: int) -> tuple[int, int]:
    """Parameters, and the operations for f, its derivatives and Ψ. A tanh counts as 35."""
    parameters = units * (order + 3) + 1
    return parameters, 3 * parameters + units * (35 + 2 * order) + parameters * (4 * order - 2)


def _row(work: str, ours: float, peer_name: str, peer: float, target: float, operations: float) -> Row:
    """Times and operations are per sample."""
    least = operations / _peak_rate()
    return Row(
        work,
        f"{ours * 1e9:,.0f} ns, {peer / ours:.1f}×",
        f"{peer_name} {peer * 1e9:,.0f} ns",
        f"{target}×",
        peer >= target * ours,
        f"{least * 1e9:,.0f} ns ({least / ours:.1%})",
    )


def _on_fresh_estimators(spec: dict, feed: Callable[[Estimator], object]) -> Callable[[], object]:
    estimators = [Estimator(spec) for _ in range(8)]
    return lambda: feed(estimators.pop())


def _beside_scan(work: str, spec: dict, make_scan: Callable, count: int, target: float, operations: int) -> Row:
    u, y = lag(0, count / 10)
    estimator = Estimator(spec)
    scan = make_scan(estimator.theta)
    np.testing.assert_allclose(estimator.update(u, y)[:2000, 0], scan(u[:, 0], y[:, 0])[:2000], atol=1e-6)
    ours, peer = best_seconds(
        _on_fresh_estimators(spec, lambda fresh: fresh.update(u, y)),
        lambda: scan(u[:, 0], y[:, 0]).block_until_ready(),
    )
    if estimator.diagnostics().counts.learned != count:
        raise RuntimeError(f"{work} diverged, so its time means nothing")
    return _row(work, ours / count, "JAX", peer / count, target, operations)


def _networks() -> Iterator[Row]:
    for order, units, diagnostics in [
        *((order, units, False) for order in (1, 3) for units in (4, 8, 64, 128)),
        *((1, units, True) for units in (8, 64)),
    ]:
        spec = lag_spec(dt=0.001, literal=True, diagnostics=diagnostics, learner={"kind": "adam", "alpha": 1e-4})
        parameters, operations = _network_operations(order, units)
        yield _beside_scan(
            f"Paper's learner, order {order}, {units} units" + ", diagnostics on" * diagnostics,
            spec | {"model": {"kind": "neural", "order": order, "hidden": [units]}},
            lambda theta, order=order, units=units: jax_peers.adam(theta, order, units, 0.001, 1e-4),
            50_000,
            2 if diagnostics else 3 if units == 128 else 4,
            operations + 12 * parameters,
        )
    for units, count in ((8, 20_000), (24, 10_000), (75, 2000)):
        spec = lag_spec(dt=0.1, literal=True, learner={"kind": "kalman", "measurement_noise": 0.2, "process_noise": 0})
        parameters, operations = _network_operations(1, units)
        yield _beside_scan(
            f"`neural` under `kalman`, {parameters} parameters",
            spec | {"model": {"kind": "neural", "hidden": [units]}},
            lambda theta, units=units: jax_peers.kalman(theta, units, 0.1, 0.2),
            count,
            2,
            operations + 3 * parameters**2,
        )


def _regression_operations(width: int) -> float:
    """Elimination, rotation and the Gram matrix, then what is linear in the size."""
    return 4.5 * (width + 1) ** 2 + 20 * (width + 1)


def _regressions() -> Iterator[Row]:
    random, count, few = np.random.default_rng(0), 200_000, 3000
    for width, target in ((1, 100), (4, 100), (8, 100), (64, 20)):
        u = random.standard_normal((count, width))
        y = u @ random.standard_normal((width, 1)) + 1 + 0.1 * random.standard_normal((count, 1))
        spec = {"inputs": [f"u{i}" for i in range(width)], "outputs": ["y"], "model": {"kind": "regression"}}
        regressors = np.c_[u[:few], np.ones(few)]

        def peer_block(regressors: np.ndarray = regressors, y: np.ndarray = y) -> np.ndarray:
            rls = padasip.filters.FilterRLS(regressors.shape[1], mu=1.0, eps=1e-6, w="zeros")
            rls.run(y[:few, 0], regressors)
            return rls.w

        estimator = Estimator(spec)
        estimator.update(u[:few], y[:few])
        np.testing.assert_allclose(estimator.theta, peer_block(), atol=1e-6)
        ours, peer = best_seconds(_on_fresh_estimators(spec, lambda fresh, u=u, y=y: fresh.update(u, y)), peer_block)
        yield _row(
            f"`regression`, {width} input{'s' * (width > 1)}, in blocks",
            ours / count,
            "padasip",
            peer / few,
            target,
            _regression_operations(width),
        )
        if width == 4:
            yield _single_calls(spec, list(u[:few]), list(y[:few]), list(regressors))


def _single_calls(spec: dict, u: list, y: list, regressors: list) -> Row:
    def ours(estimator: Estimator) -> None:
        for inputs, outputs in zip(u, y, strict=True):
            estimator.update(inputs, outputs)

    def peer() -> None:
        rls = padasip.filters.FilterRLS(5, mu=1.0, w="zeros")
        for inputs, outputs in zip(regressors, y, strict=True):
            rls.predict(inputs)
            rls.adapt(outputs[0], inputs)

    our_time, peer_time = best_seconds(_on_fresh_estimators(spec, ours), peer)
    return _row(
        "`regression`, 4 inputs, one call a sample",
        our_time / len(u),
        "padasip",
        peer_time / len(u),
        6,
        _regression_operations(4),
    )


def _filterpy_car(u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The joint filter with hand-derived Jacobians, Euler steps, and the true noise given."""
    ekf, row = ExtendedKalmanFilter(4, 1), np.eye(1, 4)
    ekf.x, ekf.R = np.array([y[0, 0], 1200, 0.3, 0.02]), np.array([[0.01]])
    ekf.P, ekf.Q = np.diag([0.1, 600, 0.3, 0.02]) ** 2, np.diag([1e-6, 0, 0, 0])
    ekf.predict_x = lambda u=0: None
    for force, reading in zip(u[:-1, 0].tolist(), y[1:], strict=True):
        speed, mass, drag, rolling = ekf.x.tolist()
        pull = (force - drag * speed**2) / mass
        ekf.F[0] = 1 - 0.2 * drag * speed / mass, -0.1 * pull / mass, -0.1 * speed**2 / mass, -0.981
        ekf.x[0] += 0.1 * (pull - 9.81 * rolling)
        ekf.predict()
        ekf.update(reading, lambda _: row, lambda x: x[:1])
    return ekf.x[1:]


def _car() -> Iterator[Row]:
    (u, y), few, estimator = Car(0).drive(6000), 6000, Estimator(car_spec())
    estimator.update(u[:few], y[:few])
    np.testing.assert_allclose(estimator.theta, _filterpy_car(u[:few], y[:few]), rtol=0.05)
    ours, peer, creating = best_seconds(
        _on_fresh_estimators(car_spec(), lambda fresh: fresh.update(u, y)),
        lambda: _filterpy_car(u[:few], y[:few]),
        lambda: Estimator(car_spec()),
    )
    yield _row("Car (`equations`)", ours / len(u), "filterpy", peer / few, 30, CAR_OPERATIONS)
    yield Row("Creating the Car's estimator", f"{creating * 1e3:.1f} ms", "", "20 ms", creating < 0.02)


def measure() -> Iterator[Row]:
    yield from _networks()
    yield from _regressions()
    yield from _car()
