"""Workbooks of Excel and LibreOffice, through python-calamine. Each sheet is read as the CSV file of it would be."""

import csv
import io
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook

from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.formats.delimited import Delimited
from thetahat.clients.reading.merging import one_or_merged
from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.text import Text

ROWS = 5000


class _SheetText(Text):
    def __init__(self, label: str, reading: ReadOptions, sheet: CalamineSheet) -> None:
        self._sheet = sheet
        super().__init__(label, reading)
        self.follow = False

    def _read(self) -> Iterator[str]:
        rows, done = self._sheet.iter_rows(), 0
        while part := list(islice(rows, ROWS)):
            lines = io.StringIO()
            csv.writer(lines, delimiter="\t", lineterminator="\n").writerows(map(_written, row) for row in part)
            done += len(part)
            self.share_read = min(done / self._sheet.height, 1)
            yield lines.getvalue()


def _written(cell: Any) -> Any:
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        # An exponent marks the point in 1.234 as a decimal one, whatever the texts beside it use.
        return f"{text}e0" if text[-4:-3] == "." else text
    if isinstance(cell, timedelta):
        return f"{cell.days} days {cell - timedelta(cell.days)}"
    return cell


def read(label: str, reading: ReadOptions) -> Source:
    with unless_damaged("workbook"), open(label, "rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names]
    parts: dict[str, Source] = {}
    refusals = {}
    for sheet in sheets:
        try:
            if sheet.height:
                table = Delimited(label, reading, _SheetText(label, reading, sheet), "\t")
                parts |= {sheet.name: table} if table.first_rows else {}
        except ValueError as error:
            refusals[sheet.name] = f"sheet {sheet.name!r} is left out: {error}"
    if not parts:
        raise ValueError(next(iter(refusals.values()), "the workbook is empty."))
    for part in parts.values():
        part.tally.notes |= refusals
    return one_or_merged(label, reading, parts)
