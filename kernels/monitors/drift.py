"""Estimates how fast each parameter wanders, and widens its variance by that much each window.

What a window has added to the knowledge of θᵢ is worth one direct reading m of it, with variance 1/w:

    w = 1/P⁺ − 1/P        w m = θ⁺/P⁺ − θ/P        (P is Pᵢᵢ before the window, and P⁺ after)

A few windows' readings are pooled, and a ladder of scalar Kalman filters predicts them. Each rung assumes another
random walk, the first none, and scales its own errors. The most likely rung gives the drift. It takes many readings to
overturn the leader, so a jump is left to the change test, and a passing misfit to the error bars.
"""

import math

from thetahat.kernels import learners
from thetahat.kernels.journal.events import EventCode, raise_event
from thetahat.kernels.learners.guards import SOUND
from thetahat.kernels.monitors.change import relearn_levels
from thetahat.kernels.monitors.verdicts import Reason, forget_movement, note_walk
from thetahat.kernels.native import LANES, clear, inline, kernel
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import RUNGS, Drift

_POOLED = 6  # windows
_YOUNG = 16  # windows, in which a learner's covariance is not to be relied on
# The last rung's walk in one reading, over that reading's variance. Each rung below has a quarter as much.
_FASTEST = 64.0
# In log-likelihood: the most that a rung can be behind, and the most that it can gain on the first in one reading.
_BEHIND, _MOST_GAIN = 9.0, 1.5
_ODDS = 0.5  # on each slow walk, against none
_MEMORY = 32.0  # readings
_HUGE = 1e100


@inline
def _walk_of(drift: Drift, i: int, rung: int) -> float:
    return _FASTEST / (drift.most[i] * (1 << 2 * (RUNGS - 1 - rung))) if rung else 0.0


@inline
def _standing(drift: Drift, i: int, rung: int) -> float:
    return drift.credit[i, rung] + _BEHIND * (rung == 0)


@kernel
def _pool(s: State, i: int) -> None:
    drift, before, after = s.drift, s.drift.mark_variance[i], s.verdicts.variance[i]
    if not (1.0 / _HUGE < after < before and s.guards.pull[i] == 0.0):
        return
    # A nonlinear fit reopens its own variance as it finds its way. A rung that stayed surer would see drift in that.
    for rung in range(RUNGS if drift.weight[i] == 0.0 else 0):
        unsure = drift.leader[i] == 0 and (rung == 0 or drift.variance[i, rung] < before)
        if unsure or drift.variance[i, rung] == 0.0:
            drift.mean[i, rung], drift.variance[i, rung] = drift.mark[i], before
    share = 1.0 - after / before
    drift.weight[i] += share / after
    reading = drift.mark[i] + (s.theta[i] - drift.mark[i]) / share
    drift.reading[i] += (reading - drift.reading[i]) * share / (after * drift.weight[i])


@kernel
def _predict_reading(s: State, i: int, rung: int, noise: float) -> float:
    """One step of a rung's filter. Returns the reading's log-likelihood."""
    drift = s.drift
    doubt = min(drift.variance[i, rung] + _walk_of(drift, i, rung), _HUGE)
    error, spread = drift.reading[i] - drift.mean[i, rung], doubt + 1.0 / drift.weight[i]
    drift.mean[i, rung] += error * doubt / spread
    drift.variance[i, rung] = doubt / (spread * drift.weight[i])
    nis, scale = min(error * error / (noise * spread), _HUGE), max(drift.scale[i, rung], 1.0)
    drift.scale[i, rung] += (min(nis, 25.0 * scale) - drift.scale[i, rung]) / min(drift.readings[i], _MEMORY)
    # Student's t with eight degrees of freedom, since one wild reading must not decide.
    return -0.5 * math.log(spread * scale * (1.0 + min(nis / (8.0 * scale), 1e6)) ** 9)


@kernel
def _choose_rung(s: State, i: int, noise: float) -> int:
    drift, leader = s.drift, min(s.drift.leader[i], RUNGS - 1)
    to_beat, best = _predict_reading(s, i, leader, noise), leader
    for rung in range(RUNGS):
        gain = _predict_reading(s, i, rung, noise) - to_beat if rung != leader else 0.0
        drift.credit[i, rung] += gain if leader else gain / (1.0 + max(gain, 0.0) / _MOST_GAIN)
        drift.lead[i, rung] = min(max(drift.lead[i, rung] + gain, -2.0 * _BEHIND), _BEHIND) * (leader == 0)
        best = rung if _standing(drift, i, rung) > _standing(drift, i, best) else best
    highest = _standing(drift, i, best)
    for rung in range(RUNGS):
        standing = max(_standing(drift, i, rung) - highest + _BEHIND, 0.0)
        drift.credit[i, rung] = standing - _BEHIND * (rung == 0)
        # A slow rung that the plant has left behind could not catch up if the plant came to rest.
        lag, doubt = drift.mean[i, rung] - drift.mean[i, best], drift.variance[i, best]
        if rung < best and standing == 0.0 and lag * lag > 16.0 * noise * max(drift.scale[i, best], 1.0) * doubt:
            drift.mean[i, rung], drift.variance[i, rung] = drift.mean[i, best], doubt
            drift.scale[i, rung] = drift.scale[i, best]
    return best


@inline
def _suspicion(s: State, i: int, noise: float) -> float:
    """While θᵢ still counts as constant, each walk widens its error bar as far as the readings leave it likely."""
    drift, weights, doubt = s.drift, 1.0, 0.0
    for rung in range(1, RUNGS):
        # A fast walk would soon take the lead, so only the slow ones can hide.
        odds = _ODDS / (1.0 + _MEMORY * _walk_of(drift, i, rung) * drift.most[i])
        weight, lag = odds * math.exp(drift.lead[i, rung]), drift.mean[i, rung] - s.theta[i]
        weights += weight
        doubt += weight * (lag * lag + noise * max(drift.variance[i, rung] - drift.variance[i, 0], 0.0))
    return doubt / weights * (4.0 * doubt > weights * noise * s.verdicts.variance[i])


@kernel
def _weigh_reading(s: State, i: int) -> float:
    """Returns the variance that θᵢ needs at once, to catch up with a faster leader."""
    drift, noise = s.drift, learners.covariance_scale(s, i)
    if not (drift.weight[i] > 1.0 / _HUGE and 1.0 / _HUGE < noise < _HUGE):
        return 0.0
    drift.readings[i] += 1.0
    drift.usual[i] += (drift.weight[i] - drift.usual[i]) / min(drift.readings[i], _MEMORY)
    drift.most[i] = max(drift.most[i] * (1.0 if drift.leader[i] else 0.9), drift.usual[i])
    former, best = drift.leader[i], _choose_rung(s, i, noise)
    # Errors beyond the rung's own are shared between the walk and the noise.
    walk = _walk_of(drift, i, best)
    walk *= 1.0 + max(drift.scale[i, best] - 1.0, 0.0) * walk / (walk + 1.0 / drift.most[i])
    # A reading is a mean over its windows, and the steps between such means have 2/3 of a fast walk's variance.
    drift.leader[i], drift.walk[i] = best, 1.5 * walk / _POOLED
    # The learner takes θ for constant within a window, and so estimates its mean there.
    drift.doubt[i] = noise * drift.walk[i] / 3.0 if best else _suspicion(s, i, noise)
    drift.rate[i] = math.sqrt(drift.walk[i] * noise / max(s.review.seconds, s.clock.usual))
    if best <= former:
        return 0.0
    if not drift.reported[i]:
        drift.reported[i] = 1
        raise_event(s, EventCode.DRIFT, i)
    if former == 0:
        # The lag has been taken for correlated noise.
        forget_movement(s, i)
        relearn_levels(s)
    lag = drift.mean[i, best] - s.theta[i]
    return max(drift.variance[i, best] + lag * lag / noise - s.verdicts.variance[i], 0.0)


@kernel
def follow_drift(s: State) -> None:
    """Call this at a window's end, once the verdicts have the learner's variances."""
    drift, verdicts = s.drift, s.verdicts
    drift.windows = (drift.windows + 1) % _POOLED
    for i in range(s.parameters):
        if not drift.estimated[i]:
            continue
        _pool(s, i)
        added = 0.0
        if drift.windows == 0:
            added, drift.weight[i] = _weigh_reading(s, i), 0.0
        added += drift.walk[i]
        variance = verdicts.variance[i]
        # Without excitation the doubt would grow for ever.
        room = s.prior_std[i] ** 2 / learners.covariance_scale(s, i) - variance if s.prior_std[i] else _HUGE
        if added > 0.0 and room > 0.0 and variance < _HUGE:
            learners.widen(s, i, min(added, room))
            note_walk(s, i, min(added, room))
            variance = verdicts.variance[i]
        # Until a nonlinear fit has been trusted, its moves may only be the way from a poor start.
        drift.arrived[i] |= s.linear or Reason.PRECISE <= verdicts.reasons[i] <= Reason.SMALL
        counts = drift.arrived[i] and s.review.windows >= _YOUNG and 0.0 < variance < _HUGE
        drift.mark[i], drift.mark_variance[i] = s.theta[i], variance if counts else 0.0


@kernel
def restart_drift(s: State) -> None:
    """θ has jumped. What is known of its drift still holds."""
    for i in range(s.parameters if s.drift.active else 0):
        s.drift.mark_variance[i] = s.drift.weight[i] = s.drift.doubt[i] = 0.0
        clear(s.drift.variance[i], RUNGS // LANES)
        s.drift.reported[i] = s.drift.leader[i] > 0


@kernel
def allow_for_reopening(s: State) -> None:
    """Call this after `track_movement`, which may have widened a variance that the next window starts from."""
    for i in range(s.parameters):
        if s.verdicts.reopened[i] != -1.0 and s.drift.mark_variance[i]:
            s.drift.mark_variance[i] = min(s.verdicts.reopened[i], SOUND)


def skip_window(drift: Drift) -> None:
    """θ has been replaced, so the open window says nothing of its drift."""
    drift.mark_variance[:] = 0.0


def drop_drift(drift: Drift) -> None:
    for name in ("leader", "walk", "rate", "doubt", "credit", "lead", "variance", "weight", "mark_variance"):
        getattr(drift, name)[:] = 0
