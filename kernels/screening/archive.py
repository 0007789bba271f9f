"""A bounded record of screened samples that covers the operating range, from which models are built.

It has eight segments. When all are full, the older of the two most alike makes room, and one with little to learn from
goes sooner. A row is the inputs, the outputs (ABSURD where missing or rejected), the step (negative after a gap), and
whether it was learned from.
"""

import math
from collections.abc import Iterator

import numpy as np

from thetahat.kernels.native import Vector, inline, rare
from thetahat.kernels.rows import EXTRAS, FOLLOWED, LEARN, STEP
from thetahat.kernels.screening.signals import ABSURD, has_moved
from thetahat.kernels.state import State
from thetahat.kernels.state.journal import Cause
from thetahat.kernels.state.screening import SEGMENTS, Archive


@inline
def _width(s: State) -> int:
    return s.inputs + s.outputs + EXTRAS


@inline
def _row(s: State, k: int) -> Vector:
    return s.archive.values[k * _width(s) :]


@rare
def _outline(s: State, slot: int) -> None:
    archive = s.archive
    archive.usable[slot] = 0.0
    for i in range(s.inputs + s.outputs):
        low, high, mean, count = ABSURD, -ABSURD, 0.0, 0
        for k in range(slot * archive.length, (slot + 1) * archive.length):
            value = _row(s, k)[i]
            if value < ABSURD and _row(s, k)[_width(s) + LEARN]:
                low, high, mean, count = min(low, value), max(high, value), mean + value, count + 1
        archive.outlines[3 * slot, i] = mean / max(count, 1)
        archive.outlines[3 * slot + 1, i], archive.outlines[3 * slot + 2, i] = low * (count > 0), high * (count > 0)
        if i >= s.inputs:
            archive.usable[slot] += count / (archive.length * s.outputs)


@rare
def _most_redundant(s: State) -> int:
    archive, signals = s.archive, s.signals
    nearest, choice = math.inf, 0
    for older in range(SEGMENTS):
        # No audit reads the rows from before a change.
        if archive.serials[older] * archive.length <= s.audit.rows_from or archive.usable[older] == 0.0:
            return older
        for newer in range(SEGMENTS):
            if archive.serials[older] < archive.serials[newer]:
                distance = 0.0
                for i in range(s.inputs + s.outputs):
                    width = max(signals.high[i] - signals.low[i], 1e-100)
                    for k in range(3):
                        apart = (archive.outlines[3 * older + k, i] - archive.outlines[3 * newer + k, i]) / width
                        distance += apart * apart / (s.inputs if i < s.inputs else s.outputs)
                distance *= archive.usable[older] / max(archive.usable[newer], 1e-9)
                if distance < nearest:
                    nearest, choice = distance, older
    return choice


@inline
def record(s: State) -> None:
    archive, signals = s.archive, s.signals
    position = archive.count % archive.length
    if position == 0:
        if archive.count:
            _outline(s, archive.slot % SEGMENTS)
        archive.slot = _most_redundant(s)
        archive.serials[archive.slot] = archive.count // archive.length + 1
    row = _row(s, archive.slot % SEGMENTS * archive.length + position)
    for i in range(s.inputs):
        row[i] = signals.value[i]
    for j in range(s.outputs):
        row[s.inputs + j] = signals.value[s.inputs + j] if s.sensors.believed[j] else ABSURD
    restarted = s.clock.gap or (s.audit.active and s.states > 0 and not s.advanced)
    step = max(s.clock.step, s.clock.absence * (s.clock.gap and s.audit.active))
    row[_width(s) + STEP] = -step if restarted else step
    followed = halted = False
    for j in range(s.outputs if s.audit.active else 0):
        followed |= s.sensors.believed[j] != 0 and s.sensors.refusal[j] == Cause.OUTLIER
        halted |= s.sensors.believed[j] != 0 and s.sensors.refusal[j] == Cause.STANDSTILL
    usable = s.learning and not halted and (s.built or not s.identifiable or has_moved(s))
    row[_width(s) + LEARN] = usable * (FOLLOWED if followed else 1.0)
    archive.count += 1


def _pieces(archive: Archive, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Views of what is kept of these rows of the stream, each with the count of its first row."""
    length, first = archive.length, max(start, archive.first)
    segments = archive.values.reshape(SEGMENTS, length, -1)
    for serial, slot in sorted((serial, slot) for slot, serial in enumerate(archive.serials.tolist()) if serial):
        origin = (serial - 1) * length
        low, high = max(first - origin, 0), min(stop - origin, length)
        if low < high:
            yield origin + low, segments[slot, low:high]


def archived_rows(archive: Archive, start: int = 0, stop: int | None = None) -> np.ndarray:
    """What is kept of these rows of the stream, with NaN for what is missing and a gap as long as those dropped."""
    pieces = list(_pieces(archive, start, archive.count if stop is None else stop))
    rows = np.concatenate([archive.values.reshape(SEGMENTS * archive.length, -1)[:0], *(piece for _, piece in pieces)])
    place, expected = 0, start or -1
    for origin, piece in pieces:
        if origin != expected:
            rows[place, STEP] = -max(abs(rows[place, STEP]) * (1 + (origin - expected) * (place > 0)), 1e-300)
        place, expected = place + len(piece), origin + len(piece)
    rows[rows >= ABSURD] = np.nan
    return rows


def rewrite(archive: Archive, rows: np.ndarray) -> None:
    """Put these signals in the place of all that `archived_rows` gives."""
    for _, piece in _pieces(archive, 0, archive.count):
        piece[:, :-EXTRAS], rows = np.nan_to_num(rows[: len(piece), :-EXTRAS], nan=ABSURD), rows[len(piece) :]


def forget_before(archive: Archive, first: int) -> None:
    archive.first = first
    archive.serials[archive.serials * archive.length <= first] = 0


def mark_gap(archive: Archive, step: float) -> None:
    """The latest row opens another record."""
    segments = archive.values.reshape(SEGMENTS, archive.length, -1)
    segments[archive.slot, (archive.count - 1) % archive.length, STEP] = -step
