"""Finds a message's timestamp. Unlike a file's columns, one message cannot show which key runs forward."""

import re
from typing import Any

from thetahat.clients.reading import names
from thetahat.clients.reading.source import CALENDAR_TIME
from thetahat.clients.reading.tables.clock import is_time_key

_OF_THE_MESSAGE = re.compile(
    r"tst|stamp|date|(device|gps|utc|unix|epoch|local|event|sample|measurement)(date)?time(stamp)?"
    r"|(created|received|recorded|measured|observed|published|sampled)at"
)


def time_keys(record: dict[str, Any]) -> list[str]:
    """The keys that may hold it, the likeliest first. A nested one may be a part's own, such as the last GPS fix."""
    found = [key for key, value in record.items() if is_time_key(key) or (_likely(key) and _is_calendar(value))]
    found.sort(key=lambda key: (key.count("."), not is_time_key(key)))
    if found[:1] == ["t"] and not _is_calendar(record["t"]):
        # Beside a timestamp, it is a temperature.
        found.sort(key=lambda key: "." in key or not (is_time_key(key) and _is_calendar(record[key])))
    return found


def _likely(key: str) -> bool:
    return _OF_THE_MESSAGE.fullmatch(names.key(key.rpartition(".")[2])) is not None


def _is_calendar(value: Any) -> bool:
    if isinstance(value, str):
        return re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:|[1-9]\d{9}", value) is not None
    return isinstance(value, int | float) and value > CALENDAR_TIME
