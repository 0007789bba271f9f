"""The steps by which a saved estimator goes from one format to the next. formats.py lists them.

A name is a field's (`noise.level`) or a whole block's (`noise`). A step reaches every state in the snapshot, so also
those of `auto`'s candidates, whose names have a prefix such as `runner1/`.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

# Takes what was saved, flat and perhaps empty, and writes into the field of a new state of the same spec.
Placement = Callable[[np.ndarray, np.ndarray], None]
RACE = "race"


class Saved(dict[str, bytes]):
    """A snapshot's arrays by name, with its spec, and with what to do where an array no longer fits its field."""

    def __init__(self, spec: dict[str, Any], arrays: dict[str, bytes]) -> None:
        super().__init__(arrays)
        self.spec = spec
        self.defaults: dict[str, ArrayLike | None] = {}
        self.placements: dict[str, Placement] = {}

    def fitted(self, name: str, new: np.ndarray) -> bytes:
        """The bytes for a field that is missing or of another size, and that a new state has as `new`."""
        field, data = name.rpartition("/")[2], self.get(name, b"")
        result = new.copy()
        for scope in (field, field.partition(".")[0]):
            if not data and scope in self.defaults:
                result[...] = new if self.defaults[scope] is None else self.defaults[scope]
                return result.tobytes()
            if scope in self.placements:
                self.placements[scope](np.frombuffer(data, new.dtype), result)
                return result.tobytes()
        return data


Step = Callable[[Saved], None]


def _is_within(name: str, scope: str) -> bool:
    return f"{name.rpartition('/')[2]}.".startswith(f"{scope}.")


def add(name: str, default: ArrayLike | None = None) -> Step:
    """A new field or block. Without a default, it starts as in a new estimator of the same spec."""
    return lambda saved: saved.defaults.update({name: default})


def drop(name: str) -> Step:
    """A field or block that is gone. Followed by `add`, it starts again."""

    def step(saved: Saved) -> None:
        for key in [key for key in saved if _is_within(key, name)]:
            del saved[key]

    return step


def rename(old: str, new: str) -> Step:
    """Of a field or a block. A field may move to another block."""

    def step(saved: Saved) -> None:
        tables: list[dict[str, Any]] = [saved, saved.defaults, saved.placements]
        for table in tables:
            for key in [key for key in table if _is_within(key, old)]:
                state, slash, field = key.rpartition("/")
                table[state + slash + new + field.removeprefix(old)] = table.pop(key)
        # A field takes along what was said of the block that it leaves.
        for table in tables[1:]:
            if (block := old.partition(".")[0]) in table:
                table.setdefault(new, table[block])

    return step


def derive(name: str, function: Callable[..., ArrayLike], *sources: str, dtype: type = np.float64) -> Step:
    """A field that is worked out from saved ones, itself perhaps among them. They come flat, and all are of `dtype`."""

    def step(saved: Saved) -> None:
        for state in {key[: key.rfind("/") + 1] for key in saved}:
            if all(state + source in saved for source in sources):
                values: list[np.ndarray] = [np.frombuffer(saved[state + source], dtype) for source in sources]
                saved[state + name] = np.asarray(function(*values), dtype).tobytes()

    return step


def _corner(old: np.ndarray, new: np.ndarray) -> None:
    shared = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
    new[shared] = old[shared]


def by_rows(old: np.ndarray, new: np.ndarray) -> None:
    """A vector's length has changed, or a matrix's number of rows."""
    _corner(old.reshape(-1, *new.shape[1:]), new)


def by_columns(old: np.ndarray, new: np.ndarray) -> None:
    _corner(old.reshape(len(new), -1), new)


def as_square(old: np.ndarray, new: np.ndarray) -> None:
    _corner(old.reshape(2 * (round(len(old) ** 0.5),)), new)


def by_ends(old: np.ndarray, new: np.ndarray) -> None:
    """A vector has lost all but its first entry and, if it has two, its last."""
    new[-1:], new[:1] = old[-1:], old[:1]


def as_new(old: np.ndarray, new: np.ndarray) -> None:
    """Nothing is kept."""


def resize(name: str, placement: Placement = by_rows) -> Step:
    """A field of another size. Its leading entries are kept, and any further ones start as in a new estimator."""
    return lambda saved: saved.placements.update({name: placement})


def change_spec(change: Callable[[dict[str, Any]], object]) -> Step:
    """`change` edits the stored spec in place, as a plain table. A new key with a default needs no step."""

    def step(saved: Saved) -> None:
        change(saved.spec)

    return step


def change_race(change: Callable[[dict[str, Any]], object]) -> Step:
    """The same for what `auto` remembers beside its states."""

    def step(saved: Saved) -> None:
        if RACE in saved:
            race = msgspec.msgpack.decode(saved[RACE])
            change(race)
            saved[RACE] = msgspec.msgpack.encode(race)

    return step


def rename_candidate(old: str, new: str) -> Step:
    def change(race: dict[str, Any]) -> None:
        for entry in race["runners"] + race["champions"] + race["apprentices"]:
            entry["kind"] = new if entry["kind"] == old else entry["kind"]
        for key, table in race.items():
            if isinstance(table, dict):
                race[key] = {new if name == old else name: value for name, value in table.items()}

    return change_race(change)
