"""A recursion whose archive is audited now and then, and whose filter is replaced when an audit knows better.

An audit takes a slice of each sample's time until it is done. A snapshot holds its brief, its rows and the count of its
slices, and a restore does those slices again.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.driver.succession import as_start, succeed, trained
from thetahat.kernels.engine.assembly import assembly_for
from thetahat.kernels.engine.loop import Task, perform
from thetahat.kernels.engine.review import is_due
from thetahat.kernels.filter.sensors import note_sentinel
from thetahat.kernels.filter.whitening import set_coefficients
from thetahat.kernels.models.corrected import Correction
from thetahat.kernels.monitors.audit import (
    NOTICE,
    begin_audit,
    break_off_audit,
    end_audit,
    note_attempt,
    note_findings,
    settle_alarm,
)
from thetahat.kernels.monitors.change import dismiss_change
from thetahat.kernels.monitors.drift import drop_drift
from thetahat.kernels.monitors.excitation import take_information
from thetahat.kernels.monitors.verdicts import forget_fading
from thetahat.kernels.readout.flaws import Findings, flaws
from thetahat.kernels.refit.audit import Auditor
from thetahat.kernels.refit.examination import YOUNG
from thetahat.kernels.refit.likelihood import CHUNK, SLICE, Work, finished
from thetahat.kernels.refit.outcome import Brief, Outcome
from thetahat.kernels.reports import Diagnostics
from thetahat.kernels.rows import EXTRAS, LEARN
from thetahat.kernels.screening.archive import archived_rows, forget_before
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import SEGMENTS

_FEWEST_ROWS = 48
_FOUND_WITHIN = 128  # samples between a change and its alarm
# By which the samples multiply between audits.
_WATCHFUL, _UNSURE, _AT_EASE = 2, 4, 8
_LEEWAY = 4.0  # by which the archive's rows may say less of a parameter than the stream's, by chance
_RECORD, _ROWS = "audit.record", "audit.rows"


class Job(msgspec.Struct):
    brief: Brief
    stop: int  # the archive's count when it started
    whole: bool  # its rows are all that the filter has learned from
    slices: int = 0


class _Record(msgspec.Struct):
    correction: Correction | None
    findings: Findings
    job: Job | None


def brief_of(recursion: "Audited", settled: bool, whole: bool, suspect: int = 0) -> Brief:
    s = recursion.assessed()
    found = bool(recursion.findings.misfit)
    misfit = found and whole
    return Brief(
        correction=recursion.assembly.correction,
        theta=s.theta.tolist(),
        stds=np.sqrt(np.fmin(s.verdicts.variance * s.verdicts.scale, 1e200)).tolist(),
        ratios=s.noise.ratio.tolist(),
        levels=s.noise.level.tolist(),
        squares=np.maximum(s.fit.square / np.maximum(s.fit.count, 1), s.noise.level).tolist(),
        roundings=s.noise.rounding.tolist(),
        sentinels={j: float(s.sensors.sentinel[j]) for j in np.flatnonzero(s.sensors.dropouts > 1).tolist()},
        directions=s.noise.direction.tolist(),
        owners=s.noise.owner.tolist(),
        step=s.clock.usual,
        settled=settled,
        suspect=suspect,
        proven=s.verdicts.proven,
        doubted=not s.verdicts.proven or misfit or bool(s.guards.pull[: s.judged].any()),
        misfit=misfit,
        resigned=found and not whole,
        drifts=bool(s.drift.walk.any()),
        misfits=recursion.findings.misfit,
    )


class Audited(Recursion):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.findings = Findings()
        self._job: Job | None = None
        self._rows = np.empty((0, 0))
        self._work: Work[tuple[Outcome | None, State | None]] | None = None

    @property
    def next_work(self) -> float:  # type: ignore[override]
        s = self.state
        return s.counts.samples + min(max(s.audit.due - s.counts.learned, 0), NOTICE)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._rows.nbytes

    def stored(self) -> dict[str, np.ndarray]:
        job = self._job if self.state.audit.running else None
        record = msgspec.msgpack.encode(_Record(self.assembly.correction, self.findings, job))
        return super().stored() | {_RECORD: np.frombuffer(record, np.uint8)} | ({_ROWS: self._rows} if job else {})

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        try:
            record = msgspec.msgpack.decode(arrays[_RECORD], type=_Record) if _RECORD in arrays else None
            if record and record.correction:
                self.assembly = assembly_for(self.spec, record.correction)
                self.state = self.assembly.new_state()
        except (msgspec.DecodeError, IndexError) as error:
            raise ValueError(f"the saved estimator is damaged: {error}") from None
        super().restore(arrays)
        self.findings = record.findings if record else Findings()
        if record and record.job:
            self._job = record.job
            self._rows = np.frombuffer(arrays[_ROWS]).reshape(-1, self.state.inputs + self.state.outputs + EXTRAS)
            self._work = self._audit(record.job, self._rows)
            with np.errstate(all="ignore"):
                for _ in range(record.job.slices):
                    next(self._work, None)

    def attend(self) -> None:
        s = self.state
        if s.signals.spoiled or (s.scaled and is_due(s)):
            super().attend()
        elif not (s.audit.running and self._job):
            self._begin()
        else:
            self._go_on(self._job)

    def _begin(self) -> None:
        s, archive = self.state, self.state.archive
        # No one θ fits the older rows of a plant that drifts.
        start = max(s.audit.rows_from, archive.count - 2 * archive.length if s.drift.walk.any() else 0)
        rows = archived_rows(archive, start)
        if np.count_nonzero(rows[:, LEARN]) < _FEWEST_ROWS or not s.built:
            self.conclude(None, None, archive.count, False)
            return
        suspect = len(archived_rows(archive, max(s.audit.alarm - _FOUND_WITHIN, start))) if s.audit.alarm else 0
        whole = archive.count - s.audit.rows_from == len(rows) and s.verdicts.evidence <= s.outputs * len(rows)
        settled = len(rows) < min(self.findings.rows, (SEGMENTS - 1) * archive.length) or (
            bool(self.findings.misfit) and not whole
        )
        self._job, self._rows = (
            Job(
                brief_of(self, settled, whole, suspect),
                archive.count,
                whole,
            ),
            rows,
        )
        self._work = self._audit(self._job, rows)
        begin_audit(s.audit)

    def _audit(self, job: Job, rows: np.ndarray) -> Work[tuple[Outcome | None, State | None]]:
        auditor = Auditor(self.spec, job.brief, rows)
        yield 500.0
        outcome = yield from auditor.run()
        if outcome is None or not outcome.replaces(job.brief, job.whole):
            return outcome, None
        if outcome.correction.plain and self.state.states:
            outcome = as_start(outcome, auditor.likelihood.blank.theta[: auditor.size])
        return outcome, (yield from trained(self.spec, job.brief, outcome, rows))

    def _go_on(self, job: Job) -> None:
        assert self._work is not None
        spent = 0.0
        try:
            with np.errstate(all="ignore"):
                while spent < SLICE / 2:
                    spent, job.slices = spent + next(self._work), job.slices + 1
        except StopIteration as end:
            self.conclude(end.value[0], end.value[1], job.stop, job.whole)

    def conclude(self, outcome: Outcome | None, successor: State | None, stop: int, whole: bool) -> None:
        """Act on an audit of the rows before this count of the archive."""
        if self.state.audit.alarm:
            if outcome is None and self.state.audit.misfit:
                perform(self.state.handle, Task.REOPEN)
            settle_alarm(self.state.audit, true=outcome is None)
            if outcome is None:
                break_off_audit(self.state, 0)
                self._job, self._rows, self._work = None, np.empty((0, 0)), None
                return
            dismiss_change(self.state.change)
        if outcome is None:
            note_attempt(self.state.audit, self._job is not None)
            self._end(_WATCHFUL)
            return
        if successor is not None:
            self.assembly, self.state = succeed(self.assembly, self.assessed(), successor, outcome, stop, whole)
        elif self.state.whitening.active:
            set_coefficients(self.state.whitening, outcome.fit.score.coefficients)
        doubt = self._doubt(outcome, successor is not None, whole)
        s, findings, young = self.state, outcome.findings, outcome.findings.rows < YOUNG
        for j, (value, count) in outcome.sentinels.items():
            note_sentinel(s.sensors, j, value, count)
        findings.rows = max(findings.rows, self.findings.rows) * bool(
            outcome.correction.terms or outcome.correction.coloured
        )
        self.findings = findings
        note_findings(
            s.audit,
            doubt,
            bool(findings.disturbed and not findings.misfit),
            findings.closed_loop,
            outcome.correction.plain,
        )
        if s.audit.misfit and s.drift.active:
            drop_drift(s.drift)
        # Only another audit lifts a doubt, which would soon be most of an error bar that shrinks.
        ease = _UNSURE if young or doubt.any() else _AT_EASE
        self._end(_WATCHFUL if outcome.suspicious or self.assembly.correction else ease)

    def _doubt(self, outcome: Outcome, replaced: bool, whole: bool) -> np.ndarray:
        """The variance that an audit adds to each of the model's parameters."""
        s, size = self.state, len(outcome.theta) - len(outcome.correction.terms)
        doubt = outcome.doubt[:size]
        if not whole:
            # Row for row, short stretches may say far less of a slow effect than the stream does.
            verdicts = self.assessed().verdicts
            streamed = verdicts.variance * verdicts.scale * verdicts.evidence / (s.outputs * outcome.findings.rows)
            doubt = doubt * np.fmin(_LEEWAY * streamed[:size] / (np.diag(outcome.covariance)[:size] + 1e-300), 1.0)
        if not (replaced or s.drift.walk.any()):
            doubt = np.maximum(doubt, outcome.objection(s.theta[:size]))
        return doubt

    def _end(self, growth: int) -> None:
        perform(self.state.handle, Task.REASSESS)
        end_audit(self.state, growth)
        self._job, self._rows, self._work = None, np.empty((0, 0)), None

    def refit(self, rows: np.ndarray, whole: bool) -> None:
        """Audit these rows at once, from several starts, and judge θ̂ by all. They end where the archive does."""
        if np.count_nonzero(rows[:, LEARN]) < _FEWEST_ROWS:
            return
        brief = msgspec.structs.replace(brief_of(self, False, True), doubted=True, misfit=True, drifts=False)
        with np.errstate(all="ignore"):
            outcome = finished(Auditor(self.spec, brief, rows).run())
            # No one θ fits a plant that drifts. But θ̂ also wanders under a wrong form.
            if outcome is None or (self.state.drift.walk.any() and not outcome.correction.plain):
                return
            exact = self.model.linear and outcome.agrees and outcome.correction == Correction()
            successor = None if exact else finished(trained(self.spec, brief, outcome, rows[-CHUNK:]))
        self._job = None
        settle_alarm(self.state.audit, true=False)
        self.conclude(outcome, successor, self.state.archive.count, whole)
        take_information(self.state, outcome.information, len(rows))
        forget_fading(self.state)
        self._end(_AT_EASE)

    def diagnostics(self) -> Diagnostics:
        diagnostics = super().diagnostics()
        diagnostics.flaws = flaws(self.assembly, self.state, self.findings)
        return diagnostics

    def _start_over(self) -> None:
        self.assembly, self.findings = assembly_for(self.spec), Findings()
        super()._start_over()

    def adopt(self, other: Recursion) -> None:
        correction = other.assembly.correction
        same = other.spec.model_inputs == self.spec.model_inputs
        self.assembly = assembly_for(self.spec, correction if same or not correction else Correction())
        self.findings = getattr(other, "findings", Findings()) if same else Findings()
        super().adopt(other)
        break_off_audit(self.state, NOTICE)
        if other.spec.inputs != self.spec.inputs:
            forget_before(self.state.archive, self.state.archive.count)


def recursion_for(spec: Spec) -> Recursion:
    assembly = assembly_for(spec)
    return (Audited if assembly.audited else Recursion)(assembly.spec)
