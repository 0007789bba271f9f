"""The blocks that `models/` writes."""

from thetahat.kernels.native import Block, Indices, Matrix, Table, Vector, scratch, setting, stored


class Chain(Block):
    length: int = setting()
    count: int = setting()  # of chains, and so of f's outputs
    features: int = setting()
    explicit: bool = setting()
    tap_ends: Indices = setting("features")
    tap_sources: Table = setting("taps", 2)  # input, lag
    delay: Indices = stored("model_inputs")  # added to each of an input's lags
    tap_weights: Vector = stored("taps")
    feature_offset: Vector = stored("features")
    coupling: Vector = stored("states")  # what a period adds to each state, per unit of what drives it
    observation: Matrix = stored("outputs", "states")
    centre: Vector = stored("outputs")


class Drive(Block):
    """Where a chain and its f, a network or a polynomial, meet within a step."""

    z: Vector = scratch("arguments")
    factor: Vector = scratch("chains")  # by which each output of f counts
    f: Vector = scratch("chains")
    slope: Matrix = scratch("chains", "states")  # ∂f/∂x


class Equations(Block):
    start: int = setting()  # of the outputs' program
    stop: int = setting()
    results: Indices = setting("outputs")
    longest_delay: float = setting()
    delay: Vector = setting("model_inputs")
    ahead: Vector = scratch("outputs")  # how far each will have moved from its prediction when the stream is reached
    first: Vector = scratch("outputs")
    present: Vector = scratch("states")


class Integration(Block):
    start: int = setting()  # of f's program
    stop: int = setting()
    groups: int = setting()  # of a tangent
    results: Indices = setting("states")
    evaluations: int = scratch()  # of f, from which a refit knows its cost
    tangent: Matrix = scratch("states", "tangents")  # of x_next
    start_state: Vector = scratch("states")  # of the substep
    start_tangent: Matrix = scratch("states", "tangents")
    rates: Matrix = scratch(4, "states")  # of Runge-Kutta's stages
    # Four rows for each state: SDIRK's three stages, and the base of the one that is being solved.
    stages: Vector = scratch("stage_rows")
    stage_tangents: Matrix = scratch("stage_rows", "tangents")
    system: Matrix = scratch("states", "states")
    point: Vector = scratch("states")
    residual: Vector = scratch("states")


class Network(Block):
    layers: int = setting()
    activation: int = setting()
    linear: int = setting()  # how many of z the linear path sees
    row: int = setting()  # the length of an output's row
    widths: Indices = setting("levels")  # of a₀ and each layer
    starts: Indices = setting("levels")  # in θ, of each layer and then the output rows
    masks: Matrix = setting("levels", "widest")
    values: Matrix = scratch("levels", "widest")
    slopes: Matrix = scratch("levels", "widest")
    deltas: Matrix = scratch("levels", "widest")


class Polynomial(Block):
    terms: int = setting()
    parent: Indices = setting("terms")
    argument: Indices = setting("terms")  # by which the parent is multiplied
    centre: Vector = stored("states")  # a state in the user's units is centre + scale · x
    scale: Vector = stored("states")
    size: Vector = stored("chains")  # of each output of f, in the user's units
    values: Vector = scratch("terms")
    adjoints: Vector = scratch("terms")
    slopes: Vector = scratch("arguments")


class Regression(Block):
    offset: int = setting()


class Stops(Block):
    active: bool = stored()
    low: Vector = stored("outputs")
    high: Vector = stored("outputs")
    near: Vector = stored("outputs")


class Transfer(Block):
    signal_branches: int = setting()
    polynomials: int = setting()
    terms: Table = setting("d", 4)  # target state (−1: the output), source, index, lag
    is_head: Indices = setting("states")
    branches: Table = setting("branches", 2)  # first state, length; those that carry the signal come first
    must_be_stable: Table = setting("polynomials", 2)  # first parameter, length
    reflected: Vector = scratch("d")


class StateSpace(Block):
    count: int = setting()  # of terms
    of_states: int = setting()  # the first terms, which stand in the rows of A
    first_curve: int = setting()  # in θ; 0 without curves
    sound: bool = stored()  # no test refuted the fit, so what its free run misses is a disturbance
    fed_back: bool = stored()
    closed: bool = stored()  # an input does nothing but answer the outputs
    split: int = stored()  # the states from here on are the noise's
    terms: Table = setting("terms", 3)  # parameter, row, column
    weights: Vector = stored("terms")
    matrix: Matrix = stored("states", "columns")  # M at the fit
    origin: Vector = stored("d")  # and θ
    learns: Vector = stored("d")
    lags: Indices = stored("model_inputs")
    start: Vector = stored("states")
    input_centre: Vector = stored("model_inputs")
    input_gain: Vector = stored("model_inputs")
    output_centre: Vector = stored("outputs")
    unseen: int = stored()  # samples for which a lagged input is still one from before the start
    present: Matrix = scratch("states", "columns")
    z: Vector = scratch("columns")
    bases: Matrix = scratch("curved", "knots")
    slopes: Vector = scratch("outputs")  # of their curves
