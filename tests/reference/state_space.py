"""The predictor of a state-space model in innovation form, with static curves before and after the plant."""

import numpy as np

KNOTS = np.linspace(-2, 2, 9)


def innovations(A, B, K, C, D, split, curves, v, y, x):
    """`curves` has weights by signal: the inputs, which are v less its last column, and then the outputs."""

    def bent(values, first):
        return np.array(
            [value + curves.get(first + i, 0 * KNOTS) @ np.hypot(value - KNOTS, 0.25) for i, value in enumerate(values)]
        )

    errors = []
    for inputs, outputs in zip(v, y, strict=True):
        w = np.append(bent(inputs[:-1], 0), 1.0)
        predicted = bent(C[:, :split] @ x[:split] + D @ w, len(w) - 1) + C[:, split:] @ x[split:]
        errors.append(np.nan_to_num(outputs - predicted))
        x = A @ x + B @ w + K @ errors[-1]
    return np.array(errors)
