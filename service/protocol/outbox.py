"""A feed's side of the protocol: which samples are yet to be sent, and which must be kept for sending again."""

import struct
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import Hello, encode_cursor
from thetahat.service.protocol.rows import Layout, check_seconds

BLOCK_BYTES = 1 << 20


class Block(NamedTuple):
    seq: int
    end: int
    rows: bytes
    cursor: bytes | None


def _listed(values: Any) -> Any:
    if type(values) is np.ndarray:
        return values.tolist() if values.ndim == 1 and len(values) <= 1000 else values
    return list(values) if type(values) is tuple else [values] if isinstance(values, float) else values


class Outbox:
    """Holds one session's samples until they are acknowledged. Not thread-safe."""

    def __init__(self, session: str, hello: Hello) -> None:
        self.session = session
        self.layout = Layout(hello.inputs, hello.outputs, hello.needs_time)
        self.epoch = hello.epoch
        self.next_seq = self.acked = hello.next_seq
        self.cursor = None if hello.cursor is None else encode_cursor(hello.cursor)
        self.cursor_seq = hello.cursor_seq
        self.row_bytes = 8 * self.layout.width
        self._row = struct.Struct(f"<{self.layout.width}d")
        self._last_row = np.array(hello.held + [None] * (self.layout.n_outputs + 2), dtype="<f8").tobytes()
        self._open = bytearray()
        self._unsent: deque[Block] = deque()
        self._unacked: deque[Block] = deque()

    def put(self, u: Any, y: Any, t: Any, learn: Any, cursor: Any) -> int:
        """Queues a sample or a block, and returns how many samples that was."""
        if not (t is None or isinstance(t, (float, int))):
            check_seconds(t)
        bookmark = None if cursor is None else encode_cursor(cursor)
        rows = self._plain_row(u, y, t, learn)
        if rows is None:
            rows = self.layout.rows(u, y, t, learn, self._held(), on_wire=False).tobytes()
            if not rows:
                return 0
        count = len(rows) // self.row_bytes
        self._last_row = rows[-self.row_bytes :]
        self.next_seq += count
        self._open += rows
        if bookmark is not None or len(self._open) >= BLOCK_BYTES:
            self._seal(bookmark)
        return count

    def _plain_row(self, u: Any, y: Any, t: Any, learn: Any) -> bytes | None:
        if type(learn) is not bool:
            return None
        if type(u) is not list:
            u = _listed(u)
        if type(y) is not list:
            y = _listed(y)
        row = self.layout.plain_row(u, y, t, learn, self._held)
        try:
            return None if row is None else self._row.pack(*row)
        except (TypeError, struct.error):  # a block, or None for a missing value
            return None

    def _held(self) -> tuple[float, ...]:
        return self._row.unpack(self._last_row)[: self.layout.n_inputs]

    def _seal(self, cursor: bytes | None) -> None:
        rows = memoryview(self._open)
        self._open = bytearray()
        step = max(1, BLOCK_BYTES // self.row_bytes) * self.row_bytes
        seq = self.next_seq - len(rows) // self.row_bytes
        for start in range(0, len(rows), step):
            piece = bytes(rows[start : start + step])
            end = seq + len(piece) // self.row_bytes
            self._unsent.append(Block(seq, end, piece, cursor if end == self.next_seq else None))
            seq = end

    def take(self) -> Block | None:
        """The next block to send. Small ones are joined, as long as a cursor stays at the end of its own samples."""
        if self._open and not self._unsent:
            self._seal(None)
        if not self._unsent:
            return None
        block = self._unsent.popleft()
        parts, size, last = [block.rows], len(block.rows), block
        while self._unsent and size + len(self._unsent[0].rows) <= BLOCK_BYTES:
            if last.cursor is not None and self._unsent[0].cursor is None:
                break
            last = self._unsent.popleft()
            parts.append(last.rows)
            size += len(last.rows)
        if last is not block:
            block = Block(block.seq, last.end, b"".join(parts), last.cursor)
        self._unacked.append(block)
        return block

    def acknowledge(self, acked: int) -> int:
        """Forgets what is durable, and returns how many samples that newly covers."""
        newly = acked - self.acked
        if newly <= 0:
            return 0
        self.acked = acked
        while self._unacked and self._unacked[0].end <= acked:
            block = self._unacked.popleft()
            if block.cursor is not None:
                self.cursor, self.cursor_seq = block.cursor, block.end
        return newly

    def resume(self, hello: Hello) -> None:
        """Takes up from where a new socket says that the session stands. `acknowledge` must follow."""
        if hello.epoch != self.epoch:
            raise ServiceError("conflict", f"Session {self.session!r} was deleted and created again")
        if hello.next_seq > self.next_seq:
            raise ServiceError("taken_over", f"Another feed has written to session {self.session!r}")
        if hello.next_seq < self.acked:
            raise ServiceError(
                "conflict",
                f"Session {self.session!r} has {hello.next_seq} samples, but {self.acked} were acknowledged. "
                "Was the server restored from a backup?",
            )
        while self._unacked and self._unacked[-1].end > hello.acked:
            self._unsent.appendleft(self._unacked.pop())
        while self._unsent and self._unsent[0].end <= hello.acked:
            self._unacked.append(self._unsent.popleft())
