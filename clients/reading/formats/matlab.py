"""MATLAB's MAT-files of every version, through pymatreader."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from pymatreader import read_mat

from thetahat.clients.reading.formats.arrays import ArrayTable
from thetahat.clients.reading.formats.damage import unless_damaged
from thetahat.clients.reading.merging import one_or_merged
from thetahat.clients.reading.source import ReadOptions, Source
from thetahat.clients.reading.tables.clock import is_time_key
from thetahat.clients.reading.tables.details import Details

#: A matrix with more columns is a map or an image.
MOST_COLUMNS = 1000
_OBJECTS = "Tables, timeseries and other objects cannot be read: save a struct, as by table2struct(T, 'ToScalar', true)"


def read(label: str, reading: ReadOptions) -> Source:
    """Vectors of one length are one table, unless their structs have a time each."""
    with unless_damaged("MATLAB"), warnings.catch_warnings(record=True) as objects:
        warnings.simplefilter("always")
        variables = read_mat(label)
    leaves = dict(_leaves("", {name: value for name, value in variables.items() if not name.startswith("__")}))
    vectors = {name: values for name, values in leaves.items() if values.ndim}
    clocks = {(name.rpartition(".")[0], len(values)) for name, values in vectors.items() if is_time_key(name)}
    tables: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    for name, values in vectors.items():
        homes = [home for home, rows in clocks if rows == len(values) and (not home or name.startswith(f"{home}."))]
        tables[max(homes, key=len, default=""), len(values)][name] = values
    if not tables:
        raise ValueError(f"this MAT-file has no vectors of numbers. {_OBJECTS}.")
    parts: dict[str, Source] = {}
    for arrays in tables.values():
        first = next(iter(arrays))
        beside = [
            name for name, value in leaves.items() if not value.ndim and first.startswith(name.rpartition(".")[0])
        ]
        details = Details.among([name.rpartition(".")[2], str(leaves[name])] for name in sorted(beside, key=len))
        parts[first] = ArrayTable(label, reading, arrays, step=details.step)
        if objects:
            parts[first].tally.notes["objects"] = _OBJECTS
    return one_or_merged(label, reading, parts)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Scalars and vectors, named as in MATLAB, with a dot before a column's or a cell's number."""
    if isinstance(value, dict):
        if "values" in value and value.get("label") is not None:
            yield from _simulink_signals(name, value)
            return
        for field, member in value.items():
            yield from _leaves(f"{name}.{field}".lstrip("."), member)
    elif isinstance(value, list) and not all(isinstance(item, str | int | float | np.number) for item in value):
        if len(value) <= MOST_COLUMNS:
            for number, item in enumerate(value, 1):
                yield from _leaves(f"{name}.{number}", item)
    elif (array := np.squeeze(value)).dtype.kind in "biufU" and array.size:
        if array.ndim < 2:
            yield name, array
        elif array.ndim == 2 and min(array.shape) <= MOST_COLUMNS:
            columns = array.T if array.shape[0] >= array.shape[1] else array
            yield from ((f"{name}.{number}", column) for number, column in enumerate(columns, 1))


def _simulink_signals(name: str, signals: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A "structure with time" has an array of signals, each with its `values` and its `label`."""
    several = isinstance(signals["values"], list)
    pairs = (
        zip(signals["label"], signals["values"], strict=False) if several else [(signals["label"], signals["values"])]
    )
    for number, (label, values) in enumerate(pairs, 1):
        yield from _leaves(f"{name}.{label if isinstance(label, str) and label else number}", values)
