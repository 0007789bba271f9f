"""Keeps θ within its bounds and the model stable, and recovers when a run diverges all the same."""

import numpy as np

from thetahat.kernels import learners, models
from thetahat.kernels.filter.observer import flush_decayed, forget_state
from thetahat.kernels.journal.events import EventCode, raise_event
from thetahat.kernels.native import Vector, add_scaled, copy, inline, kernel, rare
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import Guards

# Products of a few values of this size still fit a float64.
SOUND = 1e60


@inline
def is_sound(values: Vector, length: int) -> bool:
    size = 0.0
    for i in range(length):
        size += abs(values[i])
    return size < SOUND


@rare
def recover(s: State) -> None:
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
        raise_event(s, EventCode.GUARD, -1)
    else:
        s.started = False


@inline
def project(s: State) -> None:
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
            guards.pull[i] = pull + excess if abs(excess) < SOUND else 0.0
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


@inline
def fade_pull(s: State, i: int, factor: float) -> None:
    s.guards.pull[i] *= factor


@inline
def drop_pull(s: State, i: int) -> None:
    s.guards.pull[i] = 0.0


@kernel
def check_health(s: State) -> None:
    """Once a window. A θ that has come through one without a guard is the one to go back to."""
    sound = is_sound(s.theta, s.parameters) and learners.tidy(s)
    flush_decayed(s)
    if not sound and not s.guards.diverged:
        recover(s)
        learners.start(s)
    elif s.guards.recent == 0:
        copy(s.guards.sound_theta, s.theta, s.groups)
    s.guards.recent = 0


def take_as_sound(s: State, chosen: list[int] | slice = slice(None)) -> None:
    s.guards.sound_theta[chosen] = s.theta[chosen]


def forget_divergence(guards: Guards) -> None:
    guards.diverged = False


def set_pull(guards: Guards, pull: np.ndarray) -> None:
    guards.pull[:] = pull
