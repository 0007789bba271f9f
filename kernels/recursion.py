"""One model under one learner: its state, and the work on it that is too rare to need a kernel."""

from collections.abc import Iterable

import numpy as np

from thetahat.kernels.assembly import Assembly
from thetahat.kernels.diagnostics.events import KEPT, Happening
from thetahat.kernels.loop import Task, perform, run
from thetahat.kernels.models.base import centres_and_scales, or_size
from thetahat.kernels.noise import FIRST_SAMPLES
from thetahat.kernels.spec import Spec, unknown_name
from thetahat.kernels.state import State
from thetahat.kernels.stream.archive import archived_rows

# These describe the stream rather than the model, and so outlive a rebuild.
STREAM_PARTS = ("signals", "clock", "admission", "archive", "counts", "events", "alerts")
# A model is challenged by new ones at doubling ages, up to this many samples after its range last grew.
_LAST_CHALLENGE = 2048
# A challenger, or a less plain variant, must cut the free run's squared error to this share.
_CLEAR_WIN = 0.9
_RUN_LENGTH, _RUN_START = 256, 8


def carry(source: State, target: State, names: Iterable[str]) -> None:
    """Copy the named stored fields, and all those of the named parts, where both states have them."""
    names = set(names)
    for name, field in State.fields.items():
        if field.stored and (name in names or name.partition(".")[0] in names):
            old, new = field.view(source), field.view(target)
            if old.shape == new.shape:
                new[...] = old


class Recursion:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.assembly = spec, Assembly(spec)
        self.model = self.assembly.model
        self.state = self._started(self.assembly.new_state())

    @staticmethod
    def _started(s: State) -> State:
        perform(s.buffer, s.layout, Task.START)
        return s

    def update_rows(self, rows: np.ndarray, out: np.ndarray) -> None:
        s = self.state
        while done := run(s.buffer, s.layout, rows, out):
            self._rebuild()
            s, rows, out = self.state, rows[done:], out[done:]

    def assessed(self) -> State:
        """A copy whose stds and verdicts include the samples since the last window."""
        s = self.state.copy()
        perform(s.buffer, s.layout, Task.ASSESS)
        return s

    def frozen(self, source: State | None = None) -> State:
        """A copy that predicts without learning."""
        s = (source or self.state).copy()
        s.live, s.frozen, s.admission.conditional, s.admission.settling = False, True, False, 0
        return s

    def run_frozen(self, s: State, u: np.ndarray, y_start: np.ndarray, with_spread: bool = False) -> np.ndarray:
        rows = np.full((len(u), s.inputs + s.outputs + 2), np.nan)
        rows[:, : s.inputs], rows[: len(y_start), s.inputs : -2], rows[:, -1] = u, y_start, 0.0
        out = np.empty((len(u), s.outputs * (1 + with_spread)))
        # A model that is not built yet holds the last reading, and is as unsure as the readings are spread.
        out[:, s.outputs :] = (s.signals.high - s.signals.low)[s.inputs :][: s.outputs * with_spread]
        run(s.buffer, s.layout, rows, out)
        return out

    def forecast(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        out = self.run_frozen(self.frozen(), u, np.empty((0, len(self.spec.outputs))), with_spread=True)
        return out[:, : len(self.spec.outputs)], out[:, len(self.spec.outputs) :]

    def simulate(self, u: np.ndarray, y_start: np.ndarray) -> np.ndarray:
        s = self.frozen()
        s.x, s.started, s.signals.seen, s.signals.wrapped = s.guards.x_start, False, 0, 0.0
        s.signals.low, s.signals.high, s.guards.diverged = 0.0, 0.0, False
        # Even a literal model needs the filter here, to find the state that the first outputs imply.
        s.literal, s.sampled = False, s.sampled and not s.literal
        if self.spec.literal and not s.observer.active and s.states and len(y_start):
            s.observer.active, s.observer.start_variance, s.noise.ratio = True, 1e6 * s.noise.level[0], 0.0
        return self.run_frozen(s, u, y_start)

    def _replay(self, s: State, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), s.outputs))
        s.live, s.replaying = False, True
        run(s.buffer, s.layout, rows, out)
        s.live, s.replaying = not s.frozen, False
        return out

    def _free_run_error(self, s: State, rows: np.ndarray) -> float:
        """The mean squared error of free runs over the rows, in units of the outputs' scales."""
        y, blind = rows[:, s.inputs : -2], rows.copy()
        starts = np.flatnonzero(rows[:, -2] < 0)
        age = np.arange(len(rows)) - starts[np.searchsorted(starts, np.arange(len(rows)), side="right") - 1]
        scored = (age % _RUN_LENGTH >= _RUN_START) & (rows[:, -1] != 0)
        blind[scored, s.inputs : -2], blind[:, -1] = np.nan, 0.0
        errors = (self._replay(self.frozen(s), blind) - y)[scored] / or_size(*centres_and_scales(y)[::-1])
        errors = errors[~np.isnan(errors)]
        return float(np.mean(errors**2)) if errors.size else np.inf

    def built(self, rows: np.ndarray, variant: object) -> State:
        """A new model, scaled to the rows and trained on them."""
        s, live = self.assembly.new_state(), self.state
        carry(live, s, ("clock", "signals"))
        s.period, s.built = self.spec.dt or live.clock.usual, True
        s.output_scale = or_size(*centres_and_scales(rows[:, s.inputs : -2])[::-1])
        s.noise.evidence = FIRST_SAMPLES
        if not s.noise.given:
            s.noise.level = 0.1 * s.output_scale**2
        self.model.build(s, rows, variant)
        self.assembly.apply_parameters(s)
        self._started(s)
        for _ in range(self.model.passes):
            self._replay(s, rows)
        return s

    def _rebuild(self) -> None:
        live = self.state
        rows, spans = archived_rows(live.archive), live.signals.high - live.signals.low
        watched = (live.signals.modelled == 1) | (np.arange(len(spans)) >= live.inputs)
        grown = bool((spans > 2 * live.review.built_span)[watched].any())
        best, lowest = live, np.inf if grown else self._free_run_error(live, rows)
        if np.count_nonzero(rows[:, -1]) >= _RUN_START:
            for variant in self.model.variants:
                challenger = self.built(rows, variant)
                error = self._free_run_error(challenger, rows)
                if error < _CLEAR_WIN * lowest or (grown and best is live):
                    best, lowest = challenger, error
        if best is not live:
            carry(live, best, (*STREAM_PARTS, "review.built_span", "review.grown_at", "sensors"))
            best.counts.rebuilds += live.built
            best.sensors.anchored, best.fit.horizon = 1, 0
            if grown:
                best.review.built_span, best.review.grown_at = spans, best.archive.count
        age = best.archive.count - best.review.grown_at
        wait = max(age, 16, len(rows) // 8)
        if grown and best is live:
            best.review.build_at = best.archive.count + 16
        else:
            best.review.build_at = best.archive.count + wait if age < _LAST_CHALLENGE else 0
        self.state = best

    def _replace(self, new: State) -> None:
        """Go on with another state, in the same stream."""
        live = self.state
        stream = ("clock", "counts", "events", "alerts", "admission.true_for", "signals.age", "signals.interval")
        carry(live, new, (*stream, "sensors.accepted", "sensors.previous"))
        seen = live.signals.seen == 1
        new.signals.value[seen], new.signals.wrapped[seen] = live.signals.value[seen], live.signals.wrapped[seen]
        new.started &= self.spec.literal
        new.signals.novel_until = new.fit.horizon = 0
        self.state = new

    def _note_reset(self, subject: int) -> None:
        s = self.state
        slot = s.events.count % KEPT
        s.events.entries[slot], s.events.times[slot] = (s.counts.samples, Happening.RESET, subject), s.clock.time
        s.events.count += 1

    def reset(self, parameters: Iterable[str] | None) -> None:
        fresh = self._started(self.assembly.new_state())
        if parameters is None:
            self._replace(fresh)
            self._note_reset(-1)
            return
        places = dict(zip(self.model.names, self.assembly.places.tolist(), strict=True))
        for name in (parameters := list(parameters)):
            if name not in places:
                raise ValueError(unknown_name(name, places, "parameter"))
        s, chosen = self.state, sorted({places[name] for name in parameters})
        s.theta[chosen] = s.guards.sound_theta[chosen] = fresh.theta[chosen]
        self.assembly.learner.reopen(s, chosen)
        perform(s.buffer, s.layout, Task.JUDGE_ANEW)
        for i in chosen:
            self._note_reset(i)

    def adopt(self, other: "Recursion") -> None:
        new = self.assembly.new_state()
        carry(other.state, new, State.fields)
        self._replace(new)
        self._note_reset(-1)
