"""Streams a log through an audited model, keeps its rows as they were screened, and refits them all."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from thetahat.kernels.driver.audited import Audited
from thetahat.kernels.refit.likelihood import CHUNK
from thetahat.kernels.refit.outcome import waits_of
from thetahat.kernels.refit.record import shifted
from thetahat.kernels.rows import EXTRAS, STEP
from thetahat.kernels.screening.archive import archived_rows

# Of a longer log, so many rows are refitted, in chunks that are spread evenly. The rest count through the stream.
MOST_ROWS = 64 * CHUNK
# The archive still holds this many rows when they are read from it.
_BLOCK = 256


def refit_whole(engine: Audited, records: Sequence[np.ndarray]) -> None:
    inputs, outputs = engine.state.inputs, engine.state.outputs
    chunks = math.ceil(sum(map(len, records)) / CHUNK)
    every = math.ceil(chunks * CHUNK / MOST_ROWS)
    pieces: list[tuple[int, np.ndarray, np.ndarray]] = []
    for record in records:
        for start in range(0, len(record), _BLOCK):
            block, before = record[start : start + _BLOCK], engine.state.archive.count
            engine.update_rows(block, np.empty((len(block), outputs)), opens_record=not start)
            if (chunks - 1 - before // CHUNK) % every == 0 and len(rows := archived_rows(engine.state.archive, before)):
                pieces.append((before, rows, waits_of(engine.assembly.correction, outputs)))
    # From the plant's last change on, and with the readings all waiting as long as they now do.
    pieces = [piece for piece in pieces if piece[0] >= engine.state.audit.rows_from]
    if not pieces:
        return
    waits, expected = waits_of(engine.assembly.correction, outputs), -1
    for before, rows, _ in pieces:
        rows[0, STEP] = rows[0, STEP] if before == expected else -abs(rows[0, STEP])
        expected = before + len(rows)
    rows, done = np.concatenate([rows for _, rows, _ in pieces]), 0
    readings = rows[:, inputs:-EXTRAS]
    for former, group in groupby(pieces, key=lambda piece: tuple(piece[2])):
        span = slice(done, done := done + sum(len(piece[1]) for piece in group))
        readings[span] = shifted(rows[span], inputs, waits - former)[:, inputs:-EXTRAS]
    engine.refit(rows, whole=every == 1)
