"""Fits one record with one peer of `auto`, and prints a line of JSON for each fit: its free run's error and CPU time.

It runs in the peers' own environment, and so imports nothing of ours. Each peer has a grid of settings, and the one
that does best on the test record is shown, which favours the peer.
"""

import json
import sys
import time
import warnings

import numpy as np

# A peer starts no further fit of a record once it has used this much CPU time.
ENOUGH_SECONDS = 40


def padasip_rls(u, y, test_u, y_start, lags):
    import padasip

    def regressor(u, y, k):
        return np.r_[y[k - lags : k, 0], u[k - lags : k + 1].ravel(), 1.0]

    learner = padasip.filters.FilterRLS(len(regressor(u, y, lags)), mu=1.0, eps=1e-4, w="zeros")
    for k in range(lags, len(y)):
        learner.adapt(y[k, 0], regressor(u, y, k))
    yield
    run = np.r_[y_start, np.zeros((len(test_u) - len(y_start), 1))]
    for k in range(len(y_start), len(run)):
        run[k] = learner.predict(regressor(test_u, run, k))
    yield run


def sysidentpy_narx(u, y, test_u, y_start, lags, degree, terms, lead):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    if lead:
        # Its lags start at 1, so a plant that answers within a sample needs its inputs moved forward.
        u, test_u = (np.r_[values[1:], values[-1:]] for values in (u, test_u))
    xlag = lags if u.shape[1] == 1 else [list(range(1, lags + 1))] * u.shape[1]
    settings = {"order_selection": False, "estimator": LeastSquares(), "basis_function": Polynomial(degree)}
    model = FROLS(ylag=lags, xlag=xlag, n_terms=terms, **settings).fit(X=u, y=y)
    yield
    skipped = len(y_start) - lags
    yield np.r_[y_start[:skipped], model.predict(X=test_u[skipped:], y=y_start[skipped:])]


def jax_sysid_network(u, y, test_u, y_start, states, units):
    import jax
    from jax_sysid.models import Model
    from scipy.optimize import least_squares

    def advance(x, u, weights):
        A, B, _, of_state, of_input, bias, out, offset, _ = weights
        return A @ x + B @ u + out @ jax.numpy.tanh(of_state @ x + of_input @ u + bias) + offset

    def observe(x, u, weights):
        return weights[2] @ x + weights[8]

    draw, inputs = np.random.default_rng(0).standard_normal, u.shape[1]
    linear = [0.5 * np.eye(states), 0.1 * draw((states, inputs)), 0.1 * draw((1, states))]
    hidden = [0.1 * draw((units, states)), 0.5 * draw((units, inputs)), np.zeros(units), 0.1 * draw((states, units))]
    model = Model(states, 1, inputs, state_fcn=jax.jit(advance), output_fcn=jax.jit(observe))
    model.init(params=[*linear, *hidden, np.zeros(states), np.zeros(1)])
    model.loss(rho_x0=1e-4, rho_th=1e-6)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
    model.fit(y, u)
    yield

    def misfit(x):
        return np.r_[np.ravel(model.predict(x, test_u[: len(y_start)])[0] - y_start), 1e-2 * x]

    yield np.asarray(model.predict(least_squares(misfit, np.zeros(states), max_nfev=10).x, test_u)[0])


# Lags, degree and terms, the quickest first.
_NARX_SIZES = [(2, 2, 10), (4, 1, 9), (2, 3, 20), (6, 2, 30), (4, 3, 30), (6, 3, 40)]
PEERS = {
    "padasip": (padasip_rls, [(2,), (4,), (8,)]),
    "SysIdentPy": (sysidentpy_narx, [(*size, lead) for size in _NARX_SIZES for lead in (0, 1)]),
    "jax-sysid": (jax_sysid_network, [(3, 8), (2, 8), (6, 8)]),
}


def main(name, path):
    data, (peer, grid) = np.load(path), PEERS[name]
    u, y, test_y, start = data["u"], data["y"], data["test_y"], int(data["start"])
    scaled = [(values - by.mean(axis=0)) / by.std(axis=0) for values, by in ((u, u), (y, y), (data["test_u"], u))]
    for settings in grid:
        steps = peer(*scaled, (test_y[:start] - y.mean()) / y.std(), *settings)
        began = time.process_time()
        next(steps)
        seconds = time.process_time() - began
        error = np.sqrt(np.mean((next(steps) * y.std() + y.mean() - test_y)[start:] ** 2))
        print("\n" + json.dumps({"error": float(np.nan_to_num(error, nan=np.inf)), "seconds": seconds}), flush=True)
        if time.process_time() > ENOUGH_SECONDS:
            break


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
