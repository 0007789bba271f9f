"""A std and a status for each parameter, and a status for the model.

A learner's covariance assumes white residuals and a right model. Two checks widen it where that fails: how far the
score strays within a window (change.py), and how far θ̂ has moved beside how far its covariance said it would.
"""

import math
from enum import IntEnum

import numpy as np

from thetahat.kernels import learners
from thetahat.kernels.filter.noise import output_of, usual_variance
from thetahat.kernels.journal.events import EventCode, raise_event
from thetahat.kernels.learners.guards import drop_pull, fade_pull
from thetahat.kernels.monitors.change import ARMED_AFTER, confirm, unconfirmed_variance
from thetahat.kernels.monitors.excitation import (
    BUCKET_SAMPLES,
    RIDGE,
    clear_gram,
    invert_recent,
    least_squares_gap,
    prepare_gaps,
    recent_rows,
    recent_span,
)
from thetahat.kernels.native import inline, kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import Verdicts

# Each pair is a threshold to enter a status and one to leave it, so that a status does not flicker.
TRUSTED = (0.1, 0.15)  # std, over the parameter's size
WEAK = (0.35, 0.25)  # std from the recent samples alone, over its size
FADED = (1e-3, 3e-3)  # recent information, over the best there has been
_PINNED = (4.0, 1.0)  # pull past a bound, in stds
STILL = (0.1, 0.15)  # a signal's recent range, over its whole range
_TOO_SURE = 3.0
_BORNE_OUT = 0.01  # how well the samples after an absence must know a parameter, where its own std is smaller


class Reason(IntEnum):
    """Learning, then trusted, then unexcited, then invalid."""

    TOO_FEW = 0
    TOO_WIDE = 1
    POOR_FIT = 2
    OTHER_PINNED = 3
    ONLY_SMALL = 4
    PRECISE = 5
    SMALL = 6
    FIXED = 7
    UNEXCITED = 8
    PINNED = 9
    DIVERGED = 10


@inline
def _inflation(s: State, i: int) -> float:
    if s.review.windows <= ARMED_AFTER or not s.identifiable:
        return 1.0
    movement, level = s.verdicts.movement[i], s.change.level[i]
    # Each counts once it is beyond the scatter of its own estimate. Where the process noise is estimated, the
    # covariance is itself uncertain, and any excess of movement counts.
    movement *= s.noise.joint or movement > (3.0 if s.linear else 1.6)
    level *= level > 1.0 + 8.0 / math.sqrt(min(s.change.tests, 256.0) + 1.0)
    return max(movement, level, 1.0)


@kernel
def estimate_stds(s: State) -> None:
    verdicts, gram, inflation = s.verdicts, s.gram, 0.0
    if gram.with_target:
        prepare_gaps(s)
    for i in range(s.parameters):
        verdicts.variance[i], verdicts.scale[i] = learners.variance(s, i), learners.covariance_scale(s, i)
        variance = verdicts.scale[i] * verdicts.variance[i] * _inflation(s, i)
        doubt = (s.drift.doubt[i] if s.drift.active else 0.0) + (s.audit.doubt[i] if s.audit.active else 0.0)
        if gram.with_target and gram.diagonal[i] > 0.0:
            noise = usual_variance(s, output_of(s, i)) * gram.inverse[i, i] / gram.diagonal[i]
            variance = noise * _inflation(s, i) + least_squares_gap(s, i) ** 2
        if i < s.judged and s.change.unconfirmed[i]:
            unseen = unconfirmed_variance(s, i)
            doubt += unseen
            if unseen < max(variance, (_BORNE_OUT * s.theta[i]) ** 2):
                confirm(s, i)
        verdicts.std[i] = math.sqrt(variance + doubt) if s.free[i] else 0.0
        inflation += _inflation(s, i)
    verdicts.mean_inflation = inflation / s.parameters


@kernel
def _is_weak(s: State, i: int, size: float, was: bool) -> tuple[bool, bool]:
    """Whether the recent samples say too little of θᵢ, and whether there are enough of them to be sure."""
    gram, verdicts, rows = s.gram, s.verdicts, recent_rows(s)
    independence = 1.0 / gram.inverse[i, i]
    information = gram.diagonal[i] * max(independence - gram.turned, 0.0)
    if independence < 30.0 * RIDGE:
        return True, True
    weak = usual_variance(s, output_of(s, i)) > information * (WEAK[int(was)] * size) ** 2
    if verdicts.evidence < BUCKET_SAMPLES:
        return weak, independence < 1e-3
    verdicts.best[i] = max(verdicts.best[i], information / rows)
    return weak or information / rows < FADED[int(was)] * verdicts.best[i], True


@kernel
def _judge_one(s: State, i: int, enough: bool, poor: bool, motion: float) -> Reason:
    verdicts, guards, theta, std = s.verdicts, s.guards, s.theta[i], s.verdicts.std[i]
    was = verdicts.reasons[i]
    if not s.free[i] or i >= s.judged:
        return Reason.FIXED
    if min(theta - guards.lower[i], guards.upper[i] - theta) > 3.0 * std:
        drop_pull(s, i)
    # Being held is itself a misfit, which widens the error bar. That must not hide the pull.
    own = (
        std / math.sqrt(_inflation(s, i)) if s.gram.with_target else math.sqrt(verdicts.scale[i] * verdicts.variance[i])
    )
    if abs(guards.pull[i]) > _PINNED[int(was == Reason.PINNED)] * own and enough:
        return Reason.PINNED
    if not enough:
        return Reason.TOO_FEW
    # A parameter near zero is measured against the size at which it would explain the outputs' motion.
    size, weak = abs(theta), False
    if s.gram.active:
        matters = 0.5 * math.sqrt(motion * usual_variance(s, output_of(s, i)) * recent_rows(s) / s.gram.diagonal[i])
        size = max(size, min(matters, verdicts.near_zero[i])) if matters < math.inf else size
        weak, sure = _is_weak(s, i, size, was == Reason.UNEXCITED)
        if weak and sure:
            return Reason.UNEXCITED
    if s.state_space.closed or s.audit.closed_loop:
        return Reason.UNEXCITED
    if poor:
        return Reason.POOR_FIT
    if s.audit.gates and not s.audit.done:
        return Reason.TOO_FEW
    limit = TRUSTED[int(Reason.ONLY_SMALL <= was <= Reason.SMALL)]
    if weak or s.change.unconfirmed[i] or not std < limit * size:
        return Reason.TOO_WIDE
    return Reason.PRECISE if std < limit * abs(theta) else Reason.SMALL


@kernel
def _judge_each(s: State, enough: bool, poor: bool) -> int:
    """Returns the first parameter that is unexcited, or −1."""
    verdicts, reasons, motion = s.verdicts, s.verdicts.reasons, 0.0
    for j in range(s.outputs):
        motion += 0.5 * s.fit.hold[j] / max(s.fit.count[j], 1.0) / usual_variance(s, j) / s.outputs
    pinned = precise = False
    for i in range(s.parameters):
        reasons[i] = Reason.DIVERGED.value if s.guards.diverged else _judge_one(s, i, enough, poor, motion).value
        pinned |= reasons[i] == Reason.PINNED
        precise |= reasons[i] == Reason.PRECISE
    lowest, highest, weak = Reason.PRECISE.value, 0, -1
    for i in range(s.parameters):
        if pinned and Reason.PRECISE <= reasons[i] <= Reason.SMALL:
            reasons[i] = Reason.OTHER_PINNED.value
        elif reasons[i] == Reason.SMALL and not precise:
            reasons[i] = Reason.ONLY_SMALL.value
        lowest, highest = min(lowest, reasons[i]), max(highest, reasons[i])
        weak = i if weak < 0 and reasons[i] == Reason.UNEXCITED else weak
    verdicts.proven |= lowest == Reason.PRECISE and highest < Reason.UNEXCITED
    verdicts.overall = highest if highest >= Reason.UNEXCITED else lowest
    return weak


@kernel
def _judge_network(s: State, enough: bool, poor: bool) -> bool:
    """Returns whether it is unexcited."""
    verdicts, inputs, outputs = s.verdicts, 1.0 * (s.history.width == 0), 0.0
    for i in range(s.inputs + s.outputs if s.gram.active else 0):
        if i >= s.inputs:
            outputs = max(outputs, recent_span(s, i))
        elif s.signals.modelled[i]:
            inputs = max(inputs, recent_span(s, i))
    still = s.gram.active and enough and min(inputs, outputs) < STILL[int(verdicts.unexcited)]
    still |= s.state_space.closed
    if s.guards.diverged or still:
        reason = Reason.DIVERGED if s.guards.diverged else Reason.UNEXCITED
    elif poor:
        reason = Reason.POOR_FIT
    else:
        reason = Reason.PRECISE if verdicts.evidence >= BUCKET_SAMPLES and verdicts.active else Reason.TOO_FEW
    verdicts.overall = reason.value
    return still


@kernel
def judge_parameters(s: State) -> None:
    verdicts, poor = s.verdicts, False
    for j in range(s.outputs):
        poor |= s.fit.poor[j] != 0
    learned = verdicts.evidence + s.fit.fresh
    if s.identifiable and s.gram.active:
        invert_recent(s)
    if s.identifiable or s.reading:
        estimate_stds(s)
    if s.identifiable:
        weak = _judge_each(s, learned >= 2 * s.judged + (8 if s.linear else 100), poor)
        unexcited = weak >= 0
    else:
        weak, unexcited = -1, _judge_network(s, learned >= 100, poor)
    if unexcited != verdicts.unexcited and verdicts.overall != Reason.TOO_FEW:
        raise_event(s, EventCode.EXCITATION_LOST if unexcited else EventCode.EXCITATION_REGAINED, weak)
        verdicts.unexcited = unexcited


@inline
def _track_wandering(s: State, i: int, variance: float) -> None:
    """Under a wrong form P says little, and θ̂'s own path gives its variance.

    That is twice the mean square of its distance to where it has been, if sample k weighs k². The marks hold the path's
    mean and variance.
    """
    verdicts, gain = s.verdicts, min(3.0 * s.fit.fresh / s.verdicts.evidence, 1.0)
    if verdicts.mark_variance[i] == 0.0:
        verdicts.mark[i], verdicts.mark_variance[i] = s.theta[i], 0.5 * variance * max(verdicts.movement[i], 1.0)
    away = s.theta[i] - verdicts.mark[i]
    verdicts.mark[i] += gain * away
    verdicts.mark_variance[i] = (1.0 - gain) * (verdicts.mark_variance[i] + gain * away * away)
    verdicts.movement[i] = min(2.0 * (verdicts.mark_variance[i] + away * away) / variance, 1e12)
    fade_pull(s, i, 1.0 - gain)


@kernel
def track_movement(s: State) -> None:
    """θ̂ is a martingale: while its variance falls by v, it moves by v in mean square."""
    verdicts = s.verdicts
    verdicts.evidence += s.fit.fresh
    for i in range(s.parameters if s.identifiable else 0):
        verdicts.reopened[i] = -1.0
        variance, before, scale = verdicts.variance[i], verdicts.mark_variance[i], learners.covariance_scale(s, i)
        if not 0.0 < variance < math.inf:
            fade_pull(s, i, 7 / 8)
            continue
        if s.audit.misfit:
            _track_wandering(s, i, scale * variance)
            continue
        if variance < 0.85 * before and 0.0 < scale < math.inf:
            ratio = (s.theta[i] - verdicts.mark[i]) ** 2 / (scale * (before - variance))
            verdicts.movement[i] += min(1.0 - variance / before, 0.15 if s.linear else 0.3) * (
                min(ratio, 1e12) - verdicts.movement[i]
            )
            fade_pull(s, i, variance / before)
            # More than correlated residuals explain: the learner is too sure, and would take for ever to get there.
            excess = verdicts.movement[i] / max(s.change.level[i], 1.0)
            if excess > _TOO_SURE and s.guards.pull[i] == 0.0 and not (s.linear or s.literal):
                if not s.sampled:
                    # The first guess was further off than its std allowed, which must not hold the search back.
                    s.prior_std[i] = max(s.prior_std[i], 0.5 * abs(s.theta[i] - s.guards.first_guess[i]))
                learners.widen(s, i, (min(excess, 100.0) - 1.0) * variance)
                verdicts.movement[i], variance = verdicts.movement[i] / excess, learners.variance(s, i)
                verdicts.reopened[i] = variance
        elif variance < 1.2 * before:
            continue
        verdicts.mark[i], verdicts.mark_variance[i] = s.theta[i], variance


@kernel
def clear_verdicts(s: State) -> None:
    verdicts = s.verdicts
    verdicts.evidence = 0.0
    for i in range(s.parameters if s.identifiable else 0):
        verdicts.best[i] = verdicts.movement[i] = verdicts.mark_variance[i] = 0.0
        drop_pull(s, i)
    clear_gram(s)


@inline
def forget_movement(s: State, i: int) -> None:
    s.verdicts.movement[i] = s.verdicts.mark_variance[i] = 0.0


@kernel
def note_walk(s: State, i: int, added: float) -> None:
    """The learner's Pᵢᵢ has been widened by this much, which is no movement of θ̂."""
    s.verdicts.variance[i] = learners.variance(s, i)
    s.verdicts.mark_variance[i] += added * (s.verdicts.mark_variance[i] > 0.0)


def start_movement(verdicts: Verdicts, inflation: np.ndarray, evidence: float) -> None:
    """θ̂ and its covariance come from a refit, whose own stretches scatter by this much more than that allows."""
    verdicts.movement[:], verdicts.mark_variance[:], verdicts.evidence = inflation, 0.0, evidence


def forget_fading(s: State) -> None:
    s.verdicts.best[:] = 0.0


def configure_verdicts(verdicts: Verdicts, active: bool) -> None:
    verdicts.active, verdicts.near_zero[:], verdicts.mean_inflation = active, np.inf, 1.0
