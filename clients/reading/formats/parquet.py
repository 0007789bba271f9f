"""Apache Parquet: a file, or a folder of parts as Spark writes it."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl

from thetahat.clients.reading.formats.signatures import parquet_files
from thetahat.clients.reading.merging import one_or_merged
from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.tables.table import Frame, Table

ROWS = 1 << 17
_TICKS_A_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


class Parquet(Table):
    def __init__(self, label: str, reading: ReadOptions) -> None:
        super().__init__(label, reading)
        self._done = 0
        files = parquet_files(Path(label)) if Path(label).is_dir() else [Path(label)]
        self.scattered = len(files) > 1
        try:
            scan = pl.scan_parquet(files, glob=False, hive_partitioning=Path(label).is_dir())
            schema = scan.collect_schema()
            self._rows: int = scan.select(pl.len()).collect().item()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"this is not a whole Parquet file ({str(error).splitlines()[0]}).") from None
        flat = {name: kind for name, kind in schema.items() if not kind.is_nested() and kind != pl.Binary}
        self._durations = {name for name, kind in flat.items() if kind == pl.Duration}
        self._scan = scan.select(_plain(pl.selectors.by_name(name), kind) for name, kind in flat.items())

    def unit(self, column: str) -> str:
        return "s" if column in self._durations else super().unit(column)

    def holds_durations(self, column: str) -> bool:
        return column in self._durations or super().holds_durations(column)

    @property
    def share_read(self) -> float:
        return self._done / self._rows

    def head(self) -> Frame:
        if not self._rows:
            raise ValueError("the file has no rows.")
        return self._collect(self._scan.head(2000))

    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        scan = self._scan if columns is None else self._scan.select(pl.selectors.by_name(columns))
        for start in range(0, self._rows, ROWS):
            self._done = min(start + ROWS, self._rows)
            yield self._collect(scan.slice(start, ROWS))

    def _collect(self, scan: pl.LazyFrame) -> Frame:
        try:
            return scan.collect().to_dict()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"the Parquet file is damaged ({str(error).splitlines()[0]}).") from None


def _plain(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.Duration):
        return column.to_physical() / _TICKS_A_SECOND[kind.time_unit]
    return column.cast(pl.String if kind in (pl.Categorical, pl.Enum) else kind)


def read(label: str, reading: ReadOptions) -> Source:
    return one_or_merged(label, reading, {"group": Parquet(label, reading)})
