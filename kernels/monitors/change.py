"""Detects a change in the plant, by a score test on each parameter.

While θ is right, z = Σ ψ ε/S ÷ √(Σ ψ²/S) is standard normal. It is taken over each window, and over a fading sum of
windows for small changes. Real residuals are correlated, which makes z² larger than 1 with no change at all, so each
z² is compared with its own usual level. That level also widens the error bars.
"""

import math

from thetahat.kernels.native import Vector, inline, kernel, lanes
from thetahat.kernels.state import State

# z = 6: two tests in a billion raise a false alarm.
_ALARM = 36.0
# No more than this goes into a usual level, or a change would raise the bar before it was found.
_USUAL = 9.0
_FADE = 7 / 8
ARMED_AFTER = 6  # windows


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
    """The parameter that has most clearly changed, or −1."""
    change = s.change
    # Noise that has grown is no change. A shift shows in the squares, but not in the differences.
    noise = max(1.0, min(change.square, change.roughness) / max(change.count, 1.0))
    change.tests += 1.0
    weight, worst, changed = 1.0 / min(0.5 * change.tests + 0.5, 128.0), _ALARM, -1
    armed = s.review.windows > ARMED_AFTER
    for i in range(s.parameters):
        score, information = change.score[i], change.information[i]
        change.score[i] = change.information[i] = 0.0
        if score * s.guards.pull[i] > 0.0:
            continue
        change.slow_score[i] = _FADE * change.slow_score[i] + score
        change.slow_information[i] = _FADE * _FADE * change.slow_information[i] + noise * information
        if not 1e-200 < information < math.inf:
            change.slow_score[i] = change.slow_information[i] = 0.0
            continue
        fast = score * score / (noise * information)
        slow = change.slow_score[i] ** 2 / change.slow_information[i]
        level, slow_level = max(change.level[i], 1.0), max(change.slow_level[i], change.level[i], 1.0)
        # On clean data the integrator's own error is significant, but it is no change.
        matters = s.linear or abs(score / information) > 1e-3 * abs(s.theta[i])
        excess = max(fast / level, slow / slow_level) * (armed and matters)
        if excess > worst:
            worst, changed = excess, i
        if excess <= _ALARM:
            most = _USUAL if armed and matters else _ALARM
            change.level[i] += weight * (min(fast, most * level) - change.level[i])
            change.slow_level[i] += weight * (min(slow, most * slow_level) - change.slow_level[i])
    change.count = change.square = change.roughness = 0.0
    if changed >= 0:
        _drop_slow_sums(s)
    return changed


@kernel
def relearn_levels(s: State) -> None:
    _drop_slow_sums(s)
    s.change.tests = min(s.change.tests, 8.0)
