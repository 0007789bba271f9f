"""Linear models to design on: of the least order, in discrete or continuous time, with each dead time kept apart."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import linalg

from thetahat.kernels.exports.formulas import Variables, formulas
from thetahat.kernels.exports.process import rates
from thetahat.kernels.exports.symbols import Symbol, Value, evaluate, tangents
from thetahat.kernels.models.state_space import ProcessModel
from thetahat.kernels.readout.linearization import realize, state_names
from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.reports import LinearModel

# With signals and states scaled to their sizes, a coupling this weak is rounding.
_WEAK = 1e-9


class _System(NamedTuple):
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    names: list[str]
    sizes: np.ndarray  # of the states


def _connected(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The states that any path leads to from an input."""
    start = np.asarray(B.any(axis=1))
    while ((further := start | (A[:, start] != 0).any(axis=1)) != start).any():
        start = further
    return start


def _reachable(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the span of B, AB, A²B, …"""
    basis, new = np.empty((len(A), 0)), B / np.maximum(np.linalg.norm(B, axis=0), 1e-300)
    A = A / (np.linalg.norm(A) or 1.0)
    while new.size and basis.shape[1] < len(A):
        # Twice, since once leaves rounding that the next step would blow up.
        for _ in range(2):
            new = new - basis @ (basis.T @ new)
        directions, sizes, _ = np.linalg.svd(new, full_matrices=False)
        directions = directions[:, sizes > _WEAK]
        basis, new = np.c_[basis, directions], A @ directions
    return basis


def _minimal(system: _System, rest: float) -> _System:
    """Without what no input moves or no output shows, in the same states if it can be. `rest` is a still pole."""
    A, B, C, D, names, sizes = system
    kept = np.flatnonzero(_connected(A, B) & _connected(A.T, C.T))
    A, B, C, sizes = A[np.ix_(kept, kept)], B[kept], C[:, kept], sizes[kept]
    system = _System(A, B, C, D, [names[i] for i in kept], sizes)
    A, B, C = (A - rest * np.eye(len(A))) * sizes / sizes[:, None], B / sizes[:, None], C * sizes
    basis = _reachable(A, B)
    basis = basis @ _reachable(basis.T @ A.T @ basis, basis.T @ C.T)
    if (order := basis.shape[1]) == len(A):
        return system
    A = basis.T @ A @ basis + rest * np.eye(order)
    return _System(A, basis.T @ B, C @ basis, D, [f"x{i + 1}" for i in range(order)], np.ones(order))


def _from_rates(local: LocalModel) -> tuple[_System, np.ndarray] | None:
    """The Jacobians themselves and the dead times, if the model is one of differential equations."""
    model, s, n = local.stepper.assembly.model, local.stepper.live, local.states
    if s.sampled or not n or n > s.states:
        return None
    x, u = [Symbol("variable") for _ in range(n)], [Symbol("variable") for _ in local.u]
    lags: dict[int, list[Value]] = defaultdict(list)

    def past(source: int, lag: Value) -> Symbol:
        lags[source].append(lag)
        return u[source]

    found = formulas(model, s, Variables(s.theta.tolist(), [*x], past, [], local.dt))
    values = dict(zip(x + u, np.r_[local.x, local.u].tolist(), strict=True))
    slopes = np.array([evaluate(tangents(found.dynamics + found.outputs, {each: 1.0}), values) for each in values]).T
    (A, C), (B, D) = np.split(slopes[:, :n], [n]), np.split(slopes[:, n:], [n])
    dead = np.array([min(evaluate(lags[i], {})) for i in range(len(u))])
    return _minimal(_System(A, B, C, D, model.state_names, local.state_sizes), 0.0), dead


def _of_process(local: LocalModel) -> tuple[_System, np.ndarray] | None:
    """The same from a process model's parameters."""
    model, s = local.stepper.assembly.model, local.stepper.live
    if not isinstance(model, ProcessModel):
        return None
    own, fitted = (theta[:-1].reshape(len(local.u), -1) for theta in (s.theta, s.state_space.origin))
    # The kernel is linear in θ around the last fit. Lags that have strayed far from there no longer describe it.
    if not np.allclose(own[:, 1:-1], fitted[:, 1:-1], rtol=0.1, atol=0):
        own = fitted
    branches = [np.array(rates(model, each.tolist())) for each in own]
    A = linalg.block_diag(*(branch[:, :-1] for branch in branches))
    B = linalg.block_diag(*(gain * branch[:, -1:] for gain, branch in zip(own[:, 0], branches, strict=True)))
    C = np.tile(np.eye(1, model.branch, (model.branch - 1) * model.process.integrating), len(own))
    system = _System(A, B, C, np.zeros((1, len(own))), model.state_names, np.ones(len(A)))
    return _minimal(system, 0.0), own[:, -1].clip(min=0.0) / local.dt


def _in_continuous_time(system: _System, dt: float) -> tuple[_System, bool]:
    """The system that gives this one when its inputs are held, and whether it does so exactly.

    None does for a pole at 0 or on the negative axis. Then log z is taken as 2(z − 1)/(z + 1), for all poles.
    """
    n, sizes, inputs = len(system.A), system.sizes[:, None], system.B.shape[1]
    A, B = system.A * sizes.T / sizes, system.B / sizes
    if not n:
        return system, True
    exact = np.linalg.svd(A, compute_uv=False).min() > 1e-6 and (np.abs(np.angle(np.linalg.eigvals(A))) < 3).all()
    if exact:
        # The hold's integral of exp(A t) is found alongside.
        A = linalg.logm(A).real
        B = np.linalg.solve(linalg.expm(np.block([[A, np.eye(n)], [np.zeros((n, 2 * n))]]))[:n, n:], B)
    else:
        A, B = np.hsplit(2 * np.linalg.solve(A + np.eye(n), np.c_[A - np.eye(n), B]), [n])
    return system._replace(A=A * sizes / sizes.T / dt, B=B.reshape(n, inputs) * sizes / dt), bool(exact)


def linear_model(local: LocalModel, continuous: bool) -> LinearModel:
    exact = True
    if continuous and (direct := _from_rates(local) or _of_process(local)):
        system, dead = direct
    else:
        found = realize(local, keeps_dead_time=True)
        sizes = np.r_[local.state_sizes, [local.input_sizes[source] for source, _ in found.past]]
        system, dead = _minimal(_System(*found[:4], state_names(local, found), sizes), 1.0), found.dead
        if continuous:
            system, exact = _in_continuous_time(system, local.dt)
    return LinearModel(
        **{key: getattr(system, key).tolist() for key in "ABCD"},
        dt=0.0 if continuous else local.dt,
        delays=(dead * local.dt).tolist(),
        exact=exact,
        inputs=list(local.point.inputs),
        outputs=list(local.point.outputs),
        states=system.names,
        operating_point=local.point,
    )
