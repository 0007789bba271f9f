"""Keeps a chain model in the set that the theory of Wigren, Zhang and Mattsson assumes (their M1): bounded and stable.

A learner without a covariance takes steps that never shrink, so θ jitters, and a slow pole can cross the unit circle.
After each step, θ is moved by the least amount that brings the chain's gains at the present point into

    order 1    −2 < k₁ < 0            order 2    −2 < k₂ < 0,   −4 − 2 k₂ < k₁ < 0            kᵢ = Tⁿ⁻ⁱ⁺¹ ∂f/∂xᵢ

That is Jury's test for the linearised model. In a longer chain each kᵢ is kept negative, which stability needs but does
not follow from. Then θ is clipped to a box.
"""

from thetahat.kernels import models
from thetahat.kernels.models.base import Model
from thetahat.kernels.models.chain import ChainModel, gradient_row
from thetahat.kernels.native import add_scaled, copy, kernel, lanes
from thetahat.kernels.native.lanes import where_less
from thetahat.kernels.state import State

# The box reaches this many of a parameter's own sizes from its initial value.
_REACH = 30.0
_INSIDE = 0.95
_NUDGE = 1e-5  # of a scaled state


def configure_projection(s: State, model: Model, stable: bool) -> None:
    if isinstance(model, ChainModel) and not (model.linear or model.spec.literal):
        s.projection.active, s.projection.centre = True, s.theta
        # Among coupled chains, one may well be stable only through the others.
        s.projection.length = model.length * (stable and model.count == 1)


@kernel
def _limit_slope(s: State, i: int, lowest: float) -> None:
    """Bring ∂f/∂xᵢ between `lowest` and 0, along its gradient by θ. That is the difference of ∂f/∂θ across xᵢ."""
    normal, gradient, x = s.projection.normal, gradient_row(s, 0), s.x[i]
    s.x[i] = x + _NUDGE
    models.evaluate_f(s, s.period)
    copy(normal, gradient, s.groups)
    s.x[i] = x
    models.evaluate_f(s, s.period)
    slope, square = s.drive.slope[0, i], 0.0
    for k in range(s.parameters):
        along = (normal[k] - gradient[k]) * s.unit[k] / (_NUDGE * s.drive.factor[0])
        normal[k], square = along * s.unit[k], square + along * along
    if 1e-12 < square < 1e100:
        add_scaled(s.theta, (min(max(slope, lowest), 0.0) - slope) / square, normal, s.groups)


@kernel
def project_step(s: State) -> None:
    projection, chain, reach, above = s.projection, s.chain, 1.0, 0.0
    for i in range(projection.length - 1 if s.advanced else -1, -1, -1):
        reach *= chain.coupling[i]
        lowest = _INSIDE * (-2.0 * (projection.length - i + above) if projection.length <= 2 else -1e30)
        if not lowest <= reach * s.drive.slope[0, i] <= 0.0:
            _limit_slope(s, i, lowest / reach)
        above = min(max(reach * s.drive.slope[0, i], lowest), 0.0)
    theta, centre, unit, prior = lanes(s.theta), lanes(projection.centre), lanes(s.unit), lanes(s.prior_std)
    for g in range(s.groups):
        span = _REACH * where_less(unit[g], prior[g], prior[g], unit[g])
        low, high = centre[g] - span, centre[g] + span
        theta[g] = where_less(theta[g], low, low, where_less(high, theta[g], high, theta[g]))
