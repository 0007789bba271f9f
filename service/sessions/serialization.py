"""Stored values: "thetahat", a format number, a checksum, and MessagePack. Every format keeps this frame."""

import contextlib
import struct
import zlib
from typing import Any, TypeVar

import msgspec

from thetahat.kernels import NewerFormatError
from thetahat.kernels import formats as estimator_formats
from thetahat.service.sessions.formats import MIGRATIONS

T = TypeVar("T")
_MAGIC = b"thetahat"
_HEAD = struct.Struct("<8sII")


class Damaged(ValueError):
    pass


def newer_format(what: str, found: int, known: int) -> NewerFormatError:
    return NewerFormatError(
        f"{what} has format {found}, from a later release of thetahat; this one reads formats up to {known}. "
        "Nothing was changed. Upgrade thetahat to open it"
    )


def serialize(value: Any) -> bytes:
    return add_checksum(msgspec.msgpack.encode(value))


def serialize_around(value: Any, estimator: bytes) -> bytes:
    """For a value that starts with a snapshot whose `estimator` was left empty. The encoder would hold the GIL."""
    before, _, after = msgspec.msgpack.encode(value).partition(b"estimator\xc4\x00")
    return add_checksum(before, struct.pack(">9sBI", b"estimator", 0xC6, len(estimator)), estimator, after)


def add_checksum(*parts: bytes) -> bytes:
    """Frames a body that is given in parts. Long ones are read and copied without holding the GIL."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join((_HEAD.pack(_MAGIC, max(MIGRATIONS), checksum), *parts))


def deserialize(data: bytes | None, kind: type[T]) -> T:
    """Raises `Damaged`, or `NewerFormatError` for what is whole and must be left as it is."""
    if not isinstance(data, bytes) or len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise Damaged("it was not written by a thetahat server")
    _, found, checksum = _HEAD.unpack_from(data)
    if found > max(MIGRATIONS):
        raise newer_format("What is stored", found, max(MIGRATIONS))
    body = memoryview(data)[_HEAD.size :]
    if not found or zlib.crc32(body) != checksum:
        raise Damaged("its checksum is wrong")
    steps = [step[kind] for number, step in sorted(MIGRATIONS.items()) if number > found and kind in step]
    try:
        if not steps:
            return msgspec.msgpack.decode(body, type=kind)
        value = msgspec.msgpack.decode(body)
        for step in steps:
            value = step(value)
        return msgspec.convert(value, kind)
    except msgspec.DecodeError as error:
        raise Damaged(str(error)) from None


def todays_formats() -> bytes:
    """A value whose frame has this release's format of values, and whose content is its format of estimators."""
    return serialize(max(estimator_formats.MIGRATIONS))


def check_formats(stored: bytes | None) -> None:
    """Raises if that is what `todays_formats` gave in a later release."""
    with contextlib.suppress(Damaged):
        if (found := deserialize(stored, int)) > (known := max(estimator_formats.MIGRATIONS)):
            raise newer_format("A stored estimator", found, known)
