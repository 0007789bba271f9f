"""What nodes say to each other. `id` names a call or a conversation, and is the caller's choice."""

from typing import Any

from msgspec import Struct

from thetahat.service.shards.ports import Frame, Opening


class Message(Struct, tag=True, array_like=True):
    id: int


class Piece(Message):
    """Of a long value that belongs to the next message with this id: its result, payload or only frame."""

    data: bytes


class Call(Message):
    shard: int
    operation: str
    arguments: dict[str, Any]
    long: str = ""  # the argument that came in pieces


class Open(Message):
    shard: int
    opening: Opening


class Frames(Message):
    frames: list[Frame]


class Backlog(Message):
    """How many bytes the socket's peer has yet to take."""

    unsent: int


class Gone(Message):
    """The peer or the caller has left."""


class Answer(Message):
    result: Any = None
    error: dict[str, Any] | None = None


class Moved(Message):
    """The shard is not here, and nothing of the call was done."""


class Send(Message):
    payload: bytes
    binary: bool


class Pause(Message):
    paused: bool


class Close(Message):
    code: int


ToOwner = Piece | Call | Open | Frames | Backlog | Gone
FromOwner = Piece | Answer | Moved | Send | Pause | Close
