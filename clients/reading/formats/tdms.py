"""National Instruments' TDMS, through npTDMS."""

import weakref
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from nptdms import TdmsFile

from thetahat.clients.reading.formats.arrays import ArrayTable
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.merging import one_or_merged
from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.tables.clock import TIME_UNITS, is_time_key, time_unit

_UNIX = np.datetime64("1970-01-01")


class _Waveform(NamedTuple):
    """Each in seconds, and None where the channel does not say."""

    step: float | None = None
    offset: float = 0.0
    epoch: float | None = None

    @classmethod
    def of(cls, properties: dict[str, Any]) -> "_Waveform":
        unit = time_unit("", properties.get("wf_xunit_string") or "s")
        if unit is None or not properties.get("wf_increment", 0) > 0:
            return cls()
        times, over = TIME_UNITS[unit]
        start = properties.get("wf_start_time")
        # A waveform with no date has the first moment of 1904.
        epoch = float((start - _UNIX) / np.timedelta64(1, "s")) if isinstance(start, np.datetime64) else 0
        step, offset = (properties.get(key, 0) * times / over for key in ("wf_increment", "wf_start_offset"))
        return cls(step, offset, epoch if epoch > 0 else None)


def read(label: str, reading: ReadOptions) -> Source:
    """Signals are named GROUP.CHANNEL. Their time is a channel of the group, or else their waveform's."""
    with unless_damaged("TDMS"):
        file = TdmsFile.open(label)
    alike: dict[tuple[str, int, _Waveform], dict[str, Any]] = defaultdict(dict)
    for group in file.groups():
        channels = [channel for channel in group.channels() if len(channel) and channel.dtype.kind != "c"]
        timed = {len(channel) for channel in channels if is_time_key(channel.name) or channel.dtype.kind == "M"}
        for channel in channels:
            waveform = _Waveform() if len(channel) in timed else _Waveform.of(channel.properties)
            alike[group.name, len(channel), waveform][f"{group.name}.{channel.name}"] = channel
    if not alike:
        file.close()
        raise ValueError("this TDMS file has no channels with data.")
    epoch = min((waveform.epoch for _, _, waveform in alike if waveform.epoch), default=None)
    parts: dict[str, Source] = {}
    for (_, _, waveform), arrays in alike.items():
        units = {name: str(channel.properties.get("unit_string", "")) for name, channel in arrays.items()}
        table = parts[next(iter(arrays))] = ArrayTable(label, reading, arrays, units, waveform.step)
        table.start, table.epoch = waveform.offset + (waveform.epoch - epoch if waveform.epoch and epoch else 0), epoch
    source = one_or_merged(label, reading, parts)
    weakref.finalize(source, file.close)
    if file.file_status.incomplete_final_segment:
        for part in parts.values():
            part.tally.notes["cut"] = "the file is cut short, and is read as far as it goes"
    return source
