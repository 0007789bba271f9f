"""Messages of the fleet socket, read into one form and cut up."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, compress
from typing import Any, cast

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from thetahat.kernels.rows import TIME
from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.long_texts import (
    SAMPLE_READERS,
    SLICE_BYTES,
    Reader,
    Steps,
    edges_of,
    read_fields,
    runs_of,
)
from thetahat.service.protocol.messages import (
    FleetMessage,
    FleetSamples,
    PlainFleetMessage,
    PlainFleetSample,
    Seq,
    check_size_by_turns,
    decode,
    encode,
    encode_cursor,
)
from thetahat.service.protocol.rows import Allowance, Layout, Rows

# A message of this length takes a few milliseconds to read at a stretch.
LONG_BYTES = 1 << 18
PARTS_PER_SPLIT = 2048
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
    allowance: Allowance = msgspec.field(default_factory=Allowance)
    text: memoryview | None = None  # of its only part, if that was long

    def only(self, places: list[int]) -> "Batch":
        sessions, parts = [self.sessions[k] for k in places], [self.parts[k] for k in places]
        return replace(self, sessions=sessions, parts=parts, opened=False)

    def frame(self) -> bytes:
        seqs, cursors, firsts, counts = map(list, zip(*map(msgspec.structs.astuple, self.parts), strict=True))
        header = frames.FleetHeader(
            sessions=self.sessions, rows=counts, seq=seqs, cursors=cursors, t=self.timed, learn=True
        )
        rows = self.rows[np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(sum(counts))]
        return frames.pack(header, (rows if self.timed else np.delete(rows, TIME, axis=1)).tobytes())


def read_batches(binary: bool, payload: bytes, size: int) -> Steps[Iterator[Batch]]:
    """A message in batches of at most `size` parts. Only the reading of a long one yields.

    All of it is checked first. Its parts take many times its size as objects, so those are made when their turn comes.
    """
    if binary:
        return (yield from _read_frame(payload, size))
    if len(payload) <= LONG_BYTES:
        message = _decode_json(payload)
    else:
        yield from check_size_by_turns(payload)
        readers = {"samples": partial(_read_runs, size=size), "open": _read_names, "resume": _read_names}
        message = yield from read_fields(memoryview(payload), FleetMessage, readers)
    runs: Any = message.samples
    if not (runs and isinstance(runs[0], _Run)):
        runs = [_Run(len(runs[cut]), runs[cut], None) for cut in _cuts(runs, size)]
    _check_count(sum(run.count for run in runs) + len(message.open) + len(message.resume))
    return chain(
        (Batch(False, open=message.open[cut]) for cut in _cuts(message.open, size)),
        (Batch(False, resume=message.resume[cut]) for cut in _cuts(message.resume, size)),
        map(partial(_Run.batch, allowance=Allowance()), runs),
    )


class _Run(Struct):
    """Parts of a JSON message. It has the `parts` or their `text`; of one long part it has both."""

    count: int
    parts: list[FleetSamples] | None
    text: memoryview | None

    def batch(self, allowance: Allowance) -> Batch:
        parts, text = (self.parts, self.text) if self.parts else (_decode_parts(self.text), None)
        return Batch(False, [part.session for part in parts], parts, allowance=allowance, text=text)


def _decode_parts(text: Any) -> list[FleetSamples]:
    return _decode_json(b'{"samples":[%b]}' % text).samples


def _cuts(items: Sequence[Any], size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, len(items), size)]


def _decode_json(text: bytes) -> FleetMessage:
    with contextlib.suppress(ValueError, RecursionError):
        return FleetMessage(cast(Any, _decode_plain(text).samples))
    return decode(text, FleetMessage)


def _runs(text: memoryview, size: int) -> Steps[Iterator[memoryview]]:
    too_many = ServiceError("too_large", f"A message has at most {limits.FLEET_PARTS} parts")
    return runs_of(text, (yield from edges_of(text, b"[]", limits.FLEET_PARTS, too_many)), size)


def _read_runs(text: memoryview, size: int) -> Steps[list[_Run]]:
    runs = []
    for run in (yield from _runs(text, size)):
        if len(run) > 2 * SLICE_BYTES:
            runs.append(_Run(1, [(yield from read_fields(run, FleetSamples, SAMPLE_READERS))], run))
        elif count := len(_decode_parts(run)):
            runs.append(_Run(count, None, run))
        yield
    return runs


def _compact(cursor: Any) -> Any:
    """As objects, the cursors of one message could take thirty times its size."""
    return Raw(encode(cursor)) if isinstance(cursor, dict | list) else cursor


def _read_items(text: memoryview, item: Any) -> Steps[list[Any]]:
    items: list[Any] = []
    for run in (yield from _runs(text, limits.FLEET_PARTS)):
        if len(run) > 2 * SLICE_BYTES:
            raise ServiceError("too_large", f"A cursor holds at most {limits.CURSOR_BYTES} bytes, and an id 128")
        found = decode(b"[%b]" % bytes(run), list[item])
        items += map(_compact, found) if item is Any else found
        yield
    return items


_read_names = partial(_read_items, item=str)
_HEADER_READERS: dict[str, Reader] = {
    "sessions": _read_names,
    "rows": partial(_read_items, item=frames.Count),
    "seq": partial(_read_items, item=Seq | None),
    "cursors": partial(_read_items, item=Any),
}


def _read_frame(payload: bytes, size: int) -> Steps[Iterator[Batch]]:
    text, values = frames.split(payload)
    if len(text) <= LONG_BYTES:
        header = decode(bytes(text), frames.FleetHeader)
    else:
        header = yield from read_fields(text, frames.FleetHeader, _HEADER_READERS)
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
    seqs, cursors = header.seq or [None] * count, header.cursors or [None] * count

    def batch(cut: slice) -> Batch:
        parts = list(map(Block, seqs[cut], cursors[cut], edges[cut], counts[cut]))
        return Batch(True, header.sessions[cut], parts, timed=header.t, rows=rows)

    return map(batch, _cuts(counts, size))


def split_message(binary: bool, payload: bytes, index_of: Callable[[str], int]) -> Steps[list[tuple[int, bytes]]]:
    """The same as messages for each of the places that `index_of` gives its sessions."""
    messages, texts = [], defaultdict[int, dict[str, list[Any]]](lambda: defaultdict(list))
    for batch in (yield from read_batches(binary, payload, PARTS_PER_SPLIT)):
        for key, names in (("open", batch.open), ("resume", batch.resume)):
            for name in names:
                texts[index_of(name)][key].append(name)
        places = defaultdict(list)
        for k, name in enumerate(batch.sessions):
            places[index_of(name)].append(k)
        for index, some in places.items():
            if binary:
                messages.append((index, batch.only(some).frame()))
            else:
                texts[index]["samples"].append(Raw(batch.text or encode([batch.parts[k] for k in some])[1:-1]))
        if len(payload) > LONG_BYTES:
            yield
    return messages + [(index, encode(fields)) for index, fields in texts.items()]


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


def _check_count(count: int) -> None:
    if count < 1:
        raise ServiceError("bad_message", "The message names no session")
    if count > limits.FLEET_PARTS:
        raise ServiceError("too_large", f"A message has at most {limits.FLEET_PARTS} parts, not {count}")
