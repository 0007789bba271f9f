"""A chain of integrators under a polynomial whose terms are read from their names, in plain NumPy."""

import numpy as np


def term(name, values):
    powers = [] if name == "offset" else [factor.partition("^") for factor in name.split("*")]
    return np.prod([values[base] ** int(power or 1) for base, _, power in powers])


def free_run(coefficients, states, inputs, dt):
    """Equation 5 of Wigren, Zhang and Mattsson from x = 0: the first state. `inputs` maps names to series."""
    x, outputs = np.zeros(len(states)), []
    for row in zip(*inputs.values(), strict=True):
        outputs.append(x[0])
        values = dict(zip(states, x, strict=True)) | dict(zip(inputs, row, strict=True))
        x = x + dt * np.r_[x[1:], sum(value * term(name, values) for name, value in coefficients.items())]
    return np.array(outputs)
