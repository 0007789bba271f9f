"""The blocks that `journal/` writes."""

from thetahat.kernels.native import Block, Indices, Table, Vector, stored

KEPT = 64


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


# Each count has its one writer too.
COUNTED_BY = {
    "samples": "engine.loop",
    "learned": "engine.sample",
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
