"""Messages of the fleet socket, read into one form and cut up."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, compress
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.messages import (
    FleetMessage,
    FleetSamples,
    PlainFleetMessage,
    PlainFleetSample,
    check_size,
    decode,
    encode,
    encode_cursor,
)
from thetahat.service.protocol.rows import Layout, Rows

_decode_plain = msgspec.json.Decoder(PlainFleetMessage).decode


class Block(Struct, gc=False):
    """One session's part of a binary frame: `count` of the batch's rows, from `first` on."""

    seq: int | None
    cursor: Any
    first: int
    count: int


Part = FleetSamples | PlainFleetSample | Block


class Batch(Struct):
    """`parts[k]` is for `sessions[k]`. `opened` says that opening those sessions has been tried."""

    binary: bool
    sessions: list[str] = []
    parts: Sequence[Part] = ()
    open: list[str] = []
    resume: list[str] = []
    opened: bool = False
    timed: bool = True
    rows: Rows = np.empty((0, 0))

    def split(self, size: int) -> list["Batch"]:
        def cuts(items: Sequence[Any]) -> list[slice]:
            return [slice(start, start + size) for start in range(0, len(items), size)]

        return [
            *(Batch(False, open=self.open[cut]) for cut in cuts(self.open)),
            *(Batch(False, resume=self.resume[cut]) for cut in cuts(self.resume)),
            *(
                Batch(self.binary, self.sessions[cut], self.parts[cut], timed=self.timed, rows=self.rows)
                for cut in cuts(self.sessions)
            ),
        ]

    def payload(self) -> bytes:
        if not self.binary:
            return encode({"open": self.open, "resume": self.resume, "samples": self.parts})
        seqs, cursors, firsts, counts = map(list, zip(*map(msgspec.structs.astuple, self.parts), strict=True))
        header = frames.FleetHeader(
            sessions=self.sessions, rows=counts, seq=seqs, cursors=cursors, t=self.timed, learn=True
        )
        rows = self.rows[np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(sum(counts))]
        return frames.pack(header, (rows if self.timed else np.delete(rows, -2, axis=1)).tobytes())


def read_batch(binary: bool, payload: bytes) -> Batch:
    if not binary:
        batch = _read_json(payload)
        _check_count(len(batch.parts) + len(batch.open) + len(batch.resume))
        return batch
    header, values = frames.unpack(payload, frames.FleetHeader)
    count = len(header.sessions)
    _check_count(count)
    if any(len(column) != count for column in (header.rows, header.seq, header.cursors) if column is not None):
        raise ServiceError("bad_message", "rows, seq and cursors each need one entry for each of sessions")
    counts = header.rows or [1] * count
    edges = list(accumulate(counts, initial=0))
    width, left_over = divmod(len(values), edges[-1])
    if left_over or width <= header.t + header.learn:
        raise ServiceError("bad_message", f"{len(values)} values do not make {edges[-1]} rows of one width")
    rows = frames.widen(values, header, width - header.t - header.learn)
    nothing = [None] * count
    parts = list(map(Block, header.seq or nothing, header.cursors or nothing, edges, counts))
    return Batch(True, header.sessions, parts, timed=header.t, rows=rows)


def single_rows(
    batch: Batch, layout: Layout, held: Callable[[str], Sequence[float]]
) -> tuple[NDArray[np.bool_], Rows, list[bytes | None]] | None:
    """Which parts are one flawless sample in this layout, a row for each part, and their cursors if any has one."""
    parts: Any = batch.parts
    if isinstance(parts[0], Block):
        if batch.rows.shape[1] != layout.width or (layout.needs_time and not batch.timed):
            return None
        fit, rows = np.array([part.count for part in parts]) == 1, batch.rows[[part.first for part in parts]]
    elif isinstance(parts[0], PlainFleetSample):
        lists: Any = [
            layout.plain_row(part.u, part.y, part.t, part.learn, partial(held, part.session)) for part in parts
        ]
        fit, rows = (
            np.array([row is not None and len(row) == layout.width for row in lists]),
            np.empty((len(parts), layout.width)),
        )
        rows[fit] = np.fromiter(chain.from_iterable(compress(lists, fit.tolist())), np.float64).reshape(
            -1, layout.width
        )
    else:
        return None
    cursors = [part.cursor for part in parts]
    try:
        return fit, rows, list(map(encode_cursor, cursors)) if cursors.count(None) < len(cursors) else []
    except ServiceError:
        return None


def _read_json(payload: bytes) -> Batch:
    check_size(payload)
    with contextlib.suppress(ValueError, RecursionError):
        samples = _decode_plain(payload).samples
        return Batch(False, [part.session for part in samples], samples)
    message = decode(payload, FleetMessage)
    return Batch(False, [part.session for part in message.samples], message.samples, message.open, message.resume)


def _check_count(count: int) -> None:
    if count < 1:
        raise ServiceError("bad_message", "The message names no session")
    if count > limits.FLEET_PARTS:
        raise ServiceError("too_large", f"A message has at most {limits.FLEET_PARTS} parts, not {count}")
