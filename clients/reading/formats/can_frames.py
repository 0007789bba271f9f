"""CAN frames from a log or a live bus, decoded with a DBC."""

import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

import can
import cantools
from cantools.database.can import Database, Message
from cantools.j1939 import pgn_from_frame_id

from thetahat.clients.reading.formats.can_origins import Origin, Origins
from thetahat.clients.reading.formats.j1939 import Transport, is_j1939, is_transport, unavailable
from thetahat.clients.reading.formats.placeholders import is_placeholder
from thetahat.clients.reading.source import Batch, Enough, Signal, Source, scattered
from thetahat.clients.reading.text import TextSource

FRAMES = 1 << 14
QUIET_SECONDS = 0.05
LIVE_DOUBT_SECONDS = 60
# python-can would read the half byte at the end of a cut line as a whole one.
_HALF_BYTE = re.compile(r"(?m)(?<=[^#]#)(?:[0-9A-Fa-f]{2})*+[0-9A-Fa-f]$")


class Decoder:
    """Decodes the wanted signals, which are named MESSAGE.SIGNAL."""

    def __init__(self, database: Database, names: Sequence[str]) -> None:
        self.size = len(names)
        places = {name: place for place, name in enumerate(names)}
        self._by_id = {(message.frame_id, message.is_extended_frame): message for message in database.messages}
        groups: dict[int, list[Message]] = {}
        for message in filter(is_j1939, database.messages):
            groups.setdefault(pgn_from_frame_id(message.frame_id), []).append(message)
        self._by_group = groups
        self.transport = Transport() if groups else None
        self._wanted = {
            message.name: [
                (places[name], signal, _placeholders(signal))
                for signal in message.signals
                if (name := f"{message.name}.{signal.name}") in places
            ]
            for message in database.messages
        }
        self.message = lru_cache(maxsize=8192)(self._message)

    def _message(self, identifier: int, extended: bool) -> Message | None:
        message = self._by_id.get((identifier, extended))
        if message is None and extended and self._by_group and identifier < 1 << 29:
            # In J1939 the priority and the sender's address vary; the parameter group says what a frame holds.
            group = self._by_group.get(pgn_from_frame_id(identifier), [])
            same_sender = [known for known in group if known.frame_id & 0xFF == identifier & 0xFF]
            message = next(iter(same_sender or (group if len(group) == 1 else [])), None)
        return message if message and self._wanted[message.name] else None

    def values(self, message: Message, data: bytes) -> list[tuple[int, float]]:
        raw = message.decode_simple(data, decode_choices=False, scaling=False, allow_truncated=True)
        values = []
        for place, signal, placeholders in self._wanted[message.name]:
            number: Any = raw.get(signal.name)
            if number not in placeholders and not (is_j1939(message) and unavailable(number, signal.length)):
                values.append((place, number * signal.scale + signal.offset))
        return values


def _placeholders(signal: cantools.database.Signal) -> set[int | None]:
    """None is what a frame gives that is too short for the signal, or carries another part of a multiplex."""
    named = {code: str(text) for code, text in signal.choices.items()} if signal.choices else {}
    return {None, *(code for code, text in named.items() if is_placeholder(code, text, signal.length))}


@lru_cache(maxsize=1024)
def _origin(channel: object, sender: int | None) -> Origin:
    return Origin(str(channel), "" if sender is None else f"0x{sender:02x}")


class CanFrames(Source):
    def frames(self) -> Iterator[Sequence[can.Message]]:
        try:
            with can.LogReader(self.label) as reader:
                frames = iter(reader)
                while part := list(islice(frames, FRAMES)):
                    yield part
        except OSError:
            raise
        except Exception as error:  # each of python-can's readers raises errors of its own
            raise ValueError(f"this CAN log cannot be read ({error}).") from None

    def signals(self, enough: Enough) -> list[Signal]:
        if self.reading.dbc is None:
            raise ValueError("CAN frames need a database that names their signals: --dbc FILE.")
        try:
            # Real databases often have overlapping signals, which a strict reading refuses.
            database = cantools.database.load_file(self.reading.dbc, strict=False)
        except (cantools.database.UnsupportedDatabaseFormatError, ValueError) as error:
            raise ValueError(f"{self.reading.dbc} is not a CAN database ({str(error)[:200]}).") from None
        if not isinstance(database, Database):
            raise ValueError(f"{self.reading.dbc} describes diagnostics, not CAN frames.")
        self._database = database
        self.clock = "the frames' timestamps"
        return [
            Signal(f"{message.name}.{signal.name}", signal.unit or "")
            for message in database.messages
            for signal in message.signals
        ]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        decoder = Decoder(self._database, names)
        # A feed that has run for a while is not ended by a newcomer on its bus.
        doubt_seconds = 0 if self.surveyed else LIVE_DOUBT_SECONDS if self.live else math.inf
        origins = [Origins(name, doubt_seconds) for name in names]
        for frames in self.frames():
            batch = self._decode(frames, decoder, origins)
            if batch.size or self.live:
                yield batch

    def _decode(self, frames: Iterable[can.Message], decoder: Decoder, origins: list[Origins]) -> Batch:
        times: list[float] = []
        cells: list[tuple[int, int, float]] = []
        ignored = {word.casefold() for word in self.reading.ignore}
        others = 0
        for frame in frames:
            identifier, data, t = frame.arbitration_id, frame.data, frame.timestamp
            message = decoder.message(identifier, frame.is_extended_id)
            if frame.is_error_frame or frame.is_remote_frame or not math.isfinite(t):
                message = None
            elif decoder.transport and is_transport(frame) and (whole := decoder.transport.add(frame)):
                identifier, data = whole[0], bytearray(whole[1])
                message = decoder.message(identifier, True)
            if message is None:
                others += 1
                continue
            origin = _origin(frame.channel, identifier & 0xFF if is_j1939(message) else None)
            if ignored and not ignored.isdisjoint((origin.bus.casefold(), origin.sender)):
                self.tally.refuse("from a bus or sender that is ignored")
                continue
            try:
                values = decoder.values(message, bytes(data))
            except cantools.database.DecodeError:
                self.tally.refuse("a frame that the database cannot decode")
                continue
            own = [(place, len(times), value) for place, value in values if origins[place].admits(origin, t, value)]
            if values and not own:
                self.tally.refuse(f"from {' '.join(origin).strip()}, while another bus or sender has the same signals")
                continue
            cells += own
            times.append(t)
        self.tally.refuse("none of the wanted signals", others)
        self.tally.read += len(times)
        return scattered(times, cells, (decoder.size, len(times)))


class Candump(TextSource, CanFrames):
    """The text of `candump -L`, which may be a pipe or a file still being written."""

    def frames(self) -> Iterator[Sequence[can.Message]]:
        for piece in self.text.pieces(last_pass=True):
            lines = io.StringIO(_HALF_BYTE.sub("??", piece))
            frames: list[can.Message] = []
            # The reader stops at a damaged line; a new one goes on after it.
            while not lines.closed:
                try:
                    frames.extend(can.CanutilsLogReader(lines))
                except (ValueError, IndexError):
                    self.tally.refuse("not a CAN frame")
            yield frames


class CanBus(CanFrames):
    """can://INTERFACE/CHANNEL, with python-can's options as a query: can://pcan/PCAN_USBBUS1?bitrate=500000"""

    live = fleeting = endless = True

    def frames(self) -> Iterator[Sequence[can.Message]]:
        address, _, query = self.label.removeprefix("can://").partition("?")
        interface, _, channel = address.partition("/") if "/" in address else ("socketcan", "", address)
        options: dict[str, Any] = {name: can.util.cast_from_string(value) for name, value in parse_qsl(query)}
        with ExitStack() as stack:
            try:
                bus = stack.enter_context(can.Bus(channel=channel, interface=interface, **options))
                while True:
                    frames = []
                    frame = bus.recv(QUIET_SECONDS)
                    while frame is not None:
                        frames.append(frame)
                        frame = bus.recv(0) if len(frames) < FRAMES else None
                    yield frames
            except (can.CanError, OSError) as error:
                reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
                raise ValueError(f"the CAN bus {channel!r} on {interface!r} cannot be read ({reason}).") from None
