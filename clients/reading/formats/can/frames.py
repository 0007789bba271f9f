"""CAN frames from a log or a live bus, as readings of a database's signals."""

import gzip
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import can

from thetahat.clients.reading.formats import signatures
from thetahat.clients.reading.formats.can import j1939
from thetahat.clients.reading.formats.can.decoding import Decoder, load_database
from thetahat.clients.reading.formats.can.origins import Origin, Origins
from thetahat.clients.reading.formats.can.text_logs import ERROR_FRAME, NO_FRAME, REMOTE_FRAME, Frame, LineParser
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.source import Batch, Enough, ReadOptions, Signal, Source, scattered
from thetahat.clients.reading.text import Text, TextSource, is_gzip

FRAMES = 1 << 14
QUIET_SECONDS = 0.05
LIVE_DOUBT_SECONDS = 60


@lru_cache(maxsize=8192)
def _origin(channel: object, identifier: int, is_j1939: bool) -> Origin:
    if not is_j1939:
        return Origin(str(channel), identifier=f"{identifier:#x}")
    target = j1939.receiver(identifier)
    return Origin(str(channel), f"{identifier & 0xFF:#04x}", "" if target == j1939.EVERYONE else f"to:{target:#04x}")


class CanFrames(Source):
    @abstractmethod
    def frames(self) -> Iterator[Sequence[Frame]]:
        """Those that carry data. The others are counted."""

    def signals(self, enough: Enough) -> list[Signal]:
        if self.reading.dbc is None:
            raise ValueError("CAN frames need a database that names their signals: --dbc FILE.")
        self._database = load_database(self.reading.dbc)
        self.clock = "the frames' timestamps"
        self._signals = {
            f"{message.name}.{signal.name}": signal for message in self._database.messages for signal in message.signals
        }
        return [Signal(name, signal.unit or "") for name, signal in self._signals.items()]

    def holds_text(self, name: str) -> bool:
        return bool(self._signals[name].choices)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        decoder = Decoder(self._database, names)
        # A feed that has run for a while is not ended by a newcomer on its bus.
        doubt_seconds = 0 if self.surveyed else LIVE_DOUBT_SECONDS if self.live else math.inf
        origins = [Origins(name, doubt_seconds) for name in names]
        for frames in self.frames():
            batch = self._decode(frames, decoder, origins)
            if batch.size or self.live:
                yield batch

    def _with_data(self, messages: Iterable[can.Message]) -> list[Frame]:
        frames = []
        for message in messages:
            if message.is_error_frame or message.is_remote_frame:
                self.tally.refuse(ERROR_FRAME if message.is_error_frame else REMOTE_FRAME)
            elif not math.isfinite(message.timestamp):
                self.tally.refuse("no readable time")
            else:
                identifier = message.arbitration_id, message.is_extended_id
                frames.append(Frame(message.timestamp, *identifier, bytes(message.data), message.channel))
        return frames

    def _decode(self, frames: Iterable[Frame], decoder: Decoder, origins: list[Origins]) -> Batch:
        times: list[float] = []
        cells: list[tuple[int, int, float]] = []
        ignored = {word.casefold() for word in self.reading.ignore}
        skipped: list[str] = []
        for frame in frames:
            t, identifier, extended, data, channel = frame
            if decoder.transport and j1939.is_transport(frame) and (whole := decoder.transport.add(frame)):
                identifier, data = whole
            if isinstance(message := decoder.message(identifier, extended), str):
                skipped.append(message)
                continue
            origin = _origin(channel, identifier, message in decoder.j1939)
            if ignored and not ignored.isdisjoint(map(str.casefold, origin)):
                skipped.append("from a bus or sender that is ignored")
                continue
            values = [
                (want.place, value) for want in decoder.wanted[message] if (value := want.value(data)) is not None
            ]
            own = [(place, len(times), value) for place, value in values if origins[place].admits(origin, t, value)]
            if values and not own:
                skipped.append(f"from {' '.join(filter(None, origin))}, while the same signals come from elsewhere")
                continue
            cells += own
            times.append(t)
        self.tally.skipped.update(skipped)
        self.tally.read += len(times) + len(skipped)
        return scattered(times, cells, (decoder.size, len(times)))


class TextLog(TextSource, CanFrames):
    """It may be a pipe, or a file still being written."""

    def __init__(self, label: str, reading: ReadOptions, text: Text, parser: LineParser) -> None:
        super().__init__(label, reading, text)
        self._parser = parser

    def frames(self) -> Iterator[Sequence[Frame]]:
        self._parser.names = {m.name: (m.frame_id, m.is_extended_frame) for m in self._database.messages}
        for piece in self.text.pieces(last_pass=True):
            frames = []
            for line in piece.splitlines(keepends=True):
                try:
                    found = None if line.isspace() else self._parser.parse(line)
                except (ValueError, OverflowError):
                    found = NO_FRAME
                if type(found) is Frame:
                    frames.append(found)
                elif isinstance(found, str):
                    self.tally.refuse(found)
            yield frames


class LibraryLog(CanFrames):
    """A log that python-can reads."""

    def __init__(self, label: str, reading: ReadOptions, kind: str) -> None:
        super().__init__(label, reading)
        self._kind = kind

    def _open(self, mode: str) -> Any:
        opener: Any = gzip.open if is_gzip(Path(self.label)) else open
        return opener(self.label, mode, **({"encoding": "utf-8-sig", "errors": "replace"} if mode == "rt" else {}))

    def _reader(self, stack: ExitStack) -> tuple[Iterable[can.Message], int]:
        """With the number of entries in the log, where python-can passes over some without a word."""
        if self._kind == signatures.SQLITE:
            return stack.enter_context(can.SqliteReader(self.label)), 0
        if self._kind == signatures.MDF:
            return stack.enter_context(can.MF4Reader(self.label)), 0
        if self._kind == signatures.BLF:
            reader = can.BLFReader(stack.enter_context(self._open("rb")))
            return reader, reader.object_count
        if self._kind == "CSV":
            return can.CSVReader(stack.enter_context(self._open("rt"))), 0
        with self._open("rt") as file:
            entries = sum(line.strip()[:1] not in ("", ";") for line in file)
        return can.TRCReader(stack.enter_context(self._open("rt"))), entries

    def frames(self) -> Iterator[Sequence[Frame]]:
        with ExitStack() as stack, unless_damaged(self._kind):
            reader, entries = self._reader(stack)
            messages = iter(reader)
            while part := list(islice(messages, FRAMES)):
                entries -= len(part)
                yield self._with_data(part)
        self.tally.refuse("not a CAN frame, or damaged", max(entries, 0))


class CanBus(CanFrames):
    """can://INTERFACE/CHANNEL, with python-can's options as a query: can://pcan/PCAN_USBBUS1?bitrate=500000"""

    live = fleeting = endless = True

    def frames(self) -> Iterator[Sequence[Frame]]:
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
                    yield self._with_data(frames)
            except (can.CanError, OSError) as error:
                reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
                raise ValueError(f"the CAN bus {channel!r} on {interface!r} cannot be read ({reason}).") from None
