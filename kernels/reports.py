"""What an estimator says of itself. A number that is not known is None, never NaN."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from thetahat.kernels.spec import Spec

Status = Literal["learning", "trusted", "unexcited", "invalid"]
EventKind = Literal[
    "excitation_lost",
    "excitation_regained",
    "change",
    "drift",
    "outliers",
    "guard",
    "sensor_stuck",
    "sensor_recovered",
    "alert_raised",
    "alert_cleared",
    "reset",
]


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


Measure = Annotated[float | None, BeforeValidator(_finite_or_none)]


class ParameterEstimate(BaseModel):
    """A parameter's value, its standard deviation, and whether to believe it."""

    value: float
    std: Measure
    unit: str | None
    status: Status
    reason: str


class OperatingPoint(BaseModel):
    """Where a model was linearised."""

    inputs: dict[str, float]
    outputs: dict[str, float]
    x: list[float] = Field(description="The model's state")
    steady: bool = Field(description="Whether the model stays there while its inputs do")


class QuantityEstimate(BaseModel):
    """A formula of the parameters, judged as a parameter is."""

    value: Measure = Field(description="Null while its expression has no finite value")
    std: Measure
    unit: str | None
    status: Status
    reason: str


class StateEstimate(BaseModel):
    """A state or a disturbance at the latest sample. It has no verdict."""

    value: float
    std: Measure = Field(description="It allows for the doubt about the parameters. Null until the state is measured")
    unit: str | None


class Derived(BaseModel):
    """What a dynamic model amounts to. With several outputs, a gain's key is `output.input`."""

    poles: list[tuple[float, float]] = Field(description="Discrete-time poles, as (real, imaginary)")
    gain: dict[str, Measure] = Field(description="Steady-state gain from each input")
    time_constants: list[Measure] = Field(description="Seconds, slowest first; null for a pole that does not decay")
    gain_std: dict[str, Measure] = {}
    gain_status: dict[str, Status] = {}
    gain_reason: dict[str, str] = {}
    time_constant_std: list[Measure] = []
    time_constant_status: list[Status] = []
    delay: dict[str, Measure] = Field({}, description="Each input's dead time, beyond the hold of one sample")
    delay_std: dict[str, Measure] = {}
    delay_status: dict[str, Status] = {}
    time_unit: Literal["s", "samples"] = Field("s", description="Samples, where there was neither a dt nor a timestamp")
    operating_point: OperatingPoint | None = None


class Estimate(BaseModel):
    """What has been learned, and whether to believe it."""

    samples: int
    theta: list[float]
    parameters: dict[str, ParameterEstimate]
    status: Status = Field(description="The verdict on the model as a whole")
    reason: str
    derived: Derived | None = None
    quantities: dict[str, QuantityEstimate] = {}
    states: dict[str, StateEstimate] = Field({}, description="The states and disturbances of `equations`, as of now")


class WeakDirection(BaseModel):
    """Parameters that the recent data cannot tell apart."""

    parameters: list[str]
    inputs: list[str] = Field(description="The inputs that have to move")
    message: str


class Convergence(BaseModel):
    """The gradient learner's guarantee on a model that is linear in θ. It covers the noise-free part of the error."""

    bound: float = Field(default=1.0, description="The tightest: from the product of the steps that were applied")
    window_bound: float = Field(default=1.0, description="From each window's Gram matrix alone")
    praly_bound: float = Field(default=1.0, description="The same, by Praly's inequality")
    since: int = Field(default=0, description="The first sample that counts: it moves on at a change or a reset")
    windows: int = 0
    rate: float = Field(
        default=0.0, description="At the present excitation, the least by which log(error) falls a sample"
    )
    rate_per_second: Measure = None
    accuracy: float
    samples_to_accuracy: Measure = Field(
        default=None, description="Until `bound` is `accuracy`, at that rate; null for never"
    )
    seconds_to_accuracy: Measure = None
    assured: bool | None = Field(
        default=None, description="Whether the bound goes to zero if the excitation keeps its trend"
    )
    message: str


class Excitation(BaseModel):
    """Whether the recent inputs vary enough to reveal the parameters."""

    lambda_min: Measure = Field(None, description="Of the recent Gram matrix of ψ, each entry scaled by its best level")
    effective_rank: Measure = None
    bound: Measure = Field(None, description="The most that can remain of the initial parameter error, as a fraction")
    excited: bool | None = None
    covered: bool | None = Field(None, description="Whether the data learned from cover the present operating point")
    weak_directions: list[WeakDirection] = []
    convergence: Convergence | None = None
    asymmetry: Measure = Field(
        default=None, description="Of the gradient, under sign-sign Adam: 0, as it needs, up to 1"
    )


class OutputFit(BaseModel):
    """How well one output has lately been predicted. Errors are in the output's unit."""

    rmse: Measure = Field(None, description="Of the one-step predictions")
    hold_rmse: Measure = Field(None, description="Of holding the last value for one step")
    free_run_rmse: Measure = None
    free_run_hold_rmse: Measure = Field(None, description="Of holding the value at which each free run starts")
    noise_std: Measure = None
    autocorrelation: Measure = Field(None, description="The residual's largest, over the first lags")
    input_correlation: Measure = Field(None, description="The residual's largest with any input, over the first lags")
    white: bool | None = None
    poor: bool = Field(False, description="The model does not reproduce the data in a free run")


class Fit(OutputFit):
    """Recent fit. The top level repeats the output that fits worst."""

    outputs: dict[str, OutputFit] = {}


class Counts(BaseModel):
    """How many samples came, and what became of them."""

    samples: int
    learned: int
    missing_inputs: int
    missing_outputs: int
    invalid: int = Field(description="Values that were infinite or absurd")
    outliers: int
    stuck: int
    gaps: int
    clock_faults: int
    guards: int
    changes: int
    rebuilds: int
    unlearned: dict[str, int] = Field(description="The samples that were not learned from, by cause")


class Event(BaseModel):
    """Something that happened at one sample, such as a change in the plant."""

    index: int
    sample: int = Field(description="How many samples came before the one that raised it")
    t: float = Field(description="That sample's timestamp; without timestamps, seconds from the start")
    kind: EventKind
    subject: str | None = Field(description="The parameter, signal or alert concerned")
    message: str


class Candidate(BaseModel):
    """One of the models that `auto` tries."""

    name: str
    parameters: int
    free_run_error: Measure = Field(description="RMS on the archive, as a share of the outputs' std")
    leads: bool
    forecast_weight: float


class Standings(BaseModel):
    """The race among the candidates of `auto`, the leader first."""

    candidates: list[Candidate]
    delay: dict[str, Measure] = Field(description="Each input's dead time in seconds, beyond the hold of one sample")
    settled: bool = Field(description="Whether the search has slowed to its long-run pace")


class AlertState(BaseModel):
    """Whether an alert is raised, is clear or cannot be judged, and why."""

    state: Literal["raised", "clear", "unknown"]
    reason: str


class Flaw(BaseModel):
    """Something that is wrong with the measurements or the model, and that the estimate would suffer from."""

    kind: Literal["delay", "smooth", "lag", "input_noise", "spikes", "dropouts", "disturbance", "feedback", "misfit"]
    signal: str
    size: Measure = Field(description="Seconds for a delay or a lag, a std for noise, and otherwise a share")
    corrected: bool = Field(description="Whether it is allowed for. If not, it widens error bars or withholds trust")
    text: str


class Diagnostics(BaseModel):
    """The evidence behind the verdicts."""

    excitation: Excitation
    fit: Fit
    counts: Counts
    flaws: list[Flaw] = []
    stuck: list[str] = Field([], description="Outputs whose sensor has stopped moving")
    drift: dict[str, float] = Field(description="The parameters found to drift, each with its std per √second")
    alerts: dict[str, bool] = Field({}, description="Whether each is raised")
    alert_states: dict[str, AlertState] = {}
    race: Standings | None = None


class Summary(BaseModel):
    """The verdict and the fit in brief, for a list of sessions."""

    status: Status
    rmse: Measure
    hold_rmse: Measure
    poor: bool = Field(False, description="The model does not reproduce the data in a free run")


class Linearization(BaseModel):
    """x(k+1) = A x(k) + B u(k), y(k) = C x(k) + D u(k), in deviations from the operating point."""

    A: list[list[float]]
    B: list[list[float]]
    C: list[list[float]]
    D: list[list[float]]
    dt: float
    inputs: list[str]
    outputs: list[str]
    states: list[str]
    u: list[float]
    x: list[float]
    y: list[float]


class LinearModel(BaseModel):
    """Of the least order, in deviations from the operating point. Each input is delayed before it enters B and D."""

    A: list[list[float]]
    B: list[list[float]]
    C: list[list[float]]
    D: list[list[float]]
    dt: float = Field(description="The sample time, or 0 in continuous time")
    delays: list[float] = Field(description="Each input's dead time, in seconds")
    exact: bool = Field(description="False where no continuous model matches the samples, and this is a close one")
    inputs: list[str]
    outputs: list[str]
    states: list[str]
    operating_point: OperatingPoint


class Export(BaseModel):
    """The fields with a default are missing from the first release's exports, which still validate."""

    format: Literal[1] = 1
    version: str = Field("0.1.0", description="Of thetahat")
    status: Status = "learning"
    reason: str = "the export holds no verdict"
    parameters: dict[str, ParameterEstimate] = Field({}, description="Each one's verdict; none for a network's weights")
    ranges: dict[str, tuple[float, float]] = Field({}, description="Of each signal, as far as it was learned from")
    spec: Spec
    samples: int
    parameter_names: list[str]
    theta: list[float]
    covariance: list[list[Measure]] | None
    state_names: list[str]
    state: list[float]
    state_covariance: list[list[float]]
    noise_std: dict[str, Measure]
    scaling: dict[str, list[float]] = Field({}, description="How a network's weights relate to the user's units")
