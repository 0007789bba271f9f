"""Simulated plants with known truths. Each returns arrays of shape (N, signals)."""

import math

import numpy as np
from scipy.signal import lfilter

CAR_TRUTH = {"mass": 1850.0, "drag": 0.42, "rolling": 0.011}


def valve(seed, count, noise=1.0, span=1.0):
    random = np.random.default_rng(seed)
    u = span * random.random((count, 1))
    return u, 70 * u - 15 + noise * random.standard_normal((count, 1))


def valve_spec(**changes):
    return {"inputs": ["u"], "outputs": ["y"], "model": {"kind": "regression"}} | changes


def lag_at(seed, t, delay=0.0, noise=0.2):
    """Gain 2, time constant 1 s; u is redrawn from ±1 each second, and held between samples."""
    random = np.random.default_rng(seed)
    levels = random.choice([-1.0, 1.0], int(t[-1]) + 2)
    u = levels[(t + 1e-9).astype(int)]
    acting = np.where(t + 1e-9 >= delay, levels[np.maximum(t - delay + 1e-9, 0).astype(int)], 0.0)
    x, y = 0.0, [0.0]
    for step, held in zip(np.diff(t).tolist(), acting.tolist(), strict=False):
        x = 2 * held + (x - 2 * held) * math.exp(-step)
        y.append(x)
    return u[:, None], (np.array(y) + noise * random.standard_normal(len(t)))[:, None]


def lag(seed, seconds=300, rate=10, **options):
    return lag_at(seed, np.arange(int(seconds * rate)) / rate, **options)


def lag_spec(**changes):
    parameters = {"gain": {"initial": 1.0}, "tau": {"initial": 2.0}}
    model = {"kind": "equations", "states": {"y": "(gain*u - y)/tau"}, "parameters": parameters}
    return {"inputs": ["u"], "outputs": ["y"], "model": model} | changes


class Car:
    """A proportional controller follows a set speed that is redrawn every 40 s. 10 Hz."""

    def __init__(self, seed, noise=0.1, speed=20.0):
        self.random, self.noise = np.random.default_rng(seed), noise
        self.mass, self.speed, self.wanted, self.samples = CAR_TRUTH["mass"], speed, speed, 0

    def drive(self, seconds, hold=False):
        count = round(10 * seconds)
        noise, gusts = (self.random.standard_normal((2, count)) * [[self.noise], [0.01]]).tolist()
        rows = []
        for k in range(count):
            if self.samples % 400 == 0 and not hold:
                self.wanted = self.random.uniform(8, 35)
            reading = self.speed + noise[k]
            force = min(max(600 * (self.wanted - reading) + 400, -5000), 4000)
            rows.append((force, reading))
            pull = force / self.mass - 9.81 * 0.011 - gusts[k]
            middle = self.speed + 0.05 * (pull - 0.42 * self.speed**2 / self.mass)
            self.speed += 0.1 * (pull - 0.42 * middle**2 / self.mass)
            self.samples += 1
        return np.array(rows)[:, :1], np.array(rows)[:, 1:]


def car_spec(parameters=(), **changes):
    model = {
        "kind": "equations",
        "states": {"speed": "(force - drag*speed**2)/mass - 9.81*rolling"},
        "parameters": {
            "mass": {"initial": 1200, "std": 600, "min": 500, "unit": "kg"},
            "drag": {"initial": 0.3, "std": 0.3, "min": 0},
            "rolling": {"initial": 0.02},
        }
        | dict(parameters),
    }
    return {"inputs": ["force"], "outputs": ["speed"], "dt": 0.1, "model": model} | changes


def cruise_car(seed, count):
    """The car of Wigren, Zhang and Mattsson, v′ = u − v²/1200 − w, under filtered noise. Also the true speed."""
    random = np.random.default_rng(seed)
    u = 0.35 + 4.0 * lfilter([0.02], [1, -0.98], random.uniform(-1, 1, count))
    speed, speeds = 20.0, []
    for pull in (u - 0.01 * random.standard_normal(count)).tolist():
        speeds.append(speed)
        speed += 0.1 * (pull - speed * speed / 1200)
    true = np.array(speeds)[:, None]
    return u[:, None], true + 0.1 * random.standard_normal((count, 1)), true


def dead_time_lag(u, gain, time_constant, dead_time):
    """The exact response from rest to an input that is held between samples, one second apart."""
    whole, part = divmod(dead_time, 1)
    pole = math.exp(-1 / time_constant)
    rest = pole ** (1 - part)
    return lfilter(np.r_[np.zeros(int(whole) + 1), gain * (1 - rest), gain * (rest - pole)], [1, -pole], u)


def pi_loop(seed, count, steps, load=0.02):
    """Gain 2, time constant 20 s and 4 s of dead time under PI control. A coloured load enters before or after it."""
    random, pole = np.random.default_rng(seed), math.exp(-1 / 20)
    wanted = steps * np.repeat(random.uniform(-1, 1, count // 150 + 1), 150)
    loads, noise = lfilter([load], [1, -0.97], random.standard_normal(count)), 0.02 * random.standard_normal(count)
    u, y, x, integral, before = np.zeros(count + 4), np.zeros(count), 0.0, 0.0, seed % 2
    for k in range(count):
        y[k] = x + noise[k] + loads[k] * (1 - before)
        integral += (wanted[k] - y[k]) / 20
        u[k + 4] = wanted[k] - y[k] + integral
        x = pole * x + 2 * (1 - pole) * (u[k] + loads[k] * before)
    return u[4:, None], y[:, None]
