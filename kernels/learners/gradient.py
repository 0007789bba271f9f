"""The normalised gradient algorithm, as in Praly's report (hal-01423048). With the regressor Φ = ψ and φ = γ Φ/√r:

    discrete      θ ← θ + |φ|² · Φ ε/|Φ|²                   so that θ̃ ← (I − φφᵀ) θ̃
    continuous    θ ← θ + (1 − exp(−|φ|² h)) · Φ ε/|Φ|²     which solves θ̃′ = −φφᵀθ̃ over the step h, with φ held

    r is 1 + |Φ|² (`unit`), |Φ|² filtered (`filtered`) or summed (`cumulative`) from r = 1, or 1 (`none`).

On a model that is linear in θ this runs in the user's units, so that the bound of contraction.py is about the θ that
users see. On others, outside `literal`, θ and y are measured in their own scales.
"""

import math
from typing import cast, get_args

from thetahat.kernels.filter.noise import usual_variance
from thetahat.kernels.learners.base import Learner
from thetahat.kernels.learners.contraction import add_step, end_sample, interrupt, start_afresh, void_bound, window_of
from thetahat.kernels.learners.projection import configure_projection
from thetahat.kernels.native import Vector, dot, in_python, kernel
from thetahat.kernels.spec import GradientSpec, Normalization
from thetahat.kernels.state import State

_UNIT, _FILTERED, _CUMULATIVE, _NONE = range(len(get_args(Normalization)))


class GradientLearner(Learner):
    part = "gradient"
    most_parameters = 100_000
    has_covariance = False

    @property
    def needs_scales(self) -> bool:
        return False

    @property
    def diagnostic_parts(self) -> set[str]:
        return {"contraction"} if self.model.linear else set()

    def reopen(self, s: State, chosen: list[int]) -> None:
        s.gradient.power[:], s.gradient.steps = s.gradient.regularization, 0
        in_python(start_afresh)(s)

    def configure(self, s: State) -> None:
        spec, gradient, contraction = cast(GradientSpec, self.spec.learner), s.gradient, s.contraction
        gradient.gain, gradient.decay = spec.gain**2, 1.0 / spec.decay if spec.decay else 0.0
        gradient.normalization = get_args(Normalization).index(spec.normalization)
        gradient.regularization, gradient.filter_rate = spec.regularization, spec.filter_rate
        gradient.continuous = contraction.continuous = spec.time == "continuous"
        contraction.active = self.spec.diagnostics and self.model.linear
        contraction.level, contraction.width = spec.level or 0.0, window_of(spec, self.model.size)
        contraction.timed = gradient.continuous and spec.window is not None
        configure_projection(s, self.model, spec.keep_stable)
        s.noise.warms_up &= not self.model.linear
        # The published recursion takes the plant to start at rest.
        gradient.run = s.states * self.spec.literal


@kernel
def start(s: State) -> None:
    for j in range(s.outputs):
        s.gradient.power[j] = s.gradient.regularization
    s.gradient.steps = 0
    start_afresh(s)


@kernel
def _normalizer(s: State, j: int, square: float) -> float:
    gradient, step = s.gradient, s.clock.step
    if gradient.normalization == _UNIT:
        return gradient.regularization + square
    if gradient.normalization == _NONE:
        return 1.0
    rate = gradient.filter_rate * (gradient.normalization == _FILTERED)
    if gradient.continuous:
        lost = -math.expm1(-rate * step)
        rate, square = lost, square * (lost / rate if rate > 0.0 else step)
    gradient.power[j] = min(max((1.0 - rate) * gradient.power[j] + square, 1e-200), 1e200)
    return gradient.power[j]


@kernel
def _may_step(s: State, weight: float) -> bool:
    """For arx. While predictions stand in for missing outputs the error is not linear in θ: wait, if briefly."""
    gradient = s.gradient
    if s.history.newest != gradient.run_end + 1 and s.counts.samples:
        gradient.run = 0
    measured = gradient.run >= s.states
    gradient.run, gradient.run_end = (gradient.run + 1) * (weight > 1.0 - 1e-6), s.history.newest
    gradient.waited = 0 if measured else gradient.waited + 1
    if not measured and not s.literal and gradient.waited <= 8 * s.states + 32:
        return False
    if not measured:
        void_bound(s)
    return True


@kernel
def absorb(s: State, j: int, psi: Vector, error: float, variance: float) -> None:
    gradient, regressor, raw = s.gradient, s.gradient.regressor, s.literal or s.linear
    weight = min((s.noise.level[j] if s.linear else usual_variance(s, j)) / variance, 1.0)
    if s.linear and s.states and not _may_step(s, weight):
        return
    if s.noise.evidence[j] < gradient.evidence[j]:
        # The errors have grown for good, which a plant that stayed the same would hardly allow.
        start_afresh(s)
    gradient.evidence[j] = s.noise.evidence[j]
    scale = 1.0 if raw else 1.0 / s.output_scale[j]
    for i in range(s.parameters):
        regressor[i] = psi[i] if raw else psi[i] * s.unit[i] * scale
    square = dot(regressor, regressor, s.groups)
    if not square < 1e200:
        return
    gain = gradient.gain * (1.0 if s.literal else weight) / (1.0 + gradient.decay * gradient.steps)
    # |φ|², or its integral over the step.
    size = gain * square / _normalizer(s, j, square) * (s.clock.step if gradient.continuous else 1.0)
    if not (size < 2.0 or gradient.continuous or s.literal):
        # Such a step would leave more error than it found. This one leaves none.
        size = 1.0
    share = -math.expm1(-size) if gradient.continuous else size
    if not square > 1e-200:
        size, share, square = 0.0, 0.0, 1.0
    along = share / square * error * scale
    for i in range(s.parameters):
        s.theta[i] += along * regressor[i] * (1.0 if raw else s.unit[i])
    if s.contraction.active:
        add_step(s, regressor, square, size, share)


@kernel
def finish(s: State) -> None:
    s.gradient.steps += 1
    if s.contraction.active:
        end_sample(s)


@kernel
def accept_theta(s: State) -> None:
    if s.guards.recent >= 2:
        # The guards may have gone back to an earlier θ.
        start_afresh(s)
    elif s.contraction.active:
        interrupt(s)
