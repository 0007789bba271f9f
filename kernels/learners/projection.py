"""Keeps a chain model in the set that the theory of Wigren, Zhang and Mattsson assumes (their M1): bounded and stable.

A learner without a covariance takes steps that never shrink, so θ jitters, and a slow pole can cross the unit circle.
After each step θ is clipped to a box. Then the chain's gains at the present point, kᵢ = Tⁿ⁻ⁱ⁺¹ ∂f/∂xᵢ, are moved into

    order 1    −2 < k₁ < 0            order 2    −2 < k₂ < 0,   −4 − 2 k₂ < k₁ < 0

by f's terms that are linear in x, with its offset making up for them there. That is Jury's test, so the linearised model
is stable. In a longer chain each ∂f/∂xᵢ is kept negative, which stability needs but does not follow from.
"""

from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.models.base import Model
from thetahat.kernels.models.chain import ChainModel
from thetahat.kernels.native import Block, Indices, Vector, kernel, lanes, setting
from thetahat.kernels.native.lanes import where_less

if TYPE_CHECKING:
    from thetahat.kernels.state import State

# The box reaches this many of a parameter's own sizes from its initial value.
_REACH = 30.0
_INSIDE = 0.95


class Projection(Block):
    active: bool = setting()
    length: int = setting()  # of the chain that is kept stable, or 0
    raw: bool = setting()  # θ is in the user's units
    offset: int = setting()  # in θ
    linear: Indices = setting("states")  # in θ, of the term that is linear in each state
    centre: Vector = setting("d")


def configure_projection(s: "State", model: Model, stable: bool) -> None:
    projection = s.projection
    if not isinstance(model, ChainModel) or model.linear or model.spec.literal:
        return
    projection.active, projection.centre, projection.raw = True, s.theta, model.identifiable
    # Among coupled chains, one may well be stable only through the others.
    if stable and model.count == 1 and model.length:
        projection.offset, *projection.linear[:] = places = model.affine_places()
        projection.length = model.length * bool(np.all(s.free[places]))


@kernel
def project_step(s: "State") -> None:
    projection, chain = s.projection, s.chain
    reach, top = 1.0, 0.0
    for i in range(projection.length - 1 if s.advanced else -1, -1, -1):
        reach *= chain.coupling[i]
        gain, depth = reach * chain.slope[0, i], projection.length - 1 - i
        lowest = -2.0 if depth == 0 else -4.0 - 2.0 * top if projection.length == 2 else -(2.0**projection.length)
        top = min(max(gain, _INSIDE * lowest), 0.0)
        if top != gain:
            change = (top - gain) / reach * (s.polynomial.size[0] / s.polynomial.scale[i] if projection.raw else 1.0)
            s.theta[projection.linear[i]] += change
            s.theta[projection.offset] -= change * chain.z[i]
    theta, centre, unit, prior = lanes(s.theta), lanes(projection.centre), lanes(s.unit), lanes(s.prior_std)
    for g in range(s.groups):
        span = _REACH * where_less(unit[g], prior[g], prior[g], unit[g])
        low, high = centre[g] - span, centre[g] + span
        theta[g] = where_less(theta[g], low, low, where_less(high, theta[g], high, theta[g]))
