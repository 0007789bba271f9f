"""From a message's bytes to records of signals."""

from functools import lru_cache
from typing import Any

from thetahat.clients.reading.tables.json_records import decode, flattened
from thetahat.clients.reading.tables.table import long_columns


def records_in(topic: str, payload: bytes | bytearray) -> list[dict[str, Any]]:
    """A payload is an object, a list of them, or a bare value, which the topic's last level names."""
    content = decode(payload.rstrip(b"\0"))  # firmware may send the end of a C string too
    records = []
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, int | float) and item is content:
            item = {"value": item}
        if isinstance(item, dict):
            record = flattened(item)
            if long := _long_keys(tuple(record)):
                record[str(record.pop(long[0]))] = record.pop(long[1])
            elif "value" in record:
                record.setdefault(topic.rpartition("/")[2], record["value"])
            records.append(record)
    return records


@lru_cache(maxsize=1024)
def _long_keys(keys: tuple[str, ...]) -> tuple[str, str] | None:
    long = long_columns(keys)
    return long and (long.name, long.value)
