"""Messages of the fleet socket, read into one form and cut up."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct

from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.messages import FleetMessage, FleetSamples, decode, encode
from thetahat.service.protocol.rows import Rows

Block = tuple[int | None, Any, Rows]  # seq, cursor, rows


class Batch(Struct):
    """`parts[k]` is for `sessions[k]`. `opened` says that opening those sessions has been tried."""

    binary: bool
    sessions: list[str] = []
    parts: Sequence[FleetSamples | Block] = ()
    open: list[str] = []
    resume: list[str] = []
    opened: bool = False
    timed: bool = True

    def split(self, size: int) -> list["Batch"]:
        def cuts(items: Sequence[Any]) -> list[slice]:
            return [slice(start, start + size) for start in range(0, len(items), size)]

        return [
            *(Batch(False, open=self.open[cut]) for cut in cuts(self.open)),
            *(Batch(False, resume=self.resume[cut]) for cut in cuts(self.resume)),
            *(Batch(self.binary, self.sessions[cut], self.parts[cut], timed=self.timed) for cut in cuts(self.sessions)),
        ]

    def payload(self) -> bytes:
        if not self.binary:
            return encode({"open": self.open, "resume": self.resume, "samples": self.parts})
        seqs, cursors, blocks = map(list, zip(*self.parts, strict=True))
        header = frames.FleetHeader(
            sessions=self.sessions, rows=list(map(len, blocks)), seq=seqs, cursors=cursors, t=self.timed, learn=True
        )
        rows = np.concatenate(blocks)
        return frames.pack(header, (rows if self.timed else np.delete(rows, -2, axis=1)).tobytes())


def read_batch(binary: bool, payload: bytes) -> Batch:
    if not binary:
        message = decode(payload, FleetMessage)
        _check_count(len(message.samples) + len(message.open) + len(message.resume))
        return Batch(False, [part.session for part in message.samples], message.samples, message.open, message.resume)
    header, values = frames.unpack(payload, frames.FleetHeader)
    count = len(header.sessions)
    _check_count(count)
    if any(len(column) != count for column in (header.rows, header.seq, header.cursors) if column is not None):
        raise ServiceError("bad_message", "rows, seq and cursors each need one entry for each of sessions")
    edges = list(accumulate(header.rows or [1] * count, initial=0))
    width, left_over = divmod(len(values), edges[-1])
    if left_over or width <= header.t + header.learn:
        raise ServiceError("bad_message", f"{len(values)} values do not make {edges[-1]} rows of one width")
    rows = frames.widen(values, header, width - header.t - header.learn)
    blocks = map(rows.__getitem__, map(slice, edges, edges[1:]))
    nothing = [None] * count
    parts = list(zip(header.seq or nothing, header.cursors or nothing, blocks, strict=True))
    return Batch(True, header.sessions, parts, timed=header.t)


def _check_count(count: int) -> None:
    if count < 1:
        raise ServiceError("bad_message", "The message names no session")
    if count > limits.FLEET_PARTS:
        raise ServiceError("too_large", f"A message has at most {limits.FLEET_PARTS} parts, not {count}")
