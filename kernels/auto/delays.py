"""Finds how many samples pass before an input first shows in the outputs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from thetahat.kernels.auto.candidates import MAX_DELAY
from thetahat.kernels.models.batch import accumulate, filled, products

# Past values enter as means between these lags, which reach far with few terms and average the noise out.
_EDGES = np.array([0, 1, 2, 3, 4, 6, 10, 18, 34, 66])
_TAIL = 6
# What a lag must be worth to be kept, in variances of the residual.
_LAG_PRICE, _LEAST_EFFECT = 5.0, 100.0


def _window_means(signal: np.ndarray, edges: np.ndarray, first: int) -> np.ndarray:
    """For each sample from `first` on, the mean of the signal between each pair of lags."""
    sums = np.r_[0.0, np.cumsum(signal)]
    behind = np.array([sums[first + 1 - lag : len(sums) - lag] for lag in edges.tolist()])
    return ((behind[:-1] - behind[1:]) / np.diff(edges)[:, None]).T


def _standardised(columns: np.ndarray) -> np.ndarray:
    columns = filled(columns)
    return (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-300)


def _explained(u: np.ndarray, y: np.ndarray, time_constants: np.ndarray, most: int) -> np.ndarray:
    """The sum of squares that a first-order lag explains of y, the last of the outputs: by time constant and delay."""
    responses, count, fits = np.repeat(u[:, None], len(time_constants), axis=1), len(y), []
    accumulate(np.diag(np.exp(-1 / time_constants)), responses)
    for reach in responses[-count - most :].T.copy():
        sums, squares = np.cumsum(np.append(0.0, reach)), np.cumsum(np.append(0.0, reach * reach))
        spread = squares[count:] - squares[:-count] - (sums[count:] - sums[:-count]) ** 2 / count
        fits.append((np.correlate(reach, y) ** 2 / np.maximum(spread, 1e-9))[::-1])
    return np.array(fits)


def _by_first_order(u: np.ndarray, y: np.ndarray, first: int, most: int) -> tuple[int, float]:
    """The delay and mean squared residual of the best first-order lag, from ever finer grids."""
    y, centre = y[first:] - y[first:].mean(), 16.0
    for ratio in (4.0, 1.5, 1.12, 1.03):
        time_constants = centre * ratio ** np.arange(-2, 3)
        fits = _explained(u, y, time_constants, most)
        best, delay = np.unravel_index(fits.argmax(), fits.shape)
        centre = time_constants[best]
    residual = float(y @ y - fits.max()) / len(y)
    # No dead time at all is the likeliest, and stands unless the data speak against it.
    return 1 if fits.max() - fits[:, 1].max() < 2 * _LAG_PRICE * residual else int(delay), residual


def find_delay(u: np.ndarray, y: np.ndarray, usable: np.ndarray, i: int) -> tuple[int, float]:
    """Input i's first lag in a long ARX model of the one output y, and how much the input matters to it.

    Lags are dropped from the front while they are not worth their price. Noise hides the start of a slow response from
    that test, so a first-order lag decides instead wherever it fits about as well.
    """
    u, y = _standardised(u), _standardised(y[:, None])[:, 0]
    most = min(MAX_DELAY, len(y) // 16)
    first = most + _TAIL
    edges = _EDGES[first > _EDGES]
    kept = usable[first:]
    if np.count_nonzero(kept) < 4 * first:
        return 1, 0.0
    others = [_window_means(column, edges[::2], first) for j, column in enumerate(u.T) if j != i]
    # The oldest lag stands first, so that the Cholesky factor gives the residual after each one is added.
    blocks = [np.ones((len(kept), 1)), _window_means(y, edges + 1, first), *others]
    blocks += [sliding_window_view(u[:, i], first + 1), y[first:, None]]
    sums = products(*(blocks if kept.all() else [block[kept] for block in blocks]))
    shares = np.linalg.cholesky(sums + 1e-7 * len(y) * np.eye(len(sums)))[-1, ::-1] ** 2
    residuals = np.cumsum(shares[: first + 2])
    prices = kept.sum() * np.log(residuals) - _LAG_PRICE * np.minimum(np.arange(first + 2), most)
    delay, effect = int(prices[: most + 1].argmin()), float(prices[-1] - prices[: most + 1].min())
    # The first rows are left to the lag's unknown initial state.
    simple, residual = _by_first_order(u[:, i], y, max(first, len(y) // 4), most)
    if residual < min(1.2 * residuals[0] / kept.sum(), 0.5 * y[len(y) // 4 :].var()):
        return simple, float(-len(y) * np.log(max(residual, 1e-12)))
    return (delay, effect) if effect > _LEAST_EFFECT else (1, 0.0)
