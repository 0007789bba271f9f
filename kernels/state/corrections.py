"""The blocks by which the loop allows for flaws in the measurements. A model without corrections leaves them empty."""

from thetahat.kernels.native import Block, Indices, Matrix, Table, Vector, scratch, setting, stored

# What an input's flaws are, as columns of `Felt.terms`. Those from LAG to COARSE shape its values.
DELAY, LAG, SPIKES, FINE, MEDIUM, COARSE, GLIDE = range(7)
TERMS = 7
SHAPED_COLUMNS = 12
# Spikes and noise are told from the signal by this many later samples.
LOOKAHEAD = 3
# The noise model sees this many means of each output's past, each about twice as old as the one before.
SPANS = 10


class Felt(Block):
    active: bool = setting()  # some input is late or has a term
    shaped: int = setting()  # how many inputs have rows here
    lookahead: int = setting()  # 0 where no input has a term for spikes or noise
    terms: Table = setting("model_inputs", TERMS)  # where each stands in θ, or −1
    slot: Indices = setting("model_inputs")  # among the shaped inputs, or −1
    jump: Vector = stored("shaped")  # a step larger than this is no noise
    rows: Matrix = stored("shaped_rows", SHAPED_COLUMNS)  # for each shaped input, one for each row of the history


class Holding(Block):
    samples: int = setting()  # the model runs this far behind the stream
    of_output: Indices = setting("outputs")  # for how many samples its readings wait
    newest: int = stored()
    waiting: Matrix = stored("held_rows", "held_columns")  # the readings, and `learn`
    row: Vector = scratch("row")


class SensorLag(Block):
    active: bool = setting()
    term: Indices = setting("outputs")  # where the pole stands in θ, or −1
    known: bool = stored()
    value: Vector = stored("outputs")  # what the sensor showed at the last sample, by the model
    gradient: Matrix = stored("outputs", "d")


class Whitening(Block):
    active: bool = setting()
    traced: bool = setting()  # `rows` are written behind each prediction, for a refit
    coefficients: Matrix = stored("outputs", "spans")
    memory: Matrix = stored("spans", "whitened")
    opening: Indices = stored("outputs")  # readings until the memory, which was cleared, holds something again
    weight: Vector = stored("outputs")  # of the last reading
    past: Matrix = scratch("outputs", "whitened")  # what the memory predicts of `rows`
    rows: Matrix = scratch("outputs", "whitened")
    gradient: Vector = scratch("whitened")
