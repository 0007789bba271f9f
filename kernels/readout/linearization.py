"""(A, B, C, D) of any model at an operating point.

The state is the model's, followed by as many past values of each input as it reads. Where u(k) reaches x(k) at once,
the linear model's state is the one before that step, so that the direct path shows in D.
"""

from typing import NamedTuple

import numpy as np

from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.readout.stepping import Tap
from thetahat.kernels.reports import Linearization

_MOST_STATES = 2000


class Realization(NamedTuple):
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    past: list[Tap]  # the states that follow the model's own
    dead: np.ndarray  # the samples by which each input is delayed before it enters


def realize(local: LocalModel, keeps_dead_time: bool) -> Realization:
    n, width, acting = local.states, len(local.u), local.acting
    if local.B[:, acting & (local.lags == 0)].any() or not n:
        C, direct, ahead = local.C, local.D, 0
    else:
        (C, direct), ahead = np.hsplit(local.observed, [n]), 1
    # (input, lag, its column of x(k + 1) and y(k))
    effects = [
        (source, lag - early, column)
        for early, columns in ((ahead, np.r_[local.B, 0 * direct]), (0, np.r_[0 * local.B, direct]))
        for (source, lag), column in zip(local.taps, columns.T * acting[:, None], strict=True)
        if column.any()
    ]
    lags = [[lag for source, lag, _ in effects if source == i] or [0] for i in range(width)]
    dead = [min(own) * keeps_dead_time for own in lags]
    past = [Tap(i, lag) for i in range(width) for lag in range(1, max(lags[i]) - dead[i] + 1)]
    if (order := n + len(past)) > _MOST_STATES:
        raise ValueError(f"the linear model would have more than the limit of {_MOST_STATES} states")
    place = {tap: n + k for k, tap in enumerate(past)} | {Tap(i, 0): order + i for i in range(width)}
    system, own = np.zeros((order + local.outputs, order + width)), np.r_[:n, order : order + local.outputs]
    system[own, :n] = np.r_[local.A, C]
    for source, lag, column in effects:
        system[own, place[Tap(source, lag - dead[source])]] += column
    for source, lag in past:
        system[place[Tap(source, lag)], place[Tap(source, lag - 1)]] = 1.0
    (A, B), (C, D) = (np.hsplit(rows, [order]) for rows in np.split(system, [order]))
    return Realization(A, B, C, D, past, np.array(dead, int))


def state_names(local: LocalModel, realization: Realization) -> list[str]:
    model = local.stepper.assembly.model
    return local.state_names + [f"{model.inputs[i]}[-{lag + realization.dead[i]}]" for i, lag in realization.past]


def linearize(local: LocalModel) -> Linearization:
    found = realize(local, keeps_dead_time=False)
    return Linearization(
        **{key: getattr(found, key).tolist() for key in "ABCD"},
        dt=local.dt,
        inputs=list(local.point.inputs),
        outputs=list(local.point.outputs),
        states=state_names(local, found),
        u=local.u.tolist(),
        x=[*local.state, *(local.u[source] for source, _ in found.past)],
        y=list(local.point.outputs.values()),
    )
