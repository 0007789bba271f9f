"""Keeps θ within its bounds and the model stable, and recovers when a run diverges all the same."""

from typing import TYPE_CHECKING

from thetahat.kernels import learners, models
from thetahat.kernels.diagnostics.events import Happening, raise_event
from thetahat.kernels.native import Block, Vector, add_scaled, copy, inline, rare, setting, stored
from thetahat.kernels.observer import forget_state

if TYPE_CHECKING:
    from thetahat.kernels.state import State

# Products of a few values of this size still fit a float64.
SOUND = 1e60


class Guards(Block):
    constrained: bool = setting()
    remembers: bool = setting()  # something needs θ as it was before this sample
    lower: Vector = setting("d")
    upper: Vector = setting("d")
    keeps_sign: Vector = setting("d")  # 1 for a divisor, which a step must not take through zero
    first_guess: Vector = setting("d")
    x_start: Vector = setting("states")
    pull: Vector = stored("d")  # how far past its bound the data alone would have taken each parameter
    sound_theta: Vector = stored("d")  # at the end of the last window without a guard
    recent: int = stored()  # guards in this window
    diverged: bool = stored()  # a literal run has stopped


@inline
def is_sound(values: Vector, length: int) -> bool:
    size = 0.0
    for i in range(length):
        size += abs(values[i])
    return size < SOUND


@rare
def recover(s: "State") -> None:
    guards = s.guards
    s.counts.guards += 1
    guards.recent += 1
    learners.catch_up(s)
    if not (s.frozen or is_sound(s.theta, s.parameters)):
        copy(s.theta, guards.sound_theta, s.groups)
        learners.start(s)
    elif guards.recent == 2 and s.black_box and s.learning and not s.literal:
        copy(s.theta, guards.sound_theta, s.groups)
        learners.accept_theta(s)
    if not (s.frozen or learners.tidy(s)):
        learners.start(s)
    forget_state(s)
    for i in range(s.states):
        if not (s.literal and abs(s.x[i]) < SOUND):
            s.x[i] = guards.x_start[i]
    if s.literal:
        guards.diverged = True
        raise_event(s, Happening.GUARD, -1)
    else:
        s.started = False


@inline
def project(s: "State") -> None:
    guards, theta, changed = s.guards, s.theta, False
    for i in range(s.parameters):
        excess, pull = theta[i] - min(max(theta[i], guards.lower[i]), guards.upper[i]), guards.pull[i]
        # It leaves a bound only when the data have made up for what they pulled.
        if pull > 0.0 and guards.upper[i] < SOUND:
            excess = max(theta[i] - guards.upper[i], -pull)
        elif pull < 0.0 and guards.lower[i] > -SOUND:
            excess = min(theta[i] - guards.lower[i], -pull)
        if excess != 0.0:
            # The other parameters take up what this one may not explain.
            if learners.covariance_column(s, i, s.column):
                add_scaled(theta, -excess / s.column[i], s.column, s.groups)
            guards.pull[i] += excess
            changed = True
    if changed:
        for i in range(s.parameters):
            theta[i] = min(max(theta[i], guards.lower[i]), guards.upper[i])
    shrink = 1.0
    for i in range(s.parameters):
        if guards.keeps_sign[i] and theta[i] * s.before[i] < 0.5 * s.before[i] ** 2:
            shrink, changed = min(shrink, 0.5 * s.before[i] / (s.before[i] - theta[i])), True
    for i in range(s.parameters if shrink < 1.0 else 0):
        theta[i] = s.before[i] + shrink * (theta[i] - s.before[i])
    for attempt in range(8):
        if models.is_stable(s):
            break
        for i in range(s.parameters):
            theta[i] = s.before[i] + 0.5 * (theta[i] - s.before[i]) * (attempt < 7)
        changed = True
    if changed:
        learners.accept_theta(s)
