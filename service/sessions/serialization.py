"""Stored values: a format version, a checksum, and MessagePack."""

import struct
import zlib
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
FORMAT = 1
_MAGIC = b"thetahat"
_HEAD = struct.Struct("<8sII")


class Damaged(ValueError):
    pass


def serialize(value: Any) -> bytes:
    return add_checksum(msgspec.msgpack.encode(value))


def add_checksum(body: bytes) -> bytes:
    return _HEAD.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def deserialize(data: bytes, kind: type[T]) -> T:
    if not isinstance(data, bytes) or len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise Damaged("it was not written by a thetahat server")
    _, found, checksum = _HEAD.unpack_from(data)
    if found != FORMAT:
        raise Damaged(f"it has format {found}, and this version reads format {FORMAT}")
    body = memoryview(data)[_HEAD.size :]
    if zlib.crc32(body) != checksum:
        raise Damaged("its checksum is wrong")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise Damaged(str(error)) from None
