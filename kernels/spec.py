"""The session spec: one model that reads the same as a dict, as JSON and as TOML."""

import difflib
import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from thetahat.kernels.mistakes import described
from thetahat.kernels.optional import expand
from thetahat.kernels.table_files import with_points

Name = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(min_length=1, max_length=10_000)]
Number = Annotated[FiniteFloat, Field(gt=-1e30, lt=1e30)]
Positive = Annotated[FiniteFloat, Field(ge=1e-30, lt=1e30)]
NotNegative = Annotated[FiniteFloat, Field(ge=0, lt=1e30)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Order = Annotated[int, Field(ge=0, le=64)]
Delay = Annotated[int, Field(ge=0, le=1000)]
Rate = Annotated[float, Field(ge=0, lt=1)]
KeepStable = Annotated[bool, Field(description="Hold a neural or polynomial model stable wherever it operates")]
Unit = Annotated[str, Field(max_length=200)]
Normalization = Literal["unit", "filtered", "cumulative", "none"]


def unknown_name(name: str, known: Iterable[str], what: str = "name") -> str:
    """The message for a name that is not among the known ones."""
    choices = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {choices[nearest[0]]!r}?" if nearest else f"known are: {', '.join([*choices.values()][:20])}"
    return f"unknown {what} {name!r}; {hint}" if choices else f"unknown {what} {name!r}"


class Section(BaseModel):
    """A part of a spec. It cannot be changed, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown_name(str(key)[:200], cls.model_fields, "key"))
        return given


class Parameter(Section):
    """What is known of a parameter before any data."""

    initial: Number = 0.0
    std: Positive | None = Field(None, description="How far off `initial` may be. Default: |initial|, or 1 at zero")
    min: Number | None = None
    max: Number | None = None
    drift: NotNegative | None = Field(None, description="Its random walk, as a std per √second. Default: estimated")
    fixed: bool = False
    nuisance: bool = Field(False, description="In `equations`: it is learned and shown, but no verdict waits for it")
    unit: Unit | None = None

    @model_validator(mode="before")
    @classmethod
    def _number_is_initial(cls, given: Any) -> Any:
        return {"initial": given} if isinstance(given, int | float) else given

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max}); use fixed = true to pin a value")
        return self


class InitialState(Section):
    """A guess of a state's first value, and how far off it may be."""

    initial: Number = 0.0
    std: Positive | None = None
    unit: Unit | None = None


class Disturbance(Section):
    """A signal that acts on the plant, is not measured, and wanders about zero."""

    std: Positive | None = Field(None, description="Its usual size. Default: estimated")
    time: Positive | None = Field(None, description="Seconds in which it forgets its value. Default: estimated")
    unit: Unit | None = None


class Quantity(Section):
    """A formula of the parameters that gets its own error bar and verdict."""

    value: Text = Field(description="An expression of the parameters and constants")
    unit: Unit | None = None

    @model_validator(mode="before")
    @classmethod
    def _text_is_value(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str) else given


class LookupTable(Section):
    """A curve through points: straight between them, and flat beyond the ends."""

    x: list[Number] = Field(min_length=2, max_length=10_000)
    y: list[Number] = Field(min_length=2, max_length=10_000)

    @model_validator(mode="before")
    @classmethod
    def _refuse_file(cls, given: Any) -> Any:
        """A server must open no file that a request names."""
        if isinstance(given, dict) and "file" in given:
            raise ValueError("only a spec that is read from a file (--spec, Spec.from_file) can name one; give x and y")
        return given

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if len(self.x) != len(self.y) or any(a >= b for a, b in zip(self.x, self.x[1:], strict=False)):
            raise ValueError("a table needs as many y as x, and x must rise")
        return self


Parameters = Annotated[dict[Name, Parameter], Field(max_length=256)]


class AutoSpec(Section):
    """Tries several models on the stream, and answers with the best."""

    kind: Literal["auto"] = "auto"
    seed: Seed = 0


class ChainSpec(Section):
    """The keys that `neural` and `polynomial` share."""

    order: int = Field(1, ge=0, le=16, description="States per output; 0 is a static model")
    form: Literal["chain", "full"] = Field("chain", description="full: f drives every state, not only the last")
    input_derivatives: int = Field(0, ge=0, le=8)
    delay: Delay | list[Delay] | None = Field(
        None, description="Samples before an input acts. Default: 1, or 0 if better"
    )
    saturation: bool = Field(False, description="Take readings that pile up at an extreme for an end stop")
    measurement: list[list[Number]] | None = Field(None, description="C, a row per output, on one shared chain")
    initial: list[Number] | None = None
    seed: Seed = 0


class NeuralSpec(ChainSpec):
    """A state-space model whose dynamics are a small neural network."""

    kind: Literal["neural"] = "neural"
    hidden: list[Annotated[int, Field(ge=1, le=1024)]] = Field([8], max_length=16)
    activation: Literal["tanh", "sigmoid", "softplus", "silu"] = "tanh"
    input_lags: int | None = Field(None, ge=0, le=16, description="Past inputs on the linear path. Default: the order")
    linear_std: Positive = Field(1.0, description="Prior std of the linear path's weights, on scaled signals")
    hidden_lags: int = Field(0, ge=0, le=16, description="How many of those the hidden units see too")


class PolynomialSpec(ChainSpec):
    """A state-space model whose dynamics are a polynomial of the states and inputs."""

    kind: Literal["polynomial"] = "polynomial"
    degree: int = Field(2, ge=1, le=12)
    scaled: bool = Field(False, description="The terms are of centred signals of unit size, not of the user's units")
    input_lags: int = Field(0, ge=0, le=16, description="Past inputs, as terms of degree 1. Needs `scaled`")
    parameters: Parameters = {}


class EquationsSpec(Section):
    """Your own differential equations, with named parameters."""

    kind: Literal["equations"] = "equations"
    states: dict[Name, Text] = Field({}, max_length=32, description="d/dt of each state")
    outputs: dict[Name, Text] = Field({}, max_length=32)
    parameters: Parameters = Field(min_length=1)
    constants: dict[Name, Number] = Field({}, max_length=1000)
    terms: dict[Name, Text] = Field({}, max_length=200, description="Named intermediate expressions")
    tables: dict[Name, LookupTable] = Field({}, max_length=32)
    delays: dict[Name, NotNegative | Name] = Field(
        {}, description="Seconds by which an input acts late, or a parameter"
    )
    initial_states: dict[Name, InitialState] = {}
    disturbances: dict[Name, Disturbance] = Field({}, max_length=16, description="Signals that nothing measures")
    quantities: dict[Name, Quantity] = Field({}, max_length=64, description="Judged and reported like parameters")


class RegressionSpec(Section):
    """A static linear model: y = θᵀu + offset."""

    kind: Literal["regression"] = "regression"
    offset: bool = True
    parameters: Parameters = {}


class TransferSpec(Section):
    """The keys that `arx`, `armax`, `oe` and `bj` share. The orders are named as in MATLAB."""

    nb: Order | list[Order] = 1
    nk: Delay | list[Delay] = 1
    offset: bool = True
    parameters: Parameters = {}


class ArxSpec(TransferSpec):
    """A y = B u + e."""

    kind: Literal["arx"] = "arx"
    na: Order = 1


class ArmaxSpec(TransferSpec):
    """A y = B u + C e."""

    kind: Literal["armax"] = "armax"
    na: Order = 1
    nc: Order = 1


class OeSpec(TransferSpec):
    """Output error: y = (B/F) u + e."""

    kind: Literal["oe"] = "oe"
    nf: Order | list[Order] = 1


class BjSpec(TransferSpec):
    """Box-Jenkins: y = (B/F) u + (C/D) e."""

    kind: Literal["bj"] = "bj"
    nc: Order = 1
    nd: Order = 1
    nf: Order | list[Order] = 1


class LinearSpec(Section):
    """A linear state-space model, whose order and delays are found where they are left out."""

    kind: Literal["linear"] = "linear"
    order: int | None = Field(None, ge=1, le=40, description="The plant's states. Default: found, up to 12")
    delay: Annotated[int, Field(ge=1, le=127)] | list[Annotated[int, Field(ge=1, le=127)]] | None = Field(
        None, description="Samples before an input reaches the outputs through the states. Default: found"
    )
    curves: bool = Field(False, description="Allow a static curve on each input and output, where the data show one")


class ProcessSpec(Section):
    """A gain, a time constant and a dead time for each input."""

    kind: Literal["process"] = "process"
    order: Literal[1, 2] = 1
    integrating: bool = Field(False, description="The gain is that of the output's rate of change")


class AdamSpec(Section):
    """On-line Adam. With beta1, beta2 and epsilon at 0 it is the sign-sign algorithm."""

    kind: Literal["adam"] = "adam"
    alpha: Positive = 1e-3
    beta1: Rate = 0.9
    beta2: Rate = 0.999
    epsilon: NotNegative = 1e-8
    decay: bool | Positive = Field(False, description="true: the step is alpha/k. A number N: alpha·N/(N + k − 1)")
    keep_stable: KeepStable = True


class GradientSpec(Section):
    """The normalised gradient learner, which comes with Praly's bound on the error."""

    kind: Literal["gradient"] = "gradient"
    gain: Positive = Field(0.5, description="γ of φ = γ·Φ/√r. The step is γ²·Φ·error/r")
    decay: bool | Positive = Field(False, description="true: the step falls as 1/k. A number N: as N/(N + k − 1)")
    normalization: Normalization = "unit"
    regularization: Positive = Field(1.0, description="The 1 of `unit`'s r = 1 + |Φ|², and where the other r start")
    filter_rate: Positive = Field(0.1, description="At which `filtered` forgets: per sample, or per second")
    time: Literal["discrete", "continuous"] = "discrete"
    window: Positive | None = Field(None, description="Of the bound: samples, or seconds in continuous time")
    level: Positive | None = Field(None, description="Close each window when its Gram matrix's λmin reaches this")
    keep_stable: KeepStable = True
    accuracy: float = Field(0.01, gt=0, lt=1, description="The bound for which the remaining time is reported")

    @model_validator(mode="after")
    def _check_step(self) -> Self:
        if self.window is not None and self.level is not None:
            raise ValueError("give window or level, not both")
        if self.time == "discrete" and self.normalization != "none" and self.gain**2 >= 2:
            raise ValueError(f"in discrete time gain must be below √2, or the error can grow; got {self.gain}")
        if self.time == "discrete" and self.filter_rate > 1:
            raise ValueError(f"in discrete time filter_rate is a share of r, so at most 1; got {self.filter_rate}")
        return self


class RlsSpec(Section):
    """Recursive least squares, or Gauss-Newton where the model is not linear in θ."""

    kind: Literal["rls"] = "rls"
    forgetting: float = Field(1.0, gt=0, le=1)
    memory: Positive | None = Field(None, description="Seconds; another way to give `forgetting`")
    initial_covariance: Positive | None = None

    @model_validator(mode="after")
    def _check_one_memory(self) -> Self:
        if self.memory is not None and self.forgetting != 1:
            raise ValueError("give forgetting or memory, not both")
        return self


class KalmanSpec(Section):
    """An extended Kalman filter of the state and the parameters. Noises that are left out are estimated."""

    kind: Literal["kalman"] = "kalman"
    drift: NotNegative | None = Field(None, description="Each parameter's random walk per √second, in units of its std")
    measurement_noise: Positive | list[Positive] | dict[Name, Positive] | None = Field(
        None, description="Std of each output's noise. One that a table leaves out is estimated"
    )
    process_noise: NotNegative | list[NotNegative] | dict[Name, NotNegative] | None = Field(
        None, description="Std per √second, for each state. One that a table leaves out is estimated"
    )
    noise_ratio: NotNegative | None = Field(None, description="A network's process noise over its measurement noise")
    noise_floor: NotNegative = Field(0.0, description="The least noise that it assumes, as a share of the output's std")
    fading: float = Field(0.0, ge=0, le=20, description="Sample i of k weighs (i/k) ** fading")


class Alert(Section):
    """A condition that is reported once it has held for long enough."""

    when: Text = Field(description="A condition on trusted parameters and on `misfit`; or `silent`, for the feed")
    hold: NotNegative = Field(0.0, description="Seconds for which it must have held")


ModelSpec = (
    AutoSpec
    | NeuralSpec
    | PolynomialSpec
    | EquationsSpec
    | RegressionSpec
    | ArxSpec
    | ArmaxSpec
    | OeSpec
    | BjSpec
    | LinearSpec
    | ProcessSpec
)
LearnerSpec = AdamSpec | GradientSpec | RlsSpec | KalmanSpec


def _drifting(model: Any) -> list[str]:
    """The parameters that are given a drift, in a model's spec that may not have been checked yet."""

    def read(section: Any, key: str) -> Any:
        return section.get(key) if isinstance(section, dict) else getattr(section, key, None)

    parameters = read(model, "parameters")
    return [name for name, each in parameters.items() if read(each, "drift")] if isinstance(parameters, dict) else []


class Spec(Section):
    """An estimator: its signals, its model and its learner. Only `inputs` and `outputs` are needed."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"inputs": ["pedal"], "outputs": ["speed"], "dt": 0.1, "model": {"kind": "neural"}}]
        }
    )

    inputs: list[Name] = Field(max_length=1000)
    outputs: list[Name] = Field(min_length=1, max_length=32)
    dt: Positive | None = Field(None, description="Seconds between samples")
    learn_when: Text | None = None
    hold_off: NotNegative = Field(0.0, description="Seconds to wait after `learn_when` turns true")
    auxiliary: list[Name] = Field([], description="Inputs that serve only `learn_when`")
    periodic: dict[Name, Positive] = Field({}, description="Signals that wrap around, each with its period")
    units: dict[Name, Annotated[str, Field(max_length=40, pattern=r"^[^`]*$")]] = Field(
        {}, description="The units that the model needs its signals in. Files in other units are converted"
    )
    tags: dict[Name, Annotated[str, Field(max_length=200)]] = Field({}, max_length=64)
    alerts: dict[Name, Alert] = Field({}, max_length=32)
    literal: bool = False
    corrections: bool = Field(True, description="Find flaws in the measurements, and allow for them")
    diagnostics: bool = True
    model: ModelSpec = Field(AutoSpec(), discriminator="kind")
    learner: LearnerSpec = Field(KalmanSpec(), discriminator="kind")

    @model_validator(mode="before")
    @classmethod
    def _fill_kinds(cls, given: Any) -> Any:
        """Resolve the defaults and the optional parts now, so that a stored spec never depends on later ones."""
        if not isinstance(given, dict):
            return given
        given = expand(given)
        model: Any = {} if given.get("model") is None else given["model"]
        learner: Any = {} if given.get("learner") is None else given["learner"]
        if isinstance(model, dict):
            model = {"kind": "auto"} | model
        kind = model["kind"] if isinstance(model, dict) else getattr(model, "kind", None)
        # A polynomial's terms can be too alike for a covariance to hold them apart, but not for its square root.
        least_squares = kind in ("regression", "arx", "polynomial") and not _drifting(model)
        if isinstance(learner, dict):
            learner = {"kind": "rls" if least_squares else "kalman"} | learner
        return given | {"model": model, "learner": learner}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        signals = self.inputs + self.outputs
        if len(set(signals)) < len(signals):
            twice = next(name for name in signals if signals.count(name) > 1)
            raise ValueError(f"{twice!r} is named twice among the inputs and outputs")
        for key, known in (("auxiliary", self.inputs), ("periodic", signals), ("units", signals)):
            for name in getattr(self, key):
                if name not in known:
                    raise ValueError(f"{key}: {unknown_name(name, known, 'signal')}")
        return self

    @model_validator(mode="after")
    def _check_drift(self) -> Self:
        if self.learner.kind != "kalman" and (names := _drifting(self.model)):
            raise ValueError(f"{names[0]!r} has a drift, which needs the learner `kalman`, not `{self.learner.kind}`")
        return self

    @property
    def model_inputs(self) -> list[str]:
        """The inputs that drive the model: all but the auxiliary ones."""
        return [name for name in self.inputs if name not in self.auxiliary]

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Reads a spec from a TOML or JSON file."""
        return cls.from_fields(read_fields(Path(path)))

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        """From a plain table. A mistake in it is a ValueError that names the key."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise ValueError(described(error)) from None


def read_fields(path: Path) -> dict[str, Any]:
    """A spec's file as a plain table, not yet checked, with the points of the tables whose files it names."""
    parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
    try:
        fields = parse(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a spec in TOML or JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path} is not a spec: it should hold one JSON object.")
    return with_points(fields, path.parent)
