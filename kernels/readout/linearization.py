"""(A, B, C, D) of any model at an operating point, from the loop's own step: its Jacobians, and differences in u.

The state is the model's, followed by as many past inputs as it reads. Where u(k) reaches x(k) at once, the linear
model's state is the one before that step, so that the direct path shows in D.
"""

import numpy as np

from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import frozen
from thetahat.kernels.engine.loop import run
from thetahat.kernels.learners.guards import forget_divergence
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.reports import Derived, Linearization
from thetahat.kernels.rows import EXTRAS, LEARN, STEP
from thetahat.kernels.screening.history import rewind, set_inputs
from thetahat.kernels.screening.signals import forget_turns
from thetahat.kernels.state import State

_MOST_STATES = 2000


def _step(
    assembly: Assembly, live: State, x: np.ndarray, inputs: np.ndarray, seconds: float
) -> tuple[State, np.ndarray]:
    """A copy that has run for `seconds`, and its state and outputs. `inputs` has a row for each lag, from 0."""
    s = frozen(live)
    history = s.history
    s.x, s.started, s.replaying, s.literal, s.sampled = x, True, True, False, False
    forget_divergence(s.guards)
    forget_turns(s.signals)
    set_inputs(history, inputs)
    # A step pushes a row, and a step of no time overwrites one.
    rewind(history, bool(seconds), step_seconds(assembly, s))
    row, out = np.full((1, s.inputs + s.outputs + EXTRAS), np.nan), np.empty((1, s.outputs))
    row[0, history.columns], row[0, STEP], row[0, LEARN] = inputs[0], seconds, 0.0
    run(s.handle, row, out)
    if not s.started:
        raise ValueError("the model has no finite value at this operating point")
    return s, np.r_[s.x, out[0]]


def _jacobian(assembly: Assembly, live: State, x: np.ndarray, inputs: np.ndarray, seconds: float) -> np.ndarray:
    """Of the state and the outputs, by x and by the inputs."""
    s, point = _step(assembly, live, x, inputs, seconds)[0], inputs.ravel()
    transition = s.A if seconds else np.eye(len(x))
    spans = np.tile((live.signals.high - live.signals.low)[s.history.columns], len(inputs))
    columns = list(np.r_[transition, s.C @ transition].T)
    for i, size in enumerate(np.maximum(np.abs(point), spans)):
        change = 1e-5 * (size or 1.0) * (np.arange(len(point)) == i).reshape(inputs.shape)
        up, down = (_step(assembly, live, x, moved, seconds)[1] for moved in (inputs + change, inputs - change))
        columns.append((up - down) / (2 * change.sum()))
    return np.reshape(columns, (len(x) + len(point), len(x) + s.outputs)).T


def linearize(assembly: Assembly, live: State, u: np.ndarray, x: np.ndarray) -> Linearization:
    s, model = live, assembly.model
    n, width, dt = s.states, len(model.inputs), step_seconds(assembly, s)
    if not s.built:
        raise ValueError("there is no model to linearise yet: its outputs have not moved")
    if n + width * model.lags_at(dt) > _MOST_STATES:
        raise ValueError(f"the linear model would have more than the limit of {_MOST_STATES} states")
    inputs = np.tile(u[s.history.columns], (model.lags_at(dt) + 2, 1))
    stepped, standing = _jacobian(assembly, live, x, inputs, dt), _jacobian(assembly, live, x, inputs, 0.0)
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
        outputs=assembly.spec.outputs,
        states=model.state_names + [f"{model.inputs[i % width]}[-{i // width + 1}]" for i in range(past)],
        u=inputs[0].tolist(),
        x=[*x, *inputs.ravel()[:past]],
        y=_step(assembly, live, x, inputs, 0.0)[1][n:].tolist(),
    )


def local_behaviour(assembly: Assembly, live: State) -> Derived | None:
    """Poles, gains and time constants at the present operating point, for a sampled model of one output."""
    s, model = live, assembly.model
    n, dt, u = s.states, step_seconds(assembly, s), s.signals.value[s.history.columns]
    if s.outputs > 1 or len(u) > 16:
        return None
    try:
        jacobian = _jacobian(assembly, live, s.x, u[None], dt)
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
