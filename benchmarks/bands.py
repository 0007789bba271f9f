"""How often the 95% bands of a response hold the truth, over random linear plants in open and closed loop."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from benchmarks.rows import Row
from thetahat.kernels import Estimator

STEP = 0.1


class Plant(NamedTuple):
    order: int
    dead: int  # samples
    numerator: np.ndarray  # in q⁻¹, with the dead time
    denominator: np.ndarray
    u: np.ndarray
    y: np.ndarray
    hz: np.ndarray  # at which the input has at least a tenth of its greatest density


def draw(seed, closed, count=3000):
    """Of first or second order, with white noise on the output. A loop is closed by a PI controller."""
    random = np.random.default_rng(seed)
    order, dead, gain, lag = int(random.integers(1, 3)), int(random.integers(0, 4)), *random.uniform(0.5, 3, 2)
    poles = [lag, 1] if order == 1 else [(lag / 2) ** 2, lag * random.uniform(0.3, 1.2), 1]
    [numerator], denominator, _ = signal.cont2discrete(([gain], poles), STEP)
    numerator, hold = np.r_[np.zeros(dead), numerator], int(random.integers(1, 8))
    wanted = np.repeat(random.standard_normal(count), hold)[:count]
    noise = random.uniform(0.05, 0.3) * signal.lfilter(numerator, denominator, wanted).std()
    noise, u = noise * random.standard_normal(count), wanted
    if closed:
        controller = 0.5 / gain * np.array([1 + STEP / (2 * lag), -1])
        opened = np.convolve(denominator, [1, -1])
        loop = np.convolve(numerator, controller) + np.pad(opened, (0, dead))
        u = signal.lfilter(np.convolve(denominator, controller), loop, 2 * gain * wanted - noise)
    hz, density = signal.welch(u, 1 / STEP, nperseg=256)
    excited = hz[1:][density[1:] > 0.1 * density.max()]
    y = signal.lfilter(numerator, denominator, u) + noise
    return Plant(order, dead, numerator, denominator, u, y, np.geomspace(excited[0], excited[-1], 20))


def model_for(plant, kind):
    if kind in ("oe", "bj"):
        return {"kind": kind, "nb": plant.order, "nf": plant.order, "nk": 1 + plant.dead}
    if kind == "armax":
        return {"kind": kind, "na": plant.order, "nb": plant.order, "nc": plant.order, "nk": 1 + plant.dead}
    if kind != "equations":
        return {"kind": kind} | ({"order": plant.order} if kind == "process" else {})
    states = {"y": "(gain*u - y)/lag"} if plant.order == 1 else {"y": "v", "v": "(gain*u - y - 2*damping*lag*v)/lag^2"}
    parameters = {"gain": 1.5, "lag": 1.0} | ({"damping": 0.7} if plant.order == 2 else {})
    return {"kind": kind, "states": states, "parameters": parameters, "delays": {"u": STEP * plant.dead}}


def coverage(plant, kind):
    """The shares of the gains, phases and step response that the bands hold, and the gain's usual relative std."""
    estimator = Estimator({"inputs": ["u"], "outputs": ["y"], "dt": STEP, "model": model_for(plant, kind)})
    estimator.update(plant.u, plant.y)
    found, step = estimator.frequency_response(plant.hz), estimator.step_response(10.0)
    gain, gain_std, phase, phase_std = (values[:, 0, 0] for values in found[1:5])
    truth = signal.freqz(plant.numerator, plant.denominator, plant.hz, fs=1 / STEP)[1]
    turned = np.angle(truth * np.exp(-1j * np.radians(phase)), deg=True)
    missed = (signal.lfilter(plant.numerator, plant.denominator, np.ones(len(step.t))) - step.mean[:, 0, 0])[5:]
    pairs = (np.abs(truth) - gain, gain_std), (turned, phase_std), (missed, step.std[5:, 0, 0])
    return [*(np.mean(np.abs(error) <= 1.96 * std) for error, std in pairs), np.median(gain_std / gain)]


def measure(seeds=range(2000, 2200), kinds=("equations", "process", "armax", "oe", "bj", "linear", "auto")):
    for kind in kinds:
        for closed in (False, True):
            results = np.array([coverage(draw(seed, closed), kind) for seed in seeds if seed % 2 == closed])
            gain, phase, step, _ = results.mean(axis=0)
            work = f"`{kind}`, {len(results)} plants in {'closed' if closed else 'open'} loop: gain, phase, step held"
            ours = f"{gain:.1%}, {phase:.1%}, {step:.1%}; the gain's usual std is {np.median(results[:, 3]):.1%}"
            yield Row(work, ours, "", "90–99%", all(0.9 <= share <= 0.99 for share in (gain, phase)))
