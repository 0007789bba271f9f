"""The blocks that `filter/` writes."""

from thetahat.kernels.native import Block, Indices, Matrix, Table, Vector, scratch, setting, stored


class Noise(Block):
    measured: float = setting()  # 1, or 0 for a model whose only noise is its innovation
    given: Indices = setting("outputs")  # its level is the user's
    warms_up: bool = setting()  # the learner weighs a prior against the noise, and so must know it first
    joint: bool = setting()  # the learner estimates the ratios along with θ
    channels: int = setting()
    adaptive: Indices = setting("channels")
    intensity: Vector = setting("states")  # variance per second, where the user gave it
    stationary: Vector = setting("states")  # the long-run variance of a disturbance, where the user gave it
    renewal: Vector = setting("states")  # and the variance that it gains in a second
    direction: Matrix = stored("channels", "states")
    owner: Indices = stored("channels")
    ratio: Vector = stored("channels")
    curvature: Vector = stored("channels")
    ratio_evidence: float = stored()
    level: Vector = stored("outputs")
    rounding: Vector = stored("outputs")  # the std that a coarse sensor's steps amount to
    typical: Vector = stored("outputs")  # the variance of an error if θ is right, over the level
    evidence: Vector = stored("outputs")


class Observer(Block):
    active: bool = setting()
    groups: int = setting()  # of a row of Ψ
    reads_first: bool = setting()  # ŷ is x₁ and nothing corrects it, so ψ is Ψ's first row as it stands
    start_variance: Vector = setting("states")  # where the user gave it
    sensitivity: Matrix = stored("states", "wide")
    covariance: Matrix = stored("covariance_rows", "states")  # P, then ∂P/∂κ for each noise channel
    disturbances: int = setting()  # how many of the last states are
    fastest: Vector = stored("states")  # the highest rate of each, per second
    deviation: Vector = stored("states")  # of a free run from x, to first order
    spare: Matrix = scratch("states", "wide")
    product: Matrix = scratch("states", "states")
    nonzero: Table = scratch("states", "states")  # the columns in which each row of A has an entry
    nonzeros: Indices = scratch("states")  # and how many
    cross: Vector = scratch("states")  # P Cᵀ
    shift: Vector = scratch("states")  # Σ K ε in this sample


class Residuals(Block):
    active: bool = setting()
    expected: Vector = stored("outputs")  # the next one
    last: Matrix = stored("outputs", 2)  # ε(k − 1), and its change
    sums: Matrix = stored("outputs", 5)  # of those two's products, and of each one's with the next residual


class Sensors(Block):
    believed: Indices = scratch("outputs")  # in this sample
    refusal: Indices = scratch("outputs")  # the `Cause`, where it is not learned from
    accepted: Vector = stored("outputs")  # the last reading that was believed
    anchored: Indices = stored("outputs")
    previous: Vector = stored("outputs")
    repeats: Indices = stored("outputs")
    runs: Indices = stored("outputs")
    run_length: Vector = stored("outputs")  # how long a reading usually stays the same
    resolution: Vector = stored("outputs")  # the smallest step between readings; 0 before the first
    stride: Vector = stored("outputs")  # the usual step
    stuck: Indices = stored("outputs")
    in_a_row: Indices = stored("outputs")  # outliers
    strikes: Vector = stored("outputs")  # recent outliers, less a share of the good samples
    following: Indices = stored("outputs")
    paused: Indices = stored("outputs")
    sentinel: Vector = stored("outputs")  # what the sensor shows when it has no reading
    rejected: Vector = stored("outputs")  # the last outlier
    dropouts: Indices = stored("outputs")
