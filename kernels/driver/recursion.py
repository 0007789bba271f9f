"""One model under one learner: its state, and the work on it that is too rare to need a kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from thetahat.kernels.driver.slicing import slices
from thetahat.kernels.driver.succession import AWAITING_NAME
from thetahat.kernels.driver.warm_start import warm_start
from thetahat.kernels.engine import snapshot
from thetahat.kernels.engine.assembly import assembly_for
from thetahat.kernels.engine.copies import carry, frozen, started
from thetahat.kernels.engine.loop import Task, perform, run
from thetahat.kernels.engine.review import build_in, has_grown, is_due, note_ranges
from thetahat.kernels.filter.noise import start_ratios
from thetahat.kernels.filter.sensors import anchor_all
from thetahat.kernels.journal.events import EventCode, note_event
from thetahat.kernels.learners.guards import SOUND, forget_divergence, take_as_sound
from thetahat.kernels.linear.record import record_of
from thetahat.kernels.linear.validation import control_laws
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.state_space import note_closed_loop
from thetahat.kernels.models.transfer import TransferModel
from thetahat.kernels.monitors.alerts import withdraw_alerts
from thetahat.kernels.monitors.drift import skip_window
from thetahat.kernels.monitors.fit import end_free_run
from thetahat.kernels.native import in_python
from thetahat.kernels.readout import reading
from thetahat.kernels.readout.alerts import alert_states
from thetahat.kernels.readout.behaviour import of_transfer_model
from thetahat.kernels.readout.flaws import feedback_flaw
from thetahat.kernels.refit.replay import FreeRuns, build, replay
from thetahat.kernels.reports import Derived, Diagnostics, Estimate, Export
from thetahat.kernels.rows import EXTRAS, LEARN
from thetahat.kernels.screening.archive import archived_rows, forget_before, mark_gap
from thetahat.kernels.screening.signals import forget_readings, take_readings
from thetahat.kernels.spec import Spec, unknown_name
from thetahat.kernels.state import State

# These describe the stream rather than the model, and so outlive a rebuild.
STREAM_PARTS = ("signals", "clock", "admission", "archive", "counts", "events", "alerts", "audit")
# A model is challenged by new ones at doubling ages, up to this many samples after its range last grew.
_LAST_CHALLENGE = 2048
_SELDOM = 1 << 15
# A challenger, or a less plain variant, must cut the free run's squared error to this share.
_CLEAR_WIN = 0.9
# One model for two parts of the archive has this many times the squared error of one for each.
_AT_ODDS = 10.0
_RUN_LENGTH, _RUN_START = 256, 8


def hand_over(live: State, successor: State) -> None:
    """Put a state that has replayed the archive up to now into the live stream."""
    carry(live, successor, (*STREAM_PARTS, "review.built_span", "review.grown_at", "sensors", "drift"))
    skip_window(successor.drift)
    successor.counts.rebuilds += live.built
    anchor_all(successor.sensors)
    in_python(end_free_run)(successor)


class Recursion:
    next_work: float = np.inf

    def __init__(self, spec: Spec) -> None:
        self.assembly = assembly_for(spec)
        self.spec, self.state = self.assembly.spec, started(self.assembly.new_state())

    @property
    def model(self) -> Model:
        return self.assembly.model

    @property
    def cost(self) -> float:
        """Roughly, the microseconds that a sample takes."""
        s = self.state
        quadratic = s.parameters**2 / 4000 if self.assembly.learner.has_covariance else 0.0
        return 0.2 + quadratic + (s.parameters + s.states) * (1 + s.states) / 500 + len(s.tape.code) / 40 + s.scaled

    @property
    def nbytes(self) -> int:
        return self.state.buffer.nbytes

    def stored(self) -> dict[str, np.ndarray]:
        return self.state.stored_views()

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        snapshot.fill(self.state.stored_views(), arrays)

    def update_rows(self, rows: np.ndarray, out: np.ndarray, opens_record: bool = False) -> None:
        s = self.state
        if opens_record and s.counts.samples and len(rows):
            s.started = False
            self.update_rows(rows[:1], out[:1])
            s, rows, out = self.state, rows[1:], out[1:]
            if s.archived and s.live:
                mark_gap(s.archive, s.clock.usual)
        while done := run(s.handle, rows, out):
            self.attend()
            s, rows, out = self.state, rows[done:], out[done:]

    def attend(self) -> None:
        """Do what the loop has stopped for."""
        if self.state.signals.spoiled:
            self._start_over()
            note_event(self.state, EventCode.OUTLIERS, -1)
        elif self.state.scaled and (has_grown(self.state) or not self._is_mature()):
            self._rebuild()
        else:
            self._watch_loop()

    def _is_mature(self) -> bool:
        """Whether only the watch on its loop is left to do."""
        s = self.state
        return (
            self.assembly.watched and not s.fit.in_race and s.archive.count - s.review.grown_at >= 2 * _LAST_CHALLENGE
        )

    def _start_over(self) -> None:
        self._replace(started(self.assembly.new_state()))

    def assessed(self) -> State:
        """A copy whose stds and verdicts include the samples since the last window."""
        s = self.state.copy()
        perform(s.handle, Task.ASSESS)
        return s

    def estimate(self) -> Estimate:
        estimate = reading.estimate(self.assembly, s := self.assessed())
        estimate.derived = self._derived(s)
        return estimate

    def _derived(self, s: State) -> Derived | None:
        return of_transfer_model(self.assembly, s) if isinstance(self.model, TransferModel) else None

    def diagnostics(self) -> Diagnostics:
        diagnostics = reading.diagnostics(self.assembly, self.assessed())
        diagnostics.alert_states = alert_states(self.assembly, s := self.state)
        if s.state_space.closed and self.assembly.watched:
            names = self._closed_inputs() or self.model.inputs
            diagnostics.flaws = [feedback_flaw(name, self.spec.outputs, closed=True) for name in names]
        return diagnostics

    def export(self) -> Export:
        return reading.export(self.assembly, self.assessed())

    def frozen(self) -> State:
        return frozen(self.state)

    def run_frozen(self, s: State, u: np.ndarray, y_start: np.ndarray, with_std: bool = False) -> np.ndarray:
        rows = np.full((len(u), s.inputs + s.outputs + EXTRAS), np.nan)
        rows[:, : s.inputs], rows[: len(y_start), s.inputs : -EXTRAS], rows[:, LEARN] = u, y_start, 0.0
        return self.run_rows(s, rows, with_std)

    def run_rows(self, s: State, rows: np.ndarray, with_std: bool = False) -> np.ndarray:
        out = np.empty((len(rows), s.outputs * (1 + with_std)))
        # A model that is not built yet holds the last reading, and is as unsure as the readings are spread. If they
        # have not moved, it knows nothing.
        spans = (s.signals.high - s.signals.low)[s.inputs :][: s.outputs * with_std]
        out[:, s.outputs :] = np.where(spans > 0, spans, SOUND**0.5)
        for part in slices(len(rows)):
            run(s.handle, rows[part], out[part])
        return out

    def at_latest_reading(self, s: State) -> State:
        """After a reset or a rollback no sample has set the state yet. This lets the latest one set a frozen copy's."""
        live, signals = self.state, self.state.signals
        if not live.started and live.counts.samples:
            latest = np.r_[signals.value[: s.inputs], live.sensors.accepted][None] - signals.wrapped
            s.started = False
            self.run_frozen(s, latest[:, : s.inputs], latest[:, s.inputs :])
        return s

    def forecast(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        s = self.at_latest_reading(self.frozen())
        out = self.run_frozen(s, u, np.empty((0, len(self.spec.outputs))), with_std=True)
        return out[:, : len(self.spec.outputs)], out[:, len(self.spec.outputs) :]

    def simulate(self, u: np.ndarray, y_start: np.ndarray) -> np.ndarray:
        return self.simulate_with(self.frozen(), u, y_start)

    def simulate_with(self, s: State, u: np.ndarray, y_start: np.ndarray) -> np.ndarray:
        return self.run_frozen(self.for_another_record(s, len(y_start) > 0), u, y_start)

    def for_another_record(self, s: State, has_readings: bool) -> State:
        s.x[:], s.started = s.guards.x_start, False
        forget_readings(s.signals)
        forget_divergence(s.guards)
        # Even a literal model needs the filter here, to find the state that the first outputs imply.
        s.literal, s.sampled = False, s.sampled and not s.literal
        if self.spec.literal and not s.observer.active and s.states and has_readings:
            s.observer.active, s.observer.start_variance[:] = True, 1e6 * s.noise.level[0]
            start_ratios(s.noise, slice(None), 0.0)
            s.observer.reads_first, s.noise.adaptive[:] = False, 0
        return s

    def _trained(self, rows: np.ndarray, variant: Any) -> State:
        s = build(self.assembly, self.assembly.new_state(), self.state, rows, variant)
        for _ in range(self.model.passes):
            replay(s, rows)
        return s

    def _forget_former_plant(self) -> None:
        """Drop the archive's rows from before a drift, or before a change that no one model can span.

        A model that only meets its limits reports a change too, and is then served best by all the rows.
        """
        live, archive, split = self.state, self.state.archive, self.state.review.changed_at
        if live.drift.walk.any():
            forget_before(archive, max(archive.first, archive.count - 2 * archive.length))
        # A change is found some time after it happens.
        surely_before = max(split - 2 * archive.length, split // 2)
        parts = archived_rows(archive), archived_rows(archive, 0, surely_before), archived_rows(archive, split)
        if min(np.count_nonzero(rows[:, LEARN]) for rows in parts) < 2 * _RUN_START:
            return
        tests = [FreeRuns(live, rows, _RUN_START, _RUN_LENGTH, live.output_scale.tolist()) for rows in parts]
        together, *apart = (
            min(test.mean_square(test.errors(frozen(self._trained(rows, variant)))) for variant in self.model.variants)
            for rows, test in zip(parts, tests, strict=True)
        )
        if together > _AT_ODDS * max(apart):
            forget_before(archive, split)

    def _rebuild(self) -> None:
        live = self.state
        self._forget_former_plant()
        rows, grown = archived_rows(live.archive), has_grown(live)
        test = FreeRuns(live, rows, _RUN_START, _RUN_LENGTH)
        best, lowest = live, np.inf if grown else test.mean_square(test.errors(frozen(live)))
        if np.count_nonzero(rows[:, LEARN]) >= _RUN_START:
            for variant in self.model.variants:
                challenger = self._trained(rows, variant)
                error = test.mean_square(test.errors(frozen(challenger)))
                if error < _CLEAR_WIN * lowest or (grown and best is live):
                    best, lowest = challenger, error
        if best is not live:
            hand_over(live, best)
            carry(live, best, AWAITING_NAME)
            if grown:
                note_ranges(best, live.signals)
        age = best.archive.count - best.review.grown_at
        wait = max(age, 16, len(rows) // 8)
        if grown and best is live:
            build_in(best, 16)
        else:
            build_in(best, wait if age < _LAST_CHALLENGE else None)
        self.state = best
        self._watch_loop()

    def _watch_loop(self) -> None:
        """A loop may be closed, or be given a set point, at any time."""
        if self.assembly.watched and not (s := self.state).fit.in_race:
            note_closed_loop(s.state_space, closed := bool(self._closed_inputs()))
            if not s.review.build_at or is_due(s):
                build_in(s, min(s.archive.count, _LAST_CHALLENGE if closed else _SELDOM))

    def _closed_inputs(self) -> list[str]:
        """Those that do nothing but answer the outputs."""
        s = self.state
        rows, step = archived_rows(s.archive), reading.step_seconds(self.assembly, s)
        record = record_of(rows, s.history.columns, s.inputs, step)
        closed = control_laws(record)[1] if record.stretches else np.empty(0)
        return [self.model.inputs[i] for i in np.flatnonzero(closed)]

    def _replace(self, new: State) -> None:
        """Go on with another state, in the same stream."""
        live = self.state
        stream = ("clock", "counts", "events", "alerts", "admission.true_for", "signals.age", "signals.interval")
        carry(live, new, (*stream, "sensors.accepted", "sensors.previous"))
        take_readings(new.signals, live.signals)
        new.started &= self.spec.literal
        in_python(end_free_run)(new)
        self.state = new

    def reset(self, parameters: Iterable[str] | None) -> None:
        if parameters is None:
            self._start_over()
            note_event(self.state, EventCode.RESET, -1)
            self.judge_alerts_anew(dict.fromkeys(range(len(self.spec.alerts)), -1.0))
            return
        places = dict(zip(self.model.names, self.assembly.places.tolist(), strict=True))
        for name in (parameters := list(parameters)):
            if name not in places:
                raise ValueError(unknown_name(name, places, "parameter"))
        s, chosen = self.state, sorted({places[name] for name in parameters})
        s.theta[chosen] = self.assembly.new_state().theta[chosen]
        take_as_sound(s, chosen)
        self.assembly.learner.reopen(s, chosen)
        perform(s.handle, Task.JUDGE_ANEW)
        for i in chosen:
            note_event(self.state, EventCode.RESET, i)

    def adopt(self, other: "Recursion") -> None:
        new = warm_start(self.assembly, other.assembly, other.state)
        if self.model.needs_seconds and self.state.started:  # the plant is where it is, whatever is believed of it
            carry(self.state, new, ("x",))
        self._replace(new)
        self._note_adoption(other)

    def _note_adoption(self, other: "Recursion") -> None:
        note_event(self.state, EventCode.RESET, -1)
        held_for = dict(zip(other.spec.alerts.items(), other.state.alerts.true_for.tolist(), strict=True))
        self.judge_alerts_anew({a: held_for.get(alert, -1.0) for a, alert in enumerate(self.spec.alerts.items())})

    def judge_alerts_anew(self, held_for: Mapping[int, float]) -> None:
        withdraw_alerts(self.state, held_for)
        perform(self.state.handle, Task.CHECK_ALERTS)
