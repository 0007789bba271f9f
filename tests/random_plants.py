"""Random plants in families, each with a record to learn from and an open-loop one to simulate."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

LINEAR = ("linear", "resonant", "delayed", "integrating", "closed loop", "several outputs")
NONLINEAR = ("Wiener", "Hammerstein", "saturating", "static")
FAMILIES = LINEAR + NONLINEAR
LENGTHS = (150, 300, 1000, 3000, 20_000)
TEST, START = 600, 50
_CURVES = (np.tanh, lambda v: v + 0.3 * v**2, lambda v: v + 0.2 * v**3, lambda v: v - np.clip(v, -0.4, 0.4))


class Plant(NamedTuple):
    family: str
    u: np.ndarray
    y: np.ndarray
    test_u: np.ndarray
    test_y: np.ndarray
    true_y: np.ndarray  # the test's output without its noise
    gain: object  # takes the inputs, and gives the steady-state slope of each output by each of them

    def spec(self, **model):
        names = {
            key: [f"{key[0]}{i}" for i in range(each.shape[1])]
            for key, each in (("inputs", self.u), ("outputs", self.y))
        }
        return names | {"dt": 1.0, "model": model}

    def errors(self, run):
        """Of a free run, against the measured and against the noise-free output, as shares of the outputs' std."""
        with np.errstate(all="ignore"):
            misses = [(run - against)[START:] / self.true_y.std(axis=0) for against in (self.test_y, self.true_y)]
            return np.nan_to_num(np.sqrt(np.mean(np.square(misses), axis=(1, 2))), nan=np.inf, posinf=np.inf)


def _poles(random, order, slowest, resonant=False):
    poles = []
    while len(poles) < order:
        rate = np.exp(random.uniform(np.log(slowest), 0))
        if resonant:
            rate, damping = random.uniform(0.1, 2.5), np.exp(random.uniform(np.log(0.01), np.log(0.1)))
        elif order - len(poles) > 1 and random.random() < 0.6:
            damping = random.uniform(0.15, 0.9)
        else:
            poles.append(np.exp(-rate))
            continue
        pole = np.exp(rate * np.exp(1j * (np.pi - np.arccos(damping))))
        poles += [pole, pole.conjugate()]
    return np.array(poles)


def _filter(random, poles, delay=0):
    zeros = random.uniform(-0.9, 0.9, random.integers(len(poles)))
    return np.r_[np.zeros(1 + delay), np.atleast_1d(np.poly(zeros))], np.poly(poles).real


def _modes(random, poles):
    """A structure: each mode has a peak of about the same height."""
    pairs = [np.poly([pole, pole.conjugate()]).real for pole in poles[::2]]
    a, b = np.poly(poles).real, np.zeros(len(poles) + 1)
    for pole, pair in zip(poles[::2], pairs, strict=True):
        residue = random.choice([-1, 1]) * random.uniform(0.4, 1) * np.sqrt(1 - abs(pole) ** 2) * abs(pole.imag)
        b += residue * np.convolve([0, 1, random.uniform(-0.5, 0.5)], np.polydiv(a, pair)[0])
    return b, a


def _input(random, count, longest_hold):
    if random.random() < 0.5:
        hold = random.integers(1, longest_hold + 1)
        u = np.repeat(random.uniform(-1, 1, count // hold + 1), hold)[:count]
    else:
        u = lfilter([1], [1, -random.uniform(0, 1 - 1.5 / (longest_hold + 0.5))], random.standard_normal(count))
    return u / u.std()


def _closed_loop(random, count, test_u):
    """A lag with dead time under PI control, with steps in the set point and a coloured load."""
    tau, delay, pole = random.uniform(4, 25), random.integers(0, 6), random.uniform(0.8, 0.98)
    b, a = np.r_[np.zeros(1 + delay), 1 - np.exp(-1 / tau)], np.array([1, -np.exp(-1 / tau)])
    gain = tau / (delay + 1 + random.uniform(0.3, 1) * tau)
    above, below = gain * np.array([1 + 1 / tau, -1]), np.array([1.0, -1])
    hold = random.integers(10, min(count // 6, 120))
    wanted = np.repeat(random.uniform(-1, 1, count // hold + 1), hold)[:count]
    load = lfilter([np.sqrt(1 - pole**2)], [1, -pole], random.standard_normal(count)) * 10 ** random.uniform(-1.5, -0.6)
    noise = 10 ** random.uniform(-2.3, -1.5)
    load += noise * random.standard_normal(count)
    loop = np.polynomial.polynomial.polyadd(np.convolve(a, below), np.convolve(b, above))
    u = lfilter(np.convolve(above, a), loop, wanted - load)
    true = lfilter(b, a, test_u)
    return u, lfilter(b, a, u) + load, true + noise * random.standard_normal(len(true)), true


def random_plant(seed, family=None, count=None):
    random = np.random.default_rng(seed)
    family, count = family or FAMILIES[seed % len(FAMILIES)], count or LENGTHS[seed // len(FAMILIES) % len(LENGTHS)]
    m, p = (random.integers(1, 4), random.integers(2, 4)) if family == "several outputs" else (1, 1)
    slowest, hold = max(0.02, 15 / count), 2 if family == "resonant" else min(count // 40, 29)
    rest = random.integers(100, 2000) * (random.random() < 0.3 and count >= 3000 and family != "closed loop")
    u = np.vstack([np.zeros((rest, m)), np.transpose([_input(random, count + TEST, hold) for _ in range(m)])])
    train, curve = rest + count, _CURVES[random.integers(len(_CURVES))]
    if family == "resonant":
        filters = [[_modes(random, _poles(random, 2 * random.integers(1, 6), slowest, True))]]
    else:
        poles = _poles(random, random.integers(1, 3 if family == "integrating" else 5), slowest)
        delay = random.integers(2, min(count // 10, 25)) * (family == "delayed")
        poles = np.r_[poles, [1.0] * (family == "integrating")]
        filters = [[_filter(random, poles, delay) for _ in range(m)] for _ in range(p)]
    drive = curve(u) if family == "Hammerstein" else u
    parts = np.array([[lfilter(b, a, drive[:, i]) for i, (b, a) in enumerate(row)] for row in filters])
    sizes = random.choice([-1, 1], (p, m)) / parts[:, :, rest:].std(axis=2) / np.sqrt(m)
    true = np.einsum("ji,jik->kj", sizes, parts)
    gains = sizes * [[b.sum() / a.sum() if family != "integrating" else np.inf for b, a in row] for row in filters]
    low, high = -random.uniform(0.5, 2), random.uniform(0.5, 2)
    steady = {
        "Wiener": lambda v: curve(gains * v),
        "Hammerstein": lambda v: gains * curve(v),
        "saturating": lambda v: np.clip(gains * v, low, high),
        "static": curve,
    }.get(family)
    true = {"Wiener": curve(true), "static": curve(u), "saturating": np.clip(true, low, high)}.get(family, true)
    size = true[train:].std(axis=0) if family == "integrating" else true[rest:].std(axis=0)
    noise = size * 10 ** random.uniform(-2.3, -0.7) * random.standard_normal(true.shape)
    y = true + noise
    if family in LINEAR and random.random() < 0.4:
        pole = random.uniform(0.5, 0.95)
        y[:train] = true[:train] + lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise[:train], axis=0)
    if family == "closed loop":
        u[:train, 0], y[:train, 0], y[train:, 0], true[train:, 0] = _closed_loop(random, count, u[train:, 0])
        gains = np.ones((1, 1))
    of_u, of_y = 10 ** random.uniform(-4, 4, m), 10 ** random.uniform(-4, 4, p)
    u_offset, y_offset = random.uniform(-20, 20, 2) * (random.random() < 0.5)

    def gain(inputs):
        v = np.reshape(inputs, (1, m)) / of_u - u_offset
        return of_y[:, None] / of_u * ((steady(v + 1e-4) - steady(v - 1e-4)) / 2e-4 if steady else gains)

    u, y, true = of_u * (u + u_offset), of_y * (y + y_offset), of_y * (true + y_offset)
    return Plant(family, u[:train], y[:train], u[train:], y[train:], true[train:], gain)


class Changing(NamedTuple):
    u: np.ndarray
    y: np.ndarray
    at: int
    gain: object  # after the change; takes the input


def changing_plant(seed, changes=True, after=3000):
    """Its gain changes by 15% to 60%, and in every other one its poles too. Two in three have coloured noise."""
    random = np.random.default_rng(seed)
    at, curve = random.integers(1500, 7000), np.tanh if seed % 5 == 4 else np.positive
    u, poles = _input(random, at + after, 29), _poles(random, random.integers(1, 4), 0.03)
    b, a = _filter(random, poles, random.integers(6))
    size = 1 / lfilter(b, a, curve(u)).std()
    true, gain = size * lfilter(b, a, curve(u)), size * b.sum() / a.sum()
    factor, faster = random.uniform(1.15, 1.6) ** random.choice([-1, 1]), random.uniform(0.7, 1.4) ** (seed % 2)
    if changes:
        moved = np.poly(poles.astype(complex) ** faster).real
        true[at:], gain = factor * size * moved.sum() / a.sum() * lfilter(b, moved, curve(u))[at:], factor * gain
    pole, level = random.uniform(0.7, 0.98) * (seed % 3 > 0), 10 ** random.uniform(-1.7, -0.5)
    noise = lfilter([np.sqrt(1 - pole**2)], [1, -pole], random.standard_normal(len(u)))
    y = true + level * (noise + 0.2 * random.standard_normal(len(u)))
    return Changing(u, y, at, lambda v: gain * (curve(v + 1e-4) - curve(v - 1e-4)) / 2e-4)
