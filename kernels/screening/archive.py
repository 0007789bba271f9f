"""A bounded record of screened samples that covers the operating range, from which models are built.

It has eight segments. When all are full, the older of the two most alike makes room, and one with little to learn from
goes sooner. A row is the inputs, the outputs (ABSURD where missing or rejected), the step (negative after a gap), and
whether it was learned from.
"""

import math

import numpy as np

from thetahat.kernels.native import Vector, inline, rare
from thetahat.kernels.rows import EXTRAS, LEARN, STEP
from thetahat.kernels.screening.signals import ABSURD, has_moved
from thetahat.kernels.state import State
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
        if archive.serials[older] == 0 or archive.usable[older] == 0.0:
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
    row[_width(s) + STEP] = -s.clock.step if s.clock.gap else s.clock.step
    row[_width(s) + LEARN] = s.learning and (s.built or not s.identifiable or has_moved(s))
    archive.count += 1


def archived_rows(archive: Archive, start: int = 0, stop: int | None = None) -> np.ndarray:
    """What is kept of these rows of the stream, with NaN for what is missing and a gap wherever some were dropped."""
    length, first, stop = archive.length, max(start, archive.first), archive.count if stop is None else stop
    segments = archive.values.reshape(SEGMENTS, length, -1)
    pieces, expected = [segments[0, :0]], start or -1
    for serial, slot in sorted((serial, slot) for slot, serial in enumerate(archive.serials.tolist()) if serial):
        origin = (serial - 1) * length
        low, high = max(first - origin, 0), min(stop - origin, length)
        if low < high:
            pieces.append(segments[slot, low:high].copy())
            if origin + low != expected:
                pieces[-1][0, STEP] = -max(abs(pieces[-1][0, STEP]), 1e-300)
            expected = origin + high
    rows = np.concatenate(pieces)
    rows[rows >= ABSURD] = np.nan
    return rows


def forget_before(archive: Archive, first: int) -> None:
    archive.first = first
    archive.serials[archive.serials * archive.length <= first] = 0


def mark_gap(archive: Archive, step: float) -> None:
    """The latest row opens another record."""
    segments = archive.values.reshape(SEGMENTS, archive.length, -1)
    segments[archive.slot, (archive.count - 1) % archive.length, STEP] = -step
