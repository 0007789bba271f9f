"""How a link words its messages on the stream socket, and on the fleet socket."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from thetahat.clients.address import Address
from thetahat.clients.calls import session_path
from thetahat.clients.link import Link
from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import frames
from thetahat.service.protocol.messages import encode
from thetahat.service.protocol.outbox import Block, Outbox
from thetahat.service.protocol.rows import Rows


def _raw(cursor: bytes | None) -> msgspec.Raw | None:
    return None if cursor is None else msgspec.Raw(cursor)


def _without_session(callback: Callable[..., object] | None) -> Callable[..., object] | None:
    return None if callback is None else lambda _, *arguments: callback(*arguments)


class StreamLink(Link):
    def __init__(
        self,
        address: Address,
        loop: asyncio.AbstractEventLoop,
        session: str,
        *,
        on_predictions: Callable[[int, Rows], object] | None = None,
        on_ack: Callable[[int], object] | None = None,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        estimate_every: float | None = 1.0,
        retry_for: float | None = None,
    ) -> None:
        super().__init__(address, loop, retry_for, _without_session(on_predictions), _without_session(on_ack))
        self.session, self._path = session, session_path(session, "/stream")
        self._on_event, self._every = on_event, estimate_every or 0
        self.latest: dict[str, Any] = {}

    def _socket_options(self) -> dict[str, Any]:
        resume = "true" if self.outboxes else None
        return self._address.socket_options(self._path, feed=self._name, resume=resume, estimate_every=self._every)

    def _write(self, opening: list[str], blocks: list[tuple[Outbox, Block]]) -> Iterator[bytes | str]:
        for _, block in blocks:
            header = frames.BlockHeader(t=True, learn=True, seq=block.seq, cursor=_raw(block.cursor))
            yield frames.pack(header, block.rows)

    def _read(self, frame: bytes | str) -> None:
        if isinstance(frame, bytes):
            message, values = frames.unpack(frame, dict)
            outputs = self.outboxes[self.session].layout.n_outputs
            self._predicted(self.session, message["seq"], values.reshape(-1, outputs))
            self._acked(self.session, message["acked"])
            return
        message = msgspec.json.decode(frame)
        match message["type"]:
            case "ack":
                self._acked(self.session, message["acked"])
            case "hello":
                self._greeted(self.session, message)
            case "estimate":
                self.latest = message
                if self._on_event is not None:
                    for event in message["events"]:
                        self._on_event(event)
            case "error":
                raise ServiceError.from_body(message)


class FleetLink(Link):
    def __init__(
        self,
        address: Address,
        loop: asyncio.AbstractEventLoop,
        *,
        on_predictions: Callable[[str, int, Rows], object] | None = None,
        on_ack: Callable[[str, int], object] | None = None,
        retry_for: float | None = None,
    ) -> None:
        super().__init__(address, loop, retry_for, on_predictions, on_ack)
        self._outputs: dict[str, int] = {}

    def _socket_options(self) -> dict[str, Any]:
        return self._address.socket_options("/v1/fleet", feed=self._name)

    def _write(self, opening: list[str], blocks: list[tuple[Outbox, Block]]) -> Iterator[bytes | str]:
        for start in range(0, len(opening), limits.PAGE_SESSIONS):
            names = opening[start : start + limits.PAGE_SESSIONS]
            resume = [name for name in names if name in self.outboxes]
            yield encode({"open": [name for name in names if name not in self.outboxes], "resume": resume}).decode()
        by_width = defaultdict(list)
        for outbox, block in blocks:
            by_width[outbox.row_bytes].append((outbox.session, block.seq, block.end - block.seq, *block[2:]))
        for parts in by_width.values():
            sessions, seqs, counts, rows, cursors = map(list, zip(*parts, strict=True))
            header = frames.FleetHeader(t=True, learn=True, sessions=sessions, seq=seqs, rows=counts)
            if any(cursors):
                header.cursors = list(map(_raw, cursors))
            yield frames.pack(header, *rows)

    def _read(self, frame: bytes | str) -> None:
        if isinstance(frame, bytes):
            self._read_predictions(*frames.unpack(frame, dict))
            return
        message = msgspec.json.decode(frame)
        match message["type"]:
            case "ack":
                for session, acked in message["acked"].items():
                    self._acked(session, acked)
            case "hello":
                for session, hello in message["sessions"].items():
                    self._outputs[session] = len(hello["outputs"])
                    try:
                        self._greeted(session, hello)
                    except ServiceError as error:
                        self._refuse(session, error)
            case "error":
                refusal = ServiceError.from_body(message)
                if "session" not in message or refusal.passing:
                    raise refusal
                self._refuse(message["session"], refusal)

    def _read_predictions(self, header: dict[str, Any], values: Rows) -> None:
        start, wanted = 0, self._on_predictions is not None or self._awaited
        for session, seq, count, acked in zip(*map(header.get, ("sessions", "seq", "rows", "acked")), strict=True):
            if wanted:
                end = start + count * self._outputs[session]
                self._predicted(session, seq, values[start:end].reshape(count, -1))
                start = end
            self._acked(session, acked)


class FleetState:
    _link: Link

    def position(self, session: str) -> dict[str, Any]:
        """next_seq, acked, cursor and cursor_seq of an open session."""
        outbox = self._link.outbox(session)
        cursor = msgspec.json.decode(outbox.cursor or b"null")
        return {"next_seq": outbox.next_seq, "acked": outbox.acked, "cursor": cursor, "cursor_seq": outbox.cursor_seq}


class StreamState:
    """Where a stream stands."""

    _link: StreamLink

    @property
    def _outbox(self) -> Outbox:
        return self._link.outboxes[self._link.session]

    @property
    def next_seq(self) -> int:
        """How many samples the session has, counting those that are on their way."""
        return self._outbox.next_seq

    @property
    def acked(self) -> int:
        """How many are durable."""
        return self._outbox.acked

    @property
    def cursor(self) -> Any:
        """The last durable bookmark."""
        return msgspec.json.decode(self._outbox.cursor or b"null")

    @property
    def cursor_seq(self) -> int:
        """How many samples the session had with those that carried `cursor`."""
        return self._outbox.cursor_seq

    @property
    def epoch(self) -> str:
        """Tells this session from an earlier or later one with the same id."""
        return self._outbox.epoch

    @property
    def inputs(self) -> list[str]:
        """The inputs' names, in the order that `send` takes them."""
        return self._outbox.layout.inputs

    @property
    def outputs(self) -> list[str]:
        """The outputs' names, in the order that `send` takes them."""
        return self._outbox.layout.outputs

    @property
    def estimate(self) -> dict[str, Any] | None:
        """The latest that the server has sent."""
        return self._link.latest.get("estimate")

    @property
    def diagnostics(self) -> dict[str, Any] | None:
        """The latest that the server has sent."""
        return self._link.latest.get("diagnostics")
