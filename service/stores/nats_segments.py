"""How a stream that is only ever appended to gets rid of its past, and how it carries what is too large for a message.

A stream means what its messages above the floor say, and the floor is noted in it. So deleting only frees space.
It has to be so: a NATS 2.9.10 server that is killed brings deleted messages back, and if it is left to choose among the
messages of a subject, it may then keep the old one and delete the new.

Each run of messages has a subject of its own, a segment. One that lies wholly under the floor is dropped by writing a
roll-up to it, which is fenced like any write.
"""

import math
from collections.abc import Awaitable, Callable, Iterator
from typing import Generic, TypeVar

from nats.aio.msg import Msg
from nats.js.api import Header

from thetahat.service.stores.nats_stream import Stream

T = TypeVar("T")
PIECE, FLOOR = "Thetahat-Piece", "Thetahat-Floor"
SEGMENT_MESSAGES = 128
# Writes an empty message with these headers to that subject, or else to the present segment. Returns its sequence.
Note = Callable[[dict[str, str], str | None], Awaitable[int]]


class Segments:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._held: set[int] = set()
        self.floor = 0

    def subject_after(self, sequence: int) -> str:
        """For the message that is to follow that one."""
        self._held.add(segment := sequence // SEGMENT_MESSAGES)
        return f"{self._stream.subject}.{segment}"

    def see(self, message: Msg) -> None:
        """To be given each message of a replay."""
        self._held.add(int(message.subject.rpartition(".")[2]))
        self.floor = max(self.floor, int((message.headers or {}).get(FLOOR, 0)))

    def under(self, floor: int) -> list[int]:
        return sorted(segment for segment in self._held if (segment + 1) * SEGMENT_MESSAGES <= floor)

    async def raise_floor(self, floor: int, note: Note) -> None:
        self.floor = max(self.floor, floor)
        headers = {FLOOR: str(self.floor)}
        roll_ups = {
            segment: await note(headers | {Header.ROLLUP.value: "sub"}, f"{self._stream.subject}.{segment}")
            for segment in self.under(self.floor)
        }
        await note(headers, None)
        for segment, sequence in roll_ups.items():
            await self._stream.remove(sequence)
            self._held.discard(segment)


def in_pieces(body: bytes, size: int) -> Iterator[tuple[bytes, dict[str, str]]]:
    """Each with its headers."""
    count = max(1, math.ceil(len(body) / size))
    for k in range(count):
        yield body[k * size : (k + 1) * size], {PIECE: f"{k}/{count}"}


class Joiner(Generic[T]):
    """A piece may have been written twice. What its writer left half-way was never acknowledged, and is left out."""

    def __init__(self) -> None:
        self._pieces: list[T] = []

    def add(self, headers: dict[str, str], piece: T) -> list[T] | None:
        """Returns all of the pieces, if this is the last."""
        k, count = map(int, headers[PIECE].split("/"))
        self._pieces = [*self._pieces[:k], piece] if k <= len(self._pieces) else []
        return self._pieces if len(self._pieces) == count else None
