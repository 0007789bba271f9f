"""What the loop does with one sample: predict its outputs, judge them, and learn."""

import math

from thetahat.kernels import learners, models
from thetahat.kernels.filter.noise import (
    FIRST_SAMPLES,
    HUBER,
    adapt_level,
    adapt_ratios,
    average_level,
    is_warming_up,
    usual_variance,
    weighing_output,
)
from thetahat.kernels.filter.observer import (
    aim_channels,
    correct_state,
    forget_state,
    inflate_covariance,
    lose_track,
    propagate_covariance,
    propagate_sensitivity,
    settle_state,
    state_variance,
)
from thetahat.kernels.filter.residuals import expect, note_residual
from thetahat.kernels.filter.sensor_lag import forget_sensors, lag_predictions, note_sensors
from thetahat.kernels.filter.sensors import Use, await_reading, believe, judge, set_anchored
from thetahat.kernels.filter.whitening import (
    WEIGHT,
    expected_innovation,
    forget_disturbance,
    memorise,
    note_reading,
    recall,
    weight_of,
    whiten,
)
from thetahat.kernels.learners.guards import SOUND, is_sound, project, recover
from thetahat.kernels.models.equations import run_ahead
from thetahat.kernels.models.felt import rest_inputs, shape_inputs
from thetahat.kernels.monitors.change import add_idle_score, add_score, note_absence
from thetahat.kernels.monitors.excitation import add_to_gram
from thetahat.kernels.monitors.fit import end_free_run, tally
from thetahat.kernels.native import (
    LANES,
    Vector,
    add_scaled,
    copy,
    dot,
    inline,
    kernel,
    lanes,
    multiply,
    rare,
)
from thetahat.kernels.screening.admission import hold_back, serve_hold
from thetahat.kernels.screening.clock import model_period, substeps
from thetahat.kernels.screening.history import overwrite, push, refill
from thetahat.kernels.state import State
from thetahat.kernels.state.journal import Cause

# How far the state is doubted, in noise levels, to follow a measurement and to start from one.
_FOLLOW = 1e2
_ANCHOR = 1e6
_NEWTON_STEPS = 12
_BLIND = 0.1  # the share of the state's variance that an output still shows, where it has gone flat


@kernel
def _restart_corrections(s: State) -> None:
    rest_inputs(s)
    forget_sensors(s)
    for j in range(s.outputs):
        forget_disturbance(s, j)


@rare
def _restart(s: State) -> None:
    refill(s)
    if s.corrected:
        _restart_corrections(s)
    if s.clock.gap and s.live and s.started:
        note_absence(s, s.clock.absence)
    if not s.literal:
        lose_track(s, s.clock.absence if s.clock.gap and s.started and not s.replaying else 0.0)
        models.restart(s)
        if not s.frozen:
            hold_back(s, s.admission.memory)
    s.started = True


@kernel
def _correct_predictions(s: State) -> None:
    if s.sensor_lag.active:
        lag_predictions(s)
    if s.whitening.active or s.whitening.traced:
        recall(s)
    for j in range(s.outputs if s.whitening.active else 0):
        expect(s, j, expected_innovation(s, j))


@inline
def _predict(s: State) -> bool:
    """Bring the state to this sample and predict its outputs. False if no time has passed."""
    count, s.advanced = 1, False
    if s.clock.gap or not s.started:
        _restart(s)
    else:
        count = substeps(s)
        if count == 0:
            overwrite(s)
        for k in range(count):
            step = s.clock.step if count == 1 else s.clock.step / count
            push(s, step, k < count - 1)
            if s.felt.shaped:
                shape_inputs(s)
            if s.states:
                models.advance(s, step)
                size = 0.0 if s.coasting else propagate_sensitivity(s)
                if s.observer.active and not s.blind:
                    size += propagate_covariance(s, step, step / model_period(s) if s.stretches else 1.0)
                s.advanced = size < SOUND * SOUND and is_sound(s.x_next, s.states)
                if not s.advanced:
                    recover(s)
                    break
                for i in range(s.states):
                    s.x[i] = s.x_next[i]
    if s.holding.samples and not s.replaying:
        run_ahead(s)
    models.observe(s, not learners.predicts(s))
    if s.corrected:
        _correct_predictions(s)
    if learners.predicts(s):
        learners.predict(s)
    return count > 0


@inline
def _gradient(s: State, j: int) -> Vector:
    """ψ = ∂ŷ/∂θ for output j."""
    if s.states == 0:
        return s.D[j]
    if s.observer.reads_first:
        return s.observer.sensitivity[0]
    multiply(s.psi, s.C[j], s.observer.sensitivity, s.states, s.observer.groups)
    if s.direct:
        add_scaled(s.psi, 1.0, s.D[j], s.groups)
    return s.psi


@inline
def _noise_variance(s: State, j: int) -> float:
    """The variance of output j's error if θ were right."""
    level = s.noise.level[j]
    if not s.observer.active:
        return level
    variance = s.noise.measured * level + state_variance(s, j)
    return variance if variance > 0.0 else level


@rare
def _approach(s: State, j: int, innovation: float) -> float:
    """Newton's steps to a state that gives this reading. Returns what is left of the innovation.

    A filter that took one step along a curve, such as a cell's voltage over its charge, would be sure of a wrong state.
    No step may land where the curve is flat, as beyond a table's end, since no reading would lead back from there.
    """
    if s.corrected:  # a sensor's lag is forgotten with the state
        innovation += s.prediction[j]
        models.observe(s, True)
        innovation -= s.prediction[j]
    reach = 1.0
    for _ in range(_NEWTON_STEPS):
        from_state, before = state_variance(s, j), s.prediction[j]
        if not (from_state > s.noise.level[j] and innovation * innovation > s.noise.level[j]):
            break
        copy(s.x_next, s.x, s.state_groups)
        add_scaled(s.x, reach * innovation / from_state, s.observer.cross, s.state_groups)
        models.observe(s, True)
        if state_variance(s, j) < _BLIND * from_state:
            copy(s.x, s.x_next, s.state_groups)
            models.observe(s, True)
            reach *= 0.5
        innovation -= s.prediction[j] - before
    return innovation if reach == 1.0 else 0.0


@rare
def _follow(s: State, j: int, psi: Vector, innovation: float, anchor: bool) -> None:
    if is_warming_up(s, j) and not anchor and s.learning:
        average_level(s, j, 0.5 * innovation * innovation)
        if not is_warming_up(s, j):
            s.output_scale[j] = math.sqrt(s.noise.level[j])
            if s.verdicts.evidence + s.fit.fresh == 0:
                learners.start(s)
            forget_state(s)
            anchor = True
    if s.observer.active:
        if s.needs_seconds and s.noise.evidence[j] <= FIRST_SAMPLES:
            aim_channels(s)
        inflate_covariance(s, j, _ANCHOR if anchor else _FOLLOW)
        if anchor and s.needs_seconds:
            # A stiff plant's channels can be aimed so finely that this was not enough.
            shortfall = _FOLLOW * s.noise.level[j] / max(state_variance(s, j), 1e-30 * s.noise.level[j])
            if 1.0 < shortfall < 1e20:
                inflate_covariance(s, j, _ANCHOR * _FOLLOW * shortfall)
        if anchor and s.direct and s.needs_seconds:
            innovation, psi = _approach(s, j, innovation), _gradient(s, j)
        variance = _noise_variance(s, j)
        # The reading is taken whole, however far off the state was.
        from_state = variance - s.noise.measured * s.noise.level[j]
        correct_state(
            s, j, psi, innovation * variance / from_state if from_state > 0.5 * variance else innovation, variance
        )
        set_anchored(s, j, True)
        if s.corrected:
            forget_disturbance(s, j)
        end_free_run(s)


@inline
def _update_moved(s: State) -> None:
    moved, theta, before = lanes(s.moved), lanes(s.theta), lanes(s.before)
    for g in range(s.groups):
        moved[g] = theta[g] - before[g]


@inline
def _correct(s: State, j: int, learned: bool) -> bool:
    """Use the measurement of output j, and return whether θ was learned from it."""
    measured, psi = s.signals.value[s.inputs + j], _gradient(s, j)
    # The outputs are taken in turn, so this prediction moves with the corrections before it.
    predicted = s.prediction[j] + (dot(s.C[j], s.observer.shift, s.state_groups) if j else 0.0)
    state_innovation = measured - predicted
    if learned:
        _update_moved(s)
        predicted += dot(psi, s.moved, s.groups)
    innovation, variance = measured - predicted, _noise_variance(s, j)
    # θ learns from what the noise model leaves of both, and the state from the whole.
    whole, regressor = innovation, psi
    if s.corrected and s.whitening.active:
        predicted += whiten(s, j, psi, variance)
        innovation, regressor = measured - predicted, s.whitening.gradient
    from_theta = 0.0 if s.frozen else learners.prediction_variance(s, j, regressor)
    nis = innovation * innovation / (variance + from_theta)
    if not (nis < 1e250 and (from_theta < 1e250 or s.learner == learners.RLS)):
        recover(s)
        return False

    use = (Use.LEARN if s.learning else Use.TRACK) if s.literal else judge(s, j, innovation, nis)
    if use == Use.LEARN and s.corrected and s.whitening.active and s.whitening.opening[j]:
        use = Use.TRACK
    if use == Use.SKIP:
        return False
    if use == Use.FOLLOW or use == Use.ANCHOR:
        _follow(s, j, psi, state_innovation, use == Use.ANCHOR)
    else:
        share = variance / (variance + from_theta) if from_theta > 0.0 else 1.0
        if s.corrected:
            note_reading(s, j, psi, whole, weight_of(s, j, variance))
        if not s.frozen:
            tally(s, j, use == Use.LEARN, share)
            if s.residuals.active:
                note_residual(s, j, measured - s.prediction[j])
        if nis > HUBER and use == Use.LEARN and not s.literal and s.learner != learners.RLS:
            variance += (variance + from_theta) * (math.sqrt(nis / HUBER) - 1.0)
        if use == Use.LEARN:
            if not learned and s.guards.remembers:
                copy(s.before, s.theta, s.groups)
            if s.gram.active:
                add_to_gram(s, regressor, innovation, usual_variance(s, weighing_output(s, j)) / variance)
            if s.change.active:
                add_score(s, regressor, innovation, variance + from_theta)
            learners.absorb(s, j, regressor, measured, predicted, variance, from_theta)
            if s.observer.active:
                adapt_ratios(s, j, innovation, variance, from_theta, psi[LANES * s.groups :])
            adapt_level(s, j, nis, share)
        elif s.change.idle_windows and s.live and not s.learning and s.admission.refusal == Cause.PAUSED:
            add_idle_score(s, regressor, innovation, variance + from_theta)
        if s.observer.active:
            correct_state(s, j, psi, state_innovation, variance)
    believe(s, j)
    return use == Use.LEARN


@inline
def _learn(s: State) -> bool:
    learned = False
    for j in range(s.outputs):
        if s.signals.age[s.inputs + j] == 0 and s.started and not s.guards.diverged:
            learned |= _correct(s, j, learned)
    if learned:
        learners.finish(s)
        if s.guards.constrained:
            project(s)
        s.counts.learned += 1
    if learned and (s.observer.active or s.corrected):
        _update_moved(s)
    if s.corrected and s.started:
        if s.sensor_lag.active:
            note_sensors(s, learned)
        if s.whitening.active:
            memorise(s)
    if s.observer.active:
        settle_state(s, learned)
    return learned


@rare
def _count_unlearned(s: State, running: bool, usable: bool) -> None:
    cause = Cause.NO_OUTPUT.value
    for j in range(s.outputs):
        if s.signals.age[s.inputs + j] == 0:
            cause = s.sensors.refusal[j]
    if cause != Cause.NO_OUTPUT and cause != Cause.DROPOUT and not s.learning:
        cause = s.admission.refusal
    elif cause != Cause.NO_OUTPUT and not (running and usable):
        cause = Cause.NO_TIME.value if running else Cause.NO_MODEL.value
    s.counts.unlearned[cause] += 1


@kernel
def _write_trace(s: State, out: Vector, usable: bool) -> None:
    width = s.groups + 1
    for j in range(s.outputs if usable else 0):
        if s.whitening.rows[j, LANES * s.groups + WEIGHT] > 0.0:
            copy(out[j * LANES * width :], s.whitening.rows[j], width)


@kernel
def _write_stds(s: State, stds: Vector) -> None:
    for j in range(s.outputs):
        psi = _gradient(s, j)
        if s.tracing:
            copy(stds[j * LANES * s.groups :], psi, s.groups)
            continue
        variance = _noise_variance(s, j)
        stds[j] = math.sqrt(variance + s.verdicts.mean_inflation * min(learners.prediction_variance(s, j, psi), SOUND))


@inline
def take_sample(s: State, out: Vector, with_std: bool) -> None:
    serve_hold(s)
    running = s.built and not s.guards.diverged
    usable = running and _predict(s)
    if running and s.started and not is_sound(s.prediction, s.outputs):
        recover(s)
    running = running and s.started and not s.guards.diverged
    for j in range(s.outputs):
        await_reading(s, j)
        # While the state is unknown, the last reading is the better guess.
        sure = running and (s.sensors.anchored[j] or not s.states or not s.signals.seen[s.inputs + j] or not s.live)
        out[j] = (s.prediction[j] if sure else s.sensors.accepted[j]) - s.signals.wrapped[s.inputs + j]
        if sure and ((s.residuals.active and not s.frozen) or (s.corrected and s.whitening.active)):
            out[j] += s.residuals.expected[j]
        if sure and s.holding.samples and not s.replaying:
            out[j] += s.equations.ahead[j]
        if not s.built and s.signals.age[s.inputs + j] == 0:
            believe(s, j)
    traced = s.corrected and s.whitening.traced
    if running and with_std and not traced:
        _write_stds(s, out[s.outputs :])
    if not (running and usable and _learn(s)) and not (s.frozen or s.replaying):
        _count_unlearned(s, running, usable)
    if traced:
        _write_trace(s, out[s.outputs :], running and usable)
