"""Draws the manual's pictures from the example logs, into this folder: `make pictures`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from thetahat.clients.demo import car, fleet
from thetahat.clients.demo.logs import LOGS
from thetahat.kernels import Estimator

BLUE, ORANGE, GREY = "#2a6fb0", "#c8641e", "#555555"
MODEL = {
    "kind": "equations",
    "states": {"speed": "(force - drag*speed**2)/mass - 9.81*rolling"},
    "parameters": {"mass": 1500, "drag": 0.5, "rolling": 0.015},
}


def columns(name):
    return LOGS[name][1](0).columns.values()


def panels(*labels, x="time (s)"):
    _, axes = plt.subplots(len(labels), sharex=True, squeeze=False, figsize=(7, 1.4 + 1.1 * len(labels)))
    for panel, label in zip(axes[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    axes[-1, 0].set_xlabel(x)
    return axes[:, 0]


def save(name):
    plt.savefig(Path(__file__).with_name(f"{name}.png"), dpi=100, metadata={"Software": None})
    plt.close()


def draw_drive():
    t, *signals = columns("car")
    for panel, signal in zip(panels("force (N)", "speed (m/s)"), signals, strict=True):
        panel.plot(t, signal, color=BLUE)
    save("drive")


def draw_mass(name, t, force, speed, truth, limits):
    """The estimate after each second of a stream, shaded wherever it is not trusted."""
    estimator, masses = Estimator({"inputs": ["force"], "outputs": ["speed"], "model": MODEL}), []
    for k in range(0, len(t), 10):
        estimator.update(force[k : k + 10], speed[k : k + 10], t=t[k : k + 10])
        masses.append(estimator.estimate().parameters["mass"])
    value, std = np.array([(mass.value, mass.std) for mass in masses], dtype=float).T
    seconds, status = t[9::10], np.array([mass.status for mass in masses])
    top, bottom = panels("mass (kg)", "speed (m/s)")
    for verdict, label, colour in (("learning", "still learning", GREY), ("unexcited", "not excited", ORANGE)):
        if (where := status == verdict).any():
            top.fill_between(seconds, *limits, where=where, color=colour, alpha=0.15, linewidth=0, label=label)
    top.fill_between(seconds, value - 2 * std, value + 2 * std, color=BLUE, alpha=0.25, linewidth=0)
    top.plot(seconds, value, color=BLUE, label="estimate ± 2 std")
    top.plot(t, np.broadcast_to(truth, t.shape), "--", color=GREY, label="truth")
    top.set_ylim(limits)
    top.figure.legend(loc="outside upper center", ncols=4)
    bottom.plot(t, speed, color=BLUE)
    save(name)


def draw_masses():
    t, force, speed = columns("car")
    draw_mass("settling", t[:3000], force[:3000], speed[:3000], car.MASS, (1400, 2300))

    vehicle = car.Car(delay=fleet.DELAY)
    empty = vehicle.drive(6000)
    vehicle.mass += fleet.LOAD
    truth = np.repeat([car.MASS, vehicle.mass], 6000)
    draw_mass("load", *np.concatenate([empty, vehicle.drive(6000)], axis=1), truth, (1400, 2700))

    vehicle, stretches = car.Car(delay=fleet.DELAY), []
    for cruising, samples in ((False, 4000), (True, 7000), (False, 3000)):
        vehicle.cruising = cruising
        stretches.append(vehicle.drive(samples))
    draw_mass("cruise", *np.concatenate(stretches, axis=1), car.MASS, (1400, 2300))


def draw_cell():
    (panel,) = panels("voltage (V)")
    for name, label, colour in (("aged-cell", "aged", ORANGE), ("cell", "new", BLUE)):
        t, _, voltage = columns(name)
        panel.plot(t, voltage, color=colour, label=label)
    panel.legend(ncols=2)
    save("cell")


def draw_response():
    t, power, temperature = columns("heater")
    estimator = Estimator({"inputs": ["power"], "outputs": ["temperature"], "dt": 1, "model": {"kind": "process"}})
    estimator.update(power, temperature, t=t)
    bode = estimator.frequency_response(np.geomspace(1e-4, 0.4, 300))
    gain, band = bode.gain[:, 0, 0], 1.96 * bode.gain_std[:, 0, 0]
    (panel,) = panels("gain (K/%)", x="frequency (Hz)")
    panel.loglog(bode.hz, gain, color=BLUE)
    panel.fill_between(bode.hz, np.maximum(gain - band, gain.min() / 3), gain + band, color=BLUE, alpha=0.25)
    save("response")


if __name__ == "__main__":
    plt.rcParams |= {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "figure.constrained_layout.use": True,
        "font.size": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.1,
    }
    draw_drive()
    draw_masses()
    draw_cell()
    draw_response()
