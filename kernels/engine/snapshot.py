"""An estimator as bytes: a format version, the resolved spec and named arrays, behind a checksum.

"thetahat" | CRC-32 of the rest, little-endian | MessagePack {format, spec, arrays: {name: little-endian bytes}}

Every format keeps this frame and the key `format`. An older one is brought up to date by the steps in formats.py.
"""

import json
import struct
import zlib
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Annotated, Any

import msgspec
import numpy as np

from thetahat.kernels.formats import MIGRATIONS
from thetahat.kernels.migration import Saved
from thetahat.kernels.spec import Spec

_MAGIC = b"thetahat"
_BODY = len(_MAGIC) + 4
_LONG_BYTES = 1 << 20
_MAP_16, _BINARY_32 = 0xDE, 0xC6  # MessagePack's marks
# Only these hold a −1. Any other negative integer is damage, and a kernel would use it as an index.
_SIGNED = ("events.entries", "gram.wait")


class NewerFormatError(ValueError):
    """The estimator was saved by a later release. It is not damaged, and must be left as it is."""


class _Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Contents(_Header):
    spec: str
    arrays: dict[str, memoryview]


def pack(spec: Spec, arrays: Mapping[str, np.ndarray]) -> bytes:
    encode, long = msgspec.msgpack.encode, {name: array for name, array in arrays.items() if array.nbytes > _LONG_BYTES}
    short = {name: array.tobytes() for name, array in arrays.items() if array.size and name not in long}
    # The map of arrays is put together here, since the encoder would copy a long one without letting other threads run.
    parts = [encode(_Contents(max(MIGRATIONS), spec.model_dump_json(), {}))[:-1]]
    parts += [struct.pack(">BH", _MAP_16, len(short) + len(long)), encode(short)[1 if len(short) < 16 else 3 :]]
    for name, array in long.items():
        parts += [encode(name), struct.pack(">BI", _BINARY_32, array.nbytes)]
        parts += [piece.tobytes() for piece in np.array_split(array.ravel(), array.nbytes // _LONG_BYTES)]
    checksum = reduce(lambda so_far, part: zlib.crc32(part, so_far), parts, 0)
    return b"".join((_MAGIC, checksum.to_bytes(4, "little"), *parts))


def _decode(body: memoryview, kind: type[Any]) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(f"the saved estimator is damaged: {error}") from None


def check_format(data: bytes | memoryview) -> None:
    """Raise `NewerFormatError` for a later release's estimator, and `ValueError` for a broken frame. Builds nothing."""
    data = memoryview(data)
    if data[: len(_MAGIC)] != _MAGIC:
        raise ValueError("this is not a saved thetahat estimator")
    if not data[_BODY:] or zlib.crc32(data[_BODY:]).to_bytes(4, "little") != data[len(_MAGIC) : _BODY]:
        raise ValueError("the saved estimator is damaged or cut short: its checksum is wrong")
    if (found := _decode(data[_BODY:], _Header).format) > max(MIGRATIONS):
        raise NewerFormatError(
            f"the saved estimator has format {found}, from a later release of thetahat; "
            f"this one reads formats up to {max(MIGRATIONS)}. Upgrade thetahat to open it"
        )


def unpack(data: memoryview) -> tuple[Spec, Saved]:
    """The spec and the arrays, in today's format."""
    check_format(data)
    contents = _decode(data[_BODY:], _Contents)
    arrays = {name: view if len(view) > _LONG_BYTES else bytes(view) for name, view in contents.arrays.items()}
    saved = Saved(json.loads(contents.spec), arrays)
    for number in range(contents.format + 1, max(MIGRATIONS) + 1):
        for step in MIGRATIONS[number]:
            step(saved)
    return Spec.model_validate(saved.spec), saved


def fill(views: Mapping[str, np.ndarray], arrays: Mapping[str, bytes]) -> None:
    """Check each saved array, and copy it into its view."""
    saved = {name: arrays.get(name, b"") for name in views}
    for name, view in views.items():
        if len(saved[name]) != view.nbytes and isinstance(arrays, Saved):
            saved[name] = arrays.fitted(name, view)
        if len(saved[name]) != view.nbytes:
            raise ValueError(f"the saved estimator is damaged: {name} is missing or has the wrong size")
    reals = [name for name, view in views.items() if view.dtype.kind == "f"]
    wholes = [name for name, view in views.items() if view.dtype.kind == "i"]
    checks: list[tuple[list[str], Callable[[bytes], Any], str]] = [
        (reals, lambda data: np.isfinite(np.frombuffer(data)).all(), "holds a NaN or an infinity"),
        ([name for name in wholes if not name.endswith(_SIGNED)], partial(_at_least, 0), "is negative"),
        ([name for name in wholes if name.endswith(_SIGNED)], partial(_at_least, -1), "is negative"),
    ]
    for names, is_sound, fault in checks:
        # The short ones at once, since most are a few bytes long.
        long = [saved[name] for name in names if len(saved[name]) > _LONG_BYTES]
        short = b"".join([saved[name] for name in names if len(saved[name]) <= _LONG_BYTES])
        if not all(map(is_sound, (short, *long))):
            name = next(name for name in names if not is_sound(saved[name]))
            raise ValueError(f"the saved estimator is damaged: {name} {fault}")
    for name, view in views.items():
        view[...] = np.ndarray(view.shape, view.dtype, saved[name])


def _at_least(lowest: int, data: bytes) -> bool:
    return bool(np.frombuffer(data, np.int64).min(initial=0) >= lowest)
