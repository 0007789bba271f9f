"""Kept samples as a table, and that table compressed without loss.

A table has one array row for each column: u…, y…, t, learn, ŷ…, and the time at which the sample came.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from pcodec import ChunkConfig, standalone

from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.serialization import deserialize, serialize

_CONFIG = ChunkConfig(compression_level=3)
# Noise does not compress, and trying costs more than the rest of keeping it. So a long column is tried on its start.
_TRIAL_VALUES = 256
_WORTHWHILE = 7 / 8
_FEWEST_VALUES = 64


class _Compressed(Struct, tag=0, array_like=True):
    data: bytes


class _Plain(Struct, tag=1, array_like=True):
    """All of a column's values, or one that stands for all."""

    data: bytes


_Columns = list[_Compressed | _Plain]


def table_width(layout: Layout) -> int:
    return layout.width + layout.n_outputs + 1


def _compress(column: Rows) -> _Compressed | _Plain:
    bits = column.view(np.uint64)
    if bits[0] == bits[-1] and (bits == bits[0]).all():
        return _Plain(column[:1].tobytes())
    if len(column) < _FEWEST_VALUES:
        return _Plain(column.tobytes())
    if len(column) > 8 * _TRIAL_VALUES:
        trial = column[:_TRIAL_VALUES]
        if len(standalone.simple_compress(trial, _CONFIG)) > _WORTHWHILE * trial.nbytes:
            return _Plain(column.data.cast("B"))  # type: ignore[arg-type]
    return _Compressed(standalone.simple_compress(column, _CONFIG))


def compress(table: Rows) -> bytes:
    return serialize([_compress(column) for column in table])


def decompress(body: bytes, table: Rows, wanted: Sequence[int]) -> None:
    """Fills the table with the wanted columns. Raises Damaged, and has then left it as it was."""
    columns = deserialize(body, _Columns)
    for place, values in zip(wanted, table, strict=True):
        if isinstance(column := columns[place], _Plain):
            values[:] = np.frombuffer(column.data, "<f8")
        else:
            standalone.simple_decompress_into(column.data, values)
