"""A user's equations or regression, with a further parameter for each flaw that was found in its measurements."""

from typing import NamedTuple

import msgspec
import numpy as np

from thetahat.kernels.expressions.compiler import Tape
from thetahat.kernels.models.equations import EquationsModel
from thetahat.kernels.models.regression import RegressionModel
from thetahat.kernels.native import LANES, padded
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.holding import drop_waiting
from thetahat.kernels.spec import EquationsSpec, Parameter, Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.corrections import COARSE, DELAY, LAG, LOOKAHEAD, SPANS, SPIKES, TERMS

# The one kind of term that belongs to an output.
SENSOR_LAG = TERMS
_SLOWEST_POLE = 0.99


class Term(NamedTuple):
    kind: int
    signal: int  # among the model's inputs, or the outputs


class Correction(msgspec.Struct, frozen=True):
    """Which flaws a model has terms for. Their sizes are in θ. All counts are of samples."""

    terms: tuple[Term, ...] = ()
    behind: int = 0  # by which the model runs behind the stream
    late: tuple[int, ...] = ()  # by which each output is logged late, if any is
    reach: int = 0  # the longest delay that there is room for
    step: float = 1.0  # roughly, in seconds
    coloured: bool = False  # the noise model takes the place of an adaptive process noise
    plain: bool = False  # and only predicts: the form is wrong, and θ is fitted to the free run


def _parameter(kind: int, correction: Correction) -> Parameter:
    if kind == DELAY:
        step = correction.step
        return Parameter.model_construct(
            std=10 * step, min=-correction.behind * step, max=max(correction.reach, 1) * step
        )
    if kind in (LAG, SENSOR_LAG):
        return Parameter(std=0.5, min=0.0, max=_SLOWEST_POLE)
    # A share below zero would sharpen the input, which only pays where it echoes the output's noise.
    return Parameter(std=1.0, min=0.0, max=1.5)


def _as_equations(spec: Spec, regression: RegressionModel) -> Spec:
    """With plain names, since a signal's own may be anything. θ keeps its order."""
    inputs, outputs = (
        [f"{letter}{i}" for i in range(len(names))] for letter, names in zip("uy", _signals(spec), strict=True)
    )
    factors = [""] * regression.offset + [f"*{name}" for name in inputs]
    sums = {
        name: " + ".join(f"p{j * len(factors) + i}{factor}" for i, factor in enumerate(factors))
        for j, name in enumerate(outputs)
    }
    parameters = {f"p{i}": regression.described.get(i, Parameter()) for i in range(regression.size)}
    model = EquationsSpec.model_construct(outputs=sums, parameters=parameters)
    return spec.model_copy(update={"inputs": inputs, "outputs": outputs, "auxiliary": [], "model": model})


def _signals(spec: Spec) -> tuple[list[str], list[str]]:
    return spec.model_inputs, spec.outputs


class CorrectedModel(EquationsModel):
    parts: tuple[str, ...] = (*EquationsModel.parts, "holding", "sensor_lag", "whitening")

    def __init__(self, spec: Spec, tape: Tape, correction: Correction) -> None:
        self.correction = correction
        self.plain = plain = (RegressionModel if spec.model.kind == "regression" else EquationsModel)(spec, Tape())
        inner = _as_equations(spec, plain) if isinstance(plain, RegressionModel) else spec
        # No expression can name these.
        added = {f"`{term.kind}`{term.signal}": _parameter(term.kind, correction) for term in correction.terms}
        super().__init__(inner, tape, added)
        self.spec, self.inputs, self.nuisances = spec, spec.model_inputs, plain.nuisances + len(added)
        self.term_places = {term: plain.size + i for i, term in enumerate(correction.terms)}
        self.shaped = sorted({term.signal for term in correction.terms if LAG <= term.kind <= COARSE})
        self.lags += correction.behind + correction.reach + 2 * LOOKAHEAD
        self.memory += correction.behind + correction.reach // 2
        outputs, signals = len(spec.outputs), len(spec.inputs) + len(spec.outputs)
        self.sizes |= {
            "shaped": len(self.shaped),
            "held_rows": correction.behind + 1,
            "held_columns": outputs + 1,
            "row": signals + EXTRAS,
            "spans": outputs * SPANS * correction.coloured,
            "whitened": padded(self.size) + LANES,
        }

    @property
    def names(self) -> list[str]:
        return self.plain.names

    @property
    def places(self) -> np.ndarray:
        return self.plain.places

    def configure(self, s: State) -> None:
        super().configure(s)
        correction, felt = self.correction, s.felt
        felt.shaped, felt.slot[self.shaped], s.sensor_lag.term[:] = len(self.shaped), range(len(self.shaped)), -1
        for term, place in self.term_places.items():
            if term.kind == SENSOR_LAG:
                s.sensor_lag.term[term.signal], s.sensor_lag.active, s.direct = place, True, True
            else:
                felt.terms[term.signal, term.kind], felt.active = place, True
        s.holding.samples, s.holding.of_output[:] = (
            correction.behind,
            correction.behind - np.array(correction.late or 0),
        )
        drop_waiting(s.holding)
        felt.active |= correction.behind > 0
        felt.lookahead = LOOKAHEAD * any(SPIKES <= term.kind <= COARSE for term in correction.terms)
        s.whitening.active, s.residuals.active = correction.coloured and not correction.plain, correction.plain
        s.corrected = True
        if correction.coloured:
            s.noise.adaptive[:] = 0
