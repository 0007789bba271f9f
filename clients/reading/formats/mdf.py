"""ASAM MDF 3 and 4, through asammdf."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from asammdf import MDF
from numpy.typing import NDArray

from thetahat.clients.reading.formats.placeholders import is_placeholder
from thetahat.clients.reading.source import Batch, Enough, Floats, ReadOptions, Signal, Source, joined

ROWS = 1 << 16


class Mdf(Source):
    def __init__(self, label: str, reading: ReadOptions) -> None:
        super().__init__(label, reading)
        self.clock = "each channel's master"
        self._share = 0.0
        with self._open() as file:
            groups: list[Any] = list(file.groups)
            channels = [
                (channel.name, channel.unit or getattr(channel.conversion, "unit", ""), (number, index))
                for number, group in enumerate(groups)
                for index, channel in enumerate(group.channels)
                if index != file.masters_db.get(number)
            ]
        repeats = Counter(name for name, _, _ in channels)
        self._channels = {
            name if repeats[name] == 1 else f"group{place[0]}.{name}": (unit, place) for name, unit, place in channels
        }

    def _open(self) -> MDF:
        try:
            return MDF(self.label)
        except Exception as error:  # asammdf raises whatever its parser trips over
            raise ValueError(f"this is not a whole MDF file ({error}).") from None

    @property
    def share_read(self) -> float:
        return self._share

    def signals(self, enough: Enough) -> list[Signal]:
        return [Signal(name, unit) for name, (unit, _) in self._channels.items()]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        with self._open() as file:
            series = [self._series(file, name) for name in names]
        # Windows of time keep the merged table small, however many channels there are.
        edges = np.unique(np.concatenate([times[ROWS::ROWS] for times, _ in series] + [np.array([-np.inf, np.inf])]))
        for window in range(1, len(edges)):
            parts = []
            for place, (times, values) in enumerate(series):
                rows = slice(*np.searchsorted(times, edges[window - 1 : window + 1]))
                table = np.full((len(names), len(times[rows])), np.nan)
                table[place] = values[rows]
                parts.append(Batch(times[rows], list(table)))
            batch = joined(parts).in_time_order()
            self.tally.read += batch.size
            self._share = window / (len(edges) - 1)
            if batch.size:
                yield batch

    def _series(self, file: MDF, name: str) -> tuple[Floats, Floats]:
        group, index = self._channels[name][1]
        signal = file.select([(None, group, index)], ignore_value2text_conversions=True, validate=True)[0]
        if signal.samples.ndim != 1 or signal.samples.dtype.kind not in "biuf":
            self.tally.unreadable[name] += len(signal.samples)
            self.tally.examples[name] = "text or an array"
            return np.empty(0), np.empty(0)
        order = np.argsort(signal.timestamps, kind="stable")
        values = np.where(_placeholders(file, group, index), np.nan, signal.samples.astype(float))
        return signal.timestamps[order].astype(float), values[order]


def _placeholders(file: MDF, group: int, index: int) -> NDArray[np.bool_] | bool:
    """Which of a channel's samples have a text for "no reading" in its table of values."""
    channel = file.groups[group].channels[index]
    conversion: Any = channel.conversion
    if conversion is None:
        return False
    raw = file.select([(None, group, index)], raw=True, validate=True)[0].samples
    codes = np.unique(raw)
    texts = conversion.convert(codes, as_object=True)
    if texts.dtype.kind not in "OS":
        return False
    named = [
        (code, text.decode("latin-1"))
        for code, text in zip(codes.tolist(), texts, strict=True)
        if isinstance(text, bytes)
    ]
    return np.isin(raw, [code for code, text in named if is_placeholder(code, text, channel.bit_count)])
