"""Samples in any of their forms become rows: float64, with columns u…, y…, t, learn."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thetahat.kernels import arrays
from thetahat.kernels.rows import EXTRAS, LEARN, TIME
from thetahat.service import limits
from thetahat.service.errors import ServiceError

Rows = NDArray[np.float64]
check_seconds = partial(arrays.check_seconds, error=partial(ServiceError, "bad_message"))


class Allowance:
    """How many more values the parts of one message may stand for. A named column stands for whole rows."""

    def __init__(self) -> None:
        self._left = limits.BLOCK_VALUES

    def take(self, values: int) -> None:
        if values > self._left:
            raise ServiceError(
                "too_large",
                f"A message stands for at most {limits.BLOCK_VALUES} values, counting those that its parts leave out",
            )
        self._left -= values


class Layout:
    """The columns of one session's rows."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], needs_time: bool = False) -> None:
        self.needs_time = needs_time
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.n_inputs, self.n_outputs = len(inputs), len(outputs)
        self.width = self.n_inputs + self.n_outputs + EXTRAS
        self._input_names, self._output_names = frozenset(inputs), frozenset(outputs)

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
                "bad_message", f"Expected the signals {self.inputs + self.outputs}, not {rows.shape[1] - EXTRAS} values"
            )

    def plain_row(
        self, u: Any, y: Any, t: float | None, learn: bool, held: Callable[[], Sequence[float]]
    ) -> list[Any] | None:
        """What `rows` gives for one faultless sample, ten times as fast. None leaves the matter to `rows`."""
        if t is None:
            if self.needs_time:
                return None
            t = math.nan
        if type(u) is list and type(y) is list:
            return [*u, *y, t, learn] if len(u) == self.n_inputs and len(y) == self.n_outputs else None
        u, y = {} if u is None else u, {} if y is None else y
        if type(u) is not dict or type(y) is not dict or not (u or y):
            return None
        if not (self._input_names.issuperset(u) and self._output_names.issuperset(y)):
            return None
        inputs = map(u.get, self.inputs) if len(u) == self.n_inputs else map(u.get, self.inputs, held())
        return [*inputs, *map(y.get, self.outputs, itertools.repeat(math.nan)), t, learn]

    def rows(self, u: Any, y: Any, t: Any, learn: Any, held: Any, *, on_wire: bool = True) -> Rows:
        return self.columns(u, y, t, learn, held, on_wire=on_wire).rows()

    def columns(self, u: Any, y: Any, t: Any, learn: Any, held: Any, *, on_wire: bool = True) -> "GivenColumns":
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
            parts.append(("t", self.width + TIME, _column("t", t)))
        flags = _column("learn", learn)
        if len(flags) != 1:
            parts.append(("learn", self.width + LEARN, flags != 0))
        for label, _, values in parts:
            if len(values) != count:
                raise ServiceError("bad_message", f"{parts[0][0]} has {count} samples, but {label} has {len(values)}")
        return GivenColumns(self, count, held, flags.any(), [part[1:] for part in parts])


@dataclass(slots=True)
class GivenColumns:
    """A block as it was given. Its rows may be a thousand times as large, so those of a long one are made in parts."""

    layout: Layout
    count: int
    held: Any
    learn: Any
    given: list[tuple[int, Rows]]  # with the first column of each

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, span: slice) -> "GivenColumns":
        given = [(first, values[span]) for first, values in self.given]
        return GivenColumns(self.layout, len(given[0][1]), self.held, self.learn, given)

    def rows(self) -> Rows:
        rows, inputs = np.empty((self.count, self.layout.width)), self.layout.n_inputs
        rows[:, :inputs], rows[:, inputs:LEARN], rows[:, LEARN] = self.held, np.nan, self.learn
        for first, values in self.given:
            rows[:, first : first + values.shape[1]] = values
        return rows


def _numbers(label: str, values: Any, names: Sequence[str] = ()) -> Rows:
    try:
        return arrays.as_signals(values, names)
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
        places = {name: first + k for k, name in enumerate(names)}
        for name in signals:
            if name not in places:
                raise ServiceError("bad_message", f"{label} has no signal {str(name)[:100]!r}; it has {names}")
        return [(name, places[name], _column(name, values)) for name, values in signals.items()]
    values = _numbers(label, signals, names)
    if not names and not values.size:
        return []
    if values.ndim < 2:
        values = values.reshape((-1, 1) if len(names) == 1 and not on_wire else (1, -1))
    if values.ndim > 2 or values.shape[1] != len(names):
        raise ServiceError(
            "bad_message", f"Each sample's {label} holds {len(names)} value(s), {names}, not {values.shape[-1]}"
        )
    return [(label, first, values)]
