"""A ring of the latest events."""

from enum import IntEnum

from thetahat.kernels.native import in_python, kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.journal import KEPT

# Outliers or guards that follow within this many windows belong to the same event.
_QUIET_WINDOWS = 8


class EventCode(IntEnum):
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


@kernel
def raise_event(s: State, kind: EventCode, subject: int) -> None:
    events = s.events
    slot = events.count % KEPT
    events.entries[slot, 0], events.entries[slot, 1], events.entries[slot, 2] = s.counts.samples, kind.value, subject
    events.times[slot] = s.clock.time
    events.count += 1


@kernel
def report_bursts(s: State) -> None:
    events = s.events
    for i, count in enumerate((s.counts.outliers, s.counts.guards)):
        if count > events.reported[i] and not events.muted[i] and not s.literal:
            raise_event(s, EventCode.GUARD if i else EventCode.OUTLIERS, -1)
        events.muted[i] = _QUIET_WINDOWS if count > events.reported[i] else max(events.muted[i] - 1, 0)
        events.reported[i] = count


note_event = in_python(raise_event)
