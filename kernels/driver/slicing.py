"""Lets a caller cut forecasts and simulations into slices, between which it may give up. The results are the same."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

Slicer = Callable[[int], Iterable[slice]]
_slicer: ContextVar[Slicer | None] = ContextVar("slicer", default=None)


@contextlib.contextmanager
def in_slices(slicer: Slicer) -> Iterator[None]:
    """On this thread, a run of so many rows is made in the slices that `slicer` yields. It stops by raising."""
    token = _slicer.set(slicer)
    try:
        yield
    finally:
        _slicer.reset(token)


def slices(count: int) -> Iterable[slice]:
    return slicer(count) if (slicer := _slicer.get()) else [slice(count)]
