"""Recognises a long table, which has a row for each reading, by the names of its columns."""

from collections.abc import Collection
from typing import NamedTuple

from thetahat.clients.reading import names

NAME_COLUMNS = (
    "signal",
    "signalname",
    "pid",
    "channel",
    "field",
    "parameter",
    "variable",
    "metric",
    "sensor",
    "name",
    "key",
    "tag",
    "measurement",
    "topic",
)
VALUE_COLUMNS = ("value", "signalvalue", "physicalvalue", "val", "reading")


class LongColumns(NamedTuple):
    name: str
    value: str
    unit: str | None


def long_columns(columns: Collection[str]) -> LongColumns | None:
    by_key = {names.key(column): column for column in columns}
    name, value, unit = (
        next((by_key[spelling] for spelling in spellings if spelling in by_key), None)
        for spellings in (NAME_COLUMNS, VALUE_COLUMNS, ("unit", "units"))
    )
    if not (name and value):
        # Home Assistant's. With other names, a state is one signal among others.
        name, value = by_key.get("entityid"), by_key.get("state")
    return LongColumns(name, value, unit) if name and value else None
