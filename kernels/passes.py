"""Fits recorded data in several passes, and stops where held-out data say that more would do harm."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from thetahat.kernels.auto.offline import refine
from thetahat.kernels.auto.race import Race
from thetahat.kernels.driver.audited import Audited
from thetahat.kernels.driver.recursion import Recursion
from thetahat.kernels.driver.whole_log import refit_whole
from thetahat.kernels.engine.copies import carry, started
from thetahat.kernels.engine.review import note_ranges
from thetahat.kernels.estimator import Estimator
from thetahat.kernels.expressions import Formula
from thetahat.kernels.learners.guards import take_as_sound
from thetahat.kernels.rows import EXTRAS, LEARN, STEP
from thetahat.kernels.screening.archive import archived_rows
from thetahat.kernels.screening.signals import ABSURD
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State

MOST_PASSES = 1000
_BLOCK = 256
_HELD_OUT = 0.2
_PATIENCE = 3
# Further passes must cut the squared error to this share.
_CLEAR_WIN = 0.98
_LEAD_IN, _HORIZON = 8, 256
# What describes one pass over the stream, rather than the model.
_OF_THE_PASS = {
    *("signals", "clock", "admission", "sensors", "history", "archive", "review", "observer", "residuals", "guards"),
    *("counts", "events", "fit", "gram", "change", "verdicts", "alerts", "drift", "started", "x"),
}


def fit(spec: Spec | Mapping[str, Any], records: Iterable[np.ndarray], passes: int | None = None) -> Estimator:
    """An estimator that has learned from the records, each an array of rows as `Estimator.update_rows` takes them.

    One pass is what a stream would make. By default, and for more passes, a model that is audited is then refitted to
    all the rows, and judged by all. For any other, the result of more passes is kept only if its free run is better.
    Counts, events and error bars are those of a single pass, since the data say no more for being read twice.
    """
    if passes is not None and not 1 <= passes <= MOST_PASSES:
        raise ValueError(f"passes must be from 1 to {MOST_PASSES}, not {passes}")
    estimator = Estimator(spec)
    arrays = [_checked(estimator.spec, record) for record in records]
    if passes != 1 and isinstance(estimator._engine, Audited):
        refit_whole(estimator._engine, arrays)
        return estimator
    passes = passes or 1
    if passes > 1 and isinstance(estimator._engine, Race):
        refine(estimator._engine, _screened_pass(estimator._engine, arrays), passes - 1)
        return estimator
    _one_pass(estimator, arrays)
    if passes == 1 or (count := _passes_that_help(estimator.spec, arrays, passes)) == 1:
        return estimator
    further = estimator
    for _ in range(count - 1):
        further = _one_pass(_warm_copy(further), arrays)
    return further if _free_run_error(further, arrays) < _free_run_error(estimator, arrays) else estimator


def _checked(spec: Spec, record: np.ndarray) -> np.ndarray:
    rows, columns = np.require(record, np.float64, ["C", "W"]), len(spec.inputs) + len(spec.outputs) + EXTRAS
    if rows.ndim != 2 or rows.shape[1] != columns:
        raise ValueError(f"a record needs {columns} columns (inputs, outputs, t, learn), but has shape {rows.shape}")
    return rows


def _one_pass(estimator: Estimator, records: Sequence[np.ndarray]) -> Estimator:
    for rows in records:
        estimator._engine.update_rows(rows, np.empty((len(rows), len(estimator.spec.outputs))), opens_record=True)
    return estimator


def _screened_pass(race: Race, records: Sequence[np.ndarray]) -> np.ndarray:
    """Make the first pass, and return every row as the archive took it in, from the plant's last change on."""
    pieces = [archived_rows(race.state.archive)]
    for rows in records:
        for start in range(0, len(rows), _BLOCK):
            block, before = rows[start : start + _BLOCK], race.state.archive.count
            race.update_rows(block, np.empty((len(block), race.state.outputs)), opens_record=not start)
            pieces.append(archived_rows(race.state.archive, before))
    screened = np.concatenate(pieces)[race.state.archive.first :]
    screened[:1, STEP] = -race.state.clock.usual
    return screened


def _warm_copy(estimator: Estimator) -> Estimator:
    """A new estimator that starts from this one's model."""
    copy = Estimator(estimator.spec)
    old, new = estimator._engine.state, copy._engine.state
    carry(old, new, (name for name in State.fields if name.partition(".")[0] not in _OF_THE_PASS))
    note_ranges(new, old.signals)
    take_as_sound(new)
    if new.identifiable and estimator._engine.assembly.learner.has_covariance:
        started(new)
    return copy


def _passes_that_help(spec: Spec, records: Sequence[np.ndarray], most: int) -> int:
    cuts = [len(rows) - int(_HELD_OUT * len(rows)) for rows in records]
    training = [rows[:cut] for rows, cut in zip(records, cuts, strict=True)]
    held_out = [rows[cut:] for rows, cut in zip(records, cuts, strict=True)]
    estimator = _one_pass(Estimator(spec), training)
    best, lowest = 1, _free_run_error(estimator, held_out)
    for count in range(2, most + 1):
        estimator = _one_pass(_warm_copy(estimator), training)
        if (error := _free_run_error(estimator, held_out)) < _CLEAR_WIN * lowest:
            best, lowest = count, error
        elif count >= best + _PATIENCE:
            break
    return best


def _learned(spec: Spec, rows: np.ndarray) -> np.ndarray:
    if spec.learn_when is None:
        return rows[:, LEARN] != 0
    names, places = spec.inputs + spec.outputs, np.arange(len(rows))
    held = {
        name: column[np.maximum.accumulate(places * (np.abs(column) < ABSURD))]
        for name, column in zip(names, rows.T, strict=False)
    }
    return (rows[:, LEARN] != 0) & (np.abs(Formula(spec.learn_when, names).evaluate(held)) > 0)


def _misses(engine: Recursion, rows: np.ndarray) -> np.ndarray:
    """Of free runs that are given readings again every so often, and wherever the model need not hold."""
    s, blind = engine.for_another_record(engine.frozen(), True), rows.copy()
    y = rows[:, s.inputs : -EXTRAS]
    readings = np.cumsum((np.abs(y) < ABSURD).any(axis=1))
    scored = _learned(engine.spec, rows) & ((readings % _HORIZON > _LEAD_IN) | (not s.states))
    blind[scored, s.inputs : -EXTRAS], blind[:, LEARN] = np.nan, 0.0
    misses = np.where(np.abs(y) < ABSURD, engine.run_rows(s, blind) - y, np.nan)[scored]
    periods = s.signals.period[s.inputs :]
    return misses - periods * np.round(misses / np.where(periods > 0, periods, np.inf))


def _free_run_error(estimator: Estimator, records: Sequence[np.ndarray]) -> float:
    """The geometric mean over the outputs of the squared error. Its largest hundredth is cut, for the outliers."""
    misses = [_misses(estimator._engine, rows) for rows in records if len(rows)]
    squares = [column[~np.isnan(column)] ** 2 for column in np.concatenate(misses).T] if misses else []
    means = [np.minimum(column, np.quantile(column, 0.99)).mean() for column in squares if column.size]
    return float(np.exp(np.mean(np.log(np.array(means) + 1e-300)))) if means else np.inf
