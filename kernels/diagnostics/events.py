"""Counts, and a ring of the latest events."""

from enum import IntEnum
from typing import TYPE_CHECKING

from thetahat.kernels.native import Block, Indices, Table, Vector, kernel, stored

if TYPE_CHECKING:
    from thetahat.kernels.state import State

KEPT = 64
# Outliers or guards that follow within this many windows belong to the same event.
_QUIET_WINDOWS = 8


class Happening(IntEnum):
    EXCITATION_LOST = 0
    EXCITATION_REGAINED = 1
    CHANGE = 2
    OUTLIERS = 3
    GUARD = 4
    SENSOR_STUCK = 5
    SENSOR_RECOVERED = 6
    ALERT_RAISED = 7
    ALERT_CLEARED = 8
    RESET = 9
    DRIFT = 10


class Counters(Block):
    samples: int = stored()
    learned: int = stored()
    missing_inputs: int = stored()
    missing_outputs: int = stored()
    invalid: int = stored()
    outliers: int = stored()
    stuck: int = stored()
    gaps: int = stored()
    clock_faults: int = stored()
    guards: int = stored()
    changes: int = stored()
    rebuilds: int = stored()


class Events(Block):
    count: int = stored()
    entries: Table = stored(KEPT, 3)  # sample, kind, subject (−1 for none)
    times: Vector = stored(KEPT)
    reported: Indices = stored(2)  # the counts of outliers and of guards at the last window
    muted: Indices = stored(2)


@kernel
def raise_event(s: "State", kind: Happening, subject: int) -> None:
    events = s.events
    slot = events.count % KEPT
    events.entries[slot, 0], events.entries[slot, 1], events.entries[slot, 2] = s.counts.samples, kind.value, subject
    events.times[slot] = s.clock.time
    events.count += 1


@kernel
def report_bursts(s: "State") -> None:
    events = s.events
    for i, count in enumerate((s.counts.outliers, s.counts.guards)):
        if count > events.reported[i] and not events.muted[i] and not s.literal:
            raise_event(s, Happening.GUARD if i else Happening.OUTLIERS, -1)
        events.muted[i] = _QUIET_WINDOWS if count > events.reported[i] else max(events.muted[i] - 1, 0)
        events.reported[i] = count
