"""The blocks that `journal/` writes."""

from enum import IntEnum

from thetahat.kernels.native import Block, Indices, Table, Vector, stored

KEPT = 64


class Cause(IntEnum):
    """Why a sample was not learned from."""

    SETTLING = 0  # the state was being set from the readings
    PAUSED = 1
    CONDITION = 2
    NO_OUTPUT = 3
    UNKNOWN_INPUT = 4
    LONG_STEP = 5
    NO_TIME = 6
    NO_MODEL = 7
    REPEATED = 8
    STANDSTILL = 9
    STUCK = 10
    OUTLIER = 11
    DROPOUT = 12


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
    unlearned: Indices = stored(len(Cause))


# Each count has its one writer too.
COUNTED_BY = {
    "samples": "engine.loop",
    **dict.fromkeys(("learned", "unlearned"), "engine.sample"),
    **dict.fromkeys(("missing_inputs", "missing_outputs", "invalid"), "screening.signals"),
    **dict.fromkeys(("outliers", "stuck"), "filter.sensors"),
    **dict.fromkeys(("gaps", "clock_faults"), "screening.clock"),
    "guards": "learners.guards",
    "changes": "engine.review",
    "rebuilds": "driver.recursion",
}


class Events(Block):
    count: int = stored()
    entries: Table = stored(KEPT, 3)  # sample, kind, subject (−1 for none)
    times: Vector = stored(KEPT)
    reported: Indices = stored(2)  # the counts of outliers and of guards at the last window
    muted: Indices = stored(2)
