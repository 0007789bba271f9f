"""Recursive least squares in information form, by square-root-free Givens rotations (Gentleman, 1973).

The information matrix is Uᵀ D U, with U unit upper triangular, and θ solves U θ = z. A row (ψ, y) of weight w is
rotated in. This needs no prior, and keeps the digits that a covariance form loses. Where the model is not linear in θ,
the row is (ψ, ε + ψᵀθ): recursive Gauss-Newton. The kernels take a band of four rows of U at a time.

Forgetting is directional (SIFt-RLS, arXiv:2404.10844): a row (ψ, ψᵀθ) of weight −(1 − λ)/(ψᵀPψ) takes information only
from the direction that the sample renews. `literal` forgets in all directions, as the textbook does.

A plain regression predicts (U⁻ᵀψ)ᵀz, which is ψᵀθ. It then solves for θ only when something is about to read it.
"""

import math
from typing import Any, cast

import numpy as np

from thetahat.kernels.filter.noise import output_of, weighing_output
from thetahat.kernels.learners.base import Learner
from thetahat.kernels.native import (
    Vector,
    add_scaled,
    clear,
    dot,
    inline,
    kernel,
    lanes,
    rare,
)
from thetahat.kernels.native.blocks import copy_symmetric
from thetahat.kernels.native.lanes import LANES, broadcast, group_of, lane, total, totals, where_less
from thetahat.kernels.spec import RlsSpec
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import Rls

_LITERAL_COVARIANCE = 1e4
# What is left of a regressor after elimination is rounding if it is this small a part of its largest value, squared.
_ROUNDING = 1e-19


class RlsLearner(Learner):
    part = "rls"

    @property
    def needs_scales(self) -> bool:
        return False

    @property
    def estimates_drift(self) -> bool:
        spec = cast(RlsSpec, self.spec.learner)
        return spec.forgetting == 1 and spec.memory is None

    def configure(self, s: State) -> None:
        spec = cast(RlsSpec, self.spec.learner)
        covariance = spec.initial_covariance or (_LITERAL_COVARIANCE if self.spec.literal else math.inf)
        s.rls.forgetting, s.rls.memory, s.rls.prior_information = spec.forgetting, spec.memory or 0.0, 1 / covariance
        s.rls.may_defer = self.spec.model.kind == "regression" and s.outputs == 1 and not s.guards.constrained
        s.noise.warms_up &= spec.initial_covariance is None and bool(s.prior_std.any())

    def reopen(self, s: State, chosen: list[int]) -> None:
        information = _information(s)
        for i in chosen:
            _take_pivot(information, i)
            information[i, :] = information[:, i] = 0.0
            reference = s.noise.level[0] if s.linear or s.literal else 1.0
            information[i, i] = reference / s.prior_std[i] ** 2 if s.prior_std[i] else 0.0
        _factorise(s, information)

    def take_over(self, s: State, old: State, pairs: np.ndarray) -> None:
        information = np.zeros((s.parameters, s.parameters))
        copy_symmetric(_information(old), information, pairs)
        _factorise(s, information)

    def covariance(self, s: State) -> np.ndarray:
        inverse = np.linalg.inv(np.eye(s.parameters) + s.rls.upper[: s.parameters])
        known = s.rls.information > 0
        return (inverse[:, known] / s.rls.information[known]) @ inverse[:, known].T


def _information(s: State) -> np.ndarray:
    upper = np.eye(s.parameters) + s.rls.upper[: s.parameters]
    return upper.T @ (s.rls.information[:, None] * upper)


def _factorise(s: State, information: np.ndarray) -> None:
    rls, floor = s.rls, 1e-14 * np.diag(information)
    for i in range(s.parameters):
        rls.information[i] = information[i, i] * (information[i, i] > floor[i])
        rls.upper[i] = 0.0
        if rls.information[i]:
            rls.upper[i, i + 1 :] = _take_pivot(information, i)[i + 1 :]
    rls.solution[:] = (np.eye(s.parameters) + rls.upper[: s.parameters]) @ s.theta


def _take_pivot(information: np.ndarray, i: int) -> np.ndarray:
    """Marginalise parameter i out, and return its row over its pivot."""
    row = information[i] / (information[i, i] or 1.0)
    information -= np.outer(information[:, i], row)
    return row


@inline
def reference(s: State, j: int) -> float:
    """The variance of a row of weight 1. Where ψ depends on θ, the first guesses' large errors must weigh less."""
    return s.noise.level[j] if s.linear or s.literal else 1.0


@kernel
def _fade_sums(s: State, factor: float) -> None:
    for j in range(s.outputs):
        s.rls.residual[j] *= factor
        s.rls.freedom[j] *= factor


@kernel
def start(s: State) -> None:
    rls = s.rls
    for i in range(s.parameters):
        clear(rls.upper[i], s.groups)
        from_std = reference(s, output_of(s, i)) / s.prior_std[i] ** 2 if s.prior_std[i] > 0.0 else 0.0
        rls.information[i] = rls.prior_information if rls.prior_information > 0.0 else from_std
        rls.solution[i] = s.theta[i]
    _fade_sums(s, 0.0)


@inline
def _band(rls: Rls, band: int) -> tuple[Any, Any, Any, Any]:
    upper, i = rls.upper, LANES * band
    return lanes(upper[i]), lanes(upper[i + 1]), lanes(upper[i + 2]), lanes(upper[i + 3])


@inline
def _eliminate(s: State, psi: Vector) -> float:
    """Fill `rest` and `shares`, and return ψᵀPψ."""
    rls, leverage = s.rls, broadcast(0.0)
    left, rest = lanes(psi), lanes(rls.rest)
    for band in range(s.groups):
        row0, row1, row2, row3 = _band(rls, band)
        value, information = left[band], lanes(rls.information)[band]
        # One by one, since a value crosses the lanes of a group more slowly than it is multiplied.
        i, upper, first = LANES * band, rls.upper, lane(value, 0)
        if i + 1 < s.parameters:
            second = lane(value, 1) - first * upper[i, i + 1]
            third = lane(value, 2) - first * upper[i, i + 2] - second * upper[i + 1, i + 2]
            fourth = (
                lane(value, 3) - first * upper[i, i + 3] - second * upper[i + 1, i + 3] - third * upper[i + 2, i + 3]
            )
            value = group_of(first, second, third, fourth)
            for g in range(band + 1, s.groups):
                rest[g] = left[g] - first * row0[g] - second * row1[g] - third * row2[g] - fourth * row3[g]
        # A row without information is all zeros, so what is only rounding has had no effect above.
        square, rounding = value * value, where_less(0.0, information, 0.0, _ROUNDING * lanes(rls.peak)[band])
        rest[band], left = where_less(rounding, square, value, 0.0), rest
        share = lanes(rls.shares)[band] = where_less(rounding, square, square / information, 0.0)
        leverage += share
    return total(leverage)


@inline
def defers(s: State) -> bool:
    return s.rls.may_defer and s.live


@inline
def predict(s: State, psi: Vector) -> float:
    """For a sample's one ψ, where θ is deferred."""
    _take_in(s, psi)
    return dot(s.rls.rest, s.rls.solution, s.groups)


@inline
def prediction_variance(s: State, j: int, psi: Vector) -> float:
    """σ² ψᵀPψ: infinite in a direction that no sample has shown yet."""
    if not defers(s):
        _take_in(s, psi)
    return s.rls.leverage * reference(s, j)


@inline
def _take_in(s: State, psi: Vector) -> None:
    peak, regressor = lanes(s.rls.peak), lanes(psi)
    for g in range(s.groups):
        square = regressor[g] * regressor[g]
        peak[g] = where_less(peak[g], square, square, peak[g]) + 0.0  # or LLVM makes it a masked store, which is slow
    s.rls.leverage = _eliminate(s, psi)


@inline
def _rotate_in(s: State, psi: Vector, target: float, spread: float) -> float:
    """Add the row that `_eliminate` has seen last, with a weight of 1/spread.

    Returns its part of the sum of squares, or −1 if it adds rank.
    """
    rls = s.rls
    left, row, solution = lanes(psi), lanes(rls.row), lanes(rls.solution)
    keeps, takes = lanes(rls.keeps), lanes(rls.takes)
    past0, past1, past2 = group_of(0.0, 1.0, 1.0, 1.0), group_of(0.0, 0.0, 1.0, 1.0), group_of(0.0, 0.0, 0.0, 1.0)
    for band in range(s.groups):
        value, share, before = lanes(rls.rest)[band], lanes(rls.shares)[band], lanes(rls.information)[band]
        # The spread grows by a sum that does not wait for the rotations. From where it is infinite, nothing changes.
        first, second = spread + lane(share, 0), spread + (lane(share, 0) + lane(share, 1))
        spreads, square = group_of(spread, first, second, second + lane(share, 2)), value * value
        spread = second + (lane(share, 2) + lane(share, 3))
        # Three divisions that do not wait for each other. Where nothing changes, they may be 0/0 or ∞/∞.
        known = spreads * before
        keep, take = known / (known + square), value / (known + square)
        keeps[band], takes[band] = where_less(-1.0, keep, keep, 1.0), where_less(-1.0, keep, take, 0.0)
        lanes(rls.information)[band] = before + square / spreads

    for band in range(s.groups):
        value, keep, take = lanes(rls.rest)[band], keeps[band], takes[band]
        parts = value * solution[band]
        targets = target - lane(parts, 0) * past0 - lane(parts, 1) * past1 - lane(parts, 2) * past2
        solution[band], target = keep * solution[band] + take * targets, lane(targets - parts, 3)

        if LANES * band + 1 == s.parameters:
            break
        row0, row1, row2, row3 = _band(rls, band)
        incoming = _rotate(row0, band, left[band], value, keep, take, 0, past0)
        incoming = _rotate(row1, band, incoming, value, keep, take, 1, past1)
        _rotate(row2, band, incoming, value, keep, take, 2, past2)
        for g in range(band + 1, s.groups):
            incoming = _rotate(row0, g, left[g], value, keep, take, 0, 1.0)
            incoming = _rotate(row1, g, incoming, value, keep, take, 1, 1.0)
            incoming = _rotate(row2, g, incoming, value, keep, take, 2, 1.0)
            row[g] = _rotate(row3, g, incoming, value, keep, take, 3, 1.0)
        left = row
    return target * target / spread if spread < math.inf else -1.0


@inline
def _rotate(upper: Any, g: int, incoming: Any, value: Any, keep: Any, take: Any, k: int, mask: Any) -> Any:
    """Group g of a band's row k. Returns what is left of the incoming row there."""
    old = upper[g]
    upper[g] = lane(keep, k) * old + lane(take, k) * mask * incoming
    return incoming - lane(value, k) * old


@inline
def _substitute(s: State, target: Vector, source: Vector) -> None:
    """target = U⁻¹ source"""
    upper, known = s.rls.upper, lanes(target)
    for band in range(s.groups - 1, -1, -1):
        value, i = lanes(source)[band], LANES * band
        if band + 1 < s.groups:
            row0, row1, row2, row3 = _band(s.rls, band)
            sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
            # The newest values come last, so that the other products need not wait for them.
            for g in range(s.groups - 1, band, -1):
                sum0, sum1 = sum0 + row0[g] * known[g], sum1 + row1[g] * known[g]
                sum2, sum3 = sum2 + row2[g] * known[g], sum3 + row3[g] * known[g]
            value -= totals(sum0, sum1, sum2, sum3)
        fourth = lane(value, 3)
        third = lane(value, 2) - upper[i + 2, i + 3] * fourth
        second = lane(value, 1) - upper[i + 1, i + 3] * fourth - upper[i + 1, i + 2] * third
        first = lane(value, 0) - upper[i, i + 3] * fourth - upper[i, i + 2] * third - upper[i, i + 1] * second
        known[band] = group_of(first, second, third, fourth)


@kernel
def _forget(s: State, j: int, psi: Vector, fitted: float, leverage: float) -> None:
    rls = s.rls
    forgetting = math.exp(-s.clock.step / rls.memory) if rls.memory > 0.0 else rls.forgetting
    forgetting = max(forgetting, 1e-3)
    if j == 0:
        _fade_sums(s, forgetting)
    if s.literal:
        for i in range(s.parameters if j == 0 else 0):
            rls.information[i] *= forgetting
        _eliminate(s, psi)
    elif 0.0 < leverage < math.inf and forgetting < 1.0:
        _rotate_in(s, psi, fitted, -leverage / (1.0 - forgetting))
        _eliminate(s, psi)


@inline
def absorb(
    s: State, j: int, psi: Vector, measured: float, predicted: float, variance: float, from_theta: float
) -> None:
    rls, fitted = s.rls, predicted if defers(s) else dot(psi, s.theta, s.groups)
    if rls.forgetting < 1.0 or rls.memory > 0.0:
        _forget(s, j, psi, fitted, from_theta / reference(s, j))
    target, spread = measured, 1.0
    if not defers(s):
        # For a linear model the bracket is exactly zero.
        target += fitted - predicted
        spread = (variance if s.linear or s.literal else variance + from_theta) / reference(s, j)
    square = _rotate_in(s, psi, target, spread)
    if 0.0 <= square < 1e250:
        rls.residual[weighing_output(s, j)] += square
        rls.freedom[weighing_output(s, j)] += 1.0
    if defers(s):
        rls.deferred = True
    else:
        _substitute(s, s.theta, rls.solution)


@rare
def catch_up(s: State) -> None:
    _substitute(s, s.theta, s.rls.solution)
    s.rls.deferred = False


@kernel
def accept_theta(s: State) -> None:
    for i in range(s.parameters):
        s.rls.solution[i] = s.theta[i] + dot(s.rls.upper[i], s.theta, s.groups)


@kernel
def level(s: State, i: int) -> float:
    """σ², from the sum of squares."""
    j = output_of(s, i)
    return s.rls.residual[j] / s.rls.freedom[j] if s.rls.freedom[j] >= 1.0 else math.inf


@kernel
def variance(s: State, i: int) -> float:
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
def covariance_column(s: State, i: int, column: Vector) -> bool:
    rls = s.rls
    known = 0.0 < variance(s, i) < math.inf
    for j in range(s.parameters):
        rls.rest[j] = rls.rest[j] / rls.information[j] if rls.information[j] > 0.0 else 0.0
    _substitute(s, column, rls.rest)
    return known


@kernel
def widen(s: State, i: int, added: float) -> None:
    """P + q eᵢeᵢᵀ is a row Λeᵢ of weight −1/(1/q + Λᵢᵢ), with Λ the information matrix."""
    rls = s.rls
    clear(s.column, s.groups)
    for k in range(i + 1):
        share = rls.information[k] * (1.0 if k == i else rls.upper[k, i])
        add_scaled(s.column, share, rls.upper[k], s.groups)
        s.column[k] += share
    _eliminate(s, s.column)
    # Short of the whole, which rounding could take below zero.
    spread = -(1.0 / added + (1.0 + 1e-9) * s.column[i])
    _rotate_in(s, s.column, dot(s.column, s.theta, s.groups), spread)


@kernel
def reopen(s: State) -> None:
    """Keep what is known, but let it weigh as a hundredth of a sample."""
    rls = s.rls
    if not s.linear:
        start(s)
    for i in range(s.parameters if s.linear else 0):
        rls.information[i] *= 0.01 / (rls.freedom[output_of(s, i)] + 1.0)
    _fade_sums(s, 0.0)
