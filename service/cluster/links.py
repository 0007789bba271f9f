"""An ordered line between two nodes, over plain NATS messages.

NATS may drop a message, and cuts off a reader that falls behind. So packets are numbered and limited by a window, and a
link that misses one, or hears nothing for a lease, breaks. Its feeds then reconnect and send again, as after any loss.
All that is said in one turn of the event loop shares a packet.
"""

import asyncio
import struct
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, ClassVar, cast

import msgspec
from msgspec import Struct

from thetahat.service.cluster.members import BEATS_PER_LEASE
from thetahat.service.cluster.messages import Frames, Message, Piece, Send
from thetahat.service.stores.nats_connection import Connection

WINDOW_BYTES = 2 << 20
# Once this much is under way, calls and conversations take turns, so that a light one does not wait behind a heavy one.
PIECE_BYTES, LANES_BYTES = 1 << 17, 1 << 19
BROKEN = -1
_LENGTH = struct.Struct("<I")
_encode = msgspec.msgpack.Encoder().encode


class Packet(Struct, array_like=True):
    """`received` counts the bytes that have come the other way."""

    link: str
    sender: str
    from_owner: bool
    number: int
    received: int = 0
    data: bytes = b""


class _Lane:
    def __init__(self) -> None:
        self.messages: deque[tuple[Message, int]] = deque()
        self.size = 0


def _size(message: Message) -> int:
    if isinstance(message, Frames):
        return sum(len(payload) for _, payload in message.frames)
    return len(message.payload) if isinstance(message, Send) else 0


def is_long(value: Any) -> bool:
    return isinstance(value, bytes) and len(value) > 2 * PIECE_BYTES


class Link(ABC):
    is_owner: ClassVar[bool]
    decoder: ClassVar[msgspec.msgpack.Decoder[Any]]

    def __init__(self, connection: Connection, name: str, me: str, peer: str, subject: str) -> None:
        self._connection, self.name, self._me, self.peer, self._subject = connection, name, me, peer, subject
        self._outgoing, self._incoming = bytearray(), bytearray()
        self._packets_sent = self._packets_received = 0
        self._bytes_sent = self._bytes_confirmed = self._bytes_received = self._bytes_told = 0
        self._lanes: dict[int, _Lane] = {}
        self._pieces: dict[int, list[bytes]] = {}
        self._silent_beats = 0
        self._owes_packet = False
        self._wake = asyncio.Event()
        self.broken = False

    @abstractmethod
    def deliver(self, message: Any, pieces: list[bytes]) -> None:
        """`pieces` are of what was `long`."""

    @abstractmethod
    def abandon(self) -> None:
        """Ends all that went over the link."""

    @abstractmethod
    def relieved(self) -> None:
        """All that was waiting has been sent."""

    @property
    def waiting(self) -> int:
        """Bytes that do not fit in the window."""
        return max(0, self._under_way - WINDOW_BYTES)

    @property
    def _under_way(self) -> int:
        return len(self._outgoing) + self._bytes_sent - self._bytes_confirmed

    def held_back(self, number: int) -> int:
        """Bytes of that call or conversation that wait for their turn."""
        return self._lanes[number].size if number in self._lanes else 0

    def send(self, message: Message, long: bytes = b"") -> None:
        """`long` goes ahead of it in pieces, between which other calls and conversations pass."""
        if self.broken:
            return
        if long or message.id in self._lanes or self._under_way >= LANES_BYTES:
            lane = self._lanes.setdefault(message.id, _Lane())
            pieces = (memoryview(long)[start : start + PIECE_BYTES] for start in range(0, len(long), PIECE_BYTES))
            for one in (*(Piece(message.id, cast(bytes, piece)) for piece in pieces), message):
                lane.messages.append((one, size := len(one.data) if isinstance(one, Piece) else _size(one)))
                lane.size += size
        else:
            self._write(message)
        self._wake.set()

    def _write(self, message: Message) -> None:
        body = _encode(message)
        self._outgoing += _LENGTH.pack(len(body))
        self._outgoing += body

    def _take_turns(self) -> None:
        while self._lanes and self._under_way < LANES_BYTES:
            lane = self._lanes.pop(number := next(iter(self._lanes)))
            message, size = lane.messages.popleft()
            lane.size -= size
            self._write(message)
            if lane.messages:
                self._lanes[number] = lane

    def beat(self) -> None:
        self._silent_beats += 1
        if self._silent_beats > BEATS_PER_LEASE + 1:
            self.close()
        self._owes_packet = True
        self._wake.set()

    def close(self) -> None:
        if not self.broken:
            self.broken = True
            self._wake.set()
            self.abandon()

    def receive(self, packet: Packet) -> None:
        if self.broken or packet.number != self._packets_received:
            self.close()
            return
        self._packets_received += 1
        self._silent_beats = 0
        self._bytes_confirmed = packet.received
        self._bytes_received += len(packet.data)
        self._owes_packet |= self._bytes_received - self._bytes_told > PIECE_BYTES
        if self._outgoing or self._lanes or self._owes_packet:
            self._wake.set()
        incoming, start = self._incoming, 0
        incoming += packet.data
        while len(incoming) - start >= _LENGTH.size:
            end = start + _LENGTH.size + _LENGTH.unpack_from(incoming, start)[0]
            if end > len(incoming):
                break
            try:
                message = self.decoder.decode(incoming[start + _LENGTH.size : end])
                if isinstance(message, Piece):
                    self._pieces.setdefault(message.id, []).append(message.data)
                else:
                    self.deliver(message, self._pieces.pop(message.id, []))
            except BaseException:
                self.close()
                raise
            start = end
        del incoming[:start]

    async def run(self) -> None:
        """Sends until the link is closed, and then tells the other side."""
        while not self.broken:
            await self._wake.wait()
            self._wake.clear()
            self._take_turns()
            while (size := self._room()) or self._owes_packet:
                data = bytes(self._outgoing[:size])
                del self._outgoing[:size]
                self._bytes_sent += size
                self._bytes_told, self._owes_packet = self._bytes_received, False
                self._packets_sent += 1
                await self._transmit(self._packets_sent - 1, data)
            if not self._outgoing:
                self.relieved()
        await self._transmit(BROKEN, b"")

    def _room(self) -> int:
        window = WINDOW_BYTES - self._bytes_sent + self._bytes_confirmed
        return min(len(self._outgoing), window, self._connection.piece_bytes)

    async def _transmit(self, number: int, data: bytes) -> None:
        packet = Packet(self.name, self._me, self.is_owner, number, self._bytes_told, data)
        await self._connection.tell(self._subject, _encode(packet))
