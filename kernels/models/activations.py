"""Smooth activations with their slopes, four units at a time."""

import math
from typing import Any

from thetahat.kernels.native import LANES, Vector, inline, kernel, lanes
from thetahat.kernels.native.lanes import low_bits_as_exponent, where_less

ACTIVATIONS = ("tanh", "sigmoid", "softplus", "silu")
TANH, SIGMOID, SOFTPLUS, SILU = range(len(ACTIVATIONS))

# Adding this rounds to a whole number k, and leaves k's biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1023
_LN2_HIGH = float.fromhex("0x1.62e42p-1")
_LN2_LOW = 4.7493250390316726e-07
_C = tuple(1 / math.factorial(k) for k in range(14))


@inline
def _reduce(x: Any) -> tuple[Any, Any]:
    """r and 2ᵏ, with exp(2x) = 2ᵏ exp(r) and r small."""
    y = where_less(x, -20.0, -20.0, x)
    y = where_less(20.0, y, 20.0, y)
    shifted = y * (2 / math.log(2.0)) + _ROUNDER
    k = shifted - _ROUNDER
    return ((y + y) - k * _LN2_HIGH) - k * _LN2_LOW, low_bits_as_exponent(shifted)


@inline
def _less_one(r: Any, power: Any) -> Any:
    """2ᵏ exp(r) − 1"""
    r2 = r * r
    r4 = r2 * r2
    low = (_C[2] + _C[3] * r) + r2 * (_C[4] + _C[5] * r)
    middle = (_C[6] + _C[7] * r) + r2 * (_C[8] + _C[9] * r)
    high = (_C[10] + _C[11] * r) + r2 * (_C[12] + _C[13] * r)
    return power * (r + r2 * (low + r4 * (middle + r4 * high))) + (power - 1.0)


@inline
def tanh(x: Any) -> Any:
    """t/(t + 2) with t = exp(2x) − 1. Equal to libm's to rounding, with no branch."""
    r, power = _reduce(x)
    t = _less_one(r, power)
    return t / (t + 2.0)


@kernel
def _activate_logistic(kind: int, values: Vector, slopes: Vector, mask: Vector, groups: int) -> None:
    value, slope, used = lanes(values), lanes(slopes), lanes(mask)
    for g in range(groups):
        x = value[g]
        logistic = 0.5 + 0.5 * tanh(0.5 * x)
        if kind == SIGMOID:
            value[g], slope[g] = logistic, logistic * (1.0 - logistic)
        elif kind == SILU:
            value[g], slope[g] = x * logistic, logistic * (1.0 + x * (1.0 - logistic))
        else:
            slope[g] = logistic
            for i in range(LANES * g, LANES * (g + 1)):
                values[i] = max(values[i], 0.0) + math.log1p(math.exp(-abs(values[i])))
        value[g] *= used[g]
        slope[g] *= used[g]


@inline
def activate(kind: int, values: Vector, slopes: Vector, mask: Vector, groups: int) -> None:
    """In place. The mask is 0 where a group has no unit."""
    if kind != TANH:
        _activate_logistic(kind, values, slopes, mask, groups)
        return
    value, slope, used = lanes(values), lanes(slopes), lanes(mask)
    # tanh in three short loops, whose rounds the processor can overlap.
    for g in range(groups):
        value[g], slope[g] = _reduce(value[g])
    for g in range(groups):
        value[g] = _less_one(value[g], slope[g])
    for g in range(groups):
        a = value[g] = value[g] * used[g] / (value[g] + 2.0)
        slope[g] = used[g] - a * a
