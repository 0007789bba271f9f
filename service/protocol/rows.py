"""Samples in any of their forms become rows: float64, with columns u…, y…, t, learn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.service import limits
from thetahat.service.errors import ServiceError

Rows = NDArray[np.float64]


class Layout:
    """The columns of one session's rows."""

    __slots__ = ("inputs", "n_inputs", "n_outputs", "needs_time", "outputs", "width")

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], needs_time: bool = False) -> None:
        self.needs_time = needs_time
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.n_inputs, self.n_outputs = len(inputs), len(outputs)
        self.width = self.n_inputs + self.n_outputs + 2

    @property
    def longest_block(self) -> int:
        return min(limits.BLOCK_ROWS, limits.BLOCK_VALUES // self.width)

    def check_length(self, count: int) -> None:
        if count < 1:
            raise ServiceError("bad_message", "A block needs at least one sample")
        if count > self.longest_block:
            raise ServiceError("too_large", f"A block holds at most {self.longest_block} samples, not {count}")

    def check_time(self, given: bool) -> None:
        if self.needs_time and not given:
            raise ServiceError("bad_message", "This model integrates over time: send t, or give dt in the spec")

    def check_block(self, rows: Rows) -> None:
        self.check_length(len(rows))
        if rows.shape[1] != self.width:
            raise ServiceError(
                "bad_message", f"Expected the signals {self.inputs + self.outputs}, not {rows.shape[1] - 2} values"
            )

    def rows(self, u: Any, y: Any, t: Any, learn: Any, held: Any, *, on_wire: bool = True) -> Rows:
        """An input that is left out keeps its value in `held`; an output that is left out is not measured.

        Off the wire a block may have any length, and that of a lone signal may be flat.
        """
        parts = [
            *_columns("u", u, self.inputs, 0, on_wire),
            *_columns("y", y, self.outputs, self.n_inputs, on_wire),
        ]
        if not parts:
            raise ServiceError("bad_message", "A sample needs u or y")
        count = len(parts[0][2])
        if on_wire:
            self.check_length(count)
        self.check_time(t is not None)
        if t is not None:
            parts.append(("t", self.width - 2, _column("t", t)))
        flags = _column("learn", learn)
        if len(flags) != 1:
            parts.append(("learn", self.width - 1, flags != 0))
        for label, _, values in parts:
            if len(values) != count:
                raise ServiceError("bad_message", f"{parts[0][0]} has {count} samples, but {label} has {len(values)}")
        rows = np.empty((count, self.width))
        rows[:, : self.n_inputs] = held
        rows[:, self.n_inputs : -1] = np.nan
        rows[:, -1] = flags.any()
        for _, first, values in parts:
            rows[:, first : first + values.shape[1]] = values
        return rows


def _numbers(label: str, values: Any) -> Rows:
    try:
        return np.asarray(values, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ServiceError("bad_message", f"{label} must hold numbers, in rows of equal length") from None


def _column(label: str, values: Any) -> Rows:
    column = _numbers(label, values)
    if column.ndim > 1:
        raise ServiceError("bad_message", f"{label} takes one value for each sample, not the shape {column.shape}")
    return column.reshape(-1, 1)


def _columns(label: str, signals: Any, names: list[str], first: int, on_wire: bool) -> list[tuple[str, int, Any]]:
    """What `signals` gives, as (label, first column, array with a row for each sample)."""
    if signals is None:
        return []
    if isinstance(signals, Mapping):
        for name in signals:
            if name not in names:
                raise ServiceError("bad_message", f"{label} has no signal {str(name)[:100]!r}; it has {names}")
        return [(name, first + names.index(name), _column(name, values)) for name, values in signals.items()]
    values = _numbers(label, signals)
    if not names and not values.size:
        return []
    if values.ndim < 2:
        values = values.reshape((-1, 1) if len(names) == 1 and not on_wire else (1, -1))
    if values.ndim > 2 or values.shape[1] != len(names):
        raise ServiceError(
            "bad_message", f"Each sample's {label} holds {len(names)} value(s), {names}, not {values.shape[-1]}"
        )
    return [(label, first, values)]
