"""JSON that is so long that reading or writing it at a stretch would hold up everything else.

The readers are generators, which yield whenever others may have a turn. They find where a text's members and items
begin, and hand short runs of those to the usual decoder. What would be too many objects is refused before it is built.
"""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import islice, pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import Samples, Value, check_size_by_turns, decode, encode
from thetahat.service.protocol.rows import Rows

T = TypeVar("T")
Steps = Generator[None, None, T]
Reader = Callable[[memoryview], Steps[Any]]
LONG_BYTES = 1 << 17
SLICE_BYTES, SLICE_VALUES = 1 << 15, 8000
SCAN_BYTES = 1 << 18
# Up to this length a faulty text is read again at a stretch, for an error that says where in it the fault is.
EXPLAINED_BYTES = 1 << 20
_MOST_MEMBERS = 2048
_KEY = re.compile(rb"""\s*+("(?:[^"\\]|\\.)*+")\s*+:\s*+""")
_OPENING, _NESTED = re.compile(rb"\s*+(.?)", re.DOTALL), re.compile(rb"\[\s*+\[")
_BETWEEN_ROWS, _BETWEEN_VALUES = re.compile(rb"\]\s*+,"), re.compile(rb",")
_MARKS = bytes(character in b'"[]{},' for character in range(256))
_DEEPER = np.array([(character in b"[{") - (character in b"]}") for character in range(256)], np.int8)


def _invalid(why: str) -> ServiceError:
    return ServiceError("bad_message", f"Not valid JSON: {why}")


def edges_of(text: memoryview, brackets: bytes, most: int, too_many: ServiceError) -> Steps[list[int]]:
    """Where an object's or a list's own brackets and commas stand."""
    edges, start, depth, quoted = list[int](), 0, 0, 0
    while start < len(text):
        piece = bytes(text[start : start + SCAN_BYTES])
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            piece += b"_" * piece.endswith(b"\\")  # for the character that it escapes
        places = np.flatnonzero(np.frombuffer(piece.translate(_MARKS), bool))
        marks = np.frombuffer(piece, np.uint8)[places]
        if quoted or b'"' in piece:
            quotes = marks == ord('"')
            inside = np.logical_xor.accumulate(quotes) ^ bool(quoted)
            quoted = (quoted + int(np.count_nonzero(quotes))) % 2
            places, marks = places[kept := ~(inside | quotes)], marks[kept]
        if len(marks):
            steps = _DEEPER[marks]
            depths = depth + np.cumsum(steps, dtype=np.int32)
            edges += (start + places[(depths <= 0) | ((depths == 1) & (steps >= 0))]).tolist()
            depth = int(depths[-1])
        if len(edges) > most + 1:
            raise too_many
        start += len(piece)
        yield
    found = bytes(text[edge] for edge in edges)
    if found[:1] + found[1:].lstrip(b",") != brackets or bytes(text[: edges[0]]).strip():
        raise _invalid(f"expected {'a list' if brackets == b'[]' else 'an object'} whose brackets match")
    if bytes(text[edges[-1] + 1 :]).strip():
        raise _invalid("trailing characters")
    return edges


def _members(text: memoryview) -> Steps[dict[str, memoryview]]:
    too_many = ServiceError("too_large", f"An object holds at most {_MOST_MEMBERS} keys")
    edges, members = (yield from edges_of(text, b"{}", _MOST_MEMBERS, too_many)), {}
    for before, after in pairwise(edges):
        if key := _KEY.match(text, before + 1, after):
            members[decode(bytes(key[1]), str)] = text[key.end() : after]
        elif len(edges) > 2 or bytes(text[before + 1 : after]).strip():
            raise _invalid("expected a key")
    return members


def read_fields(text: memoryview, kind: type[T], readers: Mapping[str, Reader]) -> Steps[T]:
    """What `decode(text, kind)` gives, but for long fields, which are what their `readers` make of them."""
    read, short = {}, {}
    for key, value in (yield from _members(text)).items():
        if len(value) > SLICE_BYTES and key in readers and value[0] in b"[{":
            read[key], value = (yield from readers[key](value)), memoryview(b"[]")
        elif len(value) > SLICE_BYTES and len(value := memoryview(bytes(value).strip())) > SLICE_BYTES:
            if key == "cursor":
                raise ServiceError("too_large", f"A cursor holds at most {limits.CURSOR_BYTES} bytes of JSON")
            raise ServiceError("bad_message", f"{key[:100]!r} is not a field that takes {len(value)} bytes")
        short[key] = Raw(value)
        if len(short) > len(getattr(kind, "__struct_fields__", ())):  # so one of them is unknown
            break
    fields: Any = decode(encode(short), kind)
    return msgspec.structs.replace(fields, **read)


def runs_of(text: memoryview, edges: list[int], most: int) -> Iterator[memoryview]:
    """A list's items, without its brackets, in runs of at most that many. An item that is long comes alone."""
    places, first = np.array(edges), 0
    while first < len(edges) - 1:
        fitting = int(np.searchsorted(places, edges[first] + 2 * SLICE_BYTES)) - 1
        last = max(first + 1, min(first + most, fitting))
        run, first = text[edges[first] + 1 : edges[last]], last
        if len(edges) > 2 and not _OPENING.match(run)[1]:  # type: ignore[index]
            raise _invalid("a list has a comma too many")
        yield run


def _read_numbers(text: memoryview, item: Any = Value, may_nest: bool = False) -> Steps[Rows]:
    nested = may_nest and _NESTED.match(text)
    between, kind = (_BETWEEN_ROWS, list[list[item]]) if nested else (_BETWEEN_VALUES, list[item])
    slices, start = list[Any](), 1
    while start < len(text):
        yield
        cut = between.search(text, start + SLICE_BYTES, start + LONG_BYTES)
        piece = bytes(text[start : cut.end() if cut else start + LONG_BYTES])
        start += len(piece)
        if not cut and start < len(text):
            raise ServiceError("too_large", f"A row or a number takes at most {LONG_BYTES - SLICE_BYTES} bytes")
        slices.append(decode(b"%c%b" % (text[0], piece[:-1] + b"]" if cut else piece), kind))
        try:
            slices[-1] = np.array(slices[-1], np.float64)
            if slices[-1].shape[1:] != slices[0].shape[1:] or not len(slices[-1]):
                raise ValueError
        except ValueError:
            raise ServiceError("bad_message", "A block must hold numbers, in rows of equal length") from None
    numbers, start = np.empty((sum(map(len, slices)), *slices[0].shape[1:])), 0
    for some in slices:
        numbers[start : (start := start + len(some))] = some
        yield
    return numbers


def read_signals(text: memoryview) -> Steps[Any]:
    if text[0] == ord("["):
        return (yield from _read_numbers(text, may_nest=True))
    signals = {}
    for name, values in (yield from _members(text)).items():
        if len(values) > SLICE_BYTES:
            signals[name] = yield from _read_numbers(values)
        else:
            signals[name] = np.array(decode(bytes(values), _COLUMN), np.float64)
            yield
    return signals


_COLUMN: Any = Value | list[Value]
SAMPLE_READERS: dict[str, Reader] = {
    "u": read_signals,
    "y": read_signals,
    "t": lambda text: _read_numbers(text, float | None),
    "learn": lambda text: _read_numbers(text, bool),
}


def read_in_slices(text: bytes, kind: type[Any] = Samples, code: str = "bad_message") -> Steps[Any]:
    """What `decode` gives, with long lists of numbers as arrays."""
    if len(text) <= LONG_BYTES:
        return decode(text, kind, code)
    yield from check_size_by_turns(text)
    try:
        return (yield from read_fields(memoryview(text), kind, SAMPLE_READERS))
    except ServiceError as error:
        if len(text) > EXPLAINED_BYTES:
            raise ServiceError(code if error.code == "bad_message" else error.code, str(error)) from None
    return decode(text, kind, code)


def write_rows(rows: Rows) -> bytes:
    """One of the pieces that `join_rows` takes."""
    return encode(rows.tolist())[1:-1]


def join_rows(pieces: list[bytes]) -> Raw:
    return Raw(b"[%b]" % b",".join(pieces))


def rows_as_json(rows: Rows) -> Any:
    step = 1 + SLICE_VALUES // max(1, rows[:1].size)
    return join_rows([write_rows(rows[start : start + step]) for start in range(0, len(rows), step)])


def write_in_slices(value: Any) -> bytes:
    """The JSON of a dict or a report. One call of an encoder holds the GIL throughout, so long fields take many."""
    from pydantic_core import to_json

    fields = dict(value)
    long = {key: field for key, field in fields.items() if isinstance(field, list | dict) and _is_long(field)}
    if isinstance(value, dict):
        short = encode({key: field for key, field in fields.items() if key not in long})
    else:
        short = value.model_dump_json(exclude=set(long)).encode()
    pieces = [short[:-1]]
    for key, field in long.items():
        brackets, items = (b"{}", iter(field.items())) if isinstance(field, dict) else (b"[]", iter(field))
        pieces.append(b"%b%b:%b" % (b"," * (pieces != [b"{"]), encode(key), brackets[:1]))
        count = 1
        while some := type(field)(islice(items, count)):
            pieces += [text := to_json(some, inf_nan_mode="null")[1:-1], b","]
            count = 1 + count * SLICE_BYTES // len(text)
        pieces[-1] = brackets[1:]
    return b"".join((*pieces, b"}"))


def _is_long(field: Any) -> bool:
    first = next(iter(field.values() if isinstance(field, dict) else field), None)
    return len(field) > 64 or (isinstance(first, list | dict) and _is_long(first))
