"""ASAM MDF 3 and 4, through asammdf."""

import weakref
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from asammdf import MDF
from asammdf.blocks import v4_constants as v4

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats.arrays import ArrayTable, TimedChannels, as_series
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.formats.placeholders import is_placeholder
from thetahat.clients.reading.merging import one_or_merged
from thetahat.clients.reading.source import Floats, ReadOptions, Signal, Source
from thetahat.clients.reading.tables.clock import TIME_UNITS, time_unit


def read(label: str, reading: ReadOptions) -> Source:
    with unless_damaged("MDF"):
        file = MDF(label)
    groups: list[Any] = list(file.groups)
    repeats = Counter(channel.name for group in groups for channel in group.channels)
    parts: dict[str, Source] = {}
    for number, group in enumerate(groups):
        master, timed = file.masters_db.get(number), _has_time(file, number)
        places = {
            channel.name if repeats[channel.name] == 1 else f"group{number}.{channel.name}": index
            for index, channel in enumerate(group.channels)
            if not (timed and index == master)
        }
        units = {name: _unit(group.channels[index]) for name, index in places.items()}
        if timed and places:
            worded = [name for name, index in places.items() if _names_values(group.channels[index])]
            signals, load = [Signal(*pair) for pair in units.items()], partial(_load, file, number, places)
            parts[f"group{number}"] = TimedChannels(label, reading, "each channel's master", signals, load, worded)
            parts[f"group{number}"].epoch = file.header.start_time.timestamp()
        elif places and group.channel_group.cycles_nr:
            # Over an angle, a distance or an index, a time is a channel like any other, if there is one.
            with unless_damaged("MDF"):
                arrays = {name: _values(file, number, index, False) for name, index in places.items()}
            parts[f"group{number}"] = ArrayTable(label, reading, arrays, units)
    if not parts:
        file.close()
        raise ValueError("this MDF file has no channels.")
    source = one_or_merged(label, reading, parts)
    weakref.finalize(source, file.close)
    return source


def _unit(channel: Any) -> str:
    return channel.unit or getattr(channel.conversion, "unit", "")


def _has_time(file: MDF, number: int) -> bool:
    """In MDF 3 every master is a time. In MDF 4 a group may also borrow another's."""
    group: Any = file.groups[number]
    if (master := file.masters_db.get(number)) is None:
        lender = getattr(group.channel_group, "cg_master_index", None)
        return lender not in (None, number) and _has_time(file, int(lender or 0))
    return getattr(group.channels[master], "sync_type", v4.SYNC_TYPE_TIME) in (v4.SYNC_TYPE_TIME, v4.SYNC_TYPE_NONE)


def _names_values(channel: Any) -> bool:
    return any(
        isinstance(text, bytes) and text for text in getattr(channel.conversion, "referenced_blocks", {}).values()
    )


def _load(
    file: MDF, number: int, places: dict[str, int], wanted: Sequence[Comparison]
) -> tuple[Floats, list[pl.Series]]:
    with unless_damaged("MDF"):
        master = file.masters_db.get(number)
        unit = "" if master is None else _unit(file.groups[number].channels[master])
        times, over = TIME_UNITS[time_unit("", unit) or "s"]
        t = file.get_master(number).astype(float) * times / over
        return t, [_values(file, number, places[name], text is not None) for name, text in wanted]


def _values(file: MDF, number: int, index: int, as_words: bool) -> pl.Series:
    """A value for each record of the group, and null where the file says that it is none."""
    channel: Any = file.groups[number].channels[index]
    signal = file.get(group=number, index=index, raw=True, ignore_invalidation_bits=True)
    raw = signal.samples
    if raw.ndim != 1 or raw.dtype.kind not in "biufSU":
        return pl.repeat("an array", len(raw), eager=True)
    if channel.conversion is None or raw.dtype.kind in "SU":
        values = as_series(raw)
    elif _names_values(channel):
        codes, places = np.unique(raw, return_inverse=True)
        values = _meanings(channel, codes, as_words).gather(places)
    else:
        values = as_series(channel.conversion.convert(raw))
    invalid = np.zeros(len(raw), dtype=bool) if signal.invalidation_bits is None else np.array(signal.invalidation_bits)
    invalid |= bool(getattr(channel, "flags", 0) & v4.FLAG_CN_ALL_INVALID)
    return values.scatter(np.flatnonzero(invalid), None) if invalid.any() else values


def _meanings(channel: Any, codes: Any, as_words: bool) -> pl.Series:
    """A code that has a name, such as "No torque", still has the number that the channel's scaling gives it."""
    conversion = channel.conversion
    meanings = conversion.convert(codes, as_object=True).tolist()
    blocks = conversion.referenced_blocks
    scalings = [block for block in (blocks.get("default_addr"), *blocks.values()) if hasattr(block, "convert")]
    scaled = (scalings[0].convert(codes) if scalings else codes).tolist()
    found: list[Any] = []
    for code, meaning, number in zip(codes.tolist(), meanings, scaled, strict=True):
        word = meaning.decode("utf-8", "replace") if isinstance(meaning, bytes) else None
        if as_words:
            found.append(word or str(code))
        elif word is None:
            found.append(meaning)
        else:
            found.append(None if is_placeholder(code, word, channel.bit_count) or isinstance(number, bytes) else number)
    return pl.Series(found, dtype=pl.String if as_words else pl.Float64)
