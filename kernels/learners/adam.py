"""Adam, as in equation 11 of Wigren, Zhang and Mattsson.

    g = −ψ ε        m ← β₁ m + (1 − β₁) g        v ← β₂ v + (1 − β₂) g²        θ ← θ − α m̂ / (√v̂ + ϵ)

m̂ and v̂ are m and v divided by 1 − β₁ᵏ and 1 − β₂ᵏ, with k from 1. With β₁ = β₂ = ϵ = 0 the step is α sign(ε) sign(ψ),
and 0/0 is 0. Outside `literal`, θ and y are measured in their own scales.
"""

import math
from typing import Any, cast

from thetahat.kernels.filter.noise import usual_variance
from thetahat.kernels.learners.base import Learner
from thetahat.kernels.learners.projection import configure_projection
from thetahat.kernels.learners.symmetry import MEMORY, average_gradient
from thetahat.kernels.native import Vector, add_scaled, clear, inline, kernel, lanes
from thetahat.kernels.native.lanes import broadcast, rough_inverse_root, square_root, total, where_less
from thetahat.kernels.native.vectors import flush_tiny
from thetahat.kernels.spec import AdamSpec
from thetahat.kernels.state import State


class AdamLearner(Learner):
    part = "adam"
    most_parameters = 100_000
    has_covariance = False

    @property
    def diagnostic_parts(self) -> set[str]:
        spec = cast(AdamSpec, self.spec.learner)
        return {"symmetry"} if spec.beta1 == spec.beta2 == 0 else set()

    def configure(self, s: State) -> None:
        spec, adam = cast(AdamSpec, self.spec.learner), s.adam
        adam.alpha, adam.beta1, adam.beta2, adam.epsilon = spec.alpha, spec.beta1, spec.beta2, spec.epsilon
        adam.decay = 1.0 / spec.decay if spec.decay else 0.0
        configure_projection(s, self.model, spec.keep_stable)
        s.symmetry.active, s.symmetry.memory = s.symmetry.mean.size > 0, MEMORY


@kernel
def start(s: State) -> None:
    adam = s.adam
    adam.steps, adam.beta1_power, adam.beta2_power = 0, 1.0, 1.0
    clear(adam.mean, s.groups)
    clear(adam.square, s.groups)
    clear(adam.gradient, s.groups)


@inline
def absorb(s: State, j: int, psi: Vector, error: float, variance: float) -> None:
    weight = 1.0 if s.literal else usual_variance(s, j) / (variance * s.output_scale[j] ** 2)
    if s.outputs == 1:
        _step(s, -error * weight, psi)
    else:
        add_scaled(s.adam.gradient, -error * weight, psi, s.groups)


@kernel
def finish(s: State) -> None:
    _step(s, 1.0, s.adam.gradient)
    clear(s.adam.gradient, s.groups)


@inline
def _step(s: State, factor: float, direction: Vector) -> None:
    """One step, with g = factor · direction."""
    adam = s.adam
    if s.symmetry.active:
        average_gradient(s, factor, direction)
    beta1, beta2 = adam.beta1, adam.beta2
    adam.beta1_power *= beta1 * (adam.beta1_power > 1e-30)
    adam.beta2_power *= beta2 * (adam.beta2_power > 1e-30)
    # Both corrections are moved out of the loop: m̂/(√v̂ + ϵ) = (r/(1 − β₁ᵏ)) · m/(√v + r ϵ), with r = √(1 − β₂ᵏ).
    root = math.sqrt(1.0 - adam.beta2_power) if adam.beta2_power > 1e-30 else 1.0
    gain = adam.alpha * root / ((1.0 - adam.beta1_power) * (1.0 + adam.decay * adam.steps))
    # The added part makes 0/0 zero.
    epsilon = adam.epsilon * root + 1e-130
    adam.steps += 1
    # The same code twice, so that LLVM drops the units where all are 1.
    if s.literal and s.black_box:
        _move(s, factor, direction, gain, epsilon, False)
    else:
        _move(s, factor, direction, gain, epsilon, True)


@inline
def _inverse_root(x: Any) -> Any:
    """1/√x to five digits, without the divider: with e = 1 − x y², it is y (1 − e)^−½ for any y."""
    y = rough_inverse_root(x)
    e = 1.0 - (x * y) * y
    return (y + (0.5 * y) * e) + (y * (e * e)) * (0.375 + e * 0.3125)


@inline
def _root(x: Any, inverse_root: Any) -> Any:
    """√x to rounding, by the same series."""
    root = x * inverse_root
    e = 1.0 - root * inverse_root
    return root + (root * e) * (0.5 + e * 0.375)


@inline
def _move(s: State, factor: float, direction: Vector, gain: float, epsilon: float, with_units: bool) -> None:
    beta1, beta2, unit, roots = s.adam.beta1, s.adam.beta2, lanes(s.unit), lanes(s.adam.roots)
    along, mean, square, theta = lanes(direction), lanes(s.adam.mean), lanes(s.adam.square), lanes(s.theta)
    of_slope, of_square = (1.0 - beta1) * factor, (1.0 - beta2) * factor * factor
    # The divider sets the pace, so two groups share a division, and one of them takes its root another way.
    # Two short loops, whose rounds the processor can overlap. After an odd count comes a spare group of zeros.
    for g in range(0, s.groups, 2):
        h = g + 1
        unit_g, unit_h = (unit[g], unit[h]) if with_units else (broadcast(1.0), broadcast(1.0))
        slope_g, slope_h = along[g] * unit_g, along[h] * unit_h
        mean[g] = beta1 * mean[g] + of_slope * slope_g
        mean[h] = beta1 * mean[h] + of_slope * slope_h
        v_g = square[g] = beta2 * square[g] + of_square * slope_g * slope_g
        v_h = square[h] = beta2 * square[h] + of_square * slope_h * slope_h
        roots[g], roots[h] = square_root(v_g), _inverse_root(v_h)
    for g in range(0, s.groups, 2):
        h = g + 1
        unit_g, unit_h = (unit[g], unit[h]) if with_units else (broadcast(1.0), broadcast(1.0))
        size_g, size_h = roots[g] + epsilon, _root(square[h], roots[h]) + epsilon
        shared = gain / (size_g * size_h)
        theta[g] -= (unit_g * mean[g] * size_h) * shared
        theta[h] -= (unit_h * mean[h] * size_g) * shared


@kernel
def tidy(s: State) -> bool:
    flush_tiny(s.adam.mean, s.groups)
    square, size = lanes(s.adam.square), broadcast(0.0)
    for g in range(s.groups):
        square[g] = where_less(square[g], 1e-300, 0.0, square[g])
        size += square[g]
    return math.isfinite(total(size))
