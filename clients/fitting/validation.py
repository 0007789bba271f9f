"""Scores a fitted model on samples that it has not learned from, with θ̂ frozen."""

import copy
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from thetahat.clients.reading.alignment.grouping import last_reports
from thetahat.clients.reading.source import Floats
from thetahat.kernels.reports import Measure
from thetahat.kernels.rows import EXTRAS, LEARN, TIME

if TYPE_CHECKING:
    from thetahat.kernels.estimator import Estimator

HORIZONS = (1, 2, 5, 10, 20, 50, 100)
ORIGINS = 200
GAP_STEPS = 10


class HorizonScore(BaseModel):
    steps: int
    seconds: float | None
    rmse: Measure
    #: Of holding the last measured value instead.
    hold_rmse: Measure


class OutputScore(BaseModel):
    rmse: Measure
    #: The output's own standard deviation: the error of a model that knew only the mean.
    std: Measure
    horizons: list[HorizonScore]


class Scores(BaseModel):
    samples: int
    #: Of a free run. The top level repeats the output that fits worst for its spread.
    rmse: Measure
    outputs: dict[str, OutputScore]


class Validation(NamedTuple):
    scores: Scores
    measured: Floats
    simulated: Floats


class Stretch(NamedTuple):
    u: Floats
    y: Floats
    #: The rows that it was made from, with the unscored ones before them, and the sample of each of its own.
    rows: Floats
    places: NDArray[np.intp]


def validate(
    estimator: "Estimator", records: list[Floats], static: bool, step: float | None, warm_up: int
) -> Validation:
    """Each stretch without a gap is run freely from its first `warm_up` samples, which are not scored."""
    warm_up = 0 if static else max(min(warm_up, max(map(len, records)) // 2), 1)
    stretches = [stretch for rows in records for stretch in _stretches(estimator, rows, None if static else step)]
    scored = [stretch for stretch in stretches if np.isfinite(stretch.y[warm_up:]).any()]
    if not scored:
        raise ValueError(
            "there is nothing to test on: no stretch without a gap, a missing input or an unmet learning condition "
            f"is longer than --warm-up ({warm_up})."
        )
    measured = np.concatenate([stretch.y[warm_up:] for stretch in scored])
    simulated = np.concatenate([estimator.simulate(u, y[:warm_up])[warm_up:] for u, y, _, _ in scored])
    errors = {} if static else _errors_by_horizon(estimator, stretches, warm_up)
    outputs = {}
    for output, name in enumerate(estimator.spec.outputs):
        y = measured[:, output]
        horizons = [
            HorizonScore(
                steps=steps,
                seconds=step and round(steps * step, 9),
                rmse=rmse,
                hold_rmse=_rms(misses[1, :, output]),
            )
            for steps, misses in errors.items()
            if not math.isnan(rmse := _rms(misses[0, :, output]))
        ]
        spread = _rms(y - np.nansum(y) / max(np.isfinite(y).sum(), 1))
        outputs[name] = OutputScore(rmse=_rms(y - simulated[:, output]), std=spread, horizons=horizons)
    worst = max(outputs.values(), key=lambda score: (score.rmse or 0) / (score.std or math.inf))
    return Validation(
        Scores(samples=int(np.isfinite(measured).any(axis=1).sum()), rmse=worst.rmse, outputs=outputs),
        measured,
        simulated,
    )


def _stretches(estimator: "Estimator", rows: Floats, step: float | None) -> list[Stretch]:
    """Samples that could not have been learned from are not scored either, and a run starts afresh after them."""
    spec = estimator.spec
    u, y, t = rows[:, : len(spec.inputs)], rows[:, len(spec.inputs) : -EXTRAS], rows[:, TIME]
    usable = np.isfinite(u).all(axis=1) & (rows[:, LEARN] != 0)
    if spec.learn_when:
        from thetahat.kernels.expressions import Formula

        columns = {
            name: column[np.maximum(last_reports(np.isfinite(column)), 0)]
            for name, column in zip(spec.inputs + spec.outputs, rows.T, strict=False)
        }
        usable &= np.abs(Formula(spec.learn_when, list(columns)).evaluate(columns)) > 0
    y = np.where(np.isfinite(y), y, np.nan)
    if step is None:
        return [Stretch(u[usable], y[usable], rows[usable], np.arange(usable.sum()))] if usable.any() else []
    steps = np.diff(t)
    edges = np.flatnonzero((usable[1:] != usable[:-1]) | (steps < 0) | (steps > GAP_STEPS * step)) + 1
    parts = [slice(start, end) for start, end in zip([0, *edges], [*edges, len(rows)], strict=True) if usable[start]]
    ends = [0, *(part.stop for part in parts)]
    return [_even(u[part], y[part], rows[end : part.stop], step) for end, part in zip(ends, parts, strict=False)]


def _even(u: Floats, y: Floats, rows: Floats, step: float) -> Stretch:
    """A simulation takes even steps, so rows that the clock says are missing are put back."""
    t = rows[-len(u) :, TIME]
    if np.isnan(t[0]) or (np.abs(np.diff(t) / step - 1) < 0.5).all():
        return Stretch(u, y, rows, np.arange(len(u)))
    places = np.round((t - t[0]) / step).astype(np.intp)
    spread = np.full((places[-1] + 1, y.shape[1]), np.nan)
    measured = np.isfinite(y).any(axis=1)
    spread[places[measured]] = y[measured]
    return Stretch(u[np.searchsorted(places, np.arange(len(spread)), side="right") - 1], spread, rows, places)


def _errors_by_horizon(estimator: "Estimator", stretches: list[Stretch], warm_up: int) -> dict[int, Floats]:
    """The model's errors and those of holding, (2, starting points, outputs), for each number of steps ahead.

    A copy of the estimator goes through the samples without learning, so the predictions are those that a stream would
    get: `update`'s one step ahead, and `forecast`'s from the state that all the samples so far have given it.
    """
    frozen, inputs = copy.deepcopy(estimator), len(estimator.spec.inputs)
    spacing = max(sum(len(stretch.places) for stretch in stretches) // ORIGINS, 1)
    none = np.empty((2, 0, len(estimator.spec.outputs)))
    errors: dict[int, list[Floats]] = {steps: [none] for steps in HORIZONS}
    for u, y, rows, places in stretches:
        rows, lead = np.array(rows), len(rows) - len(places)
        rows[:, LEARN] = 0
        readings = rows[lead:, inputs:-EXTRAS]
        held = np.column_stack([column[last_reports(np.isfinite(column))] for column in readings.T])
        origins = range(max(int(np.searchsorted(places, warm_up)), 1), len(places), spacing)
        frozen.update_rows(rows[: lead + origins.start])
        for start in origins:
            first = places[start - 1] + 1
            if len(future := y[first : first + HORIZONS[-1]]):
                run = frozen.forecast(u[first : first + len(future)]).mean
                for k in (steps - 1 for steps in HORIZONS[1:] if steps <= len(future)):
                    errors[k + 1].append(future[k] - np.array([[run[k]], [held[start - 1]]]))
            predictions = frozen.update_rows(rows[lead + start : lead + start + spacing])
            before = held[start - 1 : start - 1 + len(predictions)]
            errors[1].append(readings[start : start + spacing] - np.array([predictions, before]))
    return {steps: np.concatenate(found, axis=1) for steps, found in errors.items()}


def _rms(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.hypot.reduce(np.abs(known))) / math.sqrt(len(known)) if len(known) else math.nan
