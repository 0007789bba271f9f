"""Recursive least squares in information form, by square-root-free Givens rotations (Gentleman, 1973).

The information matrix is Uᵀ D U, with U unit upper triangular, and θ solves U θ = z. A row (ψ, y) of weight w is
rotated in. This needs no prior, and keeps the digits that a covariance form loses. Where the model is not linear in θ,
the row is (ψ, ε + ψᵀθ): recursive Gauss-Newton.

Forgetting is directional (SIFt-RLS, arXiv:2404.10844): a row (ψ, ψᵀθ) of weight −(1 − λ)/(ψᵀPψ) takes information only
from the direction that the sample renews. `literal` forgets in all directions, as the textbook does.
"""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.kernels.learners.base import Learner
from thetahat.kernels.native import (
    Block,
    Matrix,
    Vector,
    add_scaled,
    clear,
    copy,
    dot,
    inline,
    kernel,
    lanes,
    scratch,
    setting,
    stored,
)
from thetahat.kernels.native.lanes import where_less
from thetahat.kernels.noise import output_of, weighing_output
from thetahat.kernels.spec import RlsSpec

if TYPE_CHECKING:
    from thetahat.kernels.state import State

_LITERAL_COVARIANCE = 1e4
# What is left of a regressor after elimination is rounding if it is this small a part of its largest value, squared.
_ROUNDING = 1e-19


class Rls(Block):
    forgetting: float = setting()
    memory: float = setting()
    prior_information: float = setting()
    tail_masks: Matrix = setting(4, 4)  # row k has ones from its k-th place on
    upper: Matrix = stored("d", "d")  # U without its diagonal
    information: Vector = stored("d")  # D
    solution: Vector = stored("d")  # z
    peak: Vector = stored("d")  # each regressor's largest square
    residual: Vector = stored("outputs")  # the weighted sum of squares
    freedom: Vector = stored("outputs")  # and its degrees of freedom
    rest: Vector = scratch("d")  # U⁻ᵀψ
    row: Vector = scratch("d")


class RlsLearner(Learner):
    part = "rls"

    @property
    def needs_scales(self) -> bool:
        return False

    def configure(self, s: "State") -> None:
        spec = cast(RlsSpec, self.spec.learner)
        covariance = spec.initial_covariance or (_LITERAL_COVARIANCE if self.spec.literal else math.inf)
        s.rls.forgetting, s.rls.memory, s.rls.prior_information = spec.forgetting, spec.memory or 0.0, 1 / covariance
        s.rls.tail_masks[:] = np.triu(np.ones((4, 4)))
        s.noise.warms_up &= spec.initial_covariance is None and bool(s.prior_std.any())

    def reopen(self, s: "State", chosen: list[int]) -> None:
        rls, identity = s.rls, np.eye(s.parameters)
        upper = identity + rls.upper
        information = upper.T @ (rls.information[:, None] * upper)
        for i in chosen:
            _take_pivot(information, i)
            information[i, :] = information[:, i] = 0.0
            reference = s.noise.level[0] if s.linear or s.literal else 1.0
            information[i, i] = reference / s.prior_std[i] ** 2 if s.prior_std[i] else 0.0
        floor = 1e-14 * np.diag(information)
        for i in range(s.parameters):
            rls.information[i] = information[i, i] * (information[i, i] > floor[i])
            rls.upper[i] = 0.0
            if rls.information[i]:
                rls.upper[i, i + 1 :] = _take_pivot(information, i)[i + 1 :]
        rls.solution[:] = (identity + rls.upper) @ s.theta

    def covariance(self, s: "State") -> np.ndarray:
        inverse = np.linalg.inv(np.eye(s.parameters) + s.rls.upper)
        known = s.rls.information > 0
        return (inverse[:, known] / s.rls.information[known]) @ inverse[:, known].T


def _take_pivot(information: np.ndarray, i: int) -> np.ndarray:
    """Marginalise parameter i out, and return its row over its pivot."""
    row = information[i] / (information[i, i] or 1.0)
    information -= np.outer(information[:, i], row)
    return row


@inline
def reference(s: "State", j: int) -> float:
    """The variance of a row of weight 1. Where ψ depends on θ, the first guesses' large errors must weigh less."""
    return s.noise.level[j] if s.linear or s.literal else 1.0


@kernel
def _fade_sums(s: "State", factor: float) -> None:
    for j in range(s.outputs):
        s.rls.residual[j] *= factor
        s.rls.freedom[j] *= factor


@kernel
def start(s: "State") -> None:
    rls = s.rls
    for i in range(s.parameters):
        clear(rls.upper[i], s.groups)
        from_std = reference(s, output_of(s, i)) / s.prior_std[i] ** 2 if s.prior_std[i] > 0.0 else 0.0
        rls.information[i] = rls.prior_information if rls.prior_information > 0.0 else from_std
        rls.solution[i] = s.theta[i]
    _fade_sums(s, 0.0)


@inline
def _is_rounding(rls: Rls, i: int, value: float) -> bool:
    return rls.information[i] == 0.0 and value * value <= _ROUNDING * rls.peak[i]


@inline
def _eliminate(s: "State", row: Vector) -> float:
    """Turn ψ into U⁻ᵀψ, and return ψᵀPψ."""
    rls, groups, leverage = s.rls, s.groups, 0.0
    rest = lanes(row)
    for i in range(s.parameters):
        value = row[i]
        if _is_rounding(rls, i, value):
            row[i] = 0.0
            continue
        leverage += value * value / rls.information[i]
        upper = lanes(rls.upper[i])
        for g in range((i + 1) >> 2, groups):
            rest[g] -= value * upper[g]
    return leverage


@inline
def doubt(s: "State", j: int, psi: Vector) -> float:
    """σ² ψᵀPψ: infinite in a direction that no sample has shown yet."""
    rls = s.rls
    peak, regressor = lanes(rls.peak), lanes(psi)
    for g in range(s.groups):
        square = regressor[g] * regressor[g]
        peak[g] = where_less(peak[g], square, square, peak[g])
    copy(rls.rest, psi, s.groups)
    return _eliminate(s, rls.rest) * reference(s, j)


@kernel
def _rotate_in(s: "State", psi: Vector, target: float, weight: float) -> float:
    """Add the row, whose U⁻ᵀψ is in `rest`, and return its part of the sum of squares, or −1 if it adds rank."""
    rls, groups = s.rls, s.groups
    copy(rls.row, psi, groups)
    # 1/w grows by a sum that does not wait for the rotations.
    row, spread = lanes(rls.row), 1.0 / weight
    for i in range(s.parameters):
        value, before = rls.rest[i], rls.information[i]
        after_it = lanes(rls.tail_masks[(i + 1) & 3])[0]
        if value == 0.0:
            continue
        weighted = value / spread
        rls.information[i] = before + weighted * value
        inverse = 1.0 / rls.information[i]
        keep, take, upper = before * inverse, weighted * inverse, lanes(rls.upper[i])
        for g in range((i + 1) >> 2, groups):
            old, incoming = upper[g], row[g]
            row[g] = incoming - value * old
            upper[g] = (keep * old + take * incoming) * after_it
            after_it = lanes(rls.tail_masks[0])[0]
        rls.solution[i], target = keep * rls.solution[i] + take * target, target - value * rls.solution[i]
        if before == 0.0:
            return -1.0
        spread += value * value / before
    return target * target / spread


@inline
def _substitute(s: "State", target: Vector, source: Vector) -> None:
    """target = U⁻¹ source"""
    for i in range(s.parameters - 1, -1, -1):
        upper, value = s.rls.upper[i], source[i]
        if s.parameters - i > 16:
            first = (i + 4) & ~3
            value -= dot(upper[first:], target[first:], s.groups - (first >> 2))
        else:
            first = s.parameters
        # The newest value comes last, so that the other products need not wait for it.
        for j in range(first - 1, i, -1):
            value -= upper[j] * target[j]
        target[i] = value


@kernel
def _forget(s: "State", j: int, psi: Vector, fitted: float, leverage: float) -> None:
    rls = s.rls
    forgetting = math.exp(-s.clock.step / rls.memory) if rls.memory > 0.0 else rls.forgetting
    forgetting = max(forgetting, 1e-3)
    if j == 0:
        _fade_sums(s, forgetting)
    if s.literal:
        for i in range(s.parameters if j == 0 else 0):
            rls.information[i] *= forgetting
    elif 0.0 < leverage < math.inf:
        _rotate_in(s, psi, fitted, -(1.0 - forgetting) / leverage)
        copy(rls.rest, psi, s.groups)
        _eliminate(s, rls.rest)


@inline
def absorb(s: "State", j: int, psi: Vector, measured: float, predicted: float, variance: float, doubt: float) -> None:
    rls, fitted = s.rls, dot(psi, s.theta, s.groups)
    if rls.forgetting < 1.0 or rls.memory > 0.0:
        _forget(s, j, psi, fitted, doubt / reference(s, j))
    weight = reference(s, j) / (variance if s.linear or s.literal else variance + doubt)
    # For a linear model the bracket is exactly zero.
    square = _rotate_in(s, psi, measured + (fitted - predicted), weight)
    if square >= 0.0:
        rls.residual[weighing_output(s, j)] += square
        rls.freedom[weighing_output(s, j)] += 1.0
    _substitute(s, s.theta, rls.solution)


@kernel
def accept_theta(s: "State") -> None:
    for i in range(s.parameters):
        s.rls.solution[i] = s.theta[i] + dot(s.rls.upper[i], s.theta, s.groups)


@kernel
def level(s: "State", i: int) -> float:
    """σ², from the sum of squares."""
    j = output_of(s, i)
    return s.rls.residual[j] / s.rls.freedom[j] if s.rls.freedom[j] >= 1.0 else math.inf


@kernel
def variance(s: "State", i: int) -> float:
    """Pᵢᵢ, leaving U⁻ᵀeᵢ in `rest`."""
    rls = s.rls
    clear(rls.rest, s.groups)
    # At the regressor's own size, so that the test for rounding applies.
    size = math.sqrt(rls.peak[i]) if rls.peak[i] > 0.0 else 1.0
    rls.rest[i] = size
    result = _eliminate(s, rls.rest) / (size * size)
    for j in range(s.parameters):
        rls.rest[j] /= size
    return result


@kernel
def covariance_column(s: "State", i: int, column: Vector) -> bool:
    rls = s.rls
    known = 0.0 < variance(s, i) < math.inf
    for j in range(s.parameters):
        rls.rest[j] = rls.rest[j] / rls.information[j] if rls.information[j] > 0.0 else 0.0
    _substitute(s, column, rls.rest)
    return known


@kernel
def widen(s: "State", i: int, added: float) -> None:
    """P + q eᵢeᵢᵀ is a row Λeᵢ of weight −1/(1/q + Λᵢᵢ), with Λ the information matrix."""
    rls = s.rls
    clear(s.column, s.groups)
    for k in range(i + 1):
        share = rls.information[k] * (1.0 if k == i else rls.upper[k, i])
        add_scaled(s.column, share, rls.upper[k], s.groups)
        s.column[k] += share
    copy(rls.rest, s.column, s.groups)
    _eliminate(s, rls.rest)
    # Short of the whole, which rounding could take below zero.
    weight = -1.0 / (1.0 / added + (1.0 + 1e-9) * s.column[i])
    _rotate_in(s, s.column, dot(s.column, s.theta, s.groups), weight)


@kernel
def reopen(s: "State") -> None:
    """Keep what is known, but let it weigh as a hundredth of a sample."""
    rls = s.rls
    if not s.linear:
        start(s)
    for i in range(s.parameters if s.linear else 0):
        rls.information[i] *= 0.01 / (rls.freedom[output_of(s, i)] + 1.0)
    _fade_sums(s, 0.0)
