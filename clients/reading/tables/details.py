"""What the lines above a table say about it: the time between its rows, its length, and the names of its channels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.tables.clock import TIME_UNITS, time_unit
from thetahat.clients.reading.tables.numbers import readings

_RATE = re.compile(r"(sampl(e|ing)|scan|log(ging)?)(rate|freq(uency)?)|fs")
_STEP = re.compile(r"(sampl(e|ing)|scan|log(ging)?|time)(interval|period|time|step|increment)")
#: Under these names a bare number is seconds. A "sample interval" of 10 may as well be milliseconds.
_STEP_IN_SECONDS = re.compile(r"delta[xt]|dt|ts")
_HERTZ = {"": 1, "hz": 1, "khz": 1e3, "s/s": 1, "sa/s": 1, "sps": 1}
_ENTRY = re.compile(r"[#%;/\s]*([^\W\d][^:=\t]*?)\s*[:=\t]+\s*(.+)")
_AMOUNT = re.compile(r"([\d.,]+(?:[eE][-+]?\d+)?)\s*([^\s\d]*)(\s.*)?")


class Details(NamedTuple):
    #: Both in seconds.
    step: float | None = None
    duration: float | None = None

    @classmethod
    def among(cls, rows: Iterable[Sequence[str]]) -> "Details":
        entries = [match for row in rows if (match := _ENTRY.fullmatch("\t".join(row).strip()))]
        found = cls()
        for entry in entries:
            name, unit = names.split_unit(entry[1])
            word = names.key(name)
            if word == "xdimension" and not entry[2].startswith("Time"):
                return cls()
            if not (amount := _AMOUNT.fullmatch(entry[2])):
                continue
            value, unit = _value(amount[1]), names.key(amount[2] or unit)
            if value and _RATE.fullmatch(word) and unit in _HERTZ:
                found = found._replace(step=1 / (value * _HERTZ[unit]))
            elif value and (time_unit("", unit) or not unit):
                times, over = TIME_UNITS[time_unit("", unit) or "s"]
                if _STEP_IN_SECONDS.fullmatch(word) or (unit and (_STEP.fullmatch(word) or _RATE.fullmatch(word))):
                    found = found._replace(step=value * times / over)
                elif word == "duration":
                    found = found._replace(duration=value * times / over)
        return found


def _value(cell: str) -> float | None:
    """None for "1,000", which may be one or a thousand."""
    values = readings(cell)
    return None if "," in cell and len(values) > 1 else values.get(".", values.get(","))


def listed_channels(lines: Sequence[str], width: int) -> list[str] | None:
    """The columns of a file that has a line such as "Channel : RPM" for each, or for each but the first."""
    values = defaultdict(list)
    for entry in filter(None, map(_ENTRY.fullmatch, lines)):
        if not readings(entry[2]):
            values[entry[1]].append(entry[2].strip())
    for key, found in values.items():
        if len(found) in (width, width - 1) and re.search(r"(?i)chan|name|signal|col", key):
            return [""] * (width - len(found)) + found
    return None
