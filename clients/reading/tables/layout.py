"""Finds the table in the first lines of a delimited file: its separator, header, units and first row."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from thetahat.clients.reading import names
from thetahat.clients.reading.source import Signal
from thetahat.clients.reading.tables.clock import surely_time
from thetahat.clients.reading.tables.details import Details, listed_channels
from thetahat.clients.reading.tables.numbers import is_blank, readings

SEPARATORS = ",;\t|"
#: How far down the header may stand.
HEAD_LINES = 5000


class Layout(NamedTuple):
    #: A space stands for any run of white space.
    separator: str
    columns: list[str]
    units: dict[str, str]
    lines_before_data: int
    details: Details = Details()


def split_cells(text: str, separator: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def squeezed(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def without_loose_cells(cells: list[str], separator: str, width: int) -> list[str]:
    """A header's comment mark, and what it has in brackets, are no columns."""
    if len(cells) <= width:
        return cells
    if separator != " ":
        return _with_whole_brackets(cells, separator)
    cells = cells[1:] if not cells[0].strip("#%/") else cells
    return re.split(r" (?![(\[])", " ".join(cells)) if len(cells) > width else cells


def _with_whole_brackets(cells: list[str], separator: str) -> list[str]:
    """Some loggers do not quote a name such as "Lambda (bank 1, 2)"."""
    whole: list[str] = []
    for place, cell in enumerate(cells):
        unclosed = whole and len(re.findall(r"[(\[]", whole[-1])) > len(re.findall(r"[)\]]", whole[-1]))
        if unclosed and re.match(r"[^(\[]*[)\]]", "".join(cells[place : place + 20])):
            whole[-1] += separator + cell
        else:
            whole.append(cell)
    return whole


def column_names(cells: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    columns = []
    for place, cell in enumerate(cells):
        name = (cell.lstrip("#% \ufeff") if place == 0 else cell).strip() or f"column{place + 1}"
        seen[name] += 1
        columns.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return columns


def find_separator(lines: Sequence[str]) -> str:
    sample = [line[:2000].replace("\0", "") for line in lines if re.search(r"\w", line)][-20:]
    present = [mark for mark in SEPARATORS if 3 * sum(mark in line for line in sample) > len(sample)]
    if len(present) > 1:
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=present)
        if dialect and dialect.delimiter:
            return dialect.delimiter
    return present[0] if present else " "


def find_layout(head: str, earlier: Sequence[Signal] = (), separator: str | None = None) -> Layout:
    """The `earlier` columns name those of a file that has no header."""
    lines = head.split("\n")[: HEAD_LINES + 100]
    if not any(line.strip() for line in lines):
        raise ValueError("the file is empty.")
    separator = separator or find_separator(lines)
    text = "\n".join(lines)
    reader = split_cells(squeezed(text) if separator == " " else text, separator)
    rows, ends = [], []
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append(row)
            ends.append(reader.line_num)
    # LabVIEW's details hold numbers for each channel, as a row of data does.
    heading = next((place for place, row in enumerate(rows) if row[0] == "X_Value"), 0)
    preamble, rows, ends = rows[:heading], rows[heading:], ends[heading:]
    start = _first_data_row(rows)
    details = Details.among(preamble + rows[:start])
    width = Counter(len(row) for row in rows[start : start + 50]).most_common(1)[0][0]
    rows[:start] = [without_loose_cells(row, separator, width) for row in rows[:start]]
    above = [place for place in range(start) if _could_head(rows[place], width) or place == start - 1]
    if not any(2 * _counts(rows[place])[1] > width and _could_head(rows[place], width) for place in above) and (
        channels := listed_channels(
            [separator.join(row).rstrip(separator) for row in rows[:start]],
            width - all(not row[-1] for row in rows[start:]),
        )
    ):
        return Layout(separator, column_names(channels), {}, ends[start - 1], details)
    if not above:
        # A separator at the end of each row adds no column.
        if len(earlier) == width or (len(earlier) == width - 1 and not rows[start][-1]):
            return Layout(separator, [column.name for column in earlier], dict(earlier), 0)
        return Layout(separator, column_names([""] * width), {}, 0)
    header = max(above[-10:], key=lambda place: (*_likeness_to_header(rows[place], width), place))
    columns = column_names(rows[header])
    if len(rows[header]) < width and any(any(row[len(columns) :]) for row in rows[start : start + 50]):
        filled = [row for row in rows[start : start + 50] if any(row[len(columns) :])]
        if len(columns) == width - 1 and _have_names(rows[start : start + 50], lines[ends[start] - 1], columns[0]):
            columns = column_names(["", *rows[header]])
        elif 2 * len(filled) > len(rows[start : start + 50]):
            raise ValueError(
                f"the header on line {ends[header]} names {len(columns)} columns, but the rows have {width} cells. "
                "Give each column a name, or if the numbers have decimal commas, save the file with semicolons "
                "between the cells."
            )
    if separator == " " and len(columns) > max(map(len, rows[start:])):
        raise ValueError(
            f"the header on line {ends[header]} has {len(columns)} words, but the rows have {width} cells. "
            "Take the spaces out of the columns' names, or save the file with commas or tabs between the cells."
        )
    below = [place for place in range(header + 1, start) if _is_units(rows[place])]
    units = dict(zip(columns, (cell.strip(" ()[]") for cell in rows[below[0]]), strict=False)) if below else {}
    if below and below[0] == header + 2:
        joined = _with_second_line(columns, rows[header + 1])
        columns, units = joined, {new: units[old] for old, new in zip(columns, joined, strict=True) if old in units}
    # A row between the header and the data that holds a number is a row of data with a stray word in it.
    last = next(
        (place for place in range(header + 1, start) if _counts(rows[place])[0] > _is_units(rows[place])), start
    )
    units = {name: unit for name, unit in units.items() if not is_blank(unit)}
    return Layout(separator, columns, units, ends[last - 1], details)


def _could_head(cells: Sequence[str], width: int) -> bool:
    """A line of JSON falls into many cells too."""
    return 2 * len(cells) > width and not re.match(r'\s*\[?\{\s*"', cells[0])


def _with_second_line(columns: list[str], cells: list[str]) -> list[str]:
    """Between a header and its units, a line of different words says what the columns are."""
    words = {column: cell.strip() for column, cell in zip(columns, cells, strict=False) if _counts([cell])[1]}
    words = {column: word for column, word in words.items() if not surely_time(re.sub(r" \(\d+\)$", "", column))}
    if len(set(words.values()) - set(columns)) < len(words):
        return columns
    return [f"{column}{names.HEADING_JOINT}{words[column]}" if column in words else column for column in columns]


def _have_names(rows: list[list[str]], first_line: str, first_column: str) -> bool:
    """Whether the rows begin with a name that the header has no cell for, as R writes them."""
    if re.match(r'"\d+"', first_line) and first_line.count('"') < 2 * len(rows[0]):
        return True
    # Bare, they are a count before a time. Without that time, the count may be the first column and the last unnamed.
    counted = [row[0] for row in rows] == [str(k + 1) for k in range(len(rows))]
    times = [readings(cell).get(".", math.nan) for row in rows for cell in row[1:2]]
    return counted and surely_time(first_column) and all(a < b for a, b in pairwise(times))


def _counts(cells: Sequence[str]) -> tuple[int, int]:
    """How many of the cells are numbers, and how many are words."""
    filled = [cell for cell in cells if not is_blank(cell)]
    numbers = sum(bool(readings(cell)) or bool(re.search(r"\d:\d\d", cell)) for cell in filled)
    return numbers, len(filled) - numbers


def _first_data_row(rows: list[list[str]]) -> int:
    """The first row from which on the columns that end up holding numbers hold them."""
    tail = rows[-20:]
    places = range(max(map(len, tail)))
    numeric = [place for place in places if any(_counts(row[place : place + 1])[0] for row in tail[-10:])][:50]

    def is_data(row: list[str]) -> bool:
        numbers, words = _counts([row[place] for place in numeric if place < len(row)])
        return numbers > words and (len(row) > 1 or len(numeric) < 2)

    def is_header(row: list[str]) -> bool:
        numbers, words = _counts(row)
        return words >= max(2, len(numeric)) and not numbers

    for start, row in enumerate(rows[:HEAD_LINES]):
        following = rows[start + 1 : start + 6]
        if is_data(row) and not row[0].startswith("#") and 2 * sum(map(is_data, following)) >= len(following) - 1:
            titles = {cell.strip() for earlier in rows[:start] if is_header(earlier) for cell in earlier}
            later = [cells for cells in rows[start : start + 50] if is_header(cells)]
            # A short table, of events or of settings, may stand above the one of readings.
            another = any(surely_time(cells[0]) and titles.isdisjoint(map(str.strip, cells[:2])) for cells in later)
            if not later or (titles and not another):
                return start
    raise ValueError("no rows of numbers were found.")


def _is_units(cells: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    units = [
        cell for cell in filled if is_blank(cell) or names.is_unit(cell) or re.fullmatch(r"[(\[].*[)\]]|1|TS", cell)
    ]
    return 2 * len(units) >= len(filled)


def _likeness_to_header(cells: Sequence[str], width: int) -> tuple[int, ...]:
    words = {cell.strip() for cell in cells if not is_blank(cell) and not readings(cell)}
    timed = any(surely_time(word) and not names.is_unit(word) for word in words)
    return 2 * len(words) > width, timed, timed and len(words) <= width, not _is_units(cells), len(words)
