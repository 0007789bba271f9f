"""Finds a frame's message in the database, and takes the wanted signals out of its bits.

cantools decodes a message whole or not at all, so it gives nothing where two signals overlap, or where the multiplexer
has a value that the database does not list. Real databases have both.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cantools
from cantools.database.can import Database, Message, Signal
from cantools.j1939 import pgn_from_frame_id

from thetahat.clients.reading.comparison import Comparison
from thetahat.clients.reading.formats.can import j1939
from thetahat.clients.reading.formats.placeholders import is_placeholder

_FLOATS = {16: ">e", 32: ">f", 64: ">d"}


def load_database(path: Path) -> Database:
    try:
        database = cantools.database.load_file(path, strict=False)
    except (cantools.database.UnsupportedDatabaseFormatError, ValueError) as error:
        raise ValueError(f"{path} is not a CAN database ({str(error)[:200]}).") from None
    if not isinstance(database, Database):
        raise ValueError(f"{path} describes diagnostics, not CAN frames.")
    return database


class Bits:
    """Where one signal lies in its message."""

    def __init__(self, signal: Signal, message: Message) -> None:
        self._big = signal.byte_order == "big_endian"
        # A big-endian signal is named by its highest bit, counted from the lowest of each byte.
        first = signal.start ^ 7 if self._big else signal.start
        self._start, self._end = first // 8, (first + signal.length + 7) // 8
        self._shift = 8 * self._end - first - signal.length if self._big else first % 8
        self._length, self._signed = signal.length, signal.is_signed
        self._float = _FLOATS.get(signal.length) if signal.is_float else None
        selector = next((other for other in message.signals if other.name == signal.multiplexer_signal), None)
        self._selector = Bits(selector, message) if selector and selector is not signal else None
        self._selections = set(signal.multiplexer_ids or ())

    def raw(self, data: bytes) -> float | None:
        """None if the frame is too short for it, or carries another part of a multiplex."""
        if len(data) < self._end or (self._selector and self._selector.raw(data) not in self._selections):
            return None
        number = int.from_bytes(data[self._start : self._end], "big" if self._big else "little")
        number = number >> self._shift & (1 << self._length) - 1
        if self._float:
            return struct.unpack(self._float, number.to_bytes(self._length // 8))[0]
        return number - (1 << self._length) if self._signed and number >> self._length - 1 else number


class Wanted:
    """One signal of one message, or its comparison with a text."""

    def __init__(self, place: int, comparison: Comparison, signal: Signal, message: Message, is_j1939: bool) -> None:
        self.place = place
        self._bits, self._scale, self._offset = Bits(signal, message), signal.scale, signal.offset
        self._j1939_bits = signal.length if is_j1939 else 0
        named = {code: str(text) for code, text in (signal.choices or {}).items()}
        self._absent = {code for code, text in named.items() if is_placeholder(code, text, signal.length)}
        self._meant = None
        if comparison.text is not None:
            self._meant = {code for code, text in named.items() if comparison.holds_for(text)}
            if not self._meant:
                raise ValueError(f"{comparison.never_met(named.values())}.")

    def value(self, data: bytes) -> float | None:
        raw = self._bits.raw(data)
        if self._meant and raw in self._meant:
            return 1.0
        if raw is None or raw in self._absent or (self._j1939_bits and j1939.unavailable(raw, self._j1939_bits)):
            return None
        return 0.0 if self._meant else raw * self._scale + self._offset


class Decoder:
    """Decodes the wanted signals, which are named MESSAGE.SIGNAL."""

    def __init__(self, database: Database, names: Sequence[str]) -> None:
        self.size = len(names)
        comparisons = defaultdict(list)
        for place, comparison in enumerate(map(Comparison.of, names)):
            comparisons[comparison.signal].append((place, comparison))
        self._by_id = {(message.frame_id, message.is_extended_frame): message for message in database.messages}
        self._by_group: dict[int, list[Message]] = defaultdict(list)
        self.j1939 = set(j1939.messages_of(database))
        for message in filter(self.j1939.__contains__, database.messages):
            self._by_group[pgn_from_frame_id(message.frame_id)].append(message)
        self.transport = j1939.Transport() if self.j1939 else None
        self.wanted = {
            message: [
                Wanted(place, comparison, signal, message, message in self.j1939)
                for signal in message.signals
                for place, comparison in comparisons.get(f"{message.name}.{signal.name}", ())
            ]
            for message in database.messages
        }
        self.message = lru_cache(maxsize=8192)(self._message)

    def _message(self, identifier: int, extended: bool) -> Message | str:
        """Or why the frame is of no use."""
        message = self._by_id.get((identifier, extended))
        if message is None and extended and self.j1939 and identifier < 1 << 29:
            # In J1939 the priority and the addresses vary; the parameter group says what a frame holds.
            group = self._by_group.get(pgn_from_frame_id(identifier), [])
            addressed = [known for known in group if j1939.may_reach(identifier, known.frame_id)]
            if not addressed and any(self.wanted[known] for known in group):
                return f"sent to {j1939.receiver(identifier):#04x}, while the database names another receiver"
            same_receiver = [
                known for known in addressed if j1939.receiver(known.frame_id) == j1939.receiver(identifier)
            ]
            addressed = same_receiver or addressed
            same_sender = [known for known in addressed if known.frame_id & 0xFF == identifier & 0xFF]
            message = next(iter(same_sender or (addressed if len(addressed) == 1 else [])), None)
        return message if message and self.wanted[message] else "none of the wanted signals"
