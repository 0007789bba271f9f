"""`process` as the estimator sees it: fits to the archive at growing intervals, and the filter in between."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import cast

import msgspec
import numpy as np

from thetahat.kernels.driver.recursion import Recursion, hand_over
from thetahat.kernels.driver.succession import AWAITING_NAME
from thetahat.kernels.engine.assembly import Assembly
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.engine.review import build_in, has_grown, note_ranges
from thetahat.kernels.linear.handover import is_finite, start_filter
from thetahat.kernels.linear.prediction_error import Work
from thetahat.kernels.linear.process import Outcome, ProcessFit
from thetahat.kernels.linear.record import record_of
from thetahat.kernels.linear.slices import Job
from thetahat.kernels.models.state_space import Installation, ProcessModel
from thetahat.kernels.readout.behaviour import CLOSED_LOOP, Doubts, derived, steady_form
from thetahat.kernels.readout.flaws import feedback_flaw
from thetahat.kernels.readout.reading import step_seconds
from thetahat.kernels.refit.replay import replay
from thetahat.kernels.reports import Derived, Diagnostics
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.archive import archived_rows, forget_before
from thetahat.kernels.spec import KalmanSpec, Spec
from thetahat.kernels.state import State

_KEY = "process"
_SEGMENT, _FEWEST_READINGS = 512, 12
# The next fit comes when the rows since a range doubled have grown by this share: while they are few, and later.
_YOUNG_GROWTH, _YOUTH, _GROWTH = 0.25, 600, 0.6
_SHORTEST_WAIT, _LONGEST_WAIT = 12, 256
# The filter's model is a tangent, drawn anew once a gain or a lag moves by this share, or a dead time by a sample.
_MOVED = 0.05
_VAGUE = 0.2  # a lag's std, as a share of it


class _Memory(msgspec.Struct):
    fitted_at: int = 0  # the archive's count
    guessed_at: int = 0
    feedback: list[bool] = []
    closed: list[bool] = []
    disturbed: bool = False
    job: Job | None = None


def _fit(assembly: Assembly, columns: np.ndarray, job: Job) -> Work[Outcome | None]:
    inputs = len(assembly.spec.inputs)
    record = record_of(np.frombuffer(job.rows).reshape(-1, inputs + 1 + EXTRAS), columns, inputs, job.period)
    if record.counts[0] < _FEWEST_READINGS or not record.moving.any():
        return None
    theta, guesses = msgspec.msgpack.decode(job.known, type=tuple[list[float], bool])
    fit = ProcessFit(cast(ProcessModel, assembly.model), record, job.period)
    return (yield from fit.run(np.array(theta) if theta else None, guesses))


def _with_vague_lags_held(fit: Installation, inputs: int) -> Installation:
    """A lag that the data hardly fix would walk along the tangent, until θ no longer described the model.

    It then waits for the next fit, and so does its input's dead time, which could stand in for it.
    """
    values, stds = (each[:-1].reshape(inputs, -1) for each in (fit.theta, np.sqrt(fit.covariance.diagonal())))
    vague = (stds > _VAGUE * values)[:, 1:-1].any(axis=1)
    held = np.append(vague[:, None] & (np.arange(values.shape[1]) > 0), False)
    return fit._replace(covariance=fit.covariance * (held[:, None] == held), learns=1.0 - held)


class Process(Recursion):
    def __init__(self, spec: Spec) -> None:
        if spec.literal or not isinstance(spec.learner, KalmanSpec):
            raise ValueError(
                "`process` learns with `kalman`, and is no published recursion: leave out learner and literal"
            )
        self.spec, self.assembly, self.memory = spec, Assembly(spec, _SEGMENT), _Memory()
        self.state = started(self.assembly.new_state())

    @property
    def next_work(self) -> float:  # type: ignore[override]
        s = self.state
        return s.counts.samples + s.review.build_at - s.archive.count if s.review.build_at else np.inf

    def stored(self) -> dict[str, np.ndarray]:
        return super().stored() | {_KEY: np.frombuffer(msgspec.msgpack.encode(self.memory), np.uint8)}

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        super().restore(arrays)
        try:
            self.memory = msgspec.msgpack.decode(arrays.get(_KEY, b""), type=_Memory)
        except msgspec.DecodeError as error:
            raise ValueError(f"the saved estimator is damaged: {error}") from None

    def _has_moved(self) -> bool:
        s, model = self.state, cast(ProcessModel, self.model)
        now, then = (each[:-1].reshape(s.history.width, -1) for each in (s.theta, s.state_space.origin))
        room = np.c_[_MOVED * np.abs(then[:, :-1]), np.full(len(then), s.period)]
        return bool((np.abs(now - then) > room + 0.1 * s.prior_std[: model.size - 1].reshape(now.shape)).any())

    def _wait(self) -> int:
        s, fitted_at = self.state, self.memory.fitted_at
        age = max(fitted_at - max(s.review.grown_at, s.archive.first), 0)
        return max(int(age * (_YOUNG_GROWTH if age < _YOUTH else _GROWTH)), _SHORTEST_WAIT) - (
            s.archive.count - fitted_at
        )

    def _rebuild(self) -> None:
        s, memory = self.state, self.memory
        if not s.learning:
            build_in(s, _SHORTEST_WAIT)
            return
        if memory.job is None:
            if s.review.changed_at > s.archive.first:
                forget_before(s.archive, s.review.changed_at)
            if s.drift.walk.any():
                forget_before(s.archive, max(s.archive.first, s.archive.count - 2 * _SEGMENT))
            if grown := has_grown(s):
                note_ranges(s, s.signals)
            if grown or self._wait() <= 0 or (s.built and self._has_moved()):
                self.begin(archived_rows(s.archive))
        if memory.job:
            self.go_on(memory.job)
        build_in(self.state, 1 if memory.job else min(max(self._wait(), _SHORTEST_WAIT), _LONGEST_WAIT))

    def begin(self, rows: np.ndarray) -> Job:
        s, self.memory.fitted_at = self.state, self.state.archive.count
        # The grid of first guesses is the costly part, and has little new to offer until the rows have doubled.
        since = max(s.review.grown_at, s.archive.first)
        if guesses := s.archive.count - since >= 2 * (self.memory.guessed_at - since):
            self.memory.guessed_at = s.archive.count
        self.memory.job = Job(
            rows.tobytes(),
            s.archive.count,
            self.spec.dt or s.clock.usual,
            msgspec.msgpack.encode((s.theta.tolist() * s.built, guesses)),
        )
        return self.memory.job

    def go_on(self, job: Job) -> None:
        live, memory = self.state, self.memory
        _, finished, outcome = job.advance(partial(_fit, self.assembly, live.history.columns.copy()))
        memory.job = None if finished else job
        if outcome is None or not is_finite(fit := outcome.installation):
            return
        memory.feedback, memory.closed, memory.disturbed = (
            outcome.feedback.tolist(),
            outcome.closed.tolist(),
            outcome.disturbed,
        )
        stds, rows = np.sqrt(fit.covariance.diagonal() * outcome.inflation), archived_rows(live.archive, 0, job.stop)
        whole = len(job.rows) // rows.strides[0] >= job.stop - live.archive.first
        # The filter has had more rows than the archive holds, and is the better judge unless these contradict it.
        if live.built and not whole and not self._has_moved() and (np.abs(fit.theta - live.theta) < 3 * stds).all():
            return
        if live.review.changed_at > live.archive.first:
            return
        s = self.assembly.new_state()
        fit = fit._replace(covariance=fit.covariance * outcome.inflation, closed=any(memory.closed))
        start_filter(self.assembly, s, live, _with_vague_lags_held(fit, s.history.width), rows, job.period)
        replay(s, archived_rows(live.archive, job.stop))
        hand_over(live, s)
        carry(live, s, ("review.changed_at", "verdicts.reasons", "verdicts.unexcited", *AWAITING_NAME))
        self.state = s

    def _derived(self, s: State) -> Derived | None:
        if not s.built:
            return None
        step, each = step_seconds(self.assembly, s), len(cast(ProcessModel, self.model).own_names)
        late, stds = (tuple((values[each - 1 :: each] / step).tolist()) for values in (s.theta, s.verdicts.std))
        doubts = Doubts(
            withheld=tuple(CLOSED_LOOP if closed else None for closed in self.memory.closed),
            dead_times=late,
            dead_time_stds=stds,
        )
        return derived(self.assembly, s, steady_form(self.assembly, s), step, doubts)

    def diagnostics(self) -> Diagnostics:
        diagnostics, memory = super().diagnostics(), self.memory
        diagnostics.flaws += [
            feedback_flaw(name, self.spec.outputs, closed)
            for name, feedback, closed in zip(self.model.inputs, memory.feedback, memory.closed, strict=False)
            if feedback or closed
        ]
        return diagnostics

    def _start_over(self) -> None:
        self.memory = _Memory()
        super()._start_over()

    def reset(self, parameters: Iterable[str] | None) -> None:
        if parameters is not None:
            raise ValueError("`process` is fitted in one piece, so it can only be reset as a whole")
        super().reset(None)

    def adopt(self, other: Recursion) -> None:
        super().adopt(other)
        self.memory = msgspec.structs.replace(cast(Process, other).memory, job=None)
