"""Lets readings wait for the inputs that explain them.

Where an input is logged later than it acts, or one sensor later than another, the model runs some samples behind the
stream. Each output's readings then wait here, as `learn` does, and everything after sees the rows so aligned.
"""

import math

from thetahat.kernels.native import Vector, inline, kernel
from thetahat.kernels.rows import EXTRAS, LEARN
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import Holding

# Stands for NaN, which no stored field may hold. Any reading of this size is no reading.
_MISSING = 1e300


@kernel
def aligned(s: State, row: Vector) -> Vector:
    holding, depth, end = s.holding, s.holding.samples + 1, s.inputs + s.outputs + EXTRAS
    for lag in range(depth if s.clock.gap or not s.started else 0):
        for j in range(s.outputs):
            holding.waiting[lag, j] = _MISSING
        holding.waiting[lag, s.outputs] = 1.0
    holding.newest = (holding.newest + 1) % depth
    latest, learn = holding.waiting[holding.newest], row[end + LEARN] != 0.0
    latest[s.outputs] = learn
    for i in range(s.inputs):
        holding.row[i] = row[i]
    for j in range(s.outputs):
        reading = row[s.inputs + j]
        latest[j] = min(max(reading, -1e200), 1e200) if not math.isnan(reading) else _MISSING
        then = holding.waiting[(holding.newest + depth - holding.of_output[j]) % depth]
        holding.row[s.inputs + j] = then[j] if then[j] < _MISSING else math.nan
        learn &= then[s.outputs] != 0.0
    holding.row[end + LEARN] = learn
    return holding.row


@inline
def waiting_reading(s: State, j: int, age: int) -> float:
    """NaN where there was none."""
    depth = s.holding.samples + 1
    reading = s.holding.waiting[(s.holding.newest + depth - age) % depth, j]
    return reading + s.signals.wrapped[s.inputs + j] if abs(reading) < 1e30 else math.nan


def drop_waiting(holding: Holding) -> None:
    holding.waiting[:] = _MISSING
