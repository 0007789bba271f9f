"""Running averages of Adam's gradient g = −ψε: what its associated ODE is made of, and how symmetric g is.

Sign-sign follows E[sign g], which points downhill only if g is symmetric about its mean (assumption A5 of Wigren, Zhang
and Mattsson). The asymmetry is |E[sign(g − E[g])]|: 0 for a symmetric g, and near 1 where rare values make the mean.
"""

from thetahat.kernels.native import Vector, kernel, lanes
from thetahat.kernels.native.lanes import where_less
from thetahat.kernels.state import State
from thetahat.kernels.state.learners import Symmetry

MEMORY = 4096.0
_FEWEST = 500


@kernel
def average_gradient(s: State, factor: float, direction: Vector) -> None:
    """Take in g = factor · direction."""
    symmetry = s.symmetry
    symmetry.count += 1.0
    gain = 1.0 / min(symmetry.count, symmetry.memory)
    along, mean, square = lanes(direction), lanes(symmetry.mean), lanes(symmetry.square)
    sign, balance = lanes(symmetry.sign), lanes(symmetry.balance)
    for g in range(s.groups):
        slope = factor * along[g]
        slope = where_less(slope * slope, 1e300, slope, 0.0)
        apart = slope - mean[g]
        mean[g] += gain * apart
        square[g] += gain * (slope * slope - square[g])
        sign[g] += gain * (where_less(slope, 0.0, -1.0, where_less(-1.0 * slope, 0.0, 1.0, 0.0 * slope)) - sign[g])
        balance[g] += gain * (
            where_less(apart, 0.0, -1.0, where_less(-1.0 * apart, 0.0, 1.0, 0.0 * apart)) - balance[g]
        )


def asymmetry(symmetry: Symmetry) -> float | None:
    """The largest over the parameters. None where it is not measured."""
    return float(abs(symmetry.balance).max()) if symmetry.active and symmetry.count >= _FEWEST else None
