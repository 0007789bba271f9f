"""A lookup table's points from a CSV file: `{ file = "curve.csv", x = "soc", y = "volts" }`."""

import csv
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

_MOST_BYTES = 64 * 2**20
_MOST_POINTS = 10_000
_KEYS = ("file", "x", "y", "fraction")
# A fraction that goes further than this is in per cent.
_MOST_FRACTION = 2.0


def with_points(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The spec, with x and y for each table that names a file. A relative name starts from `folder`."""
    model = fields.get("model")
    tables = model.get("tables") if isinstance(model, dict) else None
    if not (isinstance(model, dict) and isinstance(tables, dict)):
        return fields
    filled = dict(tables)
    for name, table in tables.items():
        if isinstance(table, dict) and "file" in table:
            try:
                filled[name] = read_table(table, folder)
            except ValueError as error:
                raise ValueError(f"tables.{name}: {table['file']}: {error}") from None
    return fields | {"model": model | {"tables": filled}}


def read_table(table: dict[str, Any], folder: Path) -> dict[str, list[float]]:
    if "file" not in table:
        raise ValueError('give its file: file = "curve.csv"')
    if unknown := [key for key in table if key not in _KEYS]:
        raise ValueError(f"unknown key {unknown[0]!r}; known are: {', '.join(_KEYS)}")
    headings, rows = _rows(folder / str(table["file"]))
    columns = [_column(table.get(key), key, headings) for key in "xy"]
    readings = defaultdict(list)
    for line, cells in rows:
        x, y = (_number(cells[column]) if column < len(cells) else None for column in columns)
        if x is None or y is None:
            raise ValueError(f"line {line} has no number for {'x' if x is None else 'y'}")
        readings[x].append(y)
    if not 2 <= len(readings) <= _MOST_POINTS:
        raise ValueError(f"a table needs from 2 to {_MOST_POINTS:,} points, and this has {len(readings):,}")
    scale = 100 if table.get("fraction") and max(readings) > _MOST_FRACTION else 1
    if table.get("fraction") and scale > 1 and not 50 < max(readings) < 110:
        raise ValueError(f"x must be a share, from 0 to 1 or in per cent, but reaches {max(readings):g}")
    return {"x": [x / scale for x in sorted(readings)], "y": [fmean(readings[x]) for x in sorted(readings)]}


def _rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The headings, which are empty where there are none, and each row of numbers with its line's number."""
    if path.stat().st_size > _MOST_BYTES or not path.is_file():
        raise ValueError(f"a table's file must be a plain file of at most {_MOST_BYTES >> 20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is not text in UTF-8; save it as CSV")
    lines = [(number, line.strip(" ")) for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t;,")]
    lines = [(number, line) for number, line in lines if not line.startswith("#")]
    if not lines or max(len(line) for _, line in lines) > csv.field_size_limit():
        raise ValueError("it has no rows of x and y")
    delimiter = next((mark for mark in "\t;," if mark in lines[-1][1]), " ")
    rows = [(number, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))) for number, line in lines]
    first = next((k for k, (_, cells) in enumerate(rows) if any(_number(cell) is not None for cell in cells)), 0)
    width = max(i + 1 for _, cells in rows[first:] for i, cell in enumerate(cells) if cell.strip() or not i)
    named = [cells for _, cells in rows[:first] if len(cells) >= width]
    return [cell.strip() for cell in (named[0] if named else [""] * width)[:width]], rows[first:]


def _column(wanted: Any, key: str, headings: list[str]) -> int:
    if wanted is None and len(headings) == 2:
        return "xy".index(key)
    if wanted is None or wanted not in headings:
        found = f"{len(headings)} columns" + (f" ({', '.join(headings[:20])})" if any(headings) else "")
        raise ValueError(f'it has {found}. Give it two, x and then y, or name the heading of {key}: {key} = "…"')
    return headings.index(wanted)


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").rstrip("% "))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
