"""The learners, and the branches by which the loop reaches them. Each is enrolled in the conformance suite."""

import math

from thetahat.kernels.learners import adam, gradient, kalman, rls
from thetahat.kernels.learners.base import Learner
from thetahat.kernels.learners.projection import project_step
from thetahat.kernels.native import Vector, inline, kernel
from thetahat.kernels.state import State

LEARNERS: dict[str, type[Learner]] = {
    "adam": adam.AdamLearner,
    "kalman": kalman.KalmanLearner,
    "rls": rls.RlsLearner,
    "gradient": gradient.GradientLearner,
}
ADAM, KALMAN, RLS, GRADIENT = range(len(LEARNERS))


@kernel
def start(s: State) -> None:
    """Forget all but θ and its prior."""
    if s.learner == ADAM:
        adam.start(s)
    elif s.learner == KALMAN:
        kalman.start(s)
    elif s.learner == RLS:
        rls.start(s)
    elif s.learner == GRADIENT:
        gradient.start(s)


@inline
def predicts(s: State) -> bool:
    """Whether the learner leaves θ behind, and so has to `predict` in the model's place."""
    return s.learner == RLS and rls.defers(s)


@inline
def predict(s: State) -> None:
    s.prediction[0] = rls.predict(s, s.D[0])


@inline
def catch_up(s: State) -> None:
    """Call this before θ is read anywhere but in a sample's own steps."""
    if s.rls.deferred:
        rls.catch_up(s)


@inline
def prediction_variance(s: State, j: int, psi: Vector) -> float:
    """The variance that doubt about θ adds to a prediction. `absorb` may rely on this call coming first."""
    if s.learner == KALMAN:
        return kalman.prediction_variance(s, psi)
    if s.learner == RLS:
        return rls.prediction_variance(s, j, psi)
    return 0.0


@inline
def absorb(
    s: State, j: int, psi: Vector, measured: float, predicted: float, variance: float, from_theta: float
) -> None:
    """Learn from output j."""
    if s.learner == ADAM:
        adam.absorb(s, j, psi, measured - predicted, variance)
    elif s.learner == KALMAN:
        kalman.absorb(s, j, measured - predicted, variance, from_theta)
    elif s.learner == RLS:
        rls.absorb(s, j, psi, measured, predicted, variance, from_theta)
    elif s.learner == GRADIENT:
        gradient.absorb(s, j, psi, measured - predicted, variance)


@inline
def finish(s: State) -> None:
    """End a sample from which something was absorbed."""
    if s.learner == ADAM and s.outputs > 1:
        adam.finish(s)
    elif s.learner == KALMAN and s.kalman.drifts:
        kalman.finish(s)
    elif s.learner == GRADIENT:
        gradient.finish(s)
    if s.learner == KALMAN and s.kalman.fading > 0.0:
        kalman.fade(s)
    if s.projection.active:
        project_step(s)


@kernel
def accept_theta(s: State) -> None:
    """θ was set from outside."""
    if s.learner == RLS:
        rls.accept_theta(s)
    elif s.learner == GRADIENT:
        gradient.accept_theta(s)


@kernel
def reopen(s: State) -> None:
    """The plant has changed."""
    if s.learner == ADAM:
        adam.start(s)
    elif s.learner == KALMAN:
        kalman.widen(s, 0.1 if s.black_box else 0.5)
    elif s.learner == RLS:
        rls.reopen(s)
    elif s.learner == GRADIENT:
        gradient.start(s)


@kernel
def widen(s: State, i: int, variance: float) -> None:
    """Add to Pᵢᵢ."""
    if s.learner == KALMAN:
        kalman.widen_one(s, i, variance)
    elif s.learner == RLS:
        rls.widen(s, i, variance)


@kernel
def tidy(s: State) -> bool:
    """Once a window, and after a guard. False if the learner's own numbers have gone bad."""
    if s.learner == ADAM:
        return adam.tidy(s)
    if s.learner == KALMAN:
        return kalman.tidy(s)
    return True


@kernel
def variance(s: State, i: int) -> float:
    """Pᵢᵢ, which `covariance_scale` turns into θᵢ's variance. NaN for a learner without a covariance."""
    if s.learner == KALMAN:
        return s.kalman.covariance[i, i]
    if s.learner == RLS:
        return rls.variance(s, i)
    return math.nan


@kernel
def covariance_scale(s: State, i: int) -> float:
    return rls.level(s, i) if s.learner == RLS else 1.0


@kernel
def covariance_column(s: State, i: int, column: Vector) -> bool:
    """Column i of P, if the learner knows it."""
    if s.learner == KALMAN:
        for j in range(s.parameters):
            column[j] = kalman.entry_of(s.kalman, i, j)
        return column[i] > 0.0
    if s.learner == RLS:
        return rls.covariance_column(s, i, column)
    return False
