"""What happens once a window rather than once a sample. Windows count samples and sample time, never wall time."""

from thetahat.kernels import learners
from thetahat.kernels.filter.noise import reopen_noise
from thetahat.kernels.filter.observer import aim_channels, forget_state
from thetahat.kernels.journal.events import Happening, raise_event, report_bursts
from thetahat.kernels.learners.guards import is_sound, recover
from thetahat.kernels.monitors.alerts import check_alerts
from thetahat.kernels.monitors.change import detect_change
from thetahat.kernels.monitors.drift import follow_drift, restart_drift
from thetahat.kernels.monitors.excitation import add_queue, roll_buckets
from thetahat.kernels.monitors.fit import age_fit, clear_fit, judge_fit
from thetahat.kernels.monitors.verdicts import Reason, clear_verdicts, judge_parameters, track_movement
from thetahat.kernels.native import copy, inline, kernel, rare
from thetahat.kernels.native.vectors import flush_tiny
from thetahat.kernels.state import State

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
def wants_building(s: State) -> bool:
    review, signals = s.review, s.signals
    if signals.grown:
        signals.grown = False
        for i in range(s.inputs + s.outputs):
            # Before the first build only an output counts: there is nothing to scale until one has moved.
            counts = i >= s.inputs or (s.built and signals.modelled[i])
            if counts and signals.high[i] - signals.low[i] > 2.0 * review.built_span[i]:
                soon = s.archive.count + _FRESH_SAMPLES
                review.build_at = min(review.build_at, soon) if review.build_at else soon
    return 0 < review.build_at <= s.archive.count


@kernel
def assess(s: State) -> None:
    if s.gram.active:
        add_queue(s)
    judge_fit(s)
    judge_parameters(s)


@kernel
def judge_anew(s: State) -> None:
    """Drop the evidence about the plant as it was."""
    clear_fit(s)
    clear_verdicts(s)
    restart_drift(s)
    for j in range(s.outputs):
        reopen_noise(s, j, s.noise.level[j])
        s.sensors.following[j] = 1
    s.review.windows = 0


@kernel
def _keep_numbers_healthy(s: State) -> None:
    sound = is_sound(s.theta, s.parameters) and learners.tidy(s)
    for i in range(s.states):
        flush_tiny(s.observer.sensitivity[i], s.observer.groups)
    flush_tiny(s.x, s.state_groups)
    if not sound and not s.guards.diverged:
        recover(s)
        learners.start(s)
    elif s.guards.recent == 0:
        copy(s.guards.sound_theta, s.theta, s.groups)
    s.guards.recent = 0
    for i in range(s.inputs + s.outputs):
        s.signals.glitches[i] *= 0.9 * (s.signals.glitches[i] > 0.01)
    if s.needs_seconds and s.observer.active:
        aim_channels(s)


@kernel
def _is_stalled(s: State) -> bool:
    """Whether a fit that can have false minima is still poor at twice the age. It then gets a fresh start."""
    windows, poor = s.review.windows, False
    for j in range(s.outputs):
        poor |= s.fit.poor[j] != 0
    poor &= s.verdicts.overall != Reason.PINNED
    return poor and s.identifiable and not (s.linear or s.literal) and windows >= 16 and windows & (windows - 1) == 0


@kernel
def _start_afresh(s: State) -> None:
    s.noise.ratio_evidence = 0.0
    restart_drift(s)
    if s.sampled or s.verdicts.proven:
        learners.reopen(s)
        return
    # Noise at a standstill can lead equations far astray, and the user's guess is then the better start.
    copy(s.theta, s.guards.first_guess, s.groups)
    learners.start(s)
    forget_state(s)
    clear_verdicts(s)
    for c in range(s.noise.channels):
        s.noise.ratio[c] = min(s.noise.ratio[c], 1.0)


@rare
def close_window(s: State) -> None:
    review = s.review
    learners.catch_up(s)
    _keep_numbers_healthy(s)
    report_bursts(s)
    if s.fit.fresh:
        review.windows += 1
        changed = detect_change(s) if s.change.active else -1
        # A model that is held at a bound is wrong already, and would seem to change all the time.
        if changed >= 0 and not s.replaying and s.verdicts.overall != Reason.PINNED:
            s.counts.changes += 1
            review.changed_at = s.archive.count
            raise_event(s, Happening.CHANGE, changed)
            learners.reopen(s)
            judge_anew(s)
        elif _is_stalled(s):
            _start_afresh(s)
        assess(s)
        if s.drift.active:
            follow_drift(s)
        track_movement(s)
        if s.gram.active:
            roll_buckets(s, s.fit.fresh, review.seconds)
        age_fit(s)
    check_alerts(s, review.seconds)
    review.samples, review.seconds = 0, 0.0
