"""From a message's bytes to records of signals."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from thetahat.clients.reading.formats.mqtt.time_keys import time_keys
from thetahat.clients.reading.tables.json_records import decode, flattened
from thetahat.clients.reading.tables.long_form import long_columns

Record = dict[str, Any]
#: In SenML a smaller time counts from now (RFC 8428, section 4.5.3).
_SENML_ABSOLUTE = 2**28
_SENML_VALUES = ("v", "vb", "vs", "s")


def records_in(topic: str, payload: bytes | bytearray, arrival: float, unbatch: bool = True) -> list[Record]:
    """A payload is an object, a list of them, a SenML pack, or a bare value, which the topic's last level names."""
    content = decode(payload.rstrip(b"\0"))  # firmware may send the end of a C string too
    if isinstance(content, int | float):
        content = {"value": content}
    objects = [item for item in (content if isinstance(content, list) else [content]) if isinstance(item, dict)]
    if _is_senml(objects):
        return list(_senml(objects, arrival))
    records = []
    for item in objects:
        nested = unbatch and any(type(value) in (list, dict) for value in item.values())
        for record in _unbatched(item) if nested else [flattened(item)]:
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


def _unbatched(item: Record) -> Iterator[Record]:
    """Several readings may come as a list of objects, or as a list for the time and one for each signal."""
    for key, members in item.items():
        rest = {name: value for name, value in item.items() if name != key}
        if isinstance(members, dict) and any(isinstance(value, list) for value in members.values()):
            if len(inner := list(_unbatched(members))) > 1:
                yield from _beside(rest, key, inner)
                return
        elif isinstance(members, list) and members and all(isinstance(member, dict) for member in members):
            first = flattened(members[0])
            if time_keys(first) or _long_keys(tuple(first)):
                yield from _beside(rest, key, list(map(flattened, members)))
                return
        elif isinstance(members, list) and members and time_keys({key: members[0]}):
            columns = {name: own for name, own in item.items() if isinstance(own, list) and len(own) == len(members)}
            shared = {name: value for name, value in item.items() if name not in columns}
            for row in zip(*columns.values(), strict=True):
                yield flattened(shared | dict(zip(columns, row, strict=True)))
            return
    yield flattened(item)


def _beside(rest: Record, key: str, records: list[Record]) -> Iterator[Record]:
    """The envelope, and then each record. One without a time of its own has the envelope's."""
    yield (envelope := flattened(rest))
    stamp = {name: envelope[name] for name in time_keys(envelope)[:1]}
    for record in records:
        own = record if _long_keys(tuple(record)) else {f"{key}.{name}": value for name, value in record.items()}
        yield own if time_keys(record) else stamp | own


def _is_senml(objects: list[Record]) -> bool:
    named = any(isinstance(item.get("n", item.get("bn")), str) for item in objects[:2])
    return named and any(key in item for item in objects[:2] for key in _SENML_VALUES)


def _senml(objects: list[Record], arrival: float) -> Iterator[Record]:
    """A base field holds from its record on."""
    base: Record = {}
    for item in objects:
        base |= {key: value for key, value in item.items() if key.startswith("b")}
        if (kind := next((key for key in _SENML_VALUES if key in item), None)) is None:
            continue
        name = ".".join(filter(None, re.split(r"[:/]", f"{base.get('bn', '')}:{item.get('n', '')}")))
        unit = item.get("u", base.get("bu"))
        try:
            value = item[kind] + base.get(f"b{kind}", 0) if kind in ("v", "s") else item[kind]
            t = base.get("bt", 0) + item.get("t", 0)
            stamp = {"time": t if t >= _SENML_ABSOLUTE else arrival + t} if "bt" in base or "t" in item else {}
        except TypeError:
            continue
        yield stamp | {f"{name} [{unit}]" if unit else name: value}
