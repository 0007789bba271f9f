"""The one step between any source and an estimator: batches of readings in, rows of u…, y…, t, learn out."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from thetahat.clients.reading.alignment.grouping import Grid, SameTime
from thetahat.clients.reading.alignment.holding import Hold
from thetahat.clients.reading.binding import Binding
from thetahat.clients.reading.rounding import significant
from thetahat.clients.reading.source import Batch, Floats, Source, joined
from thetahat.kernels.rows import EXTRAS, TIME

#: The spacing is judged from this many measurements of the output, or from this many rows if those come first.
HEAD_MEASUREMENTS = 200
HEAD_ROWS = 50_000
GRID_ROWS = 1 << 18


class Needs(NamedTuple):
    """What a model asks of its samples."""

    #: Its output depends on the present inputs alone.
    static: bool = False
    #: It counts time in samples, so they must be evenly spaced.
    even: bool = False
    dt: float | None = None
    #: Seconds after which a held value is missing; None to judge by each signal's own rate.
    stale: float | None = None
    #: Its equations are in seconds, so it needs timestamps or `dt`.
    seconds: bool = False


class Plan(msgspec.Struct, array_like=True, frozen=True):
    step: float | None = None
    resampled: bool = False


class State(msgspec.Struct):
    holds: list[Hold]
    same_time: SameTime
    plan: Plan | None = None
    grid: Grid | None = None
    started: bool = False
    timed: bool = False
    rows: int = 0


class Aligner:
    """Its rows are a pure function of the readings, however these are cut into batches."""

    def __init__(self, binding: Binding, needs: Needs, state: State | None = None) -> None:
        self.binding = binding
        self.needs = needs
        self.state = state or State([Hold() for _ in binding.names], SameTime())
        self.seconds_assumed = False
        self.samples = 0
        #: Rows that had none of the signals.
        self.unrelated = 0
        #: Samples that nothing can be learned from, by reason.
        self.unlearned: Counter[str] = Counter()
        self.reported = [False] * len(binding.names)
        self._head: list[Batch] = []

    def align(self, source: Source, batches: Iterable[Batch] | None = None) -> Iterator[Floats]:
        for batch in source.batches(self.binding.names) if batches is None else batches:
            self.seconds_assumed = source.seconds_assumed
            if batch.size and not any(self.reported):
                self.check_clock(source, batch)
            blocks = list(self.push(batch))
            source.tally.skip("none of the wanted signals", self.unrelated)
            self.unrelated = 0
            yield from blocks
        yield from self.finish()
        for name, reported in zip(self.binding.names, self.reported, strict=True):
            if not reported:
                example = source.tally.examples.get(name)
                skipped = "".join(f" {count:,} skipped: {why}." for why, count in source.tally.skipped.most_common(3))
                raise ValueError(
                    f"{name!r} has no numbers" + (f", but text such as {example!r}." if example else f".{skipped}")
                )

    def check_clock(self, source: Source, first: Batch) -> None:
        """Refuses a file whose first readings show that its time will not do for the model."""
        column = source.unordered_time
        if first.t is None and not self.needs.static and column and column not in self.binding.names:
            raise ValueError(
                f"the values of {column!r} are in no order. If it is the time, sort the rows by it with "
                f"--time {shlex.quote(column)}. If the rows are in order as they stand, give --time none."
            )
        self._check_timed(first)
        if first.t is None or self.needs.static:
            return
        output = first.columns[self.binding.measured[0]]
        measured = np.flatnonzero(~np.isnan(output))[:HEAD_ROWS]
        steps, moves = np.diff(first.t[measured]), output[measured[1:]] != output[measured[:-1]]
        if np.count_nonzero(steps[moves] == 0) < max(0.4 * np.count_nonzero(moves), 10):
            return
        # Resampling copes, at a step that the clock can tell.
        tick = _typical(steps, 0.5)
        if self.needs.seconds or tick is None or tick > 1.1 * (self.needs.dt or tick):
            raise ValueError(
                f"the time is too coarse: about {len(measured) / (np.count_nonzero(steps) + 1):.0f} readings share "
                "each value of it. Name a finer column with --time, or for evenly spaced rows give --time none "
                "and the seconds between them: --dt."
            )

    def _check_timed(self, batch: Batch) -> None:
        if batch.t is None and self.needs.seconds and self.needs.dt is None:
            raise ValueError(
                "the model's equations need the time, and no time column was found. "
                "Name it with --time COLUMN, or give the seconds between rows: --dt."
            )

    def push(self, batch: Batch) -> Iterator[Floats]:
        """A batch without rows says that a live source is quiet, and that the first rows should wait no longer."""
        if batch.size:
            self._check_timed(batch)
            if self.state.timed != (batch.t is not None):
                yield from self.finish()
                self.state.timed = not self.state.timed
            absent = [np.isnan(column) for column in batch.columns]
            self.reported = [before or not gaps.all() for before, gaps in zip(self.reported, absent, strict=True)]
            if (unrelated := np.logical_and.reduce(absent)).any():
                self.unrelated += int(unrelated.sum())
                batch = batch.take(~unrelated)
            yield from self._after_head(self.state.same_time.push(batch), HEAD_MEASUREMENTS)
        else:
            yield from self._after_head(batch, 3 if self.needs.even and not self.needs.dt else 1)

    def finish(self) -> Iterator[Floats]:
        """Gives up what is held back."""
        signals = len(self.binding.names)
        yield from self._after_head(self.state.same_time.finish(signals), 0)
        if self.state.grid and self.state.grid.pending:
            yield self._rows(self.state.grid.finish(signals))

    def _after_head(self, batch: Batch, measurements: int) -> Iterator[Floats]:
        if not self.state.started:
            self._head += [batch] if batch.size else []
            if not self._head:
                return
            batch = joined(self._head)
            if batch.t is not None and not self.needs.static:
                self._head = [batch]
                measured = np.flatnonzero(self._measured(batch)[:HEAD_ROWS])[:HEAD_MEASUREMENTS]
                if len(measured) < measurements and batch.size < HEAD_ROWS:
                    return
                end = measured[-1] + 1 if len(measured) == HEAD_MEASUREMENTS else HEAD_ROWS
                self._plan(batch.t[:end], batch.t[measured])
            self.state.started, self._head = True, []
        if not batch.size:
            return
        if (grid := self.state.grid) is None or batch.t is None:
            yield self._rows(batch)
            return
        size = max(GRID_ROWS // grid.longest_fill, 1)
        for start in range(0, batch.size, size):
            if (samples := grid.push(batch.take(slice(start, start + size)))).size:
                yield self._rows(samples)

    def _plan(self, t: Floats, measured: Floats) -> None:
        steps = np.diff(t)
        usual, dt = _typical(steps, 0.5), self.needs.dt
        if usual and self.seconds_assumed and _may_be_ticks(t, usual, dt):
            raise ValueError(
                f"the time goes up by {usual:g} from row to row, and its unit is not given. "
                "Give it with --time-unit (s, ms, us or ns), or if the column only counts rows, give --time none."
            )
        if self.state.plan is None:
            even = usual is None or np.mean(np.abs(steps / usual - 1) < 0.25) >= 0.9
            if not self.needs.even or (even and not (dt and usual and abs(usual / dt - 1) > 0.1)):
                self.state.plan = Plan(dt or usual)
            else:
                # An output that comes irregularly gets steps long enough for most of them to hold a measurement.
                middle, long = (_typical(np.diff(measured), share) or usual or 1.0 for share in (0.5, 0.8))
                self.state.plan = Plan(dt or significant(middle if long < 1.25 * middle else long), True)
        if self.state.plan.resampled and (step := self.state.plan.step):
            fill = min(max(math.ceil(5 * (usual or step) / step), 5), 10_000)
            self.state.grid = Grid(step=step, origin=float((measured if len(measured) else t)[0]), longest_fill=fill)

    def _measured(self, batch: Batch) -> NDArray[np.bool_]:
        return ~np.logical_and.reduce([np.isnan(batch.columns[place]) for place in self.binding.measured])

    def _rows(self, batch: Batch) -> Floats:
        binding, state, needs = self.binding, self.state, self.needs
        measured = self._measured(batch)
        t = (
            batch.t
            if batch.t is not None
            else np.arange(state.rows, state.rows + batch.size, dtype=float) * (needs.dt or 0.1)
        )
        # Without a clock or a model with memory, nothing ties a row to the one before.
        stale = 0.0 if batch.t is None and needs.static and needs.stale is None else needs.stale
        held = [
            hold.apply(column, t, state.rows, measured, stale, needs.static)
            for hold, column in zip(state.holds, batch.columns, strict=True)
        ]
        state.rows += batch.size
        self.samples += batch.size

        inputs = [term.evaluate(held) for term in binding.inputs]
        outputs = [
            term.evaluate(batch.columns)
            if term.formula is None
            else np.where(
                np.isnan([batch.columns[p] for p in term.places.values()]).all(0), np.nan, term.evaluate(held)
            )
            for term in binding.outputs
        ]
        allowed = np.True_ if binding.condition is None else np.abs(binding.condition.evaluate(held)) > 0
        rows = np.empty((batch.size, len(inputs) + len(outputs) + EXTRAS))
        for place, column in enumerate([*inputs, *outputs, np.nan if batch.t is None else batch.t, allowed]):
            rows[:, place] = column

        useful = measured
        self._count("no output measured", batch.size - np.count_nonzero(useful))
        complete = ~np.logical_or.reduce([np.isnan(column) for column in inputs], initial=False)
        for reason, passes in (("an input missing or stale", complete), ("the learning condition not met", allowed)):
            self._count(reason, np.count_nonzero(useful & ~passes))
            useful = useful & passes
        return rows

    def _count(self, reason: str, samples: int | np.intp) -> None:
        if samples:
            self.unlearned[reason] += int(samples)


def stamped(rows: Floats, first: int, dt: float | None) -> Floats:
    """Gives rows without a time one that starts at 0 in each file, which tells a model where a recording begins."""
    if len(rows) and np.isnan(rows[0, TIME]):
        rows = rows.copy()
        rows[:, TIME] = np.arange(first, first + len(rows)) * (dt or 1.0)
    return rows


def _typical(steps: Floats, share: float) -> float | None:
    forward = steps[steps > 0]
    return significant(np.quantile(forward, share, method="lower"), 5) if len(forward) else None


def _may_be_ticks(t: Floats, usual: float, dt: float | None) -> bool:
    """Whether bare numbers that go up by `usual` may well be milliseconds or a count of rows, rather than seconds."""
    whole = bool((t == np.round(t)).all())
    if dt:
        return usual > (1.1 if whole else 100) * dt
    return usual >= (5 if whole else 100)
