"""The JSON messages, and how they are read."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from thetahat.service import limits
from thetahat.service.errors import ServiceError

T = TypeVar("T")
Value = float | bool | None
Signals = list[Value | list[Value]] | dict[str, Value | list[Value]] | None
Seq = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

_COUNTED_AT_ONCE = 1 << 20

encode = msgspec.json.Encoder().encode
_is_session_id = re.compile(limits.SESSION_ID).fullmatch


class Samples(Struct, forbid_unknown_fields=True, gc=False):
    """One sample or a block, by position or by name. null is "not measured"."""

    u: Signals = None
    y: Signals = None
    t: float | list[float | None] | None = None
    seq: Seq | None = None
    learn: bool | list[bool] = True
    cursor: Any = None


class PlainSample(Struct, forbid_unknown_fields=True, gc=False):
    """The commonest form of `Samples`, whose shape the decoder alone can check."""

    u: list[float] | dict[str, float] | None = None
    y: list[float] | dict[str, float] | None = None
    t: float | None = None
    seq: Seq | None = None
    learn: bool = True


class FleetSamples(Samples, kw_only=True):
    session: str


class FleetMessage(Struct, forbid_unknown_fields=True):
    """`open` asks where sessions stand; `resume` does so for those that this feed had before it lost its socket."""

    samples: list[FleetSamples] = []
    open: list[str] = []
    resume: list[str] = []


class PlainFleetSample(PlainSample, kw_only=True):
    session: str
    cursor: Any = None


class PlainFleetMessage(Struct, forbid_unknown_fields=True):
    """The commonest form of `FleetMessage`."""

    samples: list[PlainFleetSample]


class Hello(Struct, tag="hello"):
    next_seq: int
    acked: int
    epoch: str
    cursor: Any
    cursor_seq: int
    inputs: list[str]
    outputs: list[str]
    held: list[float | None]
    needs_time: bool


class Predictions(Struct, tag="predictions", gc=False):
    """`yhat[k]` predicts sample `seq + k` from those before it. `acked` samples are durable."""

    seq: Annotated[int, Meta(description="Of the first row of yhat. Rows that the session already had are left out")]
    yhat: list[list[float]]
    acked: int


class Ack(Struct, tag="ack", gc=False):
    acked: int


def check_size(text: bytes) -> None:
    if len(text) > _COUNTED_AT_ONCE:
        for _ in check_size_by_turns(text):
            pass


def check_size_by_turns(text: bytes) -> Iterator[None]:
    # Counting is a hundred times quicker than building the objects only to refuse them.
    lists = commas = 0
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        lists += text.count(b"[", start, start + _COUNTED_AT_ONCE)
        commas += text.count(b",", start, start + _COUNTED_AT_ONCE)
        if lists > 3 * limits.BLOCK_ROWS or commas > limits.BLOCK_VALUES:
            raise ServiceError(
                "too_large", f"A message holds at most {limits.BLOCK_ROWS} samples and {limits.BLOCK_VALUES} values"
            )
        yield


def decode(text: bytes, kind: type[T], code: str = "bad_message") -> T:
    check_size(text)
    try:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Python's json module writes a failed sensor's reading as a bare NaN, which must not cost the message.
            from pydantic_core import from_json

            return msgspec.convert(from_json(text, allow_inf_nan=True), kind)
    except msgspec.ValidationError as error:
        raise ServiceError(code, str(error)[:500]) from None
    except RecursionError:
        raise ServiceError(code, "The JSON is nested too deeply") from None
    except (ValueError, OverflowError) as error:
        raise ServiceError(code, f"Not valid JSON: {error}") from None


def check_session_id(session: str) -> str:
    if not _is_session_id(session):
        raise ServiceError(
            "bad_request",
            f"A session id is 1 to 128 letters, digits and _.:- and starts with a letter or digit, "
            f"not {session[:140]!r}",
        )
    return session


def encode_cursor(cursor: Any) -> bytes | None:
    if cursor is None:
        return None
    if type(cursor) is Raw:
        _check_cursor_size(cursor)
        cursor = msgspec.json.decode(cursor)
    level = [cursor]
    for _ in range(limits.CURSOR_DEPTH + 1):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not nested:
            break
        level = [item for items in nested for item in items]
    else:
        raise ServiceError("too_large", f"A cursor is nested at most {limits.CURSOR_DEPTH} deep")
    _check_cursor_size(text := encode(cursor))
    return text


def _check_cursor_size(text: bytes | Raw) -> None:
    if len(text) > limits.CURSOR_BYTES:
        raise ServiceError("too_large", f"A cursor holds at most {limits.CURSOR_BYTES} bytes of JSON, not {len(text)}")


def duplicates(seq: int | None, next_seq: int) -> int:
    """How many rows, counted from `seq`, the session already has."""
    if seq is None:
        return 0
    if not 0 <= seq <= next_seq:
        raise ServiceError("bad_seq", f"Expected seq {next_seq}, not {seq}", expected=next_seq)
    return next_seq - seq
