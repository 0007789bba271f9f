"""JSON Lines, and a file that holds one JSON array of objects."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from thetahat.clients.reading.tables.json_records import as_column, as_frame, decode
from thetahat.clients.reading.tables.table import Frame, Table
from thetahat.clients.reading.text import MAX_LINE_CHARACTERS, TextSource

_LAST_COMMA = re.compile(r",\s*(\}?)[\s,]*$")
_objects = msgspec.json.Decoder(dict[str, Any])


def is_json(head: str) -> bool:
    """A table may have a line of JSON among the details above it."""
    lines = head[:10_000].split("\n")[:-1][-20:]
    rows = sum(
        bool(re.search(r"\d\s*[,;\t| ]\s*\S", line)) and not re.search(r'[{}\[\]]|"\s*:', line) for line in lines
    )
    return 2 * rows <= len(lines) and re.match(r'(.*\n){0,10}?[ \t]*(\[\s*)?\{\s*"', head[:10_000]) is not None


def _is_flat_key(column: str) -> bool:
    return not re.search(r'[."\\\x00-\x1f]', column)


class JsonLines(TextSource, Table):
    grows_columns = True

    def head(self) -> Frame:
        records: list[dict[str, Any]] = []
        for part in self._records(last_pass=False):
            records += part
            if len(records) >= (2 if self.live else 1000):
                break
        if not records:
            raise ValueError("no JSON objects were found. Each line should hold one.")
        return as_frame(records[:2000], None)

    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        if columns is None or self._is_array() or not all(map(_is_flat_key, columns)):
            yield from (as_frame(records, columns) if records else {} for records in self._records(last_pass))
            return
        # Decoding only the wanted keys, into structs, takes half the time of dicts.
        fields = [(f"f{place}", Any, None) for place in range(len(columns))]
        keys = {field: column for (field, _, _), column in zip(fields, columns, strict=True)}
        decoder = msgspec.json.Decoder(msgspec.defstruct("Line", fields, rename=keys, gc=False))
        for piece in self.text.pieces(last_pass):
            try:
                lines = decoder.decode_lines(piece)
                yield {key: as_column(list(map(attrgetter(field), lines))) for field, key in keys.items() if lines}
            except (msgspec.DecodeError, RecursionError):
                records = self._lines(piece)
                yield as_frame(records, columns) if records else {}

    def _is_array(self) -> bool:
        return self.text.head(bool).lstrip().startswith("[")

    def _records(self, last_pass: bool) -> Iterator[list[dict[str, Any]]]:
        pieces = self.text.pieces(last_pass)
        for piece in pieces:
            if piece.lstrip().startswith("[") and is_json(piece + '{"'):
                yield self._array(chain([piece], pieces))
                return
            yield self._lines(piece)
            if piece:
                break
        yield from map(self._lines, pieces)

    def _lines(self, piece: str) -> list[dict[str, Any]]:
        try:
            return _objects.decode_lines(piece)
        except (msgspec.DecodeError, RecursionError):
            return self._objects_among(
                [decode(_LAST_COMMA.sub(r"\1", line)) for line in piece.split("\n") if line.strip()]
            )

    def _array(self, pieces: Iterator[str]) -> list[dict[str, Any]]:
        parts, size = [], 0
        for piece in pieces:
            parts.append(piece)
            size += len(piece)
            if size > MAX_LINE_CHARACTERS or self.text.follow:
                raise ValueError("a JSON array is read whole, up to 256 MB. Save it with one object a line instead.")
        items = decode(text := "".join(parts))
        return self._objects_among(items) if isinstance(items, list) else self._lines(text.strip().strip("[]"))

    def _objects_among(self, items: list[Any]) -> list[dict[str, Any]]:
        records = [item for item in items if isinstance(item, dict)]
        self.tally.refuse("not a JSON object", len(items) - len(records))
        return records
