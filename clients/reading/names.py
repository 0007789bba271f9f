"""Finds the signal that a user means, whatever its case, spacing and unit suffix."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from thetahat.clients.reading.source import Signal

_UNIT = re.compile(
    r"s|secs?|seconds|[mµμun]s|msec|usec|(milli|micro|nano)seconds|min|minutes|h|hours|hz|[kmc]?m|mi|mph|kph|kmh|km/h"
    r"|m/s(\^?2)?|mps2?|g|kg|g/s|l|l/h|k?n|n[.·]?m|[km]?[vaw]|ah|k?wh|hp|[khm]?pa|m?bar|psi|rpm|1?/min|pct|percent|%"
    r"|(rad|deg|°)(/s|ps)?|degrees|(°|deg ?)[cf]|c|k|ohm"
)
_BRACKETED = re.compile(r"(.*\S)\s*(?:\(([^()]*)\)|\[([^\[\]]*)\])")
_SUFFIXED = re.compile(r"(.*[^\s_/])[\s_/]+([^\s_]+)")
# Operators stay, so that "-speed" or "speed/2" is never taken for a signal's name.
_FILLER = re.compile(r"[\s_()\[\]{}:#]|(?<=[^\W\d])[-.](?=[^\W\d])")
#: Stands between the lines of a column's heading.
HEADING_JOINT = " | "


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def is_unit(text: str) -> bool:
    return _UNIT.fullmatch(plain(text).casefold()) is not None


@lru_cache(maxsize=65536)
def split_unit(name: str) -> tuple[str, str]:
    """("Speed", "km/h") from "Speed (km/h)", "Speed [km/h]" or "Speed_km/h"."""
    name = plain(name)
    if match := _BRACKETED.fullmatch(name):
        return match[1], match[2] or match[3] or ""
    if (match := _SUFFIXED.fullmatch(name)) and is_unit(match[2]):
        return match[1], match[2]
    return name, ""


@lru_cache(maxsize=65536)
def key(name: str) -> str:
    return _FILLER.sub("", plain(name).casefold().replace("km/h", "kmh"))


@lru_cache(maxsize=65536)
def short_forms(name: str) -> tuple[str, ...]:
    """The name without each of its prefixes, and the lines of a heading that has several."""
    marks = r"[./]" if name.startswith("/") else r"\."
    tails = (name[mark.end() :] for mark in re.finditer(marks, name))
    return (*tails, *(name.split(HEADING_JOINT) if HEADING_JOINT in name else ()))


def matches(wanted: str, signals: Sequence[Signal]) -> list[Signal]:
    """The signals that fit `wanted` best: by exact name, then by spelling, then without a unit or a prefix."""
    sought = key(wanted)
    stem, unit = split_unit(wanted)
    tests = (
        lambda signal: signal.name == wanted,
        lambda signal: sought in (key(signal.name), key(split_unit(signal.name)[0] + signal.unit)),
        lambda signal: key(split_unit(signal.name)[0]) == sought,
        lambda signal: any(key(form) == sought for form in short_forms(signal.name)),
        lambda signal: any(key(split_unit(form)[0]) == sought for form in short_forms(signal.name)),
        lambda signal: (
            not signal.unit and is_unit(unit) and "/" not in wanted[len(stem) :][:1] and key(signal.name) == key(stem)
        ),
    )
    for test in tests:
        if found := [signal for signal in signals if test(signal)]:
            return found
    return []


def find(wanted: str, signals: Sequence[Signal]) -> Signal:
    found = matches(wanted, signals)
    if len(found) > 1:
        raise ValueError(f"{wanted!r} fits several signals: {listed(found)}. Give the full name of one.")
    if not found:
        raise ValueError(f"there is no signal {wanted!r}. The nearest are: {listed(nearest(wanted, signals))}.")
    return found[0]


def nearest(wanted: str, signals: Sequence[Signal]) -> list[Signal]:
    def likeness(signal: Signal) -> float:
        return (key(wanted) in key(signal.name)) + difflib.SequenceMatcher(None, key(wanted), key(signal.name)).ratio()

    return sorted(signals, key=likeness, reverse=True)[:5]


def listed(signals: Sequence[Signal]) -> str:
    return ", ".join(repr(signal.name) for signal in signals[:10]) or "none"
