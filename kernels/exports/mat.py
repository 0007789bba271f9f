"""A MAT-file: the linear model under the names that MATLAB's `ss` uses, and the parameters with their verdicts."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.io import savemat

from thetahat.kernels.exports.linear import linear_model
from thetahat.kernels.exports.notes import about, unit_of
from thetahat.kernels.readout.local_model import LocalModel
from thetahat.kernels.reports import Export, LinearModel


def _cells(texts: Iterable[str | None]) -> np.ndarray:
    return np.array([text or "" for text in texts], object)


def _system(model: LinearModel) -> dict[str, Any]:
    n, inputs, outputs = len(model.states), len(model.inputs), len(model.outputs)
    shapes = {"A": (n, n), "B": (n, inputs), "C": (outputs, n), "D": (outputs, inputs)}
    return {key: np.reshape(np.array(getattr(model, key), float), shape) for key, shape in shapes.items()} | {
        "Ts": model.dt,
        # MATLAB counts a discrete model's delays in samples.
        "InputDelay": np.round(np.divide(model.delays, model.dt)) if model.dt else np.array(model.delays),
        "StateName": _cells(model.states),
    }


def mat_file(local: LocalModel, export: Export) -> bytes:
    continuous, point, names = linear_model(local, True), local.point, export.parameter_names
    covariance = np.array([] if export.covariance is None else export.covariance, float)
    verdicts = [export.parameters.get(name) for name in names]
    contents = _system(linear_model(local, False)) | {"continuous": _system(continuous) | {"exact": continuous.exact}}
    for kind, level, signals in (("Input", "u0", point.inputs), ("Output", "y0", point.outputs)):
        contents |= {
            f"{kind}Name": _cells(signals),
            f"{kind}Unit": _cells(unit_of(export, name) for name in signals),
            f"{kind}Range": np.reshape([export.ranges.get(name, (np.nan, np.nan)) for name in signals], (-1, 2)),
            level: np.array(list(signals.values())),
        }
    contents |= {
        "theta": np.array(export.theta),
        "covariance": covariance,
        "parameter_names": _cells(names),
        "parameter_units": _cells(verdict.unit if verdict else None for verdict in verdicts),
        "parameter_status": _cells(verdict.status if verdict else None for verdict in verdicts),
        "status": export.status,
        "reason": export.reason,
        "about": " ".join(about(export)),
        "version": export.version,
    }
    buffer = io.BytesIO()
    savemat(buffer, contents, oned_as="column")
    return buffer.getvalue()
