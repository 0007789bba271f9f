"""JSON blocks that are so long that reading or writing one at a stretch would hold up everything else."""

import re
import secrets
from collections.abc import Generator
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from thetahat.service.protocol.messages import Samples, Value, check_size_by_turns, decode, encode
from thetahat.service.protocol.rows import Rows

LONG_BYTES = 1 << 17
SLICE_BYTES = 1 << 15
_MOST_QUOTES = 10_000
_NESTED = re.compile(rb"\[\s*\[")
_BETWEEN_ROWS, _BETWEEN_VALUES = re.compile(rb"\]\s*,"), re.compile(rb",")
_ITEMS: dict[str, Any] = {"u": Value, "y": Value, "t": float | None, "learn": bool}


def read_in_slices(text: bytes) -> Generator[None, None, Samples]:
    """What `decode(text, Samples)` gives, with its long lists as arrays. It yields whenever others may have a turn."""
    yield from check_size_by_turns(text)
    try:
        # A list of numbers has no quotes in it. Each long one is swapped for a string that says where it stood.
        pieces, lists = text.split(b'"', _MOST_QUOTES), {}
        for k in range(0, len(pieces), 2):
            if len(pieces[k]) > SLICE_BYTES:
                start, end, name = pieces[k].index(b"["), pieces[k].rindex(b"]") + 1, secrets.token_hex(8)
                lists[name] = memoryview(pieces[k])[start:end]
                pieces[k] = b'%b"%b"%b' % (pieces[k][:start], name.encode(), pieces[k][end:])
        fields, arrays = msgspec.json.decode(b'"'.join(pieces), type=dict[str, Any]), dict[str, Any]()
        for key in fields.keys() & _ITEMS:
            given = fields[key]
            if isinstance(given, str):
                arrays[key], fields[key] = (yield from _read_list(lists.pop(given), _ITEMS[key], key in "uy")), []
            elif isinstance(given, dict):
                arrays[key] = given.copy()
                for signal, name in given.items():
                    if isinstance(name, str):
                        arrays[key][signal], given[signal] = (yield from _read_list(lists.pop(name), Value, False)), []
        if not lists:
            return msgspec.structs.replace(msgspec.convert(fields, Samples), **arrays)
    except (ValueError, KeyError, RecursionError):
        pass
    # Anything else, and every mistake, is left to the one reader that can explain it.
    return decode(text, Samples)


def _read_list(text: memoryview, item: Any, may_nest: bool) -> Generator[None, None, Rows]:
    nested = may_nest and _NESTED.match(text)
    between, kind = (_BETWEEN_ROWS, list[list[item]]) if nested else (_BETWEEN_VALUES, list[item])
    slices, start = [], 1
    while start < len(text):
        yield
        cut = between.search(text, start + SLICE_BYTES)
        end = cut.end() if cut else len(text)
        if end - start > LONG_BYTES or not (
            values := msgspec.json.decode(b"[%b]" % bytes(text[start : end - 1]), type=kind)
        ):
            raise ValueError
        slices.append(np.array(values, np.float64))
        start = end
    return np.concatenate(slices)


def write_rows(rows: Rows) -> bytes:
    """One of the pieces that `join_rows` takes."""
    return encode(rows.tolist())[1:-1]


def join_rows(pieces: list[bytes]) -> Raw:
    return Raw(b"[%b]" % b",".join(pieces))
