"""What every model tells the estimator about itself."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.reports import OperatingPoint
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.spec import Disturbance, Parameter, Quantity, Spec, unknown_name
from thetahat.kernels.state import State


class SteadyForm(NamedTuple):
    """The response to the inputs, in the user's units and without its dead times."""

    matrix: np.ndarray  # [A B; C D]
    slopes: np.ndarray  # its derivatives by θ, whose index comes last
    order: int
    point: OperatingPoint | None = None


class Model:
    parts: tuple[str, ...] = ()  # its blocks of the state
    black_box = False  # it may take any shape, so its prediction errors need not be small
    identifiable = True  # each parameter means something
    linear = False  # in θ
    sampled = True  # it is made for one step length
    stretches = False  # a step may be longer or shorter than that
    needs_seconds = False
    needs_scales = False  # it is built from the archive
    filters = False  # measurements enter its state even under `literal`
    variants: Sequence[Any] = (None,)  # the ways to build it, the plainest first
    nuisances = 0  # the last parameters, which get no verdict
    passes = 1  # over the archive, when it is built

    def __init__(self, spec: Spec, tape: Tape) -> None:
        self.spec = spec
        self.inputs = spec.model_inputs
        self.size = 0
        self.state_names: list[str] = []
        self.units: dict[int, str | None] = {}  # of parameters that the spec does not describe
        self.channels = 0
        self.lags = 1  # how far back it reads its inputs
        self.memory = 0  # samples that it needs before its predictions are right
        self.sizes: dict[str, int] = {}
        self.delay_places: dict[int, int] = {}  # for an input whose delay is a parameter, its place in θ
        self.described: dict[int, Parameter] = {}
        self.disturbances: dict[str, Disturbance] = {}  # the last of the states
        self.quantities: dict[str, Quantity] = {}

    @property
    def names(self) -> list[str]:
        """The parameters as users see them."""
        raise NotImplementedError

    @property
    def places(self) -> np.ndarray:
        """Where each of those stands in the kernels' θ."""
        return np.arange(self.size)

    def lags_at(self, step: float) -> int:
        """How far back it reads its inputs when samples are `step` seconds apart."""
        return self.lags

    def describe(self, parameters: Mapping[str, Parameter]) -> None:
        places = dict(zip(self.names, self.places.tolist(), strict=True))
        for name, parameter in parameters.items():
            if name not in places:
                raise ValueError(f"parameters: {unknown_name(name, places, 'parameter')}")
            if parameter.nuisance:
                raise ValueError(f"parameters.{name}: only `equations` can have a nuisance")
            self.described[places[name]] = parameter

    def configure(self, s: State) -> None:
        raise NotImplementedError

    def build(self, s: State, rows: np.ndarray, variant: Any) -> None:
        """Set the scales, θ and its prior from the archive's rows."""
        raise NotImplementedError

    def steady_form(self, s: State) -> SteadyForm:
        raise NotImplementedError

    def scaling(self, s: State) -> dict[str, list[float]]:
        return {}

    def signals_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's inputs and the outputs in the archive's rows."""
        return rows[:, [self.spec.inputs.index(name) for name in self.inputs]], rows[:, len(self.spec.inputs) : -EXTRAS]


def centres_and_scales(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and spread. A rare excursion counts too: the spread is at least an eighth of the range."""
    kept = [column[~np.isnan(column)] for column in columns.T]
    centres = np.array([column.mean() if column.size else 0.0 for column in kept])
    spans = np.array([np.ptp(column) if column.size else 0.0 for column in kept])
    scales = np.array([max(c.std(), span / 8) if span else 0.0 for c, span in zip(kept, spans, strict=True)])
    return centres, scales


def or_size(scales: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The scales, with a stand-in for signals that have not moved."""
    return np.where(scales > 1e-60, scales, np.where(np.abs(centres) > 1e-60, np.abs(centres), 1.0))
