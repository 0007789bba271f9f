"""(A, B, C, D) of any model at an operating point, by central differences of the loop's own step.

The state is the model's, followed by as many past inputs as it reads. Where u(k) reaches x(k) at once, the linear
model's state is the one before that step, so that the direct path shows in D.
"""

import numpy as np

from thetahat.kernels.diagnostics.reading import step_seconds
from thetahat.kernels.loop import run
from thetahat.kernels.recursion import Recursion
from thetahat.kernels.reports import Derived, Linearization

_MOST_STATES = 2000


def _step(recursion: Recursion, x: np.ndarray, inputs: np.ndarray, seconds: float) -> np.ndarray:
    """The state and the outputs after `seconds`. `inputs` has a row for each lag, from 0."""
    s = recursion.frozen()
    history, depth = s.history, len(s.history.steps)
    s.x, s.started, s.replaying, s.literal, s.sampled, s.guards.diverged = x, True, True, False, False, False
    # A step pushes a row, and a step of no time overwrites one.
    history.newest, history.steps = depth - bool(seconds), step_seconds(recursion.assembly, s)
    history.rows[-np.arange(depth)] = inputs[np.minimum(np.arange(depth), len(inputs) - 1)]
    row, out = np.full((1, s.inputs + s.outputs + 2), np.nan), np.empty((1, s.outputs))
    row[0, history.columns], row[0, -2:], s.signals.wrapped = inputs[0], (seconds, 0.0), 0.0
    run(s.buffer, s.layout, row, out)
    if not s.started:
        raise ValueError("the model has no finite value at this operating point")
    return np.r_[s.x, out[0]]


def _jacobian(recursion: Recursion, x: np.ndarray, inputs: np.ndarray, seconds: float) -> np.ndarray:
    s, point = recursion.state, np.r_[x, inputs.ravel()]
    spans = np.tile((s.signals.high - s.signals.low)[s.history.columns], len(inputs))
    sizes = np.maximum(np.abs(point), np.r_[np.full(len(x), 1e-2), spans])
    columns = []
    for change in np.diag(1e-5 * np.where(sizes > 0, sizes, 1.0)):
        up, down = (
            _step(recursion, moved[: len(x)], moved[len(x) :].reshape(inputs.shape), seconds)
            for moved in (point + change, point - change)
        )
        columns.append((up - down) / (2 * change.sum()))
    return np.reshape(columns, (len(point), len(x) + s.outputs)).T


def linearize(recursion: Recursion, u: np.ndarray, x: np.ndarray) -> Linearization:
    s, model = recursion.state, recursion.model
    n, width, dt = s.states, len(model.inputs), step_seconds(recursion.assembly, s)
    if not s.built:
        raise ValueError("there is no model to linearise yet: its outputs have not moved")
    if n + width * model.lags > _MOST_STATES:
        raise ValueError(f"the linear model would have more than the limit of {_MOST_STATES} states; give dt")
    inputs = np.tile(u[s.history.columns], (model.lags + 2, 1))
    stepped, standing = _jacobian(recursion, x, inputs, dt), _jacobian(recursion, x, inputs, 0.0)
    # Both are now over [x, u(k), u(k − 1), …].
    if stepped[:n, n : n + width].any() or not n:
        advance, observe = stepped[:n], stepped[n:]
    else:
        advance = np.c_[stepped[:n, :n], stepped[:n, n + width :], np.zeros((n, width))]
        observe = standing[n:]
    used = np.flatnonzero(np.r_[advance, observe][:, n:].any(axis=0))
    past = used[-1] // width * width if used.size else 0
    shift = np.c_[np.zeros((past, n)), np.eye(past, past + width)]
    system = np.r_[advance[:, : n + past + width], shift, observe[:, : n + past + width]]
    order, present = n + past, np.arange(n, n + width)
    of_state, of_input = np.delete(system, present, axis=1), system[:, present]
    return Linearization(
        A=of_state[:order].tolist(),
        B=of_input[:order].tolist(),
        C=of_state[order:].tolist(),
        D=of_input[order:].tolist(),
        dt=dt,
        inputs=model.inputs,
        outputs=recursion.spec.outputs,
        states=model.state_names + [f"{model.inputs[i % width]}[-{i // width + 1}]" for i in range(past)],
        u=inputs[0].tolist(),
        x=[*x, *inputs.ravel()[:past]],
        y=_step(recursion, x, inputs, 0.0)[n:].tolist(),
    )


def local_behaviour(recursion: Recursion) -> Derived | None:
    """Poles, gains and time constants at the present operating point, for a sampled model of one output."""
    s, model = recursion.state, recursion.model
    n, dt, u = s.states, step_seconds(recursion.assembly, s), s.signals.value[s.history.columns]
    if s.outputs > 1 or len(u) > 16:
        return None
    try:
        jacobian = _jacobian(recursion, s.x, u[None], dt)
        A, B, C, D = jacobian[:n, :n], jacobian[:n, n:], jacobian[n, :n], jacobian[n, n:]
        poles = np.array(sorted(np.linalg.eigvals(A), key=abs, reverse=True))
        gains = C @ np.linalg.solve(np.eye(n) - A, B) + D
    except ValueError:
        return None
    return Derived(
        poles=[(pole.real, pole.imag) for pole in poles],
        gain=dict(zip(model.inputs, gains.tolist(), strict=True)),
        time_constants=[-dt / np.log(max(abs(pole), 1e-300)) if abs(pole) < 1 else None for pole in poles],
    )
