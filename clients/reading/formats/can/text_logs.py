"""The lines of CAN logs. python-can's readers of these formats drop some frames unannounced, and misread others."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

ERROR_FRAME, REMOTE_FRAME, NO_FRAME = "an error frame", "a remote frame", "not a CAN frame"
CUT_SHORT = "the line is cut short"
_ERROR_FLAG, _LAST_STANDARD = 0x20000000, 0x7FF
#: The identifier of each message of the database, and whether it is extended, by name.
Names = Mapping[str, tuple[int, bool]]


class Frame(NamedTuple):
    """With the names of python-can's `Message`."""

    timestamp: float
    arbitration_id: int
    is_extended_id: bool
    data: bytes
    channel: object


class LineParser:
    """Reads one log's lines in order. It is made from the first of them."""

    marks: re.Pattern[str]

    def __init__(self, head: str) -> None:
        self.names: Names = {}

    def parse(self, line: str) -> Frame | str | None:
        """A frame, or why the line is skipped, or None for a heading. A damaged line may raise ValueError."""
        raise NotImplementedError


def _payload(cells: list[str], length: int, base: int, line: str) -> bytes | None:
    """None if the line ends before its last byte does."""
    ends_with_it = len(cells) == length > 0 and not line[-1].isspace()
    if len(cells) < length or (ends_with_it and len(cells[-1]) < (2 if base == 16 else 3)):
        return None
    return bytes([int(cell, base) for cell in cells[:length]])


class Candump(LineParser):
    """As `candump -L` writes them, or as `candump -ta` shows them."""

    marks = re.compile(r"(?m)^\s*\(\d+\.\d+\) +\S+ +[0-9A-Fa-f]+(#| +\[\d+\])")
    _LINE = re.compile(
        r"\s*\((\d+\.\d+)\) +(\S+) +([0-9A-Fa-f]{1,8})"
        r"(?:#(?:([Rr])\w*|(?:#[0-9A-Fa-f])?([0-9A-Fa-f]*)(?:_[0-9A-Fa-f])?)(?: [RTrt])?\s*$| +\[(\d+)\] *(.*))"
    )

    def parse(self, line: str) -> Frame | str | None:
        if not (match := self._LINE.match(line)):
            return NO_FRAME
        t, bus, digits, remote, packed, length, shown = match.groups()
        identifier = int(digits, 16)
        if identifier & _ERROR_FLAG:
            return ERROR_FRAME
        if remote or (shown and shown.startswith("remote")):
            return REMOTE_FRAME
        data = bytes.fromhex(packed) if length is None else _payload(shown.split(), int(length), 16, line)
        return CUT_SHORT if data is None else Frame(float(t), identifier, len(digits) > 3, data, bus)


class VectorAsc(LineParser):
    marks = re.compile(r"(?im)^base +(hex|dec)\b|^\s*-?\d+\.\d+ +(\d+ +\w+ +[RT]x +[dr] |CANFD +\d+ +[RT]x )")
    _BASE = re.compile(r"(?im)^\s*base +(hex|dec)\b(.*relative)?")
    _TIME = re.compile(r"(?m)^[ \t]*(-?\d+\.\d+)\s")
    _IDENTIFIER = re.compile(r"\bID = (\d+)(x?)")

    def __init__(self, head: str) -> None:
        super().__init__(head)
        base = self._BASE.search(head)
        self._base = 10 if base and base[1].lower() == "dec" else 16
        times = list(map(float, self._TIME.findall(head)))
        rises, falls = sum(a < b for a, b in pairwise(times)), sum(a > b for a, b in pairwise(times))
        # Vector's "relative" means since the line before. Other programs write that word and mean since the start.
        self._steps = bool(base and base[2]) and not (rises > 10 * falls and 4 * rises > len(times))
        self._nanoseconds = 0

    def parse(self, line: str) -> Frame | str | None:
        if not (stamp := self._TIME.match(line)):
            return None if line.lstrip()[:1].isalpha() or line.lstrip().startswith("//") else NO_FRAME
        t, cells = float(stamp[1]), line[stamp.end() :].split()
        if self._steps:
            self._nanoseconds += round(t * 1e9)
            t = self._nanoseconds / 1e9
        if "errorframe" in line.lower():
            return ERROR_FRAME
        match cells:
            case ["CANFD", bus, "Rx" | "Tx", name, *rest]:
                # The message's name may stand between its identifier and two flags.
                _, _, _, count, *rest = rest if rest and rest[0].isdigit() else rest[1:]
                length = int(count)
            case [bus, name, "Rx" | "Tx", "d" | "D", count, *rest] if bus.isdigit():
                length = min(int(count, self._base), 8)
            case [_, _, "Rx" | "Tx", "r" | "R", *_]:
                return REMOTE_FRAME
            case ["Start", "of", "measurement"]:
                return None
            case _:
                return NO_FRAME if line.endswith("\n") else CUT_SHORT
        if (data := _payload(rest, length, self._base, line)) is None:
            return CUT_SHORT
        if stated := self._IDENTIFIER.search(line):
            identifier = int(stated[1]), bool(stated[2])
        elif name in self.names:
            identifier = self.names[name]
        elif re.fullmatch(r"[0-9A-Fa-f]+[xX]?", name):
            identifier = int(name.rstrip("xX"), self._base), name[-1] in "xX"
        else:
            return "a message whose name the database lacks"
        return Frame(t, *identifier, data, int(bus) - 1)


class Busmaster(LineParser):
    marks = re.compile(r"\*\*\*(BUSMASTER|<Time><Tx/Rx>)")

    def __init__(self, head: str) -> None:
        super().__init__(head)
        self._base = 10 if "***DEC***" in head else 16
        self._steps = "***RELATIVE MODE***" in head
        self._last = 0.0

    def parse(self, line: str) -> Frame | str | None:
        if line.startswith("***"):
            return None
        stamp, _, bus, name, kind, count, *rest = line.split()
        hours, minutes, seconds, fraction = stamp.split(":")
        t = 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
        t += self._last if self._steps else 86400 * max(round((self._last - t) / 86400), 0)
        self._last = t = round(t, 6)
        if "r" in kind:
            return REMOTE_FRAME
        data = _payload(rest, int(count), self._base, line)
        return CUT_SHORT if data is None else Frame(t, int(name, self._base), "x" in kind, data, int(bus))


class Gvret(LineParser):
    """SavvyCAN's own CSV, perhaps by way of a spreadsheet. Its times are microseconds, unless they have fractions."""

    marks = re.compile(r"(?im)^(?=.*\bExtended\b)(?=.*\bTime ?Stamp\b)(?=.*\bID\b)(?=.*\bLEN\b).*\bD1\b.*")

    def __init__(self, head: str) -> None:
        super().__init__(head)
        header = self.marks.search(head)
        assert header
        self._separator = max(",;\t", key=header[0].count)
        self._places = {name.lower().replace(" ", ""): place for place, name in enumerate(self._cells(header[0]))}
        self._data = [self._places[f"d{k}"] for k in range(1, 65) if f"d{k}" in self._places]
        place = self._places.get("timestamp", 0)
        stamps = [
            cell for line in head[header.end() :].split("\n")[:1000] for cell in self._cells(line)[place : place + 1]
        ]
        self._ticks = 1 if any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", stamp) for stamp in stamps) else 1e6

    def _cells(self, line: str) -> list[str]:
        return [cell.strip('" \n') for cell in line.split(self._separator)]

    def parse(self, line: str) -> Frame | str | None:
        cells = self._cells(line)
        named = {name: cells[place] for name, place in self._places.items() if place < len(cells)}
        if not {"timestamp", "id", "extended", "len"} <= named.keys():
            return NO_FRAME if line.endswith("\n") else CUT_SHORT
        if named["id"].lower() == "id":
            return None
        t, identifier = float(named["timestamp"]) / self._ticks, int(named["id"], 16)
        data = _payload([cells[k] for k in self._data if k < len(cells) and cells[k]], int(named["len"]), 16, line)
        if not math.isfinite(t):
            return NO_FRAME
        extended = named["extended"].lower() in ("true", "1") or identifier > _LAST_STANDARD
        return CUT_SHORT if data is None else Frame(t, identifier, extended, data, named.get("bus"))


def line_parser(head: str) -> LineParser | None:
    """None unless these are the first lines of a CAN log."""
    return next(
        (kind(head) for kind in (Candump, VectorAsc, Busmaster, Gvret) if kind.marks.search(head[:20_000])), None
    )
