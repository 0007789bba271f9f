"""The blocks that `monitors/` writes."""

from thetahat.kernels.native import LANES, Block, Indices, Matrix, Table, Vector, scratch, setting, stored

RUNGS = 16
BUCKETS = 3
RESIDUAL_LAGS = 8
INPUT_LAGS = 4
CROSS_ROWS = 2 + INPUT_LAGS


class Alerts(Block):
    count: int = setting()
    programs: Table = setting("alerts", 3)  # start, stop, result
    registers: Table = setting("alerts", "d")  # −1 for a parameter that the condition does not read
    quantities: Table = setting("alerts", "quantities")  # the same for each quantity
    misfit: Indices = setting("alerts")  # its register, or −1
    silent: Indices = setting("alerts")
    hold: Vector = setting("alerts")
    true_for: Vector = stored("alerts")  # seconds; −1 while it is not known to be true
    raised: Indices = stored("alerts")


class Audit(Block):
    active: bool = setting()
    gates: bool = setting()  # nothing is trusted before the first one
    running: bool = stored()
    done: bool = stored()  # there has been one
    # These two count the samples learned from.
    due: int = stored()
    soonest: int = stored()
    rows_from: int = stored()  # the archive's count when the plant last changed
    alarm: int = stored()  # and when it last seemed to, if no audit has looked into that yet
    growth: int = stored()  # by which the samples multiply until the next one
    disturbed: bool = stored()  # what a free run misses is a disturbance, and not the model's fault
    misfit: bool = stored()  # the model's form is wrong, so that θ̂ wanders without any drift
    closed_loop: bool = stored()  # the inputs only answer the outputs
    variance: Vector = stored("d")  # the learner's, at the last one
    doubt: Vector = stored("d")  # the variance that other explanations of the data add


class Change(Block):
    active: bool = setting()
    score: Vector = stored("d")
    information: Vector = stored("d")
    slow_score: Vector = stored("d")
    slow_information: Vector = stored("d")
    level: Vector = stored("d")
    slow_level: Vector = stored("d")
    tests: float = stored()
    count: float = stored()
    square: float = stored()  # Σ ε²/S
    roughness: float = stored()  # Σ (Δε)²/2S
    last_error: float = stored()
    # While nothing is learned.
    idle_windows: int = stored()
    idle_seconds: float = stored()
    learned_at: float = stored()  # the time of the last window that was learned from
    idle_score: Vector = stored("judged")
    idle_information: Vector = stored("judged")
    # Since the plant was last out of sight.
    unconfirmed: Indices = stored("judged")
    recent_score: Vector = stored("judged")
    recent_information: Vector = stored("judged")
    # A change that has still to be named.
    unnamed: int = stored()  # for how many more windows
    blamed: int = stored()  # what the test pointed to, counted from `PERHAPS`
    former: Vector = stored("judged")
    former_variance: Vector = stored("judged")


class Drift(Block):
    active: bool = setting()
    estimated: Vector = setting("d")  # 1 or 0
    windows: int = stored()  # in the pool
    mark: Vector = stored("d")  # θ when the window opened
    mark_variance: Vector = stored("d")  # and P; 0 if the window is not to count
    weight: Vector = stored("d")  # Σ w
    reading: Vector = stored("d")  # Σ w m / Σ w
    readings: Vector = stored("d")
    usual: Vector = stored("d")  # weight of a reading
    most: Vector = stored("d")  # the highest that this has been, lately or since the drift was found
    arrived: Indices = stored("d")  # the parameter has been trusted
    leader: Indices = stored("d")
    reported: Indices = stored("d")
    walk: Vector = stored("d")  # the leader's, as a variance per window in the units of P
    rate: Vector = stored("d")  # the same as a std per √second
    doubt: Vector = stored("d")  # what θ's variance has beyond the learner's
    mean: Matrix = stored("d", RUNGS)
    variance: Matrix = stored("d", RUNGS)  # 0 until the ladder has started from θ
    scale: Matrix = stored("d", RUNGS)  # of the squared errors
    credit: Matrix = stored("d", RUNGS)  # log-likelihood, beyond that with which a rung starts
    lead: Matrix = stored("d", RUNGS)  # and over the first rung, while that one leads


class Gram(Block):
    active: bool = setting()
    first: int = setting()  # the parameters from this one on
    size: int = setting()
    columns: int = setting()  # those parameters, and then perhaps the noise channels
    groups: int = setting()
    stride: int = setting()
    with_target: bool = setting()  # the learner has no covariance, so its error is measured against least squares
    from_fit: bool = setting()  # θ̂ starts where a batch fit has put it
    wait: int = stored()
    current: int = stored()
    total: float = stored()  # samples since learning started, or started again
    seconds: float = stored()
    samples: Vector = stored(BUCKETS)
    rows: Vector = stored(BUCKETS)
    sums: Matrix = stored("gram_rows", "gram")  # the tiles on and below each bucket's diagonal
    # Rows go into the sums four at a time, which takes a quarter of the traffic to memory.
    queued: int = stored()
    queue: Matrix = stored(LANES, "gram")
    weights: Vector = stored(LANES)  # 0 for a place in the queue that is empty
    targets: Matrix = stored(BUCKETS, "gram")  # Σ ψ (ε + ψᵀθ)
    low: Matrix = stored(BUCKETS, "signals")
    high: Matrix = stored(BUCKETS, "signals")
    origins: Matrix = stored(BUCKETS, "solved")  # θ when each bucket started
    turned: float = scratch()  # how much of any parameter's independence θ̂'s own movement could have faked
    latest: Vector = stored("gram")
    strongest: Vector = stored("gram")  # the highest that each diagonal entry has been, per row
    diagonal: Vector = scratch("gram")
    scale: Vector = scratch("solved")
    column: Vector = scratch("solved")
    inverse: Matrix = scratch("solved_rows", "solved")  # of G at unit diagonal


class FitSums(Block):
    fresh: int = stored()  # measurements learned from in this window
    horizon: int = stored()  # the sample at which the free run starts again
    start: Vector = stored("outputs")  # the readings at its last start
    count: Vector = stored("outputs")
    square: Vector = stored("outputs")
    hold: Vector = stored("outputs")
    # These leave out the samples that were not learned from.
    free_count: Vector = stored("outputs")
    one_step: Vector = stored("outputs")
    free: Vector = stored("outputs")
    free_hold: Vector = stored("outputs")
    swing: Vector = stored("outputs")  # the long-run mean of free_hold/free_count
    swings: Vector = stored("outputs")
    poor: Indices = stored("outputs")
    in_race: bool = setting()  # the free run is also held against the outputs' spread, as the race holds it
    trend: Matrix = stored("outputs", 4)  # Σ r, Σ r², Σ e, Σ e r, of a black box's free run r and its error e
    lags_behind: Indices = stored("outputs")  # its gain has been off for a while

    tallied: Indices = stored("outputs")
    past: Matrix = stored("outputs", RESIDUAL_LAGS)
    autocovariance: Matrix = stored("outputs", RESIDUAL_LAGS)
    moments: Matrix = stored("outputs", 3)  # count, Σε, Σε²
    origin: Vector = stored("model_inputs")
    # For each output: Σu, Σu², then Σεu at each lag, with u taken from the origin.
    cross: Matrix = stored("cross_rows", "model_inputs")


class Quantities(Block):
    count: int = setting()
    start: int = setting()  # of their stretch of the tape
    stop: int = setting()
    results: Indices = setting("quantities")
    reads: Table = setting("quantities", "d")  # 1 for a parameter that it is made of
    value: Vector = stored("quantities")
    reasons: Indices = stored("quantities")
    best: Vector = stored("quantities")  # the most information that a sample has carried
    std: Vector = scratch("quantities")


class Verdicts(Block):
    active: bool = setting()  # the spec asks for diagnostics, or learning needs them
    near_zero: Vector = setting("d")  # the largest size at which a parameter may count as negligible
    overall: int = stored()
    proven: bool = stored()  # the model has been trusted
    unexcited: bool = stored()
    evidence: float = stored()  # samples learned from since learning started, or started again
    mean_inflation: float = stored()
    reasons: Indices = stored("judged")
    best: Vector = stored("judged")  # the most information that a sample has carried
    movement: Vector = stored("judged")  # observed over expected, squared
    mark: Vector = stored("judged")  # θ when that was last taken
    mark_variance: Vector = stored("judged")
    variance: Vector = scratch("d")  # the learner's own, before any scale
    scale: Vector = scratch("d")
    std: Vector = scratch("d")
    reopened: Vector = scratch("judged")  # Pᵢᵢ, if this window has widened it for being too sure; else −1
