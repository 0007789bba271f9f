"""Small log files, and their way through a reader and the alignment."""

import numpy as np

from thetahat.clients.reading.alignment.aligner import Aligner, Needs
from thetahat.clients.reading.binding import Binding, Channels
from thetahat.clients.reading.formats import open_source
from thetahat.clients.reading.source import ReadOptions


def lag(samples=300, seed=0, start=0.0, dt=0.1):
    """Columns t, u and y of a first-order lag, rounded so that text holds them exactly."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-3, 3, samples // 10 + 1), 10)[:samples]
    y = np.zeros(samples)
    for k in range(1, samples):
        y[k] = 0.9 * y[k - 1] + 0.2 * u[k - 1]
    y += random.normal(0, 0.02, samples)
    return np.column_stack([start + dt * np.arange(samples), u, y]).round(4)


def csv_text(table, header="t,u,y"):
    return "".join([header + "\n", *(",".join(map(repr, row)) + "\n" for row in table.tolist())])


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def aligned(path, inputs=("u",), outputs=("y",), condition=None, needs=None, **reading):
    """The samples (u…, y…, t, learn), and the source that they came from."""
    source = open_source(str(path), ReadOptions(**reading))
    aligner = Aligner(Binding.of(Channels(inputs, outputs, condition), source), needs or Needs())
    return np.concatenate(list(aligner.align(source))), source
