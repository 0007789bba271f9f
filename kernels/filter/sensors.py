"""Judges each measurement by its prediction, so that a sensor's fault is not learned as the plant's behaviour."""

import math
from enum import IntEnum

from thetahat.kernels.filter.noise import is_warming_up, reopen_noise, set_rounding
from thetahat.kernels.journal.events import EventCode, raise_event
from thetahat.kernels.native import inline, rare
from thetahat.kernels.screening.signals import has_moved, widen
from thetahat.kernels.state import State
from thetahat.kernels.state.filter import Sensors
from thetahat.kernels.state.journal import Cause

# Squared, in standard deviations of the prediction.
_OUTLIER = 36.0
_STRAYING = 9.0
# The noise must be known from this many samples before anything is called an outlier.
_EVIDENCE = 50
_STRIKES_TO_GIVE_IN = 24.0
_FOLLOW_SAMPLES = 32
_LONG_PAUSE = 8


class Use(IntEnum):
    LEARN = 0
    TRACK = 1  # correct the state only
    FOLLOW = 2  # the model is not to be believed: move the state to the measurement
    ANCHOR = 3  # the state is unknown: take it from the measurement
    SKIP = 4


@inline
def _refuse(s: State, j: int, cause: Cause, use: Use) -> Use:
    s.sensors.refusal[j] = cause.value
    return use


@inline
def _most_repeats(usual_run: float) -> float:
    """A run longer than this has a chance of under 1e-10, for a sensor whose runs are geometric."""
    return 4.0 + 24.0 * math.sqrt(usual_run * max(usual_run - 1.0, 0.0))


@rare
def _end_run(s: State, j: int) -> None:
    sensors = s.sensors
    usual = max(sensors.run_length[j], 1.0)
    sensors.runs[j] += 1
    run = min(sensors.repeats[j] + 1.0, _most_repeats(usual))
    sensors.run_length[j] = usual + (run - usual) / min(sensors.runs[j], 64)
    sensors.repeats[j] = 0
    if s.counts.samples:
        step = abs(s.signals.value[s.inputs + j] - sensors.previous[j])
        sensors.resolution[j] = min(sensors.resolution[j] or step, step)
        sensors.stride[j] += (step - sensors.stride[j]) / min(sensors.runs[j], 64)
    # Between its steps a coarse sensor would seem free of noise, and each step an outlier.
    coarse = s.states > 0 and not s.black_box and sensors.runs[j] > 3 and sensors.run_length[j] > 1.5
    set_rounding(s, j, coarse * sensors.resolution[j] / math.sqrt(12.0))
    if sensors.stuck[j]:
        sensors.stuck[j] = sensors.anchored[j] = 0
        raise_event(s, EventCode.SENSOR_RECOVERED, s.inputs + j)


@inline
def _is_fine(s: State, j: int) -> bool:
    """Whether the readings move by any amount, and not by a coarse sensor's steps."""
    return s.sensors.stride[j] > 4.0 * s.sensors.resolution[j]


@rare
def _has_dropped_out(s: State, j: int, nis: float) -> bool:
    """Whether a reading that has jumped to the sentinel is none. Until the noise is known, no such reading is one."""
    sensors = s.sensors
    doubtful = nis > _STRAYING or s.noise.evidence[j] < _EVIDENCE or (s.states and not sensors.anchored[j])
    lasts = sensors.in_a_row[j] >= _patience(s)
    if s.black_box or lasts or not (doubtful and (_is_fine(s, j) or sensors.dropouts[j])):
        return False
    sensors.in_a_row[j] += 1
    sensors.dropouts[j] += nis > _STRAYING
    s.counts.outliers += 1
    return True


@inline
def _patience(s: State) -> float:
    """For how many samples in a row a reading that cannot be right is ignored."""
    return max(100.0, 10.0 / s.clock.usual)


@inline
def _is_held(s: State, j: int) -> bool:
    """Whether a logger repeats this signal's last reading: it mostly repeats, yet its steps are no coarse sensor's.

    A black box is to predict the signal as it is logged.
    """
    sensors = s.sensors
    return _is_fine(s, j) and sensors.runs[j] >= 8 and sensors.run_length[j] > 1.5 and not s.black_box


@rare
def _judge_repeat(s: State, j: int, nis: float) -> Use:
    sensors, signals, i = s.sensors, s.signals, s.inputs + j
    sensors.repeats[j] += 1
    usual = sensors.repeats[j] < _most_repeats(sensors.run_length[j])
    if usual and _is_held(s, j):
        return _refuse(s, j, Cause.REPEATED, Use.SKIP)
    if sensors.runs[j] < 16:
        return Use.LEARN if has_moved(s) else _refuse(s, j, Cause.STANDSTILL, Use.TRACK)
    if usual:
        return Use.LEARN
    reading = signals.value[i]
    if reading == 0.0 or (s.black_box and not signals.low[i] < reading < signals.high[i]):
        # A standstill or an end stop is real. Only a black box can model it.
        return Use.LEARN if s.black_box else _refuse(s, j, Cause.STANDSTILL, Use.FOLLOW)
    s.counts.stuck += 1
    if nis > _OUTLIER and s.learning and not sensors.stuck[j]:
        sensors.stuck[j] = 1
        raise_event(s, EventCode.SENSOR_STUCK, i)
    return _refuse(s, j, Cause.STUCK, Use.SKIP if s.learning or sensors.stuck[j] else Use.FOLLOW)


@rare
def _judge_outlier(s: State, j: int, innovation: float) -> Use:
    sensors, signals, i = s.sensors, s.signals, s.inputs + j
    span = signals.high[i] - signals.low[i]
    # A dynamic model's own errors have heavy tails. What the signal does anyway is no outlier.
    tolerance = 4.0 * math.sqrt(s.fit.hold[j] / max(s.fit.count[j], 1.0)) if s.states else 0.0
    if abs(innovation) < max(tolerance, 0.5 * span * s.black_box) or s.noise.evidence[j] < _EVIDENCE:
        return Use.LEARN
    if signals.value[i] == sensors.rejected[j] and not (sensors.in_a_row[j] or sensors.dropouts[j]) and _is_fine(s, j):
        sensors.sentinel[j], sensors.dropouts[j] = signals.value[i], 2
    sensors.rejected[j] = signals.value[i]
    sensors.in_a_row[j] += 1
    wild = abs(signals.value[i] - sensors.accepted[j]) > 3.0 * span and s.counts.samples >= signals.novel_until
    if wild and sensors.in_a_row[j] < _patience(s):
        s.counts.outliers += 1
        return _refuse(s, j, Cause.OUTLIER, Use.SKIP)
    if not s.learning:
        return Use.FOLLOW
    sensors.strikes[j] += 1.0
    if sensors.strikes[j] > _STRIKES_TO_GIVE_IN:
        # This is how the signal is now. Whether the plant has changed is for the change detector to say.
        sensors.strikes[j] = 0.0
        reopen_noise(s, j, innovation * innovation)
    s.counts.outliers += 1
    return _refuse(s, j, Cause.OUTLIER, Use.FOLLOW if s.states and sensors.in_a_row[j] > 2 else Use.SKIP)


@inline
def judge(s: State, j: int, innovation: float, nis: float) -> Use:
    """What to do with output j, whose normalised innovation squared, ε²/S, is `nis`."""
    sensors, use = s.sensors, Use.LEARN
    if s.live:
        reading = s.signals.value[s.inputs + j]
        if reading == sensors.sentinel[j] and reading != sensors.previous[j] and _has_dropped_out(s, j, nis):
            return _refuse(s, j, Cause.DROPOUT, Use.SKIP)
        if reading == sensors.previous[j] and s.counts.samples:
            use = _judge_repeat(s, j, nis)
        elif sensors.repeats[j] or sensors.runs[j] < 64 or sensors.run_length[j] > 1.001:
            _end_run(s, j)
        sensors.previous[j] = reading
    if s.states and not sensors.anchored[j] and use != Use.SKIP:
        return Use.ANCHOR
    if use == Use.LEARN and s.live and nis > _OUTLIER:
        use = _judge_outlier(s, j, innovation)
    elif sensors.in_a_row[j] or sensors.strikes[j] > 0.0:
        sensors.in_a_row[j], sensors.strikes[j] = 0, max(sensors.strikes[j] - 0.25, 0.0)
    if use != Use.LEARN:
        return use
    if is_warming_up(s, j):
        return Use.FOLLOW
    if s.learning:
        # What the state missed during a pause must not end up in a parameter.
        doubtful = s.states and (sensors.paused[j] >= _LONG_PAUSE or sensors.following[j])
        sensors.paused[j] = sensors.following[j] = 0
        return Use.FOLLOW if doubtful else Use.LEARN
    sensors.paused[j] += 1
    sensors.following[j] = _FOLLOW_SAMPLES if nis > _STRAYING else max(sensors.following[j] - 1, 0)
    return Use.FOLLOW if sensors.following[j] and not s.frozen else Use.TRACK


@inline
def believe(s: State, j: int) -> None:
    s.sensors.believed[j], s.sensors.accepted[j] = 1, s.signals.value[s.inputs + j]
    widen(s, s.inputs + j, s.sensors.accepted[j])


@inline
def await_reading(s: State, j: int) -> None:
    s.sensors.believed[j], s.sensors.refusal[j] = 0, Cause.SETTLING.value


@inline
def set_anchored(s: State, j: int, anchored: bool) -> None:
    """Whether the state behind output j has been set from a reading."""
    s.sensors.anchored[j] = anchored


@inline
def follow_next(s: State, j: int) -> None:
    """The state is moved to the next reading, and nothing is learned from it."""
    s.sensors.following[j] = 1


def note_sentinel(sensors: Sensors, j: int, value: float, count: int) -> None:
    """A refit has found that this value piles up."""
    sensors.sentinel[j], sensors.dropouts[j] = value, max(sensors.dropouts[j], count)


def anchor_all(sensors: Sensors) -> None:
    sensors.anchored[:] = 1
