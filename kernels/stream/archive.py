"""A bounded record of screened samples that covers the operating range, from which models are built.

It has eight segments. When all are full, the older of the two most alike makes room. A row is the inputs, the outputs
(ABSURD where missing or rejected), the step (negative after a gap), and whether it was learned from.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.native import Block, Indices, Matrix, inline, kernel, setting, stored
from thetahat.kernels.stream.signals import ABSURD

if TYPE_CHECKING:
    from thetahat.kernels.state import State

SEGMENTS = 8


class Archive(Block):
    length: int = setting()  # of a segment
    count: int = stored()  # rows ever written
    slot: int = stored()
    serials: Indices = stored(SEGMENTS)  # each segment's place in the stream, from 1; 0 while it is empty
    rows: Matrix = stored("archive_rows", "row")
    outlines: Matrix = stored(3 * SEGMENTS, "signals")  # each segment's mean, lowest and highest values


@kernel
def _outline(s: "State", slot: int) -> None:
    archive = s.archive
    for i in range(s.inputs + s.outputs):
        low, high, mean, count = ABSURD, -ABSURD, 0.0, 0
        for k in range(slot * archive.length, (slot + 1) * archive.length):
            value = archive.rows[k, i]
            if value < ABSURD:
                low, high, mean, count = min(low, value), max(high, value), mean + value, count + 1
        archive.outlines[3 * slot, i] = mean / max(count, 1)
        archive.outlines[3 * slot + 1, i], archive.outlines[3 * slot + 2, i] = low * (count > 0), high * (count > 0)


@kernel
def _most_redundant(s: "State") -> int:
    archive, signals = s.archive, s.signals
    nearest, choice = math.inf, 0
    for older in range(SEGMENTS):
        if archive.serials[older] == 0:
            return older
        for newer in range(SEGMENTS):
            if archive.serials[older] < archive.serials[newer]:
                distance = 0.0
                for i in range(s.inputs + s.outputs):
                    width = max(signals.high[i] - signals.low[i], 1e-100)
                    for k in range(3):
                        apart = (archive.outlines[3 * older + k, i] - archive.outlines[3 * newer + k, i]) / width
                        distance += apart * apart / (s.inputs if i < s.inputs else s.outputs)
                if distance < nearest:
                    nearest, choice = distance, older
    return choice


@inline
def record(s: "State") -> None:
    archive, signals = s.archive, s.signals
    position = archive.count % archive.length
    if position == 0:
        if archive.count:
            _outline(s, archive.slot % SEGMENTS)
        archive.slot = _most_redundant(s)
        archive.serials[archive.slot] = archive.count // archive.length + 1
    row = archive.rows[archive.slot % SEGMENTS * archive.length + position]
    for i in range(s.inputs):
        row[i] = signals.value[i]
    for j in range(s.outputs):
        row[s.inputs + j] = signals.value[s.inputs + j] if s.sensors.believed[j] else ABSURD
    row[s.inputs + s.outputs] = -s.clock.step if s.clock.gap else s.clock.step
    row[s.inputs + s.outputs + 1] = s.learning
    archive.count += 1


def archived_rows(archive: Archive) -> np.ndarray:
    """The rows, oldest first, with NaN for what is missing and a gap wherever a segment was dropped."""
    pieces, before = [archive.rows[:0]], -1
    for serial, slot in sorted((serial, slot) for slot, serial in enumerate(archive.serials.tolist()) if serial):
        filled = min(archive.count - (serial - 1) * archive.length, archive.length)
        pieces.append(archive.rows[slot * archive.length :][: max(filled, 0)].copy())
        if serial != before + 1:
            pieces[-1][:1, -2] = -np.maximum(np.abs(pieces[-1][:1, -2]), 1e-300)
        before = serial
    rows = np.concatenate(pieces)
    rows[rows >= ABSURD] = np.nan
    return rows
