"""The lags that were found in the measurements, as further states of a local model.

The loop keeps their memory outside x, so a step is probed without them. They are linear, and are put back here.
Noise on an input, and an input that is logged after it acts, belong to the log and not to the plant, and stay out.
"""

from typing import NamedTuple

import numpy as np

from thetahat.kernels.readout.stepping import Stepper, Tap
from thetahat.kernels.state.corrections import LAG


class Lag(NamedTuple):
    """z(k) = λ z(k − 1) + (1 − λ) v(k) in the place of v, which is a tap or an output."""

    name: str
    signal: int  # among the inputs and then the outputs
    place: int  # of λ in θ; −1 for a λ of 0
    tap: int | None = None
    waits: bool = False  # v(k) is what the lag before held a sample ago


def lags_of(stepper: Stepper, taps: list[Tap]) -> list[Lag]:
    s, model = stepper.live, stepper.assembly.model
    if not s.corrected:
        return []
    lags = [
        Lag(f"lagged {model.inputs[i]}[-{lag}]", i, place, tap)
        for tap, (i, lag) in enumerate(taps)
        if (place := int(s.felt.terms[i, LAG])) >= 0
    ]
    for j, name in enumerate(model.spec.outputs):
        place, late, signal = int(s.sensor_lag.term[j]), s.holding.samples - s.holding.of_output[j], s.history.width + j
        if place >= 0 or late:
            lags += [Lag(f"measured {name}", signal, place)]
            lags += [Lag(f"measured {name}[-{k + 1}]", signal, -1, waits=True) for k in range(late)]
    return lags


def _times(values: np.ndarray, factor: float, place: int, slope: float) -> np.ndarray:
    product = factor * values
    if place >= 0 and values.shape[-1] > 1:
        product[:, 1 + place] += slope * values[:, 0]
    return product


def with_lags(stepper: Stepper, lags: list[Lag], matrix: np.ndarray) -> np.ndarray:
    """[A B; C D] with a state for each lag. Along its last axis, each entry may be followed by its derivatives by θ."""
    s = stepper.live
    for n, lag in enumerate(lags, s.states):
        matrix = np.insert(np.insert(matrix, n, 0.0, axis=0), n, 0.0, axis=1)
        pole, own = s.theta[lag.place] * (lag.place >= 0), np.zeros(matrix.shape[1:])
        if lag.tap is not None:
            effect = matrix[:, n + 1 + lag.tap].copy()
            effect[n, 0] = 1.0
            matrix[:, n] = _times(effect, pole, lag.place, 1.0)
            matrix[:, n + 1 + lag.tap] = _times(effect, 1 - pole, lag.place, -1.0)
            continue
        output, own[n - lag.waits, 0] = n + 1 + lag.signal - s.history.width, 1.0
        if not lag.waits:
            own = _times(own, pole, lag.place, 1.0) + _times(matrix[output], 1 - pole, lag.place, -1.0)
        matrix[n] = matrix[output] = own
    return matrix


def observed_with_lags(stepper: Stepper, lags: list[Lag], matrix: np.ndarray) -> np.ndarray:
    """The same for the derivatives of y(k) by x(k) and the taps."""
    for n, lag in enumerate(lags, stepper.live.states):
        matrix = np.insert(matrix, n, 0.0, axis=1)
        if lag.tap is None:
            matrix[lag.signal - stepper.live.history.width] = np.eye(matrix.shape[1])[n]
        else:
            matrix[:, [n, n + 1 + lag.tap]] = matrix[:, [n + 1 + lag.tap, n]]
    return matrix
