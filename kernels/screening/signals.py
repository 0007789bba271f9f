"""Screens each row's values. Signals are numbered as in a row: the inputs, then the outputs."""

import math

import numpy as np

from thetahat.kernels.native import (
    LANES,
    Vector,
    inline,
    kernel,
    lanes,
    rare,
)
from thetahat.kernels.native.lanes import all_less
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import Signals

# Below float32's largest value, which loggers write for "no reading".
ABSURD = 1e30
# A value this many times larger than any before is a glitch, unless such values keep coming.
_GLITCH_FACTOR = 30.0
_GLITCHES_TO_BELIEVE = 2.5
# The first values have none before them, and are judged by those that follow, until the opening is over.
_UNSCREENED, OPENING = 8, 32
_NOVEL_SAMPLES = 64


@inline
def is_valid(value: float) -> bool:
    return abs(value) < ABSURD


@inline
def widen(s: State, i: int, value: float) -> None:
    signals = s.signals
    if not signals.low[i] <= value <= signals.high[i]:
        before = signals.high[i] - signals.low[i]
        signals.low[i], signals.high[i] = min(signals.low[i], value), max(signals.high[i], value)
        signals.grown = True
        if i < s.inputs and signals.high[i] - signals.low[i] > 2.0 * before:
            signals.novel_until = s.counts.samples + _NOVEL_SAMPLES


@kernel
def has_moved(s: State) -> bool:
    """Until some signal has, the rows are copies of the first and say nothing new."""
    moved = False
    for i in range(s.inputs + s.outputs):
        moved |= s.signals.high[i] > s.signals.low[i]
    return moved


@kernel
def _is_glitch(s: State, i: int, value: float) -> bool:
    signals = s.signals
    peak = max(abs(signals.low[i]), abs(signals.high[i]))
    if s.literal or s.frozen or s.counts.samples < _UNSCREENED or not 0.0 < _GLITCH_FACTOR * peak < abs(value):
        return False
    signals.glitches[i] += 1.0
    return signals.glitches[i] < _GLITCHES_TO_BELIEVE


@rare
def opened_with_glitch(s: State) -> bool:
    """Call this after each sample of the opening. Loggers often write a placeholder until a sensor has started."""
    signals = s.signals
    for i in range(s.inputs + s.outputs):
        size = abs(signals.value[i] - signals.wrapped[i]) * (signals.age[i] == 0)
        # A value that has passed the screen and is larger still vouches for the first ones.
        vouches = s.counts.samples > _UNSCREENED and size > signals.largest[0, i]
        for k in range(3):
            before = signals.largest[k, i]
            signals.largest[k, i] = max(before, size)
            size = size if vouches else min(before, size) * (before != size)
        # A value that is still there at the end was a step.
        usual = max(signals.largest[2, i], abs(signals.value[i] - signals.wrapped[i]))
        lone = signals.largest[2, i] > 0.0 and _GLITCH_FACTOR * usual < signals.largest[0, i]
        if lone and s.counts.samples == OPENING and (i >= s.inputs or signals.modelled[i]):
            signals.spoiled = True
            s.counts.invalid += 1
    return signals.spoiled


@rare
def _screen_unusual(s: State, i: int, value: float) -> bool:
    signals, counts = s.signals, s.counts
    turns = 0.0
    if signals.period[i] > 0.0 and signals.seen[i] and is_valid(value):
        turns = signals.period[i] * math.floor((signals.value[i] - value) / signals.period[i] + 0.5)
    if is_valid(value) and not _is_glitch(s, i, value + turns):
        if not signals.seen[i]:
            signals.low[i] = signals.high[i] = value
        signals.interval[i] = min(signals.age[i] + 1.0, 1.1 * signals.interval[i]) if signals.seen[i] else 1.0
        signals.value[i], signals.wrapped[i], signals.age[i], signals.seen[i] = value + turns, turns, 0, 1
        # An output widens its range only once the model has accepted it.
        if i < s.inputs:
            widen(s, i, value + turns)
        return True
    if not math.isnan(value):
        counts.invalid += 1
    elif i < s.inputs:
        counts.missing_inputs += 1
    else:
        counts.missing_outputs += 1
    signals.age[i] += 1
    # A slow input is held between its readings. One that is overdue is unknown.
    on_time = signals.seen[i] != 0 and signals.age[i] + 1 <= 1.5 * signals.interval[i]
    return on_time or not signals.modelled[i]


@inline
def screen(s: State, row: Vector) -> bool:
    """Take in the row's values, and return whether all of the model's inputs are known."""
    signals = s.signals
    value, low, high, age, interval = signals.value, signals.low, signals.high, signals.age, signals.interval
    known, done = True, 0
    # Whole groups of four at once, for as long as they are as usual as the row before.
    for g in range((s.inputs + s.outputs) >> 2 if signals.calm else 0):
        given = lanes(row)[g]
        if not (all_less(lanes(low)[g], given) & all_less(given, lanes(high)[g])):
            break
        lanes(value)[g], done = given, done + LANES
    signals.calm = True
    for i in range(done, s.inputs + s.outputs):
        if low[i] < row[i] < high[i] and age[i] == 0 and signals.period[i] == 0.0:
            value[i], interval[i] = row[i], 1.0
        else:
            known &= _screen_unusual(s, i, row[i])
            signals.calm &= i >= (s.inputs + s.outputs) & ~3
    return known


@inline
def open_call(s: State) -> None:
    """The rows of another call follow, of which the first is screened in full."""
    s.signals.calm = False


@inline
def take_recorded(s: State, row: Vector) -> None:
    """A row of the archive is screened already."""
    for i in range(s.inputs + s.outputs):
        s.signals.age[i] = not is_valid(row[i])
        if is_valid(row[i]):
            s.signals.value[i] = row[i]


@inline
def has_widened(s: State) -> bool:
    """Whether some range has, since this was last asked."""
    if not s.signals.grown:
        return False
    s.signals.grown = False
    return True


@kernel
def fade_glitches(s: State) -> None:
    for i in range(s.inputs + s.outputs):
        s.signals.glitches[i] *= 0.9 * (s.signals.glitches[i] > 0.01)


def forget_turns(signals: Signals) -> None:
    """Take periodic signals as they are given from now on."""
    signals.wrapped[:] = 0.0


def forget_readings(signals: Signals) -> None:
    signals.seen[:], signals.wrapped[:], signals.low[:], signals.high[:] = 0, 0.0, 0.0, 0.0


def take_readings(signals: Signals, live: Signals) -> None:
    """Go on from the latest readings of another state."""
    seen = live.seen == 1
    signals.value[seen], signals.wrapped[seen], signals.novel_until = live.value[seen], live.wrapped[seen], 0


def take_ranges(signals: Signals, values: np.ndarray) -> None:
    signals.low[:], signals.high[:] = (np.nan_to_num(extreme.reduce(values)) for extreme in (np.fmin, np.fmax))
