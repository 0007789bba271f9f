"""The blocks that `learners/` writes."""

from thetahat.kernels.native import Block, Matrix, Vector, scratch, setting, stored

MARKS_PER_DOUBLING = 4
MARKS = 48 * MARKS_PER_DOUBLING


class Adam(Block):
    alpha: float = setting()
    beta1: float = setting()
    beta2: float = setting()
    epsilon: float = setting()
    decay: float = setting()  # 1/N of the gain α N/(N + k − 1)
    steps: int = stored()
    beta1_power: float = stored()
    beta2_power: float = stored()
    mean: Vector = stored("d")
    square: Vector = stored("d")
    gradient: Vector = scratch("d")
    roots: Vector = scratch("d")


class Contraction(Block):
    active: bool = setting()
    continuous: bool = setting()
    timed: bool = setting()  # `width` is in seconds, not samples
    width: float = setting()
    level: float = setting()  # at which λmin(G) closes a window; 0 for windows of a fixed width
    running: bool = stored()  # if not, the next step starts afresh
    void: bool = stored()  # a step was applied that the theory does not cover
    since: int = stored()  # the sample of the first step that the bounds count
    samples: int = stored()
    seconds: float = stored()
    praly: float = stored()
    windowed: float = stored()
    banked: float = stored()  # the bound when T was last set to I
    rounding: float = stored()
    progress: float = stored()  # Σ −log √(1 − a)
    marks: Vector = stored(MARKS)  # `progress` when `samples` reached 2 ** (i/MARKS_PER_DOUBLING)
    marked: int = stored()
    next_mark: float = stored()
    windows: int = stored()
    recent_progress: float = stored()  # these two are fading sums over windows
    recent_samples: float = stored()
    transition: Matrix = stored("solved", "solved")
    # The open window.
    gram: Matrix = stored("solved", "solved")
    steps: int = stored()
    window_samples: int = stored()
    window_seconds: float = stored()
    energy: float = stored()  # S
    largest: float = stored()  # |φ|²
    factor: Matrix = scratch("solved", "solved")
    row: Vector = scratch("solved")


class Gradient(Block):
    gain: float = setting()  # γ²
    decay: float = setting()  # 1/N of the factor N/(N + k − 1) on γ²
    normalization: int = setting()
    regularization: float = setting()
    filter_rate: float = setting()
    continuous: bool = setting()
    steps: int = stored()
    evidence: Vector = stored("outputs")  # the noise's, at the last step
    power: Vector = stored("outputs")  # r
    # An arx model's regressor is made of measurements alone only after a run of them that were taken whole.
    run: int = stored()
    run_end: int = stored()  # in the history's count of steps
    waited: int = stored()
    regressor: Vector = scratch("d")


class Guards(Block):
    constrained: bool = setting()
    remembers: bool = setting()  # something needs θ as it was before this sample
    lower: Vector = setting("d")
    upper: Vector = setting("d")
    keeps_sign: Vector = setting("d")  # 1 for a divisor, which a step must not take through zero
    first_guess: Vector = setting("d")
    x_start: Vector = setting("states")
    pull: Vector = stored("d")  # how far past its bound the data alone would have taken each parameter
    sound_theta: Vector = stored("d")  # at the end of the last window without a guard
    recent: int = stored()  # guards in this window
    diverged: bool = stored()  # a literal run has stopped


class Kalman(Block):
    groups: int = setting()
    drifts: bool = setting()
    relative_drift: float = setting()
    fading: float = setting()
    floor: float = setting()  # a variance, in units of each output's scale
    updates: int = stored()
    error_size: float = stored()  # when P was last faded
    drift: Vector = setting("d")  # negative where `relative_drift` applies
    # Of P, only the 4×4 tiles on and below the diagonal are kept.
    covariance: Matrix = stored("estimated_rows", "estimated")
    cross: Vector = scratch("estimated")  # Pψ


class Projection(Block):
    active: bool = setting()
    length: int = setting()  # of the chain that is kept stable, or 0
    centre: Vector = setting("d")
    normal: Vector = scratch("d")


class Rls(Block):
    forgetting: float = setting()
    memory: float = setting()
    prior_information: float = setting()
    may_defer: bool = setting()
    deferred: bool = scratch()  # θ is behind U and z
    leverage: float = scratch()  # ψᵀPψ of this sample
    upper: Matrix = stored("padded", "d")  # U without its diagonal
    information: Vector = stored("d")  # D
    solution: Vector = stored("d")  # z
    peak: Vector = stored("d")  # each regressor's largest square
    residual: Vector = stored("outputs")  # the weighted sum of squares
    freedom: Vector = stored("outputs")  # and its degrees of freedom
    rest: Vector = scratch("d")  # U⁻ᵀψ
    shares: Vector = scratch("d")  # its squares over D, which add up to ψᵀPψ
    keeps: Vector = scratch("d")  # a rotation makes each row of U this much of itself
    takes: Vector = scratch("d")  # and this much of the incoming row
    row: Vector = scratch("d")


class Symmetry(Block):
    active: bool = setting()
    memory: float = setting()  # in samples
    count: float = stored()
    mean: Vector = stored("d")
    square: Vector = stored("d")
    sign: Vector = stored("d")
    balance: Vector = stored("d")  # E[sign(g − E[g])]
