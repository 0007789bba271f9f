"""Reads the rows of a damaged SQLite file page by page, without the trees that lead to them.

SQLite can neither read past a damaged page nor delete it, and one page near the root of a tree hides all below it. Its
own recovery is not in Python's module. The layout is that of https://www.sqlite.org/fileformat.html.
"""

import contextlib
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

TABLE_LEAF, INDEX_LEAF, INDEX_BRANCH = 13, 10, 2
_FREE, _MAP_OF_ROOT = 2, bytes([1, 0, 0, 0, 0])
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)  # by serial type


class Cell(NamedTuple):
    """A table's row, or an index's key, which has no `rowid`. Numbers are given as None."""

    rowid: int | None
    values: list[str | bytes | None]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where the next thing starts."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return int.from_bytes((value << 8 | data[at + 8]).to_bytes(8), signed=True), at + 9


def _values(record: bytes) -> list[str | bytes | None]:
    start, at = _varint(record, 0)
    header_end, values = start, list[str | bytes | None]()
    while at < header_end:
        kind, at = _varint(record, at)
        end = start + (_NUMBER_BYTES[kind] if kind < 12 else (kind - 12) // 2)
        values.append(None if kind < 12 else record[start:end].decode() if kind % 2 else record[start:end])
        start = end
    return values


class Pages:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._count = file.seek(0, 2) // size

    def _read(self, number: int) -> bytes:
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)

    def _chain(self, number: int) -> Iterator[tuple[int, bytes]]:
        """Pages that each start with the number of the next."""
        seen = set()
        while 0 < number <= self._count and number not in seen:
            seen.add(number)
            yield number, (page := self._read(number))
            number = int.from_bytes(page[:4])

    def _free(self) -> set[int]:
        """These may still look like what they held before."""
        free = set()
        for number, page in self._chain(int.from_bytes(self._read(1)[32:36])):
            listed = min(int.from_bytes(page[4:8]), self._size // 4 - 2)
            free |= {number, *struct.unpack_from(f">{listed}I", page, 8)}
        # A file that can shrink says so a second time, in pages with five bytes for each of those that follow.
        for number in range(2, self._count, self._size // 5 + 1) if self._read(2).startswith(_MAP_OF_ROOT) else ():
            free |= {number + 1 + k for k, kind in enumerate(self._read(number)[:-4:5]) if kind == _FREE}
        return free

    def cells(self) -> Iterator[Cell]:
        """All that can be read. A value whose later pages are lost comes cut short."""
        for number in sorted(set(range(2, self._count + 1)) - self._free()):
            page = self._read(number)
            if page[0] in (TABLE_LEAF, INDEX_LEAF, INDEX_BRANCH):
                first = 12 if page[0] == INDEX_BRANCH else 8
                count = min(int.from_bytes(page[3:5]), (self._size - first) // 2)
                for at in filter(None, struct.unpack_from(f">{count}H", page, first)):
                    with contextlib.suppress(IndexError, UnicodeDecodeError):
                        yield self._cell(page, at + first - 8)

    def _cell(self, page: bytes, at: int) -> Cell:
        length, at = _varint(page, at)
        rowid, at = _varint(page, at) if page[0] == TABLE_LEAF else (None, at)
        most = self._size - 35 if page[0] == TABLE_LEAF else (self._size - 12) * 64 // 255 - 23
        if length <= most:
            return Cell(rowid, _values(page[at : at + length]))
        least = (self._size - 12) * 32 // 255 - 23
        here = least + (length - least) % (self._size - 4)
        end = at + (here if here <= most else least)
        rest = (overflow[4:] for _, overflow in self._chain(int.from_bytes(page[end : end + 4])))
        return Cell(rowid, _values(b"".join((page[at:end], *rest))))
