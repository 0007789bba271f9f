"""Users' arrays and data frames as float64, where `np.asarray` alone would silently misread them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_PLAIN = (list, np.ndarray, float)


def as_signals(values: Any, names: Sequence[str] = ()) -> np.ndarray:
    """A data frame with just these names is taken by name, and what a mask hides is not measured."""
    if type(values) not in _PLAIN:
        if hasattr(values, "mask") and np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        elif hasattr(values, "columns") and set(values.columns) == set(names):
            values = values[list(names)]
    return np.asarray(values, np.float64)


def check_seconds(t: Any, error: Callable[[str], Exception] = ValueError) -> None:
    """An array of dates or durations would pass for numbers, in its own unit."""
    # Dates with a zone become objects in an array.
    if np.asarray(t).dtype.kind in "mM" or getattr(getattr(t, "dtype", None), "kind", None) == "M":
        raise error("t is a number of seconds, not a date or a duration. Convert it first")
