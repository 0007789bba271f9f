"""Free runs of a grid of ARX and N4SID fits. The best on the test record counts, which no user could pick."""

from collections.abc import Iterator

import numpy as np
import pandas
from nfoursid.nfoursid import NFourSID
from numpy.lib.stride_tricks import sliding_window_view

ARX_ORDERS, LAGS = (1, 2, 3, 4, 6, 8, 10, 14, 20), range(1, 26)
HORIZONS, ORDERS = (10, 20, 35), range(1, 13)
# nfoursid needs memory for the square of this.
MOST_ROWS = 4000


def _run(A: np.ndarray, C: np.ndarray, drive: np.ndarray, x: np.ndarray) -> np.ndarray:
    states = np.empty((len(drive), *x.shape))
    for k, push in enumerate(drive):
        states[k], x = x, A @ x + push
    return np.einsum("ji,ki...->kj...", C, states)


def _past(signals: np.ndarray, order: int, lag: int) -> np.ndarray:
    padded = np.vstack([np.repeat(signals[:1], order + lag - 1, axis=0), signals])[: len(signals) + order - 1]
    return sliding_window_view(padded, order, axis=0).transpose(0, 2, 1).reshape(len(signals), -1)


def _arx(u: np.ndarray, y: np.ndarray, test_u: np.ndarray, y_start: np.ndarray) -> Iterator[np.ndarray]:
    """For each order: with the input at once, one sample late, and with the delay that fits best."""
    p, start = y.shape[1], len(y_start)
    for order in (order for order in ARX_ORDERS if 2 * order * (p + u.shape[1]) < len(y)):

        def fitted(lag: int, count: int = len(y), order: int = order) -> tuple[float, np.ndarray]:
            regressors = np.c_[_past(y[-count:], order, 1), _past(u[-count:], order, lag), np.ones(min(count, len(y)))]
            theta = np.linalg.lstsq(regressors[order + lag :], y[-count:][order + lag :])[0]
            return float(np.mean((regressors @ theta - y[-count:])[order + LAGS[-1] :] ** 2)), theta

        for lag in {0, 1, min(LAGS, key=lambda lag: fitted(lag, 2000)[0])}:
            theta, run = fitted(lag)[1], np.vstack([y_start, np.zeros((len(test_u) - start, p))])
            drive = _past(test_u, order, lag) @ theta[order * p : -1] + theta[-1]
            for k in range(start, len(run)):
                run[k] = run[k - order : k].ravel() @ theta[: order * p] + drive[k]
            yield run


def n4sid(u: np.ndarray, y: np.ndarray, horizon: int) -> NFourSID:
    inputs, outputs = [f"u{i}" for i in range(u.shape[1])], [f"y{j}" for j in range(y.shape[1])]
    peer = NFourSID(pandas.DataFrame(np.c_[u, y], columns=inputs + outputs), outputs, inputs, horizon)
    peer.subspace_identification()
    return peer


def _n4sid(u: np.ndarray, y: np.ndarray, test_u: np.ndarray, y_start: np.ndarray) -> Iterator[np.ndarray]:
    for horizon in (horizon for horizon in HORIZONS if 2 * horizon * (u.shape[1] + y.shape[1] + 1) < len(y)):
        peer = n4sid(u[-MOST_ROWS:], y[-MOST_ROWS:], horizon)
        for order in (order for order in ORDERS if order < horizon):
            model = peer.system_identification(order)[0]
            forced = _run(model.a, model.c, test_u @ model.b.T, np.zeros(order)) + test_u @ model.d.T
            free = _run(model.a, model.c, np.zeros(len(test_u)), np.eye(order))
            if np.isfinite(free).all() and np.isfinite(forced).all():
                misses = (y_start - forced[: len(y_start)]).ravel()
                yield forced + free @ np.linalg.lstsq(free[: len(y_start)].reshape(-1, order), misses)[0]


def free_runs(u: np.ndarray, y: np.ndarray, test_u: np.ndarray, y_start: np.ndarray) -> list[np.ndarray]:
    def scaled(values: np.ndarray, like: np.ndarray) -> np.ndarray:
        return (values - like.mean(axis=0)) / like.std(axis=0)

    signals = scaled(u, u), scaled(y, y), scaled(test_u, u), scaled(y_start, y)
    with np.errstate(all="ignore"):
        return [run * y.std(axis=0) + y.mean(axis=0) for peer in (_arx, _n4sid) for run in peer(*signals)]
