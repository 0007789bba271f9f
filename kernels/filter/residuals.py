"""Carries the last two residuals into the next prediction.

A filter whose gain is fixed, so that it learns what matters to a free run, leaves residuals that are far from white.
An autoregression on them, fitted on line, wins the one-step accuracy back without touching θ or the state.
"""

from thetahat.kernels.native import inline
from thetahat.kernels.state import State

_FADE = 1 - 1 / 512


@inline
def expect(s: State, j: int, residual: float) -> None:
    """Where a noise model has foretold it."""
    s.residuals.expected[j] = residual


@inline
def note_residual(s: State, j: int, residual: float) -> None:
    last, sums = s.residuals.last[j], s.residuals.sums[j]
    level, change = last[0], last[1]
    sums[0] = _FADE * sums[0] + level * level + 1e-140
    sums[1] = _FADE * sums[1] + level * change + 1e-150
    sums[2] = _FADE * sums[2] + change * change + 1e-140
    sums[3] = _FADE * sums[3] + level * residual + 1e-150
    sums[4] = _FADE * sums[4] + change * residual + 1e-150
    last[0], last[1] = residual, residual - level
    determinant = 1.001 * sums[0] * sums[2] - sums[1] * sums[1]
    of_level = min(max((sums[3] * sums[2] - sums[4] * sums[1]) / determinant, -1.0), 1.0)
    of_change = min(max((sums[4] * sums[0] - sums[3] * sums[1]) / determinant, -1.0), 1.0)
    expected = of_level * last[0] + of_change * last[1]
    s.residuals.expected[j] = expected if abs(expected) < 1e30 else 0.0


@inline
def expect_nothing(s: State, j: int) -> None:
    s.residuals.expected[j] = 0.0
