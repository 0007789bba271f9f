"""A log of messages on topics, as ROS bags and MCAP files are. Signals are named TOPIC.FIELD."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats.arrays import TimedChannels
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.merging import Merged
from thetahat.clients.reading.source import Batch, Enough, Floats, ReadOptions, Signal, Source
from thetahat.clients.reading.tables.json_records import as_column

#: A longer array is a scan or an image.
MOST_ITEMS = 64
#: Stamps that lie this near to each other, against the recorder's time, are from one clock.
ONE_CLOCK_SECONDS = 10
Steps = tuple[str | int, ...]
_STAMPS: tuple[Steps, ...] = (("header", "stamp"), ("stamp",), ("timestamp",))


class Topics(Source):
    kind: str

    def __init__(self, label: str, reading: ReadOptions) -> None:
        super().__init__(label, reading)
        self._fields: dict[str, tuple[str, Steps]] = {}
        self._worded: set[str] = set()
        self._merged: Source | None = None

    @abstractmethod
    def topics(self) -> list[str]:
        """Those that can be decoded."""

    @abstractmethod
    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Each with its topic, and the time in ns at which it was recorded."""

    @property
    def share_read(self) -> float | None:
        return self._merged.share_read if self._merged else None

    def holds_text(self, name: str) -> bool:
        return name in self._worded

    def signals(self, enough: Enough) -> list[Signal]:
        with unless_damaged(self.kind):
            firsts = {topic: next(self.messages([topic]), None) for topic in self.topics()}
        for topic, first in firsts.items():
            for steps, value in _leaves(first[2]) if first else ():
                name = ".".join(map(str, (topic, *steps)))
                self._fields[name] = topic, steps
                self._worded |= {name} if isinstance(value, str) else set()
        if not self._fields:
            raise ValueError(" ".join(["there are no messages that can be read.", *self.tally.notes.values()]))
        return list(map(Signal, self._fields))

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        wanted: dict[str, dict[str, Steps]] = defaultdict(dict)
        for name, _ in map(Comparison.of, names):
            topic, steps = self._fields[name]
            wanted[topic][name] = steps
        with unless_damaged(self.kind):
            tables = self._gathered(wanted)
        stamped = _on_one_clock(list(tables.values()))
        self.clock = "each message's stamp, if it has one" if stamped else "when each message was recorded"
        parts: dict[str, Source] = {
            topic: TimedChannels(
                self.label, self.reading, self.clock, list(map(Signal, wanted[topic])), partial(_load, table, stamped)
            )
            for topic, table in tables.items()
        }
        self._merged = merged = Merged(self.label, self.reading, parts)
        merged.tally, merged.surveyed = self.tally, self.surveyed
        merged.signals(bool)
        yield from merged.batches(names)

    def _gathered(self, wanted: dict[str, dict[str, Steps]]) -> dict[str, dict[str, pl.Series]]:
        """The wanted fields of each topic, beside its two times."""
        getters = {topic: list(map(_getter, own.values())) for topic, own in wanted.items()}
        rows: dict[str, list[list[Any]]] = {topic: [] for topic in wanted}
        pieces: dict[str, list[list[pl.Series]]] = defaultdict(list)

        def pack(topic: str) -> None:
            pieces[topic].append([as_column(column) for column in zip(*rows[topic], strict=True)])
            rows[topic].clear()

        stamps: dict[str, Callable[[Any], Any]] = {}
        for topic, recorded, message in self.messages(wanted):
            if topic not in stamps:
                stamps[topic] = next(
                    (get for get in map(_getter, _STAMPS) if _seconds(get(message)) is not None), _none
                )
            if len(rows[topic]) == 50_000:
                pack(topic)
            seconds = _seconds(stamps[topic](message)) or None
            rows[topic].append([recorded / 10**9, seconds, *(get(message) for get in getters[topic])])
        tables = {}
        for topic, own in wanted.items():
            pack(topic)
            columns = ([pl.DataFrame({"": piece}) for piece in column] for column in zip(*pieces[topic], strict=True))
            joined = (pl.concat(column, how="vertical_relaxed").to_series() for column in columns)
            tables[topic] = dict(zip(["recorded", "stamp", *own], joined, strict=True))
        return tables


def _on_one_clock(tables: list[dict[str, pl.Series]]) -> bool:
    """A stamp says when a reading was taken, but one of simulated time must not meet a topic that has none."""
    lags = [float((table["stamp"] - table["recorded"]).drop_nulls().head(1).sum()) for table in tables]
    return any(table["stamp"].count() for table in tables) and max(lags) - min(lags) < ONE_CLOCK_SECONDS


def _load(table: dict[str, pl.Series], stamped: bool, wanted: Sequence[Comparison]) -> tuple[Floats, list[pl.Series]]:
    stamps = table["stamp"]
    if not (stamped and stamps.count()):
        stamps = table["recorded"]
    elif stamps.drop_nulls()[0] < ONE_CLOCK_SECONDS:
        stamps = stamps.fill_null(0.0)  # a simulation's first stamp is 0, like one that was never set
    return stamps.to_numpy(), [table[name] for name, _ in wanted]


def _none(message: Any) -> None:
    return None


def _seconds(stamp: Any) -> float | None:
    if isinstance(stamp, dict):
        whole, part = stamp.get("sec"), stamp.get("nanosec", stamp.get("nsec"))
    else:
        whole, part = getattr(stamp, "sec", None), getattr(stamp, "nanosec", None)
    return None if whole is None or part is None else (whole * 10**9 + part) / 10**9


def _getter(steps: Steps) -> Callable[[Any], Any]:
    def get(value: Any) -> Any:
        try:
            for step in steps:
                value = value[step] if type(step) is int or type(value) is dict else getattr(value, str(step))
        except (AttributeError, IndexError, KeyError, TypeError):
            return None
        return value.item() if isinstance(value, np.generic) else value

    return get


def _leaves(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    members: Any
    if isinstance(value, dict):
        members = value.items()
    elif is_dataclass(value):
        # ROS's constants are in capitals.
        own = [field.name for field in fields(value) if not field.name.isupper() and not field.name.startswith("__")]
        members = [(name, getattr(value, name)) for name in own]
    elif isinstance(value, list | np.ndarray):
        members = enumerate(value) if len(value) <= MOST_ITEMS else ()
    else:
        yield steps, value
        return
    for step, member in members:
        if (*steps, step) != ("header",) and len(steps) < 16:
            yield from _leaves(member, (*steps, step))
