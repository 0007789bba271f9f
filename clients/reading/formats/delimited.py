"""CSV, TSV and their kin."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np
import polars as pl

from thetahat.clients.reading import names
from thetahat.clients.reading.source import ReadOptions, Signal
from thetahat.clients.reading.tables.layout import (
    Layout,
    column_names,
    find_layout,
    split_cells,
    squeezed,
    without_loose_cells,
)
from thetahat.clients.reading.tables.numbers import MARKS, Numbers, readings, shown_mark
from thetahat.clients.reading.tables.table import Frame, Table
from thetahat.clients.reading.text import Text, TextSource


class Delimited(TextSource, Table):
    def __init__(self, label: str, reading: ReadOptions, text: Text, separator: str | None = None) -> None:
        super().__init__(label, reading, text)
        self._head_text = text.head(partial(_has_two_rows, reading.header))
        try:
            self._layout: Layout = find_layout(self._head_text, reading.header, separator)
        except csv.Error as error:
            raise ValueError(f"this is not a table of text ({error}).") from None
        self._separator = self._layout.separator
        self._columns = self._layout.columns
        self.details = self._layout.details

    @property
    def header(self) -> Sequence[Signal]:
        return [Signal(column, self.unit(column)) for column in self._columns]

    def unit(self, column: str) -> str:
        return self._layout.units.get(column) or super().unit(column)

    def head(self) -> Frame:
        frames = list(self._parse(iter([self._head_text]), None, ()))
        if not frames:
            raise ValueError("no rows of numbers were found.")
        known = [column for column in frames[0] if not re.fullmatch(r"column\d+", column) or frames[0][column].count()]
        return {column: pl.concat([frame[column] for frame in frames]) for column in known}

    def numbers(self, column: str) -> Numbers:
        mark = MARKS.get(self.reading.decimal or "") or self._mark_in(column) or self._file_mark
        return Numbers(column, mark, points_are_decimal=self._separator != ";")

    def _mark_in(self, column: str) -> str | None:
        marked = (cell for cell in self.first_rows[column].drop_nulls().to_list() if "." in cell or "," in cell)
        return shown_mark(islice(marked, 500))

    @cached_property
    def _file_mark(self) -> str | None:
        marks = {self._mark_in(column) for column in self.first_rows} - {None}
        return marks.pop() if len(marks) == 1 else None

    def frames(self, columns: Sequence[str] | None, numeric: Collection[str], last_pass: bool) -> Iterator[Frame]:
        readers = {column: self.numbers(column) for column in numeric}
        plain = [
            name
            for name, reader in readers.items()
            if reader.mark == "." or (not reader.mark and reader.points_are_decimal)
        ]
        return self._parse(self.text.pieces(last_pass), columns, plain)

    def _parse(self, pieces: Iterator[str], columns: Sequence[str] | None, numeric: Collection[str]) -> Iterator[Frame]:
        wanted = list(columns or self._layout.columns)
        self._columns = self._layout.columns
        for piece in self._data(pieces):
            if not piece:
                yield {}
                continue
            frame = self._regular(piece, wanted, numeric) if numeric else None
            for part in [frame] if frame else self._between_headers(piece, wanted):
                if part and len(part[wanted[0]]):
                    yield part

    def _data(self, pieces: Iterator[str]) -> Iterator[str]:
        """What follows the header, in pieces that do not end inside quotes."""
        skip = self._layout.lines_before_data
        rest = ""
        for piece in pieces:
            if not piece:
                yield ""
                continue
            if skip:
                *lines, piece = piece.split("\n", skip)
                skip -= len(lines)
                if skip:
                    continue
            piece, rest = rest + piece, ""
            if '"' in piece and piece.count('"') % 2:
                start = piece.rfind("\n", 0, piece.rfind('"')) + 1
                if len(piece) - start < 10_000:
                    piece, rest = piece[:start], piece[start:]
            if piece:
                yield squeezed(piece) if self._separator == " " else piece
        if rest:
            yield rest

    def _places(self, wanted: list[str]) -> dict[str, int]:
        places = {name: place for place, name in enumerate(self._columns)}
        return {name: places[name] for name in wanted if name in places}

    def _regular(self, piece: str, wanted: list[str], numeric: Collection[str]) -> Frame | None:
        """The fast way, for a piece in which every line has all its cells."""
        data = piece.encode()
        codes = np.frombuffer(data, np.uint8)
        lines = np.count_nonzero(codes == 10) + (not piece.endswith("\n"))
        width = piece.count(self._separator, 0, piece.find("\n") % (len(piece) + 1)) + 1
        places = self._places(wanted)
        if (
            np.count_nonzero(codes == ord(self._separator)) != lines * (width - 1)
            or len(places) < len(wanted)
            or not max(places.values()) < width <= len(self._columns) + piece.endswith(self._separator + "\n")
            or ('"' in piece and f'{self._separator} "' in piece)
            or self._ends_in_quotes(piece)  # polars may panic
        ):
            return None
        types = {places[name]: pl.Float64 for name in numeric}
        schema = {str(place): types.get(place, pl.String) for place in range(width)}
        try:
            scan = pl.scan_csv(data, has_header=False, separator=self._separator, schema=schema)
            frame = scan.select(str(place) for place in places.values()).collect()
        except pl.exceptions.PolarsError:
            return None
        return dict(zip(places, frame.get_columns(), strict=True)) if len(frame) == lines else None

    def _ends_in_quotes(self, piece: str) -> bool:
        return bool(re.search(f'(^|[{self._separator}]) *"[^"]*$', piece[piece.rfind("\n") + 1 :]))

    def _between_headers(self, piece: str, wanted: list[str]) -> Iterator[Frame]:
        """Loggers write the header again when they restart, and its columns may have changed."""
        start = 0
        for begin, end, columns in self._headers_in(piece):
            yield self._as_text(piece[start:begin], wanted)
            self.tally.refuse("the header again")
            start, self._columns = end, columns
        yield self._as_text(piece[start:], wanted)

    def _headers_in(self, piece: str) -> Iterator[tuple[int, int, list[str]]]:
        first = self._layout.columns[0]
        telltale = max(self._layout.columns[:2], key=len)
        end = 0
        while (found := piece.find(telltale, end)) >= 0:
            begin, end = piece.rfind("\n", 0, found) + 1, piece.find("\n", found) + 1 or len(piece)
            cells = next(split_cells(piece[begin:end], self._separator))
            columns = column_names(without_loose_cells(cells, self._separator, len(self._layout.columns)))
            if first in columns and telltale in columns and not any(map(readings, columns)):
                spellings = {names.key(name): name for name in self._layout.columns}
                same = set(self._layout.columns)
                yield begin, end, [name if name in same else spellings.get(names.key(name), name) for name in columns]

    def _as_text(self, piece: str, wanted: list[str]) -> Frame:
        return (self._regular(piece, wanted, ()) or self._ragged(piece, wanted)) if piece else {}

    def _ragged(self, piece: str, wanted: list[str]) -> Frame:
        width = len(self._columns)
        try:
            rows = list(split_cells(piece, self._separator, strict=True))
        except csv.Error:
            # An unclosed quote must not swallow the lines after it.
            rows = [
                next(split_cells(line[: csv.field_size_limit()], self._separator), []) for line in piece.splitlines()
            ]
        if self._ends_in_quotes(piece) or (not piece.endswith("\n") and 1 < len(rows[-1]) < width):
            self.tally.refuse("the last line is cut short")
            rows.pop()
        kept = []
        for row in rows:
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                self.tally.refuse("more cells than the header has")
            elif any(row):
                kept.append(row if len(row) >= width else row + [""] * (width - len(row)))
            else:
                self.tally.refuse("empty")
        places = list(map(self._places(wanted).get, wanted))
        return {
            name: pl.Series([None if place is None else row[place] or None for row in kept], dtype=pl.String)
            for name, place in zip(wanted, places, strict=True)
        }


def _has_two_rows(earlier: Sequence[Signal], head: str) -> bool:
    try:
        layout = find_layout(head, earlier)
    except (ValueError, csv.Error):
        return False
    named = layout.lines_before_data or layout.columns == [column.name for column in earlier]
    return (bool(named) and layout.lines_before_data < head.strip().count("\n")) or head.count("\n") > 50
