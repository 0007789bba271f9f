"""Copies of a state, and of parts of one."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import numpy as np

from thetahat.kernels.engine.loop import Task, perform
from thetahat.kernels.models.felt import take_inputs_as_exact
from thetahat.kernels.screening.admission import admit_all
from thetahat.kernels.state import State


def extents(layout: np.ndarray, names: Iterable[str]) -> Iterator[tuple[int, int, int]]:
    """Start, stop and columns in the buffer of the named stored fields, and of all those of the named parts."""
    for name, field in State.fields.items():
        if field.stored and (name in names or name.partition(".")[0] in names):
            start, stride, rows, columns = layout[field.place].tolist() if field.dimensions else (field.place, 1, 1, 1)
            yield start, start + rows * stride, columns


@lru_cache(maxsize=512)
def _pairs(source: bytes, target: bytes, names: tuple[str, ...]) -> list[tuple[slice, slice]]:
    old, new = (extents(np.frombuffer(layout, np.int64).reshape(-1, 4), set(names)) for layout in (source, target))
    return [
        (slice(*a[:2]), slice(*b[:2]))
        for a, b in zip(old, new, strict=True)
        if a[2] == b[2] and 0 < a[1] - a[0] == b[1] - b[0]
    ]


def carry(source: State, target: State, names: Iterable[str]) -> None:
    """Copy the named stored fields, and all those of the named parts, where both states have them."""
    old, new = source.integers, target.integers
    for here, there in _pairs(source.layout.tobytes(), target.layout.tobytes(), tuple(names)):
        new[there] = old[here]


def started(s: State) -> State:
    perform(s.handle, Task.START)
    return s


def frozen(source: State) -> State:
    """A copy that predicts without learning."""
    s = source.copy()
    s.live, s.frozen = False, True
    admit_all(s.admission)
    if s.corrected:
        take_inputs_as_exact(s)
    return s


def carry_leading(source: State, target: State, names: Collection[str], count: int) -> None:
    """As `carry`, but of a field that has a row for each parameter, only the first so many."""
    for name, field in State.fields.items():
        if field.stored and (name in names or name.partition(".")[0] in names):
            old, new = field.view(source), field.view(target)
            if old.size and new.size:
                rows = count if field.dimensions[:1] in (("d",), ("judged",)) else None
                new[:rows] = old[:rows]
