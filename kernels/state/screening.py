"""The blocks that `screening/` writes."""

from thetahat.kernels.native import Block, Indices, Matrix, Vector, scratch, setting, stored

SEGMENTS = 8


class Admission(Block):
    conditional: bool = setting()
    start: int = setting()
    stop: int = setting()
    result: int = setting()
    registers: Indices = setting("signals")  # −1 for a signal that `learn_when` does not read
    hold_off: float = setting()
    memory: int = setting()  # for how many samples an unknown input spoils the prediction
    true_for: float = stored()  # seconds; −1 while the condition is false
    settling: int = stored()  # samples still to be kept from learning
    refusal: int = scratch()  # the `Cause`, where this sample is not to be learned from


class Archive(Block):
    length: int = setting()  # of a segment
    count: int = stored()  # rows ever written
    first: int = stored()  # the rows before this one are of a plant that has changed since
    slot: int = stored()
    serials: Indices = stored(SEGMENTS)  # each segment's place in the stream, from 1; 0 while it is empty
    usable: Vector = stored(SEGMENTS)  # the share of its rows that can be learned from
    values: Vector = stored("archive_values")  # the rows end to end, since a matrix would pad each
    outlines: Matrix = stored(3 * SEGMENTS, "signals")  # each segment's mean, lowest and highest values


class Clock(Block):
    given: float = setting()  # the spec's dt, or 0
    time: float = stored()
    stamped: bool = stored()
    usual: float = stored()  # the mean step
    steps: int = stored()  # how many went into it
    step: float = stored()  # since the sample before
    was_long: bool = stored()
    gap: bool = stored()
    absence: float = scratch()  # the seconds that the gap lasted
    pause: float = stored()  # the last long step
    paused_at: int = stored()  # and its sample
    pauses: int = stored()  # how many like it have come in close succession
    phase: float = stored()  # time that a discrete model is behind, in its periods


class InputHistory(Block):
    width: int = setting()
    mask: int = setting()  # the depth, a power of two, less one
    columns: Indices = setting("model_inputs")  # where each of the model's inputs stands in a row
    newest: int = stored()
    rows: Matrix = stored("depth", "model_inputs")
    steps: Vector = stored("depth")  # the time from the row before


class Signals(Block):
    period: Vector = setting("signals")
    modelled: Indices = setting("signals")
    value: Vector = stored("signals")  # the last valid reading, unwrapped
    wrapped: Vector = stored("signals")  # what unwrapping added to it
    low: Vector = stored("signals")
    high: Vector = stored("signals")
    age: Indices = stored("signals")  # samples since that reading
    seen: Indices = stored("signals")
    interval: Vector = stored("signals")  # samples between readings; it rises slowly, so that dropouts are no rate
    glitches: Vector = stored("signals")
    largest: Matrix = stored(3, "signals")  # distinct sizes in the opening, the very largest first
    spoiled: bool = scratch()  # a glitch has been taken in
    novel_until: int = stored()  # an input has left its range far behind, so the outputs may leave theirs
    calm: bool = scratch()  # in the last row of this call, every value in a whole group was usual
    grown: bool = stored()  # some range has widened since this was last cleared
