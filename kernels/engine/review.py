"""What happens once a window rather than once a sample. Windows count samples and sample time, never wall time."""

import math
from typing import Any

import numpy as np

from thetahat.kernels import learners
from thetahat.kernels.filter.noise import reopen_noise, reopen_ratios
from thetahat.kernels.filter.observer import aim_channels, forget_state
from thetahat.kernels.filter.sensors import follow_next
from thetahat.kernels.journal.events import EventCode, note_event, raise_event, report_bursts
from thetahat.kernels.learners.guards import check_health
from thetahat.kernels.monitors.alerts import check_alerts
from thetahat.kernels.monitors.audit import plan_audit, restart_audits
from thetahat.kernels.monitors.change import NONE, SOME, await_name, confirm, detect_change, name_change, note_window
from thetahat.kernels.monitors.drift import allow_for_reopening, follow_drift, restart_drift
from thetahat.kernels.monitors.excitation import add_queue, roll_buckets
from thetahat.kernels.monitors.fit import age_fit, clear_fit, judge_fit
from thetahat.kernels.monitors.quantities import judge_quantities
from thetahat.kernels.monitors.verdicts import Reason, clear_verdicts, estimate_stds, judge_parameters, track_movement
from thetahat.kernels.native import copy, in_python, inline, kernel, rare
from thetahat.kernels.screening.signals import fade_glitches, has_widened
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import Signals

_YOUNG_WINDOWS = 16
_YOUNG_LENGTH = 32
# A model whose range has doubled is rebuilt once this many samples of the new range are in.
_FRESH_SAMPLES = 16


@inline
def window_is_full(s: State) -> bool:
    review = s.review
    review.samples += 1
    review.seconds += s.clock.step
    if review.samples < review.shortest:
        return False
    if review.windows < _YOUNG_WINDOWS:
        return review.samples >= _YOUNG_LENGTH
    return review.samples >= review.length or (review.seconds >= review.duration and s.clock.steps > 0)


@inline
def _has_doubled(s: State, i: Any) -> Any:
    """Whether a signal's range has, since the model was built."""
    return s.signals.high[i] - s.signals.low[i] > 2.0 * s.review.built_span[i]


@inline
def _is_due(s: State) -> bool:
    return 0 < s.review.build_at <= s.archive.count


is_due = in_python(_is_due)


@inline
def wants_building(s: State) -> bool:
    review = s.review
    if s.scaled and has_widened(s):
        for i in range(s.inputs + s.outputs):
            # Before the first build only an output counts: there is nothing to scale until one has moved.
            if (i >= s.inputs or (s.built and s.signals.modelled[i])) and _has_doubled(s, i):
                soon = s.archive.count + _FRESH_SAMPLES
                review.build_at = min(review.build_at, soon) if review.build_at else soon
    return _is_due(s)


def has_grown(s: State) -> bool:
    watched = (s.signals.modelled == 1) | (np.arange(s.inputs + s.outputs) >= s.inputs)
    return bool(in_python(_has_doubled)(s, watched).any())


def note_ranges(s: State, signals: Signals) -> None:
    """The model is now one for these ranges."""
    s.review.built_span, s.review.grown_at = signals.high - signals.low, s.archive.count


def build_in(s: State, samples: int | None) -> None:
    s.review.build_at = 0 if samples is None else s.archive.count + samples


def note_change(s: State, since: int) -> None:
    """Of a change that was found outside the loop. The new plant's rows start at this count of the archive."""
    s.review.grown_at, s.counts.changes = since, s.counts.changes + 1
    note_event(s, EventCode.CHANGE, -1)


@kernel
def assess(s: State) -> None:
    if s.gram.active:
        add_queue(s)
    judge_fit(s)
    judge_parameters(s)
    judge_quantities(s)


@kernel
def judge_anew(s: State, sure: bool) -> None:
    """Drop the evidence about the plant as it was."""
    clear_fit(s)
    clear_verdicts(s)
    restart_drift(s)
    restart_audits(s, sure)
    for i in range(s.judged):
        confirm(s, i)
    for j in range(s.outputs):
        reopen_noise(s, j, s.noise.level[j])
        follow_next(s, j)
    s.review.windows = 0


@kernel
def _keep_numbers_healthy(s: State) -> None:
    check_health(s)
    fade_glitches(s)
    if s.needs_seconds and s.observer.active:
        aim_channels(s)


@kernel
def _is_stalled(s: State) -> bool:
    """Whether a fit that can have false minima is still poor at twice the age. It then gets a fresh start."""
    windows, poor = s.review.windows, False
    for j in range(s.outputs):
        poor |= s.fit.poor[j] != 0
    poor &= s.verdicts.overall != Reason.PINNED and not s.audit.active  # an audit tries other starts itself
    return poor and s.identifiable and not (s.linear or s.literal) and windows >= 16 and windows & (windows - 1) == 0


@kernel
def _start_afresh(s: State) -> None:
    restart_drift(s)
    if s.sampled or s.verdicts.proven:
        reopen_ratios(s, math.inf)
        learners.reopen(s)
        return
    # Noise at a standstill can lead equations far astray, and the user's guess is then the better start.
    copy(s.theta, s.guards.first_guess, s.groups)
    learners.start(s)
    forget_state(s)
    clear_verdicts(s)
    reopen_ratios(s, 1.0)


@kernel
def _report_change(s: State, changed: int) -> None:
    s.counts.changes += 1
    raise_event(s, EventCode.CHANGE, changed)


@kernel
def _take_alarm(s: State, changed: int) -> None:
    """θ is learned anew at once. The event waits until it is clear what has changed, and that it is no flaw."""
    s.review.changed_at, sure = s.archive.count, not s.audit.active
    for i in range(s.judged):
        sure |= s.change.unconfirmed[i] != 0
    if not s.audit.alarm:
        if s.change.unnamed and s.change.blamed:  # it was more than a perhaps
            _report_change(s, SOME)
        waits = changed < 0 or (not sure and s.archive.count > 0)
        estimate_stds(s)
        await_name(s, waits, changed)
        if not waits:
            _report_change(s, changed)
    if s.audit.misfit and not sure:  # it often seems to change, and what it has learned is kept until that is sure
        restart_audits(s, False)
        return
    learners.reopen(s)
    judge_anew(s, sure)


@rare
def close_window(s: State) -> None:
    review = s.review
    learners.catch_up(s)
    _keep_numbers_healthy(s)
    report_bursts(s)
    contradicted = note_window(s, s.fit.fresh > 0, review.seconds)
    if s.fit.fresh:
        review.windows += 1
        changed = detect_change(s) if s.change.active else NONE
        # A model that is held at a bound is wrong already, and would seem to change all the time.
        if changed != NONE and not s.replaying and s.verdicts.overall != Reason.PINNED:
            _take_alarm(s, changed)
        elif _is_stalled(s):
            _start_afresh(s)
        assess(s)
        named = name_change(s) if s.change.unnamed and review.windows and not s.audit.alarm else NONE
        if named != NONE:
            _report_change(s, named)
        if s.audit.active and s.live:
            plan_audit(s)
        if s.drift.active and not s.audit.misfit:
            follow_drift(s)
        track_movement(s)
        if s.drift.active:
            allow_for_reopening(s)
        if s.gram.active:
            roll_buckets(s, s.fit.fresh, review.seconds)
        age_fit(s)
    elif contradicted:
        assess(s)
    check_alerts(s, review.seconds)
    review.samples, review.seconds = 0, 0.0
