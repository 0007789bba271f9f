"""Whole lines of text, in large pieces, from a file, a file still being written, or standard input."""

import codecs
import gzip
import io
import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

import webencodings

from thetahat.clients.reading.source import ReadOptions, Source

PIECE_BYTES = 1 << 21
HEAD_CHARACTERS = 1 << 18
MAX_LINE_CHARACTERS = 1 << 28
POLL_SECONDS = 0.05
# A power cut leaves a run of zeros in a text, which counts as one fault.
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]|\x00+")


def is_gzip(path: Path) -> bool:
    """A browser may unpack a download and keep its name."""
    if not path.is_file():
        return path.suffix.lower() == ".gz"
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


class Text:
    def __init__(self, location: str, reading: ReadOptions) -> None:
        self.path = None if location == "-" else Path(location)
        self.fleeting = self.path is None or not self.path.is_file()
        self.follow = reading.follow and not self.fleeting
        self.share_read: float | None = None
        self.replaced = False
        self._encoding = reading.encoding
        self._pipe = self._read()
        self._kept: list[str] = []

    def head(self, ready: Callable[[str], bool]) -> str:
        """The first lines. Of a live text, only as many as it takes to be `ready`."""
        text = self._first_lines(ready)
        # A logger rotates its file even when it has had nothing to write.
        while self.replaced:
            self.replaced = False
            text = self._first_lines(ready)
        text = text[: text.find("\n", HEAD_CHARACTERS) + 1 or None]
        ends = text[:4000] + text[4000:][-4000:]
        if len(_CONTROL.findall(ends)) > max(len(ends) / 50, 6):
            kind = f"A binary {self.path.suffix} file" if self.path and self.path.suffix else "A binary file"
            raise ValueError(
                f"this is not text. {kind} cannot be read: export it as CSV from the program that wrote it. "
                "If it is UTF-16 without a byte-order mark, give --encoding utf-16-le."
            )
        return text

    def _first_lines(self, ready: Callable[[str], bool]) -> str:
        parts: list[str] = []
        size = 0
        for piece in self.pieces(last_pass=False):
            parts.append(piece)
            size += len(piece)
            if size >= HEAD_CHARACTERS or (piece and (self.fleeting or self.follow) and ready("".join(parts))):
                break
        return "".join(parts)

    def pieces(self, last_pass: bool) -> Iterator[str]:
        """From the start. An empty piece means that a followed file has nothing new."""
        if not self.fleeting:
            yield from self._read()
            return
        kept, self._kept = self._kept, [] if last_pass else self._kept
        yield from list(kept)
        for piece in self._pipe:
            if not last_pass:
                self._kept.append(piece)
            yield piece

    def _read(self) -> Iterator[str]:
        try:
            unmarked = webencodings.Encoding(self._encoding, codecs.lookup(self._encoding))
        except LookupError:
            raise ValueError(f"there is no encoding named {self._encoding!r}.") from None
        # A byte-order mark overrules the encoding that was named.
        decoder = io.IncrementalNewlineDecoder(webencodings.IncrementalDecoder(unmarked, "replace"), True)
        rest = ""
        for data in self._blocks():
            text = rest + decoder.decode(data)
            end = text.rfind("\n") + 1
            rest = text[end:]
            if len(rest) > MAX_LINE_CHARACTERS:
                raise ValueError(f"a line is longer than {MAX_LINE_CHARACTERS:,} characters.")
            if end or not data:
                yield text[:end]
        if rest := rest + decoder.decode(b"", final=True):
            yield rest

    def _blocks(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            # Unbuffered, so that a read returns what has arrived, and no lock is held while it waits.
            target = sys.stdin.fileno() if self.path is None else self.path
            raw = stack.enter_context(open(target, "rb", buffering=0, closefd=self.path is not None))
            packed = self.path is not None and is_gzip(self.path)
            file = cast(BinaryIO, stack.enter_context(gzip.GzipFile(fileobj=raw)) if packed else raw)
            while True:
                try:
                    data = file.read(PIECE_BYTES)
                except EOFError:
                    raise ValueError("the compressed file is cut short.") from None
                except (gzip.BadGzipFile, zlib.error) as error:
                    raise ValueError(f"the compressed file is damaged ({error}).") from None
                if data:
                    if not (self.fleeting or self.follow):
                        self.share_read = raw.tell() / max(os.fstat(raw.fileno()).st_size, 1)
                    yield data
                elif not self.follow or self._was_replaced(raw):
                    return
                else:
                    yield b""
                    time.sleep(POLL_SECONDS)

    def _was_replaced(self, file: io.FileIO) -> bool:
        try:
            now = os.stat(self.path or "")
        except FileNotFoundError:
            return False
        self.replaced = now.st_size < file.tell() or not os.path.samestat(now, os.fstat(file.fileno()))
        return self.replaced


class TextSource(Source):
    def __init__(self, label: str, reading: ReadOptions, text: Text) -> None:
        super().__init__(label, reading)
        self.text = text
        self.fleeting = text.fleeting
        self.live = text.fleeting or text.follow

    @property
    def share_read(self) -> float | None:
        return self.text.share_read

    @property
    def replaced(self) -> bool:
        return self.text.replaced
