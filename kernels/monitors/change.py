"""Detects a change in the plant, by a score test on each parameter.

While θ is right, z = Σ ψ ε/S ÷ √(Σ ψ²/S) is standard normal. It is taken over each window, and over a fading sum of
windows for small changes. Real residuals are correlated, which makes z² larger than 1 with no change at all, so each
z² is compared with its own usual level. That level also widens the error bars.
"""

import math

from thetahat.kernels.native import Vector, inline, kernel, lanes, rare
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import Change

# z = 6: two tests in a billion raise a false alarm.
_ALARM = 36.0
# No more than this goes into a usual level, or a change would raise the bar before it was found.
_USUAL = 9.0
# After an absence a large change is so likely that z = 3 is reason to learn anew, though not to report it.
_AFTER_ABSENCE = 9.0
_FADE = 7 / 8
# In windows.
ARMED_AFTER, _NAMING = 6, 24
_IDLE_FADE = 0.75
_PASSING = 4  # a pause this short is a manoeuvre that the model leaves out
_ABSENT = 60.0  # seconds
_WORTH_DOUBT = 0.05  # of a parameter
PERHAPS, NONE, SOME = -3, -2, -1


@inline
def _slow_level(s: State, i: int) -> float:
    return max(s.change.slow_level[i], s.change.level[i], 1.0)


@inline
def add_score(s: State, psi: Vector, error: float, variance: float) -> None:
    change, weight = s.change, 1.0 / variance
    score, information, along = lanes(change.score), lanes(change.information), lanes(psi)
    for g in range(s.groups):
        weighted = weight * along[g]
        score[g] += error * weighted
        information[g] += weighted * along[g]
    change.count += 1.0
    change.square += weight * error * error
    change.roughness += 0.5 * weight * (error - change.last_error) ** 2
    change.last_error = error


@inline
def _drop_slow_sums(s: State) -> None:
    for i in range(s.parameters):
        s.change.slow_score[i] = s.change.slow_information[i] = 0.0


@kernel
def detect_change(s: State) -> int:
    """The parameter that has changed, `SOME` where several would explain the errors, `PERHAPS` or `NONE`."""
    change = s.change
    # Noise that has grown is no change. A shift shows in the squares, but not in the differences.
    noise = max(1.0, min(change.square, change.roughness) / max(change.count, 1.0))
    change.tests += 1.0
    weight, armed = 1.0 / min(0.5 * change.tests + 0.5, 128.0), s.review.windows > ARMED_AFTER
    alarm, perhaps, first, second, likeliest = False, False, 0.0, 0.0, SOME
    for i in range(s.parameters):
        score, information = change.score[i], change.information[i]
        change.score[i] = change.information[i] = 0.0
        if score * s.guards.pull[i] > 0.0 or i >= s.parameters - s.nuisances:
            continue
        change.slow_score[i] = _FADE * change.slow_score[i] + score
        change.slow_information[i] = _FADE * _FADE * change.slow_information[i] + noise * information
        if not 1e-200 < information < math.inf:
            change.slow_score[i] = change.slow_information[i] = 0.0
            continue
        fast = score * score / (noise * information)
        slow = change.slow_score[i] ** 2 / change.slow_information[i]
        level, slow_level = max(change.level[i], 1.0), _slow_level(s, i)
        if unconfirmed := i < s.judged and change.unconfirmed[i] != 0:
            change.recent_score[i] += score
            change.recent_information[i] += information
            large = abs(change.recent_score[i]) > _WORTH_DOUBT * abs(s.theta[i]) * change.recent_information[i]
            recent = change.recent_score[i] ** 2 / (noise * change.recent_information[i])
            slow, perhaps = max(slow, recent), perhaps or (large and armed and recent > _AFTER_ABSENCE * slow_level)
        # On clean data the integrator's own error is significant, but it is no change.
        matters = s.linear or abs(score / information) > 1e-3 * abs(s.theta[i])
        excess, strength = max(fast / level, slow / slow_level) * (armed and matters), max(fast, slow)
        alarm |= excess > _ALARM
        likeliest = i if strength > first else likeliest
        first, second = max(first, strength), max(second, min(first, strength))
        if excess <= _ALARM and not unconfirmed:
            most = _USUAL if armed and matters else _ALARM
            change.level[i] += weight * (min(fast, most * level) - change.level[i])
            change.slow_level[i] += weight * (min(slow, most * slow_level) - change.slow_level[i])
    change.count = change.square = change.roughness = 0.0
    if not (alarm or perhaps):
        return NONE
    _drop_slow_sums(s)
    if not alarm:
        return PERHAPS
    return likeliest if first > 2.0 * second or s.black_box or not s.judged else SOME


@kernel
def await_name(s: State, waits: bool, blamed: int) -> None:
    """Remember θ̂, so that what has changed will show once it is learned anew."""
    change = s.change
    change.unnamed, change.blamed = _NAMING * waits, blamed - PERHAPS
    for i in range(s.judged):
        variance = max(s.verdicts.std[i] ** 2 - unconfirmed_variance(s, i) * change.unconfirmed[i], 0.0)
        change.former[i], change.former_variance[i] = s.theta[i], variance if variance < 1e200 else 1e200


@kernel
def name_change(s: State) -> int:
    """As `detect_change`, for a change that awaits its name. Call this once the verdicts have their stds."""
    change, clearest, named = s.change, _ALARM, NONE
    for i in range(s.judged):
        square = (s.theta[i] - change.former[i]) ** 2 / (s.verdicts.std[i] ** 2 + change.former_variance[i])
        if square > clearest and s.verdicts.std[i] > 0.0:
            clearest, named = square, i
    blamed = change.blamed + PERHAPS
    named = blamed if blamed >= 0 else named
    change.unnamed = (change.unnamed - 1) * (named == NONE)
    return SOME if named == NONE and change.unnamed == 0 and blamed == SOME else named


def dismiss_change(change: Change) -> None:
    change.unnamed = 0


@rare
def note_absence(s: State, seconds: float) -> None:
    """The plant has been out of sight. After a minute it may be another, until new samples bear θ̂ out."""
    change = s.change
    for i in range(s.judged if seconds >= _ABSENT and change.active else 0):
        change.unconfirmed[i] = s.free[i] > 0.0 and s.counts.learned > 0
        change.recent_score[i] = change.recent_information[i] = change.score[i] = change.information[i] = 0.0


@kernel
def confirm(s: State, i: int) -> None:
    s.change.unconfirmed[i] = 0


@kernel
def unconfirmed_variance(s: State, i: int) -> float:
    """How far θᵢ may have moved while the plant was out of sight, by the samples since."""
    change = s.change
    information = change.recent_information[i] + change.information[i]
    size = max(s.prior_std[i], abs(s.theta[i]), s.verdicts.std[i])
    shift = (change.recent_score[i] + change.score[i]) / information
    return min(shift * shift + _slow_level(s, i) / information, size * size) if information > 0.0 else size * size


@rare
def add_idle_score(s: State, psi: Vector, innovation: float, variance: float) -> None:
    for i in range(s.judged):
        s.change.idle_score[i] += psi[i] * innovation / variance
        s.change.idle_information[i] += psi[i] * psi[i] / variance


@kernel
def note_window(s: State, learned: bool, seconds: float) -> bool:
    """Keeps count of a pause in learning. True if the readings contradict θ̂ meanwhile, or a sensor is stuck."""
    change, contradicted = s.change, False
    for i in range(s.judged if change.idle_windows else 0):
        score, information = change.idle_score[i], change.idle_information[i]
        clear = score * score > _ALARM * _slow_level(s, i) * information
        contradicted |= clear and abs(score) > _WORTH_DOUBT * abs(s.theta[i]) * information
        change.idle_score[i], change.idle_information[i] = _IDLE_FADE * score, _IDLE_FADE * information
    for i in range(s.judged if learned else 0):
        change.idle_score[i] = change.idle_information[i] = 0.0
    if learned:
        if change.idle_windows > 1:
            note_absence(s, change.idle_seconds)
        change.idle_windows, change.idle_seconds, change.learned_at = 0, 0.0, s.clock.time
        return False
    change.idle_windows, change.idle_seconds = change.idle_windows + 1, change.idle_seconds + seconds
    for j in range(s.outputs):
        contradicted |= s.sensors.stuck[j] != 0
    contradicted &= change.idle_windows > _PASSING
    if contradicted:
        note_absence(s, math.inf)
    return contradicted


@kernel
def relearn_levels(s: State) -> None:
    _drop_slow_sums(s)
    s.change.tests = min(s.change.tests, 8.0)
