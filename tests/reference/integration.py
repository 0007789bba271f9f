"""Plants integrated by SciPy, with each input held from its sample to the next."""

from itertools import pairwise

import numpy as np
from scipy.integrate import odeint


def steps(random, count, hold, low, high):
    """Levels drawn evenly from low to high, each held for `hold` samples."""
    return np.repeat(random.uniform(low, high, -(-count // hold)), hold)[:count]


def integrate(rates, start, u, t):
    """The state at each sample, where dx/dt = rates(x, *u). Each stretch of constant input is one call of LSODA."""
    u = np.reshape(u, (len(t), -1))
    changes = np.unique([0, *(1 + np.flatnonzero(np.diff(u, axis=0).any(axis=1))), len(t) - 1])
    states = np.empty((len(t), len(start)))
    states[0] = start
    for first, last in pairwise(changes):
        span, held = slice(first, last + 1), u[first].tolist()
        states[span] = odeint(
            lambda x, _, held=held: rates(x, *held), states[first], t[span], rtol=1e-10, atol=1e-12, mxstep=100_000
        )
    return states
