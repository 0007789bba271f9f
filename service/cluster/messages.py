"""What nodes say to each other. `id` names a call or a conversation, and is the caller's choice."""

from typing import Any

from msgspec import Struct

from thetahat.service.shards.ports import Frame, Opening


class Message(Struct, tag=True, array_like=True):
    id: int


class Call(Message):
    shard: int
    operation: str
    arguments: dict[str, Any]


class Open(Message):
    shard: int
    opening: Opening


class Frames(Message):
    frames: list[Frame]


class Backlog(Message):
    """How many bytes the socket's peer has yet to take."""

    unsent: int


class Gone(Message):
    pass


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


ToOwner = Call | Open | Frames | Backlog | Gone
FromOwner = Answer | Moved | Send | Pause | Close
