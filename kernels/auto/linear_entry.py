"""The race's linear model: it is searched for in the archive, and learns as a runner between searches."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

import msgspec
import numpy as np

from thetahat.kernels.auto import pace, roster
from thetahat.kernels.auto.candidates import MAX_DELAY, Kind, Kinds, state_space
from thetahat.kernels.auto.ledger import Entry, Ledger
from thetahat.kernels.auto.rating import packed_copy
from thetahat.kernels.linear.change import evidence_of_change
from thetahat.kernels.linear.findings import Findings, findings_of
from thetahat.kernels.linear.free_run import choose
from thetahat.kernels.linear.handover import installation, is_finite, start_filter
from thetahat.kernels.linear.prediction_error import System, Work, growth
from thetahat.kernels.linear.record import record_of
from thetahat.kernels.linear.search import Search, cost_as_it_is, still_fits
from thetahat.kernels.linear.slices import SLICE, Job, at_once
from thetahat.kernels.linear.validation import significant
from thetahat.kernels.models.curves import KNOTS
from thetahat.kernels.models.state_space import Installation, Scaling, StateSpaceModel, scaling_of
from thetahat.kernels.rows import EXTRAS
from thetahat.kernels.screening.archive import archived_rows, forget_before

_FEWEST_READINGS, _SURE_READINGS = 16, 500
# By which the rows multiply between looks at a sound model: while there are fewer than so many, and later.
_YOUNG_GROWTH, _YOUTH, _GROWTH = 1.2, 1024, 2.0
# The same for searches, once the model is refuted: while it leads, and once others are far ahead.
_LEADING_GROWTH, _BEHIND_GROWTH = 1.5, 4.0
# For each stage of a search, in rough microseconds.
_WORK_ALONE, _WORK_RACING, _WORK_BEHIND = 1_000_000.0, 20_000.0, 15_000.0
_WORK_PER_ROW = 30.0
# Until the rows have multiplied by this, a sound model is only checked. That would not show a curve, or a bias.
_THOROUGH, _THOROUGH_RACING = 3.0, 1.6
_REPLAYED, _LATE_SLICE = 1024, 300.0
_SPOILED = 4.0  # of the squared error
_DRIFT_ROWS = 1024, 2048  # those that are kept, once there are so many


class _Known(msgspec.Struct):
    matrix: list[list[float]]
    lags: list[int]
    scaling: list[list[float]]
    curves: list[float]
    findings: Findings


class _Brief(msgspec.Struct):
    most_work: float
    rows: int  # that the stream has had of this plant
    whole: bool  # the job has them all
    checks: bool  # the model so far stands if it still fits
    known: _Known | None


class Outcome(NamedTuple):
    findings: Findings
    installation: Installation | None  # None where the model so far stands


def linear_runner(ledger: Ledger) -> Entry | None:
    return next((entry for entry in ledger.runners if entry.searched and entry.state.built), None)


def _is_behind(ledger: Ledger) -> bool:
    """Whether enough rows have shown that the plant is not linear, and another model leads."""
    found = ledger.linear
    return found.readings >= _SURE_READINGS and found.nonlinearity > 0 and not ledger.runners[0].searched


def _has_gone_astray(ledger: Ledger, kinds: Kinds) -> bool:
    """Whether the filter has spoiled the free run, or made a mode grow that the search had not."""
    if not (runner := linear_runner(ledger)) or any(ledger.linear.feedback):
        return False
    if any(champion.searched and _SPOILED * champion.error < runner.error for champion in ledger.champions):
        return True
    model = cast(StateSpaceModel, kinds[runner.kind].assembly.model)
    now, fitted = (
        each[: model.order, : model.order] for each in (model.matrix(runner.state), runner.state.state_space.matrix)
    )
    return growth(now, _REPLAYED) > growth(fitted, _REPLAYED) + 2


def forget_drifted_rows(ledger: Ledger) -> None:
    """A model of all the rows lags behind a plant that drifts. It is then made from the latest ones."""
    live, lagged = ledger.live, ledger.lagging
    ledger.lagging = bool(ledger.runners[0].favour < 1 and live.fit.lags_behind.any() and not ledger.in_doubt)
    # Not at the first sign, which may be that of a sudden change.
    if lagged and ledger.lagging and ledger.stop - live.archive.first > _DRIFT_ROWS[1]:
        forget_before(live.archive, ledger.stop - _DRIFT_ROWS[0])
        ledger.searched = 0


def _novelty(ledger: Ledger, since: int) -> float:
    """The factor by which the rows have multiplied since there were so many. Those of a narrower range count less."""
    live, kept = ledger.live, ledger.stop - ledger.live.archive.first
    worth = min(kept, pace.age_of(live) + min(kept, pace.YOUTH) // 4)
    return worth / (worth - kept + since) if 0 <= kept - since < worth else math.inf


def search_is_due(ledger: Ledger, kinds: Kinds) -> bool:
    # A model of two plants would hide the change that the race is about to find.
    if kinds.most_order <= 0 or ledger.in_doubt:
        return False
    rows, found, leads = ledger.stop - ledger.live.archive.first, ledger.linear, ledger.runners[0].searched
    if _is_behind(ledger):
        return rows >= _BEHIND_GROWTH * ledger.searched
    if (leads or found.favour < 1) and ((ledger.outgrown and not ledger.was_white) or _has_gone_astray(ledger, kinds)):
        return True
    if found.favour < 1:
        return _novelty(ledger, ledger.searched) >= (_YOUNG_GROWTH if rows < _YOUTH else _GROWTH)
    return _novelty(ledger, ledger.searched) >= (_LEADING_GROWTH if leads else _GROWTH)


def _known(ledger: Ledger, kinds: Mapping[str, Kind]) -> _Known | None:
    if not (runner := linear_runner(ledger)):
        return None
    s, model = runner.state, cast(StateSpaceModel, kinds[runner.kind].assembly.model)
    scaling, curves = [each.tolist() for each in scaling_of(s)], s.theta[model.first_curve or model.size :]
    return _Known(model.matrix(s).tolist(), s.state_space.lags.tolist(), scaling, curves.tolist(), ledger.linear)


def keep_as_reference(ledger: Ledger, kinds: Mapping[str, Kind]) -> None:
    """The filter would follow a change while the next blocks fill, so they are held against the model as it is now."""
    # New rows may contradict a model of a few rows without any change.
    proven = ledger.runners[0].favour < 1 and pace.age_of(ledger.live) >= _YOUTH
    ledger.reference = msgspec.msgpack.encode(_known(ledger, kinds)) if proven else b""


def weigh_block(ledger: Ledger, start: int, stop: int) -> tuple[float, float]:
    """The cost, and the evidence that these rows are not from the linear model's plant."""
    live, known = ledger.live, msgspec.msgpack.decode(ledger.reference, type=_Known)
    rows, scaling = (
        archived_rows(live.archive, max(start - max(known.lags, default=0), 0), stop),
        Scaling(*map(np.array, known.scaling)),
    )
    record = record_of(rows, live.history.columns, live.inputs, live.period, scaling)
    if record.counts.min() < 4 * _FEWEST_READINGS:
        return 0.0, 0.0
    with np.errstate(all="ignore"):
        return at_once(evidence_of_change(record, _system_of(known)))


def new_job(ledger: Ledger, kinds: Kinds, rows: np.ndarray, most_work: float | None = None) -> Job:
    live, found = ledger.live, ledger.linear
    kept = ledger.stop - live.archive.first
    recent = (
        ledger.searched > 0
        and not ledger.outgrown
        and _novelty(ledger, found.rows) < (_THOROUGH_RACING if kinds.bends or any(found.feedback) else _THOROUGH)
        and found.favour < 1
    )
    checks = recent and not (most_work or _has_gone_astray(ledger, kinds))
    rows = rows[-_REPLAYED:] if _is_behind(ledger) and not most_work else rows
    most_work = most_work or (
        _WORK_BEHIND if _is_behind(ledger) else _WORK_RACING + _WORK_PER_ROW * len(rows) if kinds else _WORK_ALONE
    )
    brief = _Brief(most_work, kept, len(rows) >= kept, checks, _known(ledger, kinds))
    return Job(rows.tobytes(), ledger.stop, kinds.spec.dt or live.clock.usual, msgspec.msgpack.encode(brief))


def _system_of(known: _Known) -> System:
    form, matrix = known.findings, np.array(known.matrix)
    curves = {
        signal: each for signal, each in enumerate(np.reshape(known.curves, (-1, KNOTS))) if np.abs(each).max() > 1e-9
    }
    order = len(matrix) - len(known.scaling[-1])
    return System(matrix, order, tuple(known.lags), tuple(form.direct), form.order, form.shared, curves)


def _search(kinds: Kinds, columns: np.ndarray, job: Job) -> Work[Outcome | None]:
    spec, brief = kinds.spec, msgspec.msgpack.decode(job.known, type=_Brief)
    rows = np.frombuffer(job.rows).reshape(-1, len(spec.inputs) + len(spec.outputs) + EXTRAS)
    record = record_of(rows, columns, len(spec.inputs), job.period)
    if record.counts.min() < _FEWEST_READINGS:
        return None
    yield 300 + 0.3 * len(rows)
    search, old, known = Search(record, kinds.orders, kinds.lags, brief.most_work, kinds.bends), brief.known, None
    if old:
        known, scaling = _system_of(old), Scaling(*map(np.array, old.scaling))
        if brief.checks and np.array_equal(scaling.input_gain > 0, record.moving):
            as_fitted = record_of(rows, columns, len(spec.inputs), job.period, scaling)
            if (yield from still_fits(as_fitted, known, old.findings.pole)):
                return Outcome(old.findings, None)
        # A curve's knots move with the scaling, so it is then only a start.
        known = known.rescaled(scaling, record.scaling)
    best = yield from search.run(known)
    if best.cost == math.inf:
        return None
    choice = yield from choose(search)
    found = findings_of(search, choice, brief.rows)
    # The filter has had more rows than the archive holds, and is the better judge unless these contradict it.
    if known and old and not (brief.whole or known.curves or choice.simulates or old.findings.simulates):
        alike = (known.shape, old.findings.traits) == (best.system.shape, found.traits)
        if alike and cost_as_it_is(record, known, best.variances) - best.cost < significant(best.size):
            return Outcome(found, None)
    yield best.work
    sound, fed_back, closed = found.traits
    fit = installation(choice.fit, choice.simulates)._replace(sound=sound, fed_back=fed_back, closed=closed)
    return Outcome(found, fit) if is_finite(fit) else None


def _take(ledger: Ledger, kinds: Kinds, outcome: Outcome, job: Job) -> float:
    ledger.linear = outcome.findings
    cost = _enter(ledger, kinds, outcome.installation, job) if outcome.installation else 0.0
    if runner := linear_runner(ledger):
        runner.favour = outcome.findings.favour
    keep_as_reference(ledger, kinds)
    return cost


def advance(ledger: Ledger, kinds: Kinds) -> float:
    """One slice of the search. When it ends, so does `ledger.job`."""
    job = cast(Job, ledger.job)
    # By itself it may search longer, and must not be hundreds of samples late for that.
    most = SLICE if kinds else max(SLICE, job.steps * _LATE_SLICE)
    cost, finished, outcome = job.advance(
        partial(_search, kinds, ledger.live.history.columns.copy()), min(most, 8 * SLICE)
    )
    if finished:
        ledger.job, ledger.searched = None, max(job.stop - ledger.live.archive.first, 0)
    return cost + (_take(ledger, kinds, outcome, job) if outcome else 0.0)


def search_at_once(ledger: Ledger, kinds: Kinds, rows: np.ndarray, most_work: float) -> None:
    """In rows that end with the stream's latest. If they only confirm the form, the filter has had them."""
    job, runner, finished = new_job(ledger, kinds, rows, most_work), linear_runner(ledger), False
    job.stop = ledger.live.archive.count
    while not finished:
        _, finished, outcome = job.advance(partial(_search, kinds, ledger.live.history.columns.copy()))
    if outcome and (fit := outcome.installation):
        kind, lags = state_space(len(fit.start), outcome.findings.curved), list(fit.lags)
        if not (runner and runner.favour < 1 and (runner.kind, runner.state.state_space.lags.tolist()) == (kind, lags)):
            ledger.stop, ledger.agenda, ledger.apprentices, ledger.job = job.stop, [], [], None
            _take(ledger, kinds, outcome, job)


def _enter(ledger: Ledger, kinds: Mapping[str, Kind], fit: Installation, job: Job) -> float:
    live, found = ledger.live, ledger.linear
    kind = kinds[state_space(len(fit.start), found.curved)]
    delay = [min(lag + 1 - direct, MAX_DELAY) for lag, direct in zip(fit.lags, found.direct, strict=True)]
    ledger.builds += 1
    entry = Entry(kind.name, ledger.builds, delay, built_at=live.archive.count, position=job.stop, searched=True)
    entry.state, entry.experience, entry.freedom, entry.favour = (
        kind.blank(),
        found.readings,
        found.freedom,
        found.favour,
    )
    # So that a first rating far worse than its forerunner's is made again from a gentler start.
    entry.error = min((runner.error for runner in ledger.runners if runner.searched), default=math.inf)
    rows = archived_rows(live.archive, 0, job.stop)[-_REPLAYED:]
    start_filter(kind.assembly, entry.state, live, fit, rows, job.period)
    entry.packed, cost, leader = (
        kind.pack(entry.state),
        len(rows) * kind.learn_cost + 5 * pace.OVERHEAD,
        ledger.runners[0],
    )
    others = [runner for runner in ledger.runners if not runner.searched and runner.state.built]
    if leader.searched or not live.built:
        cost += roster.promote(ledger, entry, kind)
        ledger.runners = [entry, *others]
    else:
        ledger.runners = [*others, entry]
    # As it was fitted, since the filter's first steps may spoil a model that the data leave wide open.
    ledger.champions = [*(champion for champion in ledger.champions if not champion.searched), packed_copy(entry)]
    return cost
