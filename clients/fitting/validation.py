"""Scores a fitted model on samples that it has not learned from, with θ̂ frozen."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import BaseModel

from thetahat.clients.reading.alignment.grouping import last_reports
from thetahat.clients.reading.source import Floats
from thetahat.kernels.reports import Measure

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


def validate(
    estimator: "Estimator", records: list[Floats], static: bool, step: float | None, warm_up: int
) -> Validation:
    """Each stretch without a gap is run freely from its first `warm_up` samples, which are not scored."""
    warm_up = 0 if static else max(min(warm_up, max(map(len, records)) // 2), 1)
    stretches = [stretch for rows in records for stretch in _stretches(estimator, rows, None if static else step)]
    stretches = [stretch for stretch in stretches if np.isfinite(stretch.y[warm_up:]).any()]
    if not stretches:
        raise ValueError(
            "there is nothing to test on: no stretch without a gap, a missing input or an unmet learning condition "
            f"is longer than --warm-up ({warm_up})."
        )
    measured = np.concatenate([y[warm_up:] for _, y in stretches])
    simulated = np.concatenate([estimator.simulate(u, y[:warm_up])[warm_up:] for u, y in stretches])
    errors, hold_errors = _errors_by_horizon(estimator, [] if static else stretches, warm_up)
    outputs = {}
    for output, name in enumerate(estimator.spec.outputs):
        y = measured[:, output]
        horizons = [
            HorizonScore(
                steps=steps,
                seconds=step and round(steps * step, 9),
                rmse=rmse,
                hold_rmse=_rms(hold_errors[:, k, output]),
            )
            for k, steps in enumerate(HORIZONS)
            if not math.isnan(rmse := _rms(errors[:, k, output]))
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
    u, y, t = rows[:, : len(spec.inputs)], rows[:, len(spec.inputs) : -2], rows[:, -2]
    usable = np.isfinite(u).all(axis=1) & (rows[:, -1] != 0)
    if spec.learn_when:
        from thetahat.kernels.expressions import Formula

        columns = {
            name: column[np.maximum(last_reports(np.isfinite(column)), 0)]
            for name, column in zip(spec.inputs + spec.outputs, rows.T, strict=False)
        }
        usable &= np.abs(Formula(spec.learn_when, list(columns)).evaluate(columns)) > 0
    y = np.where(np.isfinite(y), y, np.nan)
    if step is None:
        return [Stretch(u[usable], y[usable])] if usable.any() else []
    steps = np.diff(t)
    edges = np.flatnonzero((usable[1:] != usable[:-1]) | (steps < 0) | (steps > GAP_STEPS * step)) + 1
    parts = [slice(start, end) for start, end in zip([0, *edges], [*edges, len(rows)], strict=True) if usable[start]]
    return [_even(u[part], y[part], t[part], step) for part in parts]


def _even(u: Floats, y: Floats, t: Floats, step: float) -> Stretch:
    """A simulation takes even steps, so rows that the clock says are missing are put back."""
    if np.isnan(t[0]) or (np.abs(np.diff(t) / step - 1) < 0.5).all():
        return Stretch(u, y)
    places = np.round((t - t[0]) / step).astype(int)
    spread = np.full((places[-1] + 1, y.shape[1]), np.nan)
    measured = np.isfinite(y).any(axis=1)
    spread[places[measured]] = y[measured]
    return Stretch(u[np.searchsorted(places, np.arange(len(spread)), side="right") - 1], spread)


def _errors_by_horizon(estimator: "Estimator", stretches: list[Stretch], warm_up: int) -> tuple[Floats, Floats]:
    """The model's errors and those of holding, each (origins, horizons, outputs)."""
    spacing = max(sum(len(y) for _, y in stretches) // ORIGINS, 1)
    origins = [(u, y, start) for u, y in stretches for start in range(warm_up, len(y), spacing)]
    errors = np.full((2, len(origins), len(HORIZONS), len(estimator.spec.outputs)), np.nan)
    for number, (u, y, start) in enumerate(origins):
        past, future = y[start - warm_up : start], y[start : start + HORIZONS[-1]]
        run = estimator.simulate(u[start - warm_up : start + len(future)], past)[warm_up:]
        held = np.array([column[last_reports(np.isfinite(column))[-1]] for column in past.T])
        reached = [steps - 1 for steps in HORIZONS if steps <= len(future)]
        errors[:, number, : len(reached)] = future[reached] - run[reached], future[reached] - held
    return errors[0], errors[1]


def _rms(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return math.hypot(*known.tolist()) / math.sqrt(len(known)) if len(known) else math.nan
