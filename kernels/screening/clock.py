"""Turns timestamps into steps, and keeps gaps and clock faults from being integrated."""

from thetahat.kernels.native import inline, rare
from thetahat.kernels.screening.signals import is_valid
from thetahat.kernels.state import State
from thetahat.kernels.state.screening import Clock

# In usual steps. Over a long step the inputs are too uncertain to learn from; over a gap the state is lost.
_LONG_STEP = 3.0
GAP = 10.0
# A free run goes on through a gap of up to so many. Its slow states know more than the next readings could tell them.
SHORT_GAP = 64.0
_MOST_SUBSTEPS = 64
# Samples may come in bursts of up to this many. The pauses between them are then the stream's own rhythm.
_LONGEST_BURST = 32


@inline
def _is_rhythm(s: State, step: float) -> bool:
    """Whether this long step is at least the third of its length in close succession."""
    clock = s.clock
    alike = s.counts.samples - clock.paused_at <= _LONGEST_BURST and 0.5 < step / max(clock.pause, 1e-100) < 2.0
    clock.pauses = min(clock.pauses + 1, 2) * alike
    clock.pause, clock.paused_at = step, s.counts.samples
    return clock.pauses == 2


@rare
def _tick_unusual(s: State, t: float) -> None:
    clock, counts = s.clock, s.counts
    step, after_long = t - clock.time, clock.was_long
    clock.was_long = False
    if not clock.stamped:
        clock.stamped = True
    elif s.literal:
        clock.step = clock.usual = step if step > 0.0 else clock.usual
        clock.steps += 1
    elif step <= 0.0:
        counts.clock_faults += 1
        if not after_long and step >= -_LONG_STEP * clock.usual:
            clock.step = 0.0
            return
        # The clock was set back, or the sample before was a stray one from the future.
        clock.gap, clock.absence = True, 0.0
    elif clock.steps == 0 or (clock.steps == 1 and not 1.0 / GAP < step / clock.usual < GAP):
        # Without dt, a step is believed once the next one is like it.
        counts.gaps += clock.steps
        clock.usual, clock.steps, clock.gap, clock.absence = step, 1, True, 0.0
    else:
        clock.was_long = step > _LONG_STEP * clock.usual and not _is_rhythm(s, step)
        clock.gap, clock.absence = clock.was_long and step > GAP * clock.usual, step
        counts.gaps += clock.gap
        bridged = s.audit.misfit and step <= SHORT_GAP * clock.usual
        if bridged or not clock.gap:
            clock.step = step
        # A lone gap says nothing of the rate. Several in a row mean that it has dropped.
        if after_long or not clock.gap:
            clock.steps += 1
            clock.usual += ((min(step, GAP * clock.usual) if clock.gap else step) - clock.usual) / min(
                clock.steps + 16 * clock.gap, 256
            )
        clock.gap &= not bridged
    clock.time = t


@inline
def tick(s: State, t: float) -> None:
    clock = s.clock
    clock.gap, clock.step = False, clock.usual
    if not is_valid(t):
        clock.time += clock.usual * (s.counts.samples > 0)
        clock.was_long = False
    elif clock.stamped and abs(t - clock.time - clock.given) < 1e-3 * clock.given:
        # Rounding in timestamps must not change the result.
        clock.time, clock.step, clock.was_long = t, clock.given, False
        clock.usual += (clock.given - clock.usual) / 256
    else:
        _tick_unusual(s, t)


@inline
def model_period(s: State) -> float:
    return s.period if s.period > 0.0 else s.clock.usual


@inline
def substeps(s: State) -> int:
    """How many times the model is advanced to cover this sample's step."""
    clock = s.clock
    if clock.step == s.period or s.states == 0 or s.literal:
        return 1
    if clock.step == 0.0 or not s.sampled:
        return int(clock.step > 0.0)
    periods = min(clock.step / model_period(s), float(_MOST_SUBSTEPS))
    if s.stretches or abs(periods - 1.0) < 0.25:
        return max(int(periods + 0.5), 1)
    count = max(int(clock.phase + periods + 0.5), 0)
    clock.phase += periods - count
    return min(count, _MOST_SUBSTEPS)


@inline
def tick_recorded(s: State, step: float) -> None:
    s.clock.gap, s.clock.step = step < 0.0, abs(step)


def configure_clock(clock: Clock, dt: float | None) -> None:
    clock.given, clock.usual, clock.steps = dt or 0.0, dt or 1.0, 8 * bool(dt)


def set_usual_step(clock: Clock, step: float) -> None:
    clock.usual = clock.step = step
