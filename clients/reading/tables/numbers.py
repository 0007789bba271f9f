"""Reads numbers as loggers and spreadsheets write them."""

import math
import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from thetahat.clients.reading.names import is_unit, plain
from thetahat.clients.reading.source import Floats

MARKS = {"point": ".", "comma": ","}
BLANKS = frozenset({"", "-", "--", "---", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "nodata"})
_WORDS = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
_WORDS |= {"inf": math.inf, "infinity": math.inf, "∞": math.inf, "-inf": -math.inf, "-infinity": -math.inf}
_NUMBER = re.compile(r"(\(|[-+])?\s*((?:\d|[.,]\d)[\d.,' ’]*)(e[-+]?\d+)?\s*([-)])?\s*(\S*)", re.ASCII)
_NO_CELLS = pl.Series([], dtype=pl.String)
_WITH_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ’]\d{2,3})*[,' ’]\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ’]\d{3})+)(,\d*)?"),
}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it is a number."""
    text = _folded(cell)
    if text in _WORDS:
        return dict.fromkeys(".,", _WORDS[text])
    match = _NUMBER.fullmatch(text)
    if not match:
        return {}
    opening, digits, exponent, closing, unit = match.groups("")
    if (unit and not is_unit(unit)) or unit == "k" or (opening == "(") != (closing == ")"):
        return {}
    sign = "-" if opening in ("-", "(") or closing else ""
    digits = digits.rstrip()
    return {
        mark: float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        for mark, form in _WITH_MARK.items()
        if form.fullmatch(digits)
    }


def _unit_in(cell: str) -> str:
    match = None if cell[-1:].isdigit() else _NUMBER.fullmatch(_folded(cell))
    return match[5] if match else ""


def unit_in(cell: str) -> str:
    """As it is written there, if the cell is a number with a unit."""
    unit = _unit_in(cell) if readings(cell) else ""
    return plain(cell)[-len(unit) :] if unit else ""


def _folded(cell: str) -> str:
    return plain(cell).lower().replace("−", "-").replace("–", "-")


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in BLANKS


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if ("," in cell or "." in cell) and len(values := readings(cell)) == 1:
            return next(iter(values))
    return None


class Numbers:
    """Reads one column. Its decimal mark matters only for a cell such as 1,234."""

    def __init__(self, name: str, mark: str | None, points_are_decimal: bool = True) -> None:
        self.name = name
        self.mark = mark
        self.points_are_decimal = points_are_decimal
        self._units: dict[str, str] = {}

    @property
    def unit(self) -> str:
        """The one that the cells read so far carry, as in "5 min"."""
        return self._units.get("", "")

    def read(self, cells: pl.Series, signal: str = "") -> tuple[Floats, pl.Series]:
        """The values, NaN where there is none, and the cells that are neither numbers nor blank."""
        if cells.dtype != pl.String:
            return (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy(), _NO_CELLS
        values = self._plain_values(cells)
        odd = values.is_null() & cells.is_not_null()
        if not odd.any():
            return values.to_numpy(), cells.clear()
        rest = cells.filter(odd)
        spellings = rest.unique(maintain_order=True).to_list()
        self.mark = self.mark or shown_mark(spellings)
        known = [self._value(cell, signal) for cell in spellings]
        late = rest.replace_strict(spellings, known, return_dtype=pl.Float64)
        result = values.to_numpy(writable=True)
        result[np.flatnonzero(odd.to_numpy())] = late.to_numpy()
        return result, rest.filter(late.is_null())

    def _plain_values(self, cells: pl.Series) -> pl.Series:
        cells = cells.str.strip_chars()
        if self.mark == ",":
            # A cell with a point becomes unreadable here, and gets a closer look.
            cells = cells.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
        elif self.mark is None and not self.points_are_decimal:
            cells = cells.str.replace(".", "!", literal=True)
        return cells.cast(pl.Float64, strict=False)

    def _value(self, cell: str, signal: str) -> float | None:
        values = readings(cell)
        if not values:
            return math.nan if is_blank(cell) else None
        # Nothing is converted, so "980 mV" is no reading of a signal that began as "1.2 V".
        if (unit := _unit_in(cell)) and unit != self._units.setdefault(signal, unit):
            return None
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if self.mark:
            return values[self.mark]
        if self.points_are_decimal and "," not in cell:
            return values["."]
        raise ValueError(
            f"{cell!r} in column {self.name!r} may be {values['.']:g} or {values[',']:g}. "
            "Say which mark is the decimal one: --decimal point or --decimal comma."
        )
