"""Binary frames: the header's length as a little-endian uint32, a JSON header, then little-endian float64 rows."""

from typing import Annotated, Any, TypeVar

import numpy as np
from msgspec import Meta, Struct

from thetahat.kernels.rows import EXTRAS, LEARN, TIME
from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import Seq, decode, encode
from thetahat.service.protocol.rows import Rows

T = TypeVar("T")
Count = Annotated[int, Meta(ge=1)]


class Columns(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A row holds u…, y…, and then t and learn where the header says so."""

    t: bool = False
    learn: bool = False


class BlockHeader(Columns):
    seq: Seq | None = None
    cursor: Any = None


class FleetHeader(Columns, kw_only=True):
    """Blocks of one width, for several sessions, follow one another. Without `rows`, each is one sample."""

    sessions: list[str]
    rows: list[Count] | None = None
    seq: list[Seq | None] | None = None
    cursors: list[Any] | None = None


def pack(header: Any, *payload: Any) -> bytes:
    text = encode(header)
    text += b" " * (-(len(text) + 4) % 8)  # the numbers start on a boundary of eight bytes
    return b"".join((len(text).to_bytes(4, "little"), text, *payload))


def split(frame: bytes) -> tuple[memoryview, Rows]:
    """The header's text, and a flat read-only view of the numbers."""
    start = 4 + int.from_bytes(frame[:4], "little")
    if start > len(frame) or (len(frame) - start) % 8:
        raise ServiceError(
            "bad_message", "A binary frame is a uint32 length, a JSON header of that length, and float64 values"
        )
    return memoryview(frame)[4:start], np.frombuffer(frame, "<f8", offset=start)


def unpack(frame: bytes, kind: type[T]) -> tuple[T, Rows]:
    header, values = split(frame)
    if kind is BlockHeader and len(header) > 32 * limits.CURSOR_BYTES:
        raise ServiceError("too_large", f"A cursor holds at most {limits.CURSOR_BYTES} bytes of JSON")
    return decode(bytes(header), kind), values


def widen(values: Rows, columns: Columns, signals: int) -> Rows:
    """The rows that a frame's numbers stand for."""
    width = signals + columns.t + columns.learn
    if len(values) % width:
        raise ServiceError("bad_message", f"Expected rows of {width} values, but the frame holds {len(values)}")
    given = values.reshape(-1, width)
    if width == signals + EXTRAS:
        rows = given.copy()
    else:
        rows = np.empty((len(given), signals + EXTRAS))
        rows[:, TIME] = np.nan
        rows[:, LEARN] = given[:, -1] if columns.learn else 1.0
        rows[:, : width - columns.learn] = given[:, : width - columns.learn]
    if columns.learn and not ((rows[:, LEARN] == 1.0) | (rows[:, LEARN] == 0.0)).all():
        raise ServiceError("bad_message", "The learn column holds 1.0 or 0.0")
    return rows
