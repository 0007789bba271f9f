"""Static curves of scaled signals: x + Σ wₖ φₖ(x), where φₖ is |x − knot| with its corner rounded.

Beyond the last knots a curve is straight, so it stays tame outside the data.
"""

import math

from thetahat.kernels.native import Vector, inline

KNOTS, FIRST_KNOT, KNOT_STEP, ROUNDING = 9, -2.0, 0.5, 0.25
WEIGHT_STD = 0.2


@inline
def bend(weights: Vector, x: float, basis: Vector) -> tuple[float, float]:
    """The value and the slope. `basis` gets each φₖ."""
    value, slope = x, 1.0
    for k in range(KNOTS):
        beyond = x - (FIRST_KNOT + k * KNOT_STEP)
        basis[k] = math.sqrt(beyond * beyond + ROUNDING * ROUNDING)
        value, slope = value + weights[k] * basis[k], slope + weights[k] * beyond / basis[k]
    return value, slope
