"""A sensor that filters its signal: z(k) = ŷ(k) + λ (z(k − 1) − ŷ(k)).

z is no state of the Kalman filter. Whatever corrects x moves z along, so only the model's own motion is filtered, and
λ = 0 is the unfiltered model to the bit. The pole's effect on ψ goes into D.
"""

from thetahat.kernels.native import Vector, add_scaled, copy, dot, inline, kernel, lanes
from thetahat.kernels.state import State


@inline
def _whole_gradient(s: State, j: int, result: Vector) -> None:
    copy(result, s.D[j], s.groups)
    for i in range(s.states):
        add_scaled(result, s.C[j, i], s.observer.sensitivity[i], s.groups)


@kernel
def lag_predictions(s: State) -> None:
    sensor = s.sensor_lag
    for j in range(s.outputs if sensor.known else 0):
        if sensor.term[j] >= 0:
            pole, behind = s.theta[sensor.term[j]], sensor.value[j] - s.prediction[j]
            _whole_gradient(s, j, s.column)
            direct, former, own = lanes(s.D[j]), lanes(sensor.gradient[j]), lanes(s.column)
            for g in range(s.groups):
                direct[g] += pole * (former[g] - own[g])
            s.D[j, sensor.term[j]] += behind
            s.prediction[j] += pole * behind


@kernel
def note_sensors(s: State, learned: bool) -> None:
    """Call this once a sample's corrections are known, and before they are applied."""
    sensor = s.sensor_lag
    for j in range(s.outputs):
        if sensor.term[j] >= 0:
            _whole_gradient(s, j, sensor.gradient[j])
            sensor.value[j] = s.prediction[j] + dot(s.C[j], s.observer.shift, s.state_groups)
            if learned:
                sensor.value[j] += dot(sensor.gradient[j], s.moved, s.groups)
    sensor.known = True


@inline
def forget_sensors(s: State) -> None:
    s.sensor_lag.known = False
