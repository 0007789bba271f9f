"""Compares a column of words with a text."""

import numpy as np
import polars as pl

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.source import Floats, Tally

SHOWN_VALUES = 12


class Words:
    """Remembers what it saw, so that a text that never occurs, most likely a slip of the pen, is pointed out."""

    def __init__(self) -> None:
        self._seen: dict[Comparison, dict[str, None]] = {}
        self._met: set[Comparison] = set()

    def compare(self, cells: pl.Series, comparison: Comparison, tally: Tally) -> Floats:
        """1 or 0 for each cell, and NaN for an empty one."""
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        cells = cells.cast(pl.String)
        words = [word for word in cells.drop_nulls().unique(maintain_order=True) if word.strip()]
        if not words:
            return np.full(len(cells), np.nan)
        equal = [float(comparison.holds_for(word)) for word in words]
        if any(equal):
            self._met.add(comparison)
        seen = self._seen.setdefault(comparison, {})
        seen.update(dict.fromkeys(words[: max(SHOWN_VALUES - len(seen), 0)]))
        tally.notes[str(comparison)] = "" if comparison in self._met else comparison.never_met(seen)
        return cells.replace_strict(words, equal, default=None, return_dtype=pl.Float64).to_numpy()
