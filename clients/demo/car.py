"""A simulated car under cruise control, at 10 Hz: m·v′ = F − c·v² − m·(g·r + w)."""

from collections import deque

import numpy as np

from thetahat.clients.reading.source import Floats

DT = 0.1
MASS, DRAG, ROLLING, GRAVITY = 1850.0, 0.42, 0.011, 9.81
#: Standard deviations of the road's disturbance in m/s², and of the speed sensor in m/s.
DISTURBANCE, NOISE = 0.01, 0.1
GAIN, BRAKING, PULLING = 600.0, -5000.0, 4000.0
SET_SPEEDS, SAMPLES_PER_SET_SPEED = (8.0, 35.0), 400


class Car:
    """Set `mass` to load it, and `cruising` to keep its set speed from changing.

    The force reaches the road `delay` seconds after it is logged, in whole samples.
    """

    def __init__(self, seed: int = 0, cruising: bool = False, delay: float = 0.0) -> None:
        self.mass = MASS
        self.cruising = cruising
        self.samples = 0
        self._random = np.random.default_rng(seed)
        self._set_speed = 25.0
        self._speed = self._steady_speed()
        self._under_way = deque([GAIN * (self._set_speed - self._speed)] * round(delay / DT))

    def drive(self, samples: int) -> tuple[Floats, Floats, Floats]:
        """The time in s, the force in N and the measured speed in m/s of the next samples."""
        t = np.arange(self.samples, self.samples + samples, dtype=float) * DT
        force, measured = np.empty(samples), np.empty(samples)
        for k in range(samples):
            if self.samples % SAMPLES_PER_SET_SPEED == 0 and not self.cruising:
                self._set_speed = self._random.uniform(*SET_SPEEDS)
            noise, disturbance = self._random.normal(size=2).tolist()
            measured[k] = self._speed + NOISE * noise
            force[k] = min(max(GAIN * (self._set_speed - self._speed), BRAKING), PULLING)
            self._under_way.append(float(force[k]))
            push = self._under_way.popleft()
            halfway = self._speed + DT / 2 * self._acceleration(self._speed, push)
            self._speed += DT * (self._acceleration(halfway, push) - DISTURBANCE * disturbance)
            self.samples += 1
        return t, force, measured

    def _acceleration(self, speed: float, force: float) -> float:
        return (force - DRAG * speed**2) / self.mass - GRAVITY * ROLLING

    def _steady_speed(self) -> float:
        return float(np.roots([DRAG, GAIN, self.mass * GRAVITY * ROLLING - GAIN * self._set_speed]).max())
