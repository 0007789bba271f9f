"""Where a model is linearised unless the user says: at the steady state that is nearest to the middle of its data.

Both inputs and outputs count. The mean input alone would put a plant that nearly integrates far outside its data.
"""

from contextlib import suppress

import numpy as np

from thetahat.kernels.readout.stepping import Stepper, state_sizes
from thetahat.kernels.rows import EXTRAS, LEARN
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.state import State

_ITERATIONS = 40
_TOLERANCE = 1e-7


def middle_of(s: State) -> np.ndarray:
    """Of each signal."""
    middle = (s.signals.low + s.signals.high) / 2
    if s.archive.count:
        rows = archived_rows(s.archive)
        learned = np.ma.masked_invalid(rows[rows[:, LEARN] != 0, :-EXTRAS])
        middle = learned.mean(axis=0).filled(middle) if len(learned) else middle
    return middle


def _solutions(matrix: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shortest least-squares solution, and the directions that are left free."""
    # A slow state's row is small, and counts as much as any.
    norms = np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-9)
    left, values, right = np.linalg.svd(matrix / norms)
    rank = np.count_nonzero(values > 1e-10)
    return right[:rank].T @ (left[:, :rank].T @ (target / norms) / values[:rank, None]), right[rank:].T


def steady_shift(A: np.ndarray, push: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How far the steady state moves for each column that is added to x(k). An integrator stays where it is."""
    scaled = (np.eye(len(A)) - A) * sizes / sizes[:, None]
    return sizes[:, None] * _solutions(scaled, push / sizes[:, None])[0]


def typical_point(stepper: Stepper, u: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The model's inputs, unless they are given, and its state. With no steady state in reach, the present state."""
    s, n = stepper.live, stepper.live.states
    middle, spans = middle_of(s), s.signals.high - s.signals.low
    u_spans = stepper.spans * (u is None)
    start = middle[s.history.columns] if u is None else u
    x, at = s.x.copy(), start
    with suppress(ValueError):
        for iteration in range(_ITERATIONS if n else 0):
            step, by_u = stepper.step(x, at[None]), stepper.by_held_inputs(x, at)
            sizes = state_sizes(np.maximum(np.abs(x), np.abs(s.x)), step.by_x[:n], by_u[:n] * stepper.sizes(at))
            # The unknowns are the moves of x and u, each in units of its size.
            slopes = np.c_[(step.by_x - np.eye(len(step.by_x), n)) * sizes, by_u * u_spans]
            move, free = _solutions(slopes[:n] / sizes[:, None], ((x - step.value[:n]) / sizes)[:, None])
            y_weights, u_weights = (1 / np.where(span > 0, span, np.inf) for span in (spans[s.inputs :], u_spans))
            distance = np.r_[slopes[n:] * y_weights[:, None], np.diag(np.r_[np.full(n, 1e-5), np.ones(len(at))])]
            left = np.r_[(middle[s.inputs :] - step.value[n:]) * y_weights, np.zeros(n), (start - at) * u_weights]
            move = move[:, 0] + free @ np.linalg.lstsq(distance @ free, left - distance @ move[:, 0])[0]
            # The first moves are short, to stay among the data.
            move /= max(np.abs(distance @ move).max() / (0.25 * 1.5**iteration), 1.0)
            x, at = x + sizes * move[:n], at + u_spans * move[n:]
            if np.abs(move).max() < _TOLERANCE:
                return at, x
    return (s.signals.value[s.history.columns] if u is None and n else start), s.x.copy()
