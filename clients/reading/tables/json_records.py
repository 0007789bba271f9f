"""From JSON objects to columns."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import polars as pl

MAX_DEPTH = 8
MAX_KEYS = 5000
_STAMPS = {frozenset(keys): keys for keys in (("sec", "nanosec"), ("secs", "nsecs"), ("seconds", "nanos"))}
_decoder = msgspec.json.Decoder()


def decode(text: str | bytes | bytearray) -> Any:
    """None if it is not JSON. Takes NaN too, which Python's and other writers emit."""
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None


def flattened(record: dict[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """{"imu.acc.0": 1} from {"imu": {"acc": [1]}}."""
    flat = {}
    for name, value in record.items():
        if not isinstance(value, dict | list):
            flat[prefix + name] = value
        elif depth < MAX_DEPTH:
            members = (
                _joined_stamp(value) if isinstance(value, dict) else {str(k): item for k, item in enumerate(value)}
            )
            flat.update(flattened(members, f"{prefix}{name}.", depth + 1))
    return flat


def _joined_stamp(members: dict[str, Any]) -> dict[str, Any]:
    """ROS and Protocol Buffers split a time into whole seconds and nanoseconds."""
    if len(members) == 2 and (keys := _STAMPS.get(frozenset(members))):
        seconds, nanoseconds = map(members.__getitem__, keys)
        if all(type(part) is int and abs(part) < 1 << 63 for part in (seconds, nanoseconds)):
            return {keys[0]: seconds + nanoseconds / 1e9}
    return members


def as_frame(records: list[dict[str, Any]], columns: Sequence[str] | None) -> dict[str, pl.Series]:
    if columns is None or any("." in column for column in columns):
        records = [flattened(record) for record in records]
    if columns is None:
        columns = list(dict.fromkeys(chain.from_iterable(records)))
        if len(columns) > MAX_KEYS:
            raise ValueError(f"the objects have more than {MAX_KEYS:,} different keys.")
    return {column: as_column([record.get(column) for record in records]) for column in columns}


def as_column(values: Sequence[Any]) -> pl.Series:
    """Numbers if all of them are, and otherwise text."""
    try:
        return pl.Series(values, dtype=pl.Float64)
    except (TypeError, OverflowError):
        return pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)


def _text(value: Any) -> str:
    # An exponent marks 1.234 as a JSON number, whose point is a decimal one whatever the texts beside it use.
    return f"{value:.17e}" if isinstance(value, float) else str(value).encode(errors="replace").decode()
