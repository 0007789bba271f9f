"""Sources over arrays, for the formats that store each channel whole."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.source import Batch, Enough, Floats, ReadOptions, Signal, Source
from thetahat.clients.reading.tables.details import Details
from thetahat.clients.reading.tables.numbers import Numbers
from thetahat.clients.reading.tables.table import Frame, Table
from thetahat.clients.reading.tables.words import Words

ROWS = 1 << 17


def as_series(values: Any) -> pl.Series:
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return pl.Series(array.astype(float, copy=False), nan_to_null=False)
    if array.dtype.kind == "M":
        return pl.Series(array.astype("datetime64[us]"))
    return pl.Series([item.decode("latin-1") if isinstance(item, bytes) else str(item) for item in array.tolist()])


class ArrayTable(Table):
    """Arrays of one length, among which the time is found as in any table. Each need only be sliceable."""

    def __init__(
        self,
        label: str,
        reading: ReadOptions,
        arrays: Mapping[str, Any],
        units: Mapping[str, str] | None = None,
        step: float | None = None,
    ) -> None:
        super().__init__(label, reading)
        self._arrays, self._units = arrays, units or {}
        self._rows, self._done = len(next(iter(arrays.values()))), 0
        self.details = Details(step)

    @property
    def share_read(self) -> float:
        return self._done / max(self._rows, 1)

    def unit(self, column: str) -> str:
        return self._units.get(column) or super().unit(column)

    def head(self) -> Frame:
        return {name: as_series(array[:2000]) for name, array in self._arrays.items()}

    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        for start in range(0, self._rows, ROWS):
            self._done = min(start + ROWS, self._rows)
            yield {name: as_series(self._arrays[name][start : self._done]) for name in columns or self._arrays}


#: Gives the times of some channels, and each one's values. A comparison asks for a channel's words.
Loader = Callable[[Sequence[Comparison]], tuple[Floats, list[pl.Series]]]


class TimedChannels(Source):
    """Channels whose format says what their time is. Only those that are wanted are loaded."""

    def __init__(
        self,
        label: str,
        reading: ReadOptions,
        clock: str,
        signals: list[Signal],
        load: Loader,
        worded: Collection[str] = (),
    ) -> None:
        super().__init__(label, reading)
        self.clock = clock
        self._signals, self._load, self._worded = signals, load, worded
        self._share = 0.0

    @property
    def share_read(self) -> float:
        return self._share

    def holds_text(self, name: str) -> bool:
        return name in self._worded

    def signals(self, enough: Enough) -> list[Signal]:
        return self._signals

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        comparisons = [Comparison.of(name) for name in names]
        t, cells = self._load(comparisons)
        whole = Batch(t, [self._numbers(*pair) for pair in zip(cells, comparisons, strict=True)])
        self.tally.refuse("no readable time", int(np.count_nonzero(~np.isfinite(t))))
        if not (np.diff(t) >= 0).all() or not np.isfinite(t).all():
            whole = whole.take(np.isfinite(t)).in_time_order()
        for start in range(0, whole.size, ROWS):
            batch = whole.take(slice(start, start + ROWS))
            self.tally.read += batch.size
            self._share = (start + batch.size) / whole.size
            yield batch

    def _numbers(self, cells: pl.Series, comparison: Comparison) -> Floats:
        if comparison.text is not None:
            return Words().compare(cells, comparison, self.tally)
        values, unreadable = Numbers(comparison.signal, ".").read(cells)
        self.tally.count_unreadable(comparison.signal, unreadable)
        return values
