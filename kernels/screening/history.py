"""The model's latest inputs, a row for each of its steps."""

import numpy as np

from thetahat.kernels.native import LANES, Vector, copy, inline, kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import InputHistory


@inline
def lagged(history: InputHistory, lag: int) -> Vector:
    return history.rows[(history.newest - lag) & history.mask]


@inline
def overwrite(s: State) -> None:
    history = s.history
    row, value, columns = lagged(history, 0), s.signals.value, history.columns
    groups = history.width >> 2 if history.width == s.inputs else 0
    copy(row, value, groups)
    for i in range(LANES * groups, history.width):
        row[i] = value[columns[i]]


@inline
def push(s: State, step: float, held: bool) -> None:
    """Add the present inputs or, if `held`, the last ones again."""
    history = s.history
    history.newest += 1
    history.steps[history.newest & history.mask] = step
    if held:
        for i in range(history.width):
            lagged(history, 0)[i] = lagged(history, 1)[i]
    else:
        overwrite(s)


@kernel
def refill(s: State) -> None:
    """Take the inputs to have stood at their present values."""
    for _ in range(s.history.mask + 1):
        push(s, s.clock.usual, False)


@inline
def step_before(history: InputHistory, lag: int) -> float:
    return history.steps[(history.newest - lag) & history.mask]


@inline
def samples_ago(history: InputHistory, lag: int, seconds: float) -> tuple[int, float, float]:
    """The moment so many seconds before a row: the row after it, its share of the step before that, and that step."""
    while seconds < 0.0 and lag > 0:
        lag -= 1
        seconds += step_before(history, lag)
    while lag < history.mask - 2 and seconds >= step_before(history, lag) * (1.0 - 1e-9):
        seconds -= step_before(history, lag)
        lag += 1
    step = max(step_before(history, lag), 1e-100)
    return lag, min(max(seconds / step, 0.0), 1.0), step


def set_inputs(history: InputHistory, inputs: np.ndarray) -> None:
    """Take the inputs to have been these: a row for each lag from 0, and the last one for all that went before."""
    lags = np.arange(len(history.steps))
    history.rows[(history.newest - lags) & history.mask] = inputs[np.minimum(lags, len(inputs) - 1)]


def rewind(history: InputHistory, rows: int, step: float) -> None:
    """Let the latest rows be pushed again. All are taken to be `step` seconds apart."""
    history.newest, history.steps[:] = history.newest + len(history.steps) - rows, step
