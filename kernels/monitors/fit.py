"""How well the model fits: sums over recent samples, which fade once a window.

The free run starts from the filtered state every few hundred samples. It is not simulated a second time: its distance
from the filtered state is carried by A, which is exact for a linear model and first-order otherwise.
"""

import math

from thetahat.kernels.filter.observer import start_free_run
from thetahat.kernels.native import (
    dot,
    inline,
    kernel,
    lanes,
    rare,
    rescale,
)
from thetahat.kernels.native.lanes import group_of
from thetahat.kernels.screening.history import lagged
from thetahat.kernels.state import State
from thetahat.kernels.state.monitors import CROSS_ROWS, INPUT_LAGS, RESIDUAL_LAGS

_FADE, _FULL_WINDOW = 15 / 16, 32  # for a window of so many readings
# After the first samples, correlations are taken from a burst of each cycle, which is enough and costs a third.
_FIRST, _CYCLE, _BURST = 1024, 128, 40
# A fit turns poor, and good again, where the free run's squared error is this share of that of holding a value.
_POOR, _GOOD = 0.05, 0.03
# Or this many times as much, where an audit has found that the inputs do not foretell what the model misses.
_DISTURBED = 10.0
# A black box lags, and has caught up, where its gain is off by this share, if that explains this share of the error.
_GAIN_OFF, _EXPLAINED = (0.06, 0.04), 0.1


@inline
def _correlate(s: State, j: int, error: float, counts: bool) -> None:
    fit, past = s.fit, s.fit.past[j]
    if fit.tallied[j] == 1:
        rescale(fit.origin, 1.0, lagged(s.history, 0), (s.history.width + 3) >> 2)
    if counts:
        fit.moments[j, 0] += 1.0
        fit.moments[j, 1] += error
        fit.moments[j, 2] += error * error
        for lag in range(RESIDUAL_LAGS):
            fit.autocovariance[j, lag] += error * past[lag]
        # Under feedback the present input follows the present noise, so a dynamic model starts one lag back.
        for lag in range(INPUT_LAGS):
            inputs, origin = lanes(lagged(s.history, lag + (s.states > 0))), lanes(fit.origin)
            for g in range((s.history.width + 3) >> 2):
                u = inputs[g] - origin[g]
                lanes(fit.cross[CROSS_ROWS * j + 2 + lag])[g] += error * u
                if lag == 0:
                    lanes(fit.cross[CROSS_ROWS * j])[g] += u
                    lanes(fit.cross[CROSS_ROWS * j + 1])[g] += u * u
    for lag in range(RESIDUAL_LAGS):
        past[lag], error = error, past[lag]


@rare
def _open_free_run(s: State) -> None:
    # In readings, so that rows without one do not make it shorter.
    apart = 1.0
    for j in range(s.outputs):
        apart = max(apart, s.signals.interval[s.inputs + j])
    s.fit.horizon = s.counts.samples + int(min(max(256.0 * apart, 2.0 / s.clock.usual), 4096.0 * apart))
    for j in range(s.outputs):
        s.fit.start[j] = s.sensors.accepted[j]
    start_free_run(s)


@inline
def end_free_run(s: State) -> None:
    s.fit.horizon = 0


@inline
def tally(s: State, j: int, learning: bool, share: float) -> None:
    """`share` is the part of the error's variance that is not doubt about θ. Near 0, the prediction was a guess."""
    fit, reading = s.fit, s.signals.value[s.inputs + j]
    fit.fresh += learning
    if share < 1e-2 or s.counts.samples == 0:
        return
    error = reading - s.prediction[j]
    fit.count[j] += 1.0
    fit.square[j] += (error - s.residuals.expected[j]) ** 2
    fit.hold[j] += (reading - s.sensors.accepted[j]) ** 2
    if not (learning and s.verdicts.active):
        end_free_run(s)
        return
    if s.counts.samples >= fit.horizon:
        _open_free_run(s)
    free = error - dot(s.C[j], s.observer.deviation, s.state_groups) if s.observer.active else error
    fit.free_count[j] += 1.0
    if s.corrected and s.whitening.active:
        error -= s.residuals.expected[j]
    fit.one_step[j] += error * error
    # A run that has left the signal's range far behind is lost, and a first-order distance then means nothing.
    lost = 2.0 * (s.signals.high[s.inputs + j] - s.signals.low[s.inputs + j]) + abs(error)
    fit.free[j] += min(abs(free), lost) ** 2
    fit.free_hold[j] += (reading - fit.start[j]) ** 2
    if s.black_box and s.live and abs(free) < lost:
        run = reading - free - 0.5 * (s.signals.high[s.inputs + j] + s.signals.low[s.inputs + j])
        lanes(fit.trend[j])[0] += group_of(run, run * run, free, free * run)
    fit.tallied[j] += 1
    phase = fit.tallied[j] & (_CYCLE - 1)
    if fit.tallied[j] < _FIRST or phase < _BURST:
        _correlate(s, j, error, fit.tallied[j] < _FIRST or phase >= RESIDUAL_LAGS)


@inline
def _run_spread(s: State, j: int) -> float:
    return s.fit.trend[j, 1] - s.fit.trend[j, 0] ** 2 / s.fit.free_count[j]


@kernel
def _lags_behind(s: State, j: int) -> bool:
    """Whether the error is a share of the free run itself, as it is where the plant's gain has moved on."""
    fit, trend = s.fit, s.fit.trend[j]
    spread, along = _run_spread(s, j), trend[3] - trend[0] * trend[2] / fit.free_count[j]
    off = abs(along) > _GAIN_OFF[int(fit.lags_behind[j] != 0)] * spread > 0.0
    # Feedback ties a disturbance to the inputs, and so to the free run.
    return (
        off
        and along**2 > _EXPLAINED * spread * fit.free[j]
        and fit.free_count[j] > 500.0
        and not s.state_space.fed_back
    )


@kernel
def judge_fit(s: State) -> None:
    fit = s.fit
    for j in range(s.outputs):
        if fit.free_count[j] < 30.0:
            continue
        # The noise is in both errors, and is not the model's fault.
        excess = (fit.free[j] - fit.one_step[j] * (s.observer.active or s.whitening.active)) / fit.free_count[j]
        # A filter may hardly heed the readings, whose own steps then bound the noise.
        excess = max(excess, fit.free[j] / fit.free_count[j] - fit.hold[j] / fit.count[j])
        swing = max(fit.free_hold[j] / fit.free_count[j], fit.swing[j], fit.in_race * s.output_scale[j] ** 2)
        # A free run is given the disturbances that the spec names, and so needs no allowance for them.
        allowance = _DISTURBED if s.audit.disturbed and not s.observer.disturbances else 1.0
        poor = excess > (_GOOD if fit.poor[j] else _POOR) * allowance * swing
        # What a sound linear model misses is a disturbance, provided that the inputs explain something.
        disturbed = s.state_space.sound and _run_spread(s, j) > _EXPLAINED * fit.free[j]
        # A model of the noise, or a static one, may be right and still explain little. Its residuals are then white.
        if not (s.needs_seconds or s.whitening.active or (s.black_box and s.observer.active and not disturbed)):
            largest = 0.0
            for lag in range(RESIDUAL_LAGS):
                largest = max(largest, abs(fit.autocovariance[j, lag]))
            poor &= largest > fit.moments[j, 2] * max(0.15, 4.0 / math.sqrt(fit.moments[j, 0]))
        fit.lags_behind[j] = _lags_behind(s, j)
        fit.poor[j] = poor or fit.lags_behind[j] != 0


@kernel
def _fade(s: State, factor: float) -> None:
    fit, groups = s.fit, (s.outputs + 3) >> 2
    for sums in (fit.count, fit.square, fit.hold, fit.free_count, fit.one_step, fit.free, fit.free_hold):
        rescale(sums, factor, sums, groups)
    for j in range(s.outputs):
        rescale(fit.autocovariance[j], factor, fit.autocovariance[j], RESIDUAL_LAGS >> 2)
        rescale(fit.moments[j], factor, fit.moments[j], 1)
        rescale(fit.trend[j], factor, fit.trend[j], 1)
    for row in range(CROSS_ROWS * s.outputs):
        rescale(fit.cross[row], factor, fit.cross[row], (s.history.width + 3) >> 2)
    fit.fresh = 0


@kernel
def age_fit(s: State) -> None:
    fit = s.fit
    for j in range(s.outputs):
        if fit.free_count[j] > 0.0:
            fit.swings[j] = min(fit.swings[j] + 1.0, 1024.0)
            fit.swing[j] += (fit.free_hold[j] / fit.free_count[j] - fit.swing[j]) / fit.swings[j]
    # Young windows fade faster, so that the errors of the first guesses are soon gone.
    factor = min(_FADE, s.review.windows / (s.review.windows + 4.0))
    # Empty samples must not make the memory shorter.
    _fade(s, factor ** min(fit.fresh / min(s.review.samples, _FULL_WINDOW), 1.0))


@kernel
def clear_fit(s: State) -> None:
    _fade(s, 1e-3)
    end_free_run(s)
