"""An estimator as bytes: a format version, the resolved spec and named arrays, behind a checksum.

"thetahat" | CRC-32 of the rest, little-endian | MessagePack {format, spec, arrays: {name: little-endian bytes}}
"""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np

from thetahat.kernels.spec import Spec

FORMAT = 1
_MAGIC = b"thetahat"
# Only these hold a −1. Any other negative integer is damage, and a kernel would use it as an index.
_SIGNED = ("events.entries", "gram.wait")


class _Contents(msgspec.Struct):
    format: int
    spec: str
    arrays: dict[str, bytes]


def pack(spec: Spec, arrays: Mapping[str, np.ndarray]) -> bytes:
    named = {name: array.tobytes() for name, array in arrays.items() if array.size}
    body = msgspec.msgpack.encode(_Contents(FORMAT, spec.model_dump_json(), named))
    return _MAGIC + zlib.crc32(body).to_bytes(4, "little") + body


def unpack(data: bytes) -> tuple[Spec, dict[str, bytes]]:
    if data[: len(_MAGIC)] != _MAGIC:
        raise ValueError("this is not a saved thetahat estimator")
    checksum, body = data[len(_MAGIC) : len(_MAGIC) + 4], data[len(_MAGIC) + 4 :]
    if not body or zlib.crc32(body).to_bytes(4, "little") != checksum:
        raise ValueError("the saved estimator is damaged or cut short: its checksum is wrong")
    try:
        contents = msgspec.msgpack.decode(body, type=_Contents)
    except msgspec.DecodeError as error:
        raise ValueError(f"the saved estimator is damaged: {error}") from None
    if contents.format != FORMAT:
        raise ValueError(f"the saved estimator has format {contents.format}; this release reads format {FORMAT}")
    return Spec.model_validate_json(contents.spec), contents.arrays


def fill(views: Mapping[str, np.ndarray], arrays: Mapping[str, bytes]) -> None:
    """Check each saved array, and copy it into its view."""
    saved = {name: arrays.get(name, b"") for name in views}
    for name, view in views.items():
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
        # All at once, since most are a few bytes long.
        if not is_sound(b"".join(map(saved.__getitem__, names))):
            name = next(name for name in names if not is_sound(saved[name]))
            raise ValueError(f"the saved estimator is damaged: {name} {fault}")
    for name, view in views.items():
        view[...] = np.ndarray(view.shape, view.dtype, saved[name])


def _at_least(lowest: int, data: bytes) -> bool:
    return bool(np.frombuffer(data, np.int64).min(initial=0) >= lowest)
