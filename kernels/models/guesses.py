"""First guesses of a black box's linear part, from scaled outputs and features: a row over [z; 1] for each f."""

import numpy as np

from thetahat.kernels.models.batch import accumulate, ridge


def _with_one(states: np.ndarray, features: np.ndarray) -> np.ndarray:
    """f's arguments at each step: the states before it, and the features at its end."""
    return np.column_stack([states[:-1], features[1:], np.ones(len(states) - 1)])


def chain_guess(y: np.ndarray, features: np.ndarray, clean: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """An ARX fit, with each output's differences for its states."""
    couplings, levels = coupling.reshape(y.shape[1], -1), [y]
    for column in couplings.T:
        levels.append(np.diff(levels[-1], axis=0, prepend=levels[-1][:1]) / column)
    states = np.stack(levels[:-1], axis=2).reshape(len(y), -1)
    return ridge(_with_one(states, features)[clean[1:]], levels[-1][1:][clean[1:]], 1.0)


def full_guess(
    y: np.ndarray, features: np.ndarray, sources: list[int], clean: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's change in a typical step, and the guess: hidden states are Laguerre filters of the inputs."""
    outputs, hidden, steps = y.shape[1], count - y.shape[1], np.diff(y, axis=0)
    rates = np.clip(np.sqrt((steps[clean[1:]] ** 2).sum(axis=0) / max(clean[1:].sum(), 1)), 1e-3, 1.0)
    rate = rates.mean()
    pole = np.exp(-2 * rate)
    gain, A, B = np.sqrt(1 - pole**2), pole * np.eye(hidden), np.zeros((hidden, features.shape[1]))
    levels = [sources.index(source) for source in sorted(set(sources))]
    x = np.zeros((len(y), hidden))
    for first, level in enumerate(levels):
        own = range(first, hidden, len(levels))
        for k, i in enumerate(own):
            B[i, level] = gain * (-pole) ** k
            A[i, own[:k]] = gain**2 * (-pole) ** np.arange(k)[::-1]
            x[:, i] = B[i, level] * features[:, level]
    accumulate(A, x)
    sizes = np.maximum(np.sqrt(np.einsum("ki,ki->i", x, x) / len(x)), 0.1)
    guess = np.zeros((count, count + features.shape[1] + 1))
    guess[outputs:, outputs:count] = (A * sizes / sizes[:, None] - np.eye(hidden)) / rate
    guess[outputs:, count:-1] = B / sizes[:, None] / rate
    # Each output lags behind what the filters say of it, and so starts stable.
    guess[:outputs, :outputs], targets = -np.eye(outputs), steps / rates + y[:-1]
    guess[:outputs, outputs:] = ridge(_with_one(x / sizes, features)[clean[1:]], targets[clean[1:]], 0.01 * len(y))
    return np.r_[rates, np.full(hidden, rate)], guess
