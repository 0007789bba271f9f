"""Lays out and fills the state that a spec asks for."""

import copy
import math
from collections import deque
from collections.abc import Collection
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from thetahat.kernels.engine.review import build_in
from thetahat.kernels.expressions.compiler import Program, Tape
from thetahat.kernels.filter.noise import configure_noise
from thetahat.kernels.learners import LEARNERS
from thetahat.kernels.learners.guards import take_as_sound
from thetahat.kernels.models import CLASSES, FITTED, MODELS
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.corrected import CorrectedModel, Correction
from thetahat.kernels.monitors.alerts import Condition, configure_alerts
from thetahat.kernels.monitors.audit import configure_audit
from thetahat.kernels.monitors.verdicts import configure_verdicts
from thetahat.kernels.native import LANES, padded
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.admission import configure_admission
from thetahat.kernels.screening.clock import configure_clock
from thetahat.kernels.spec import KalmanSpec, Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import BUCKETS, CROSS_ROWS, INPUT_LAGS
from thetahat.kernels.state.screening import SEGMENTS

MAX_BYTES = 256 * 2**20
_MOST_IDENTIFIED = 2000
_GRAM_OF_NETWORK = 256
_SEGMENT, _AUDITED_SEGMENT = 256, 512
# Of the model's inputs, the outputs and the parameters. An audit's cost grows with the square of each.
_FIRST_WATCH = 64  # samples
_MOST_AUDITED = (8, 4, 48)
_NETWORK_WEIGHT_LIMIT = 1e3
_COMMON_PARTS = {
    *("signals", "clock", "admission", "sensors", "history", "tape", "noise", "observer", "guards", "review"),
    *("counts", "events", "fit", "change", "verdicts", "quantities", "alerts", "residuals"),
}


def _can_be_audited(spec: Spec, model: Model) -> bool:
    """A learner that forgets, or has no covariance, cannot take over from a refit."""
    learner = spec.learner
    remembers = learner.kind == "kalman" or (learner.kind == "rls" and learner.forgetting == 1 and not learner.memory)
    sizes = len(model.inputs), len(spec.outputs), model.size
    small = all(size <= most for size, most in zip(sizes, _MOST_AUDITED, strict=True))
    return (
        spec.corrections and not spec.literal and spec.model.kind in ("equations", "regression") and remembers and small
    )


class Assembly:
    """A spec's model, learner and conditions, checked against each other."""

    shared: "Assembly"  # the one that this is a copy of

    def __init__(
        self,
        spec: Spec,
        segment: int = _SEGMENT,
        gram_size: int = _GRAM_OF_NETWORK,
        correction: Correction | None = None,
    ) -> None:
        self.spec, self.tape, self.segment, self.gram_size = spec, Tape(), segment, gram_size
        self.correction = correction
        self.model = model = (
            CorrectedModel(spec, self.tape, correction)
            if correction
            else (MODELS | FITTED)[spec.model.kind](spec, self.tape)
        )
        # A flaw's terms are not linear in θ, even in a regression.
        learning = (
            spec.model_copy(update={"learner": KalmanSpec()}) if correction and spec.learner.kind == "rls" else spec
        )
        self.learner = LEARNERS[learning.learner.kind](learning, model)
        limit = min(self.learner.most_parameters, _MOST_IDENTIFIED if model.identifiable else math.inf)
        if not 0 < model.size <= limit:
            raise ValueError(
                f"this model has {model.size} parameters; under {spec.learner.kind} it may have 1 to {limit}"
            )
        self.places = model.places
        self.scaled = model.needs_scales or (model.linear and self.learner.needs_scales and not spec.literal)
        self.estimates_drift = self.learner.estimates_drift and model.identifiable and not spec.literal
        bounded = any(each.min is not None or each.max is not None for each in model.described.values())
        # A stalled fit and a parameter that is held at a bound are told by the monitors, and learning acts on both.
        self.monitored = spec.diagnostics or (model.identifiable and (bounded or not (model.linear or spec.literal)))
        self.audited = bool(correction) or _can_be_audited(spec, model)
        self.monitored |= self.audited
        # For a loop that is closed, in which these models would learn the controller.
        self.watched = spec.model.kind in ("arx", "armax", "oe", "bj") and spec.diagnostics and not spec.literal
        self.watched &= spec.corrections and 0 < len(model.inputs) <= _MOST_AUDITED[0]
        self.archived = self.scaled or self.audited or self.watched
        if self.audited and spec.model.kind == "equations":
            self.segment = _AUDITED_SEGMENT
        self.condition = Program(self.tape, dict.fromkeys(spec.inputs + spec.outputs))
        self.condition_result = self.condition.add(spec.learn_when, "learn_when") if spec.learn_when else 0
        self.alerts = [Condition(name, alert, model, self.tape) for name, alert in spec.alerts.items()]

    def new_state(self, without: Collection[str] = ()) -> State:
        """Nothing is learned yet, and the learner has still to be started."""
        spec, model = self.spec, self.model
        parts = {*_COMMON_PARTS, *model.parts, self.learner.part}
        optional = {
            "archive": self.archived,
            "audit": self.audited,
            "gram": self.monitored,
            "drift": self.estimates_drift,
        }
        parts |= {name for name, wanted in optional.items() if wanted}
        parts |= set() if self.learner.has_covariance else {"projection"}
        parts |= self.learner.diagnostic_parts if spec.diagnostics else set()
        s = State.allocate(self._sizes(), parts - set(without), MAX_BYTES)
        s.inputs, s.outputs, s.states, s.parameters = (
            len(spec.inputs),
            len(spec.outputs),
            len(model.state_names),
            model.size,
        )
        s.groups, s.state_groups = padded(s.parameters) // LANES, padded(s.states) // LANES
        s.model, s.learner = (
            next(i for i, kind in enumerate(CLASSES) if isinstance(model, kind)),
            list(LEARNERS).index(self.learner.spec.learner.kind),
        )
        for trait in ("black_box", "identifiable", "linear", "sampled", "stretches", "needs_seconds"):
            setattr(s, trait, getattr(model, trait))
        s.literal, s.live, s.scaled, s.built = spec.literal, not spec.literal, self.scaled, not self.scaled
        s.nuisances, s.judged = model.nuisances, (model.size - model.nuisances) * model.identifiable
        s.archived = self.archived
        build_in(s, _FIRST_WATCH if self.watched and not self.scaled else None)
        configure_audit(s.audit, self.audited, gates=spec.model.kind == "equations")
        s.period, s.unit[:], s.output_scale[:], s.free[:] = spec.dt or 0.0, 1.0, 1.0, 1.0
        s.tape.code, s.tape.values, s.tape.points = self.tape.arrays()
        self._configure_stream(s)
        self._configure_noise(s)
        self._configure_diagnostics(s)
        s.guards.lower[:], s.guards.upper[:] = -np.inf, np.inf
        if not (model.identifiable or spec.literal):
            s.guards.lower[:], s.guards.upper[:] = -_NETWORK_WEIGHT_LIMIT, _NETWORK_WEIGHT_LIMIT
        if spec.literal and model.linear and self.learner.needs_scales:
            s.prior_std[:] = 100.0
        model.configure(s)
        self.apply_parameters(s)
        if self.learner.part not in without:
            self.learner.configure(s)
        if self.estimates_drift and "drift" not in without:
            s.drift.active, s.drift.estimated[: s.judged] = True, s.free[: s.judged]
            s.drift.estimated[[i for i, parameter in model.described.items() if parameter.drift is not None]] = 0
        plain = s.states > 0 and s.outputs == 1 and not (s.observer.active or s.direct)
        s.observer.reads_first = plain and np.array_equal(s.chain.observation, np.eye(1, s.states))
        s.guards.remembers = s.guards.constrained or s.observer.active or s.outputs > 1
        return s

    @cached_property
    def adaptive_channels(self) -> np.ndarray:
        return self.new_state(("archive",)).noise.adaptive == 1

    @cached_property
    def bare_state(self) -> State:
        """One that can only predict, for audits to copy."""
        return self.new_state(("archive", "gram", "drift", "kalman", "audit"))

    def _gram_first(self) -> int:
        return 0 if self.model.identifiable else padded(max(self.model.size - self.gram_size, 0))

    def _sizes(self) -> dict[str, int]:
        spec, model = self.spec, self.model
        d, signals, gram = model.size, len(spec.inputs) + len(spec.outputs), model.size - self._gram_first()
        adapts = getattr(spec.learner, "noise_ratio", None) is None and not (
            self.correction and self.correction.coloured
        )
        wide = padded(d) + (padded(model.channels) if self._observes() and adapts else 0)
        gram = wide if self._weighs_noise() else gram
        depth = 1 << max(model.lags + 1, INPUT_LAGS).bit_length()
        return {
            "d": d,
            "padded": padded(d),
            "wide": wide,
            "estimated": wide if model.identifiable else d,
            "estimated_rows": wide if model.identifiable else padded(d),
            "roomy": wide + LANES,
            "judged": d * model.identifiable,
            "states": len(model.state_names),
            "covariance_rows": len(model.state_names) * (1 + model.channels),
            "channels": model.channels,
            "outputs": len(spec.outputs),
            "signals": signals,
            "model_inputs": len(model.inputs),
            "depth": depth,
            "shaped_rows": depth * model.sizes.get("shaped", 0),
            "archive_values": SEGMENTS * self.segment * (signals + EXTRAS),
            "cross_rows": CROSS_ROWS * len(spec.outputs),
            "gram": gram,
            "gram_rows": (BUCKETS + 1) * padded(gram),
            "solved": gram * model.identifiable,
            "solved_rows": padded(gram) * model.identifiable,
            "alerts": len(spec.alerts),
            "quantities": len(model.quantities),
            "instructions": len(self.tape.code),
            "registers": len(self.tape.values),
            "table_points": len(self.tape.points),
            "tangents": 0,
        } | model.sizes

    def _observes(self) -> bool:
        corrects = not self.spec.literal or self.model.filters or self.spec.learner.kind == "kalman"
        return corrects and bool(self.model.state_names)

    def _weighs_noise(self) -> bool:
        """Whether the Gram matrix also has ξ, since a parameter may be confused with the process noise."""
        return self.model.needs_seconds and self._observes() and self.learner.part == "kalman"

    def _configure_stream(self, s: State) -> None:
        spec, model = self.spec, self.model
        signals = spec.inputs + spec.outputs
        s.signals.period[:] = [spec.periodic.get(name, 0.0) for name in signals]
        columns = [i for i, name in enumerate(spec.inputs) if name not in spec.auxiliary]
        s.signals.modelled[columns] = 1
        s.history.width, s.history.mask, s.history.columns[:] = len(columns), len(s.history.steps) - 1, columns
        configure_clock(s.clock, spec.dt)
        configure_admission(s.admission, self.condition, self.condition_result, spec, model.memory)
        s.archive.length = self.segment

    def _configure_noise(self, s: State) -> None:
        configure_noise(s.noise, self.model.channels, not (self.spec.literal or self.scaled))
        s.observer.active, s.observer.groups = self._observes(), len(s.psi) // LANES

    def _configure_diagnostics(self, s: State) -> None:
        spec, model, gram, d = self.spec, self.model, s.gram, self.model.size
        s.review.length, s.review.shortest = min(max(128, 8 * d), 4096), max(16, 2 * d * model.identifiable)
        s.review.duration = 5.0 if model.identifiable else np.inf
        configure_verdicts(s.verdicts, self.monitored)
        gram.active, s.change.active = self.monitored, not spec.literal
        gram.first, gram.size = self._gram_first(), d - self._gram_first()
        gram.columns = len(s.psi) if self._weighs_noise() else gram.size
        gram.groups = padded(gram.columns) // LANES
        gram.stride = 1 if model.identifiable else max(gram.size**2 // 64, 4)
        gram.with_target = self.monitored and model.identifiable and not self.learner.has_covariance
        configure_alerts(s, self.alerts, model)

    def apply_parameters(self, s: State) -> None:
        """What the user said of a parameter overrides what the model would choose."""
        guards = s.guards
        for i, parameter in self.model.described.items():
            guards.lower[i] = -np.inf if parameter.min is None else parameter.min
            guards.upper[i] = np.inf if parameter.max is None else parameter.max
            s.theta[i], s.free[i] = np.clip(parameter.initial, guards.lower[i], guards.upper[i]), not parameter.fixed
            if parameter.std is not None:
                s.prior_std[i] = s.unit[i] = parameter.std
            if self.spec.model.kind == "equations":
                s.verdicts.near_zero[i] = 0.0 if parameter.initial else 0.25 * s.prior_std[i]
            guards.constrained |= parameter.fixed or parameter.min is not None or parameter.max is not None
        guards.first_guess = s.theta
        take_as_sound(s)


_in_use: WeakValueDictionary[tuple[str, Correction | None], Assembly] = WeakValueDictionary()
# An audit asks for the same few again and again, and holds none for long.
_lately: deque[Assembly] = deque(maxlen=32)


def assembly_for(spec: Spec, correction: Correction | None = None) -> Assembly:
    """A fleet's specs differ only in their tags, so their parsed equations and the like are kept once."""
    key = spec.model_dump_json(exclude={"tags"}), correction
    if (shared := _in_use.get(key)) is None:
        shared = _in_use.setdefault(key, Assembly(spec, correction=correction))
        _lately.extend([shared] * bool(correction))
    own = copy.copy(shared)
    own.spec, own.shared = shared.spec.model_copy(update={"tags": spec.tags}), shared
    return own
