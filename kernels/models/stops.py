"""End stops: levels that an output cannot pass, such as a full tank or a car at a standstill.

A step that would pass a stop is cut short, as if f had been just large enough to reach it. While the reading is at the
stop too, it says nothing of θ. If the reading has left the stop, the derivatives are kept, to correct the model.
"""

import numpy as np

from thetahat.kernels.native import add_scaled, kernel
from thetahat.kernels.screening.signals import ABSURD
from thetahat.kernels.state import State
from thetahat.kernels.state.models import Stops

# A reading within this share of the range counts as at the stop.
_NEAR = 0.002


def find_stops(y: np.ndarray) -> np.ndarray:
    """Rows of low, high and near, with a column for each output. Readings that pile up at an extreme show a stop."""
    found = np.tile([[-ABSURD], [ABSURD], [0.0]], y.shape[1])
    for j, column in enumerate(y.T):
        readings = column[~np.isnan(column)]
        if not readings.size or not np.ptp(readings):
            continue
        found[2, j] = near = _NEAR * np.ptp(readings)
        for side, extreme in enumerate((readings.min(), readings.max())):
            distance = np.abs(readings - extreme)
            at, beside = np.count_nonzero(distance <= near), np.count_nonzero(distance <= 5 * near)
            if at >= max(0.02 * len(readings), 10.0, 2.0 * int(beside - at)):
                found[side, j] = extreme
    return found


def set_stops(stops: Stops, found: np.ndarray) -> None:
    stops.low, stops.high, stops.near = found
    stops.active = bool((np.abs(found[:2]) < ABSURD).any())


@kernel
def hold_at_stops(s: State) -> None:
    chain, stops = s.chain, s.stops
    for j in range(s.outputs):
        head, direction = j * chain.length, s.noise.direction[j]
        value = chain.centre[j] + chain.observation[j, head] * s.x_next[head]
        stop = min(max(value, stops.low[j]), stops.high[j])
        if stop == value:
            continue
        inward = (s.signals.value[s.inputs + j] - stop) * (1.0 if value < stop else -1.0)
        silent = s.signals.age[s.inputs + j] != 0 or inward <= stops.near[j]
        for i in range(head + chain.length - 1, head - 1, -1):
            share = direction[i] / direction[head]
            s.x_next[i] -= share * (value - stop) / chain.observation[j, head]
            if silent and not s.coasting:
                add_scaled(s.A[i], -share, s.A[head], s.state_groups)
                add_scaled(s.B[i], -share, s.B[head], s.groups)
