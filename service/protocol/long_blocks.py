"""JSON blocks that are so long that reading or writing one at a stretch would hold up everything else."""

import re
from collections.abc import Generator

import msgspec
import numpy as np
from msgspec import Raw

from thetahat.service.protocol.messages import Samples, Value, check_size, decode, encode
from thetahat.service.protocol.rows import Rows

LONG_BYTES = 1 << 17
SLICE_BYTES = 1 << 15
_BETWEEN_ROWS = re.compile(rb"\]\s*,")
_decode_rows = msgspec.json.Decoder(list[list[Value]]).decode


def read_in_slices(text: bytes) -> Generator[None, None, Samples]:
    """What `decode(text, Samples)` gives, with u and y as arrays. It yields whenever others may have a turn."""
    check_size(text)
    try:
        yield
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        arrays = {}
        for key in fields.keys() & {"u", "y"}:
            arrays[key] = yield from _read_rows(bytes(fields.pop(key)))
        return msgspec.structs.replace(decode(encode(fields), Samples), **arrays)
    except (ValueError, RecursionError):
        # Anything but rows of numbers, and every mistake, is left to the one reader that can explain it.
        return decode(text, Samples)


def _read_rows(text: bytes) -> Generator[None, None, Rows]:
    if not text.startswith(b"["):
        raise ValueError
    slices, start = [], 1
    while start < len(text):
        yield
        cut = _BETWEEN_ROWS.search(text, start + SLICE_BYTES)
        end = cut.end() if cut else len(text)
        if end - start > LONG_BYTES:
            raise ValueError
        slices.append(np.array(_decode_rows(b"[%b]" % text[start : end - 1]), np.float64))
        start = end
    return np.concatenate(slices)


def write_rows(rows: Rows) -> bytes:
    """One of the pieces that `join_rows` takes."""
    return encode(rows.tolist())[1:-1]


def join_rows(pieces: list[bytes]) -> Raw:
    return Raw(b"[%b]" % b",".join(pieces))
