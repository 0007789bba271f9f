"""Finds the columns that tell a table's devices apart. Mixed, their readings would be a signal that nobody measured."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from thetahat.clients.reading import names
from thetahat.clients.reading.source import CALENDAR_TIME, Floats

MAX_DEVICES = 1000
_DEVICE = r"(device|sensor|vehicle|car|truck|van|machine|asset|node|host|station|rig|meter|logger|robot|cell|battery)"
_IDENTIFIER = re.compile(
    rf"({_DEVICE}|unit|engine|motor|pack|module)(id|no|nr|name|serial)|serial(no|number)?|vin|imei"
)
_ROWS_FOR_EACH = 3


def names_a_device(column: str, holds_text: bool) -> bool:
    """With numbers under it, a "sensor" or an "Id" may well be a measurement."""
    word = names.key(column.rpartition(".")[2])
    return bool(_IDENTIFIER.fullmatch(word) or (holds_text and re.fullmatch(rf"{_DEVICE}|id|mac|deveui", word)))


def device_columns(
    pieces: Iterable[tuple[Floats | None, Mapping[str, pl.Series]]],
    suspects: Sequence[str],
    named: Sequence[str],
    signal_column: str | None,
) -> list[str]:
    """Those of the `suspects` that change where a signal's time fails to advance, and those `named` like a device
    that change at all. Each piece is the times of some rows, and their cells."""
    changes: Counter[str] = Counter()
    at_clashes: Counter[str] = Counter()
    rows = clashes = explained = 0
    last: pl.DataFrame | None = None
    seen = {column: set[str]() for column in suspects}
    combinations: set[tuple[str, ...]] = set()
    for times, cells in pieces:
        frame = pl.DataFrame({f"{k}": cells[column].cast(pl.String) for k, column in enumerate(suspects)})
        frame = frame.with_columns(
            signal=cells[signal_column].cast(pl.String) if signal_column else pl.lit(""),
            t=pl.Series(np.zeros(len(frame)) if times is None else times),
        ).filter(pl.col("t").is_finite())
        rows += len(frame)
        for column, values in zip(suspects, frame.get_columns(), strict=False):
            if len(seen[column]) <= MAX_DEVICES:
                seen[column].update(values.drop_nulls().unique())
        if len(combinations) <= MAX_DEVICES:
            combinations.update(frame.drop("signal", "t").drop_nulls().unique().head(MAX_DEVICES + 1).iter_rows())
        frame = frame if last is None else pl.concat([last, frame])
        last = frame.unique("signal", keep="last")
        step = pl.col("t").diff().over("signal")
        # A time that counts from 0 starts again with each lap or run of one device, too.
        back = (step < 0) & ((pl.col("t") > CALENDAR_TIME) | (signal_column is not None))
        clash = frame.select(((step == 0) | back).fill_null(False) & (times is not None)).to_series().to_numpy()
        changed = frame.select((pl.exclude("signal", "t") != pl.exclude("signal", "t").shift()).over("signal"))
        changed_rows = changed.fill_null(False).to_numpy()
        changes.update(dict(zip(suspects, changed_rows.sum(axis=0).tolist(), strict=True)))
        at_clashes.update(dict(zip(suspects, changed_rows[clash].sum(axis=0).tolist(), strict=True)))
        clashes, explained = clashes + clash.sum(), explained + changed_rows[clash].any(axis=1).sum()

    def tells_apart(column: str) -> bool:
        if not changes[column] or len(seen[column]) > min(MAX_DEVICES, rows / _ROWS_FOR_EACH):
            return False
        by_time = explained >= 0.9 * clashes and at_clashes[column] >= 0.4 * max(changes[column], clashes / 2)
        return column in named or by_time

    def devices(columns: Sequence[str]) -> int:
        return len({tuple(values[suspects.index(column)] for column in columns) for values in combinations})

    found: list[str] = []
    for column in sorted(filter(tells_apart, suspects), key=lambda column: column not in named):
        if not found or devices([*found, column]) > devices(found):
            found.append(column)
    return found


def device_names(frame: Mapping[str, pl.Series], columns: Sequence[str]) -> pl.Series:
    """Each row's prefix, such as "S1." or "vehicle_id_7."."""
    parts = []
    for column in columns:
        cells = frame[column].cast(pl.String).str.strip_chars(" .\t\0").str.replace(r"\.0$", "").fill_null("unknown")
        parts.append(pl.select(pl.when(cells.str.contains(r"^\d")).then(f"{column}_" + cells).otherwise(cells) + "."))
    return pl.select(pl.concat_str([part.to_series() for part in parts])).to_series()
