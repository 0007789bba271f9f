"""PX4's ULog, through pyulog."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import polars as pl
from pyulog import ULog

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats.arrays import TimedChannels, as_series
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.merging import Merged
from thetahat.clients.reading.source import Floats, ReadOptions, Signal, Source


def read(label: str, reading: ReadOptions) -> Source:
    """Signals are named TOPIC.FIELD, and those of a topic's second instance TOPIC_1.FIELD."""
    with unless_damaged("ULog"), open(label, "rb") as file, redirect_stdout(io.StringIO()):
        log = ULog(file)
    parts: dict[str, Source] = {}
    for topic in log.data_list:
        title = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        fields = {f"{title}.{name}": values for name, values in topic.data.items() if "_padding" not in name}
        if (stamps := fields.pop(f"{title}.timestamp", None)) is not None:
            signals, load = list(map(Signal, fields)), partial(_load, stamps, fields)
            parts[title] = TimedChannels(label, reading, "each topic's timestamps", signals, load)
    if not parts:
        raise ValueError("this ULog file has no logged data.")
    source = Merged(label, reading, parts)
    if log.file_corruption:
        source.tally.notes["damage"] = "parts of the file are damaged, and were passed over"
    return source


def _load(stamps: Any, fields: dict[str, Any], wanted: Sequence[Comparison]) -> tuple[Floats, list[pl.Series]]:
    return stamps / 1e6, [as_series(fields[name]) for name, _ in wanted]
