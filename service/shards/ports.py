"""All that passes between a shard and the rest. Each value can be written as MessagePack, so a shard may be remote."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import encode

Frame = tuple[bool, bytes]  # whether it is binary, and its bytes


class NotHere(ServiceError):
    """The shard has left, and the call may be made again at its next owner."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


class Opening(Struct, kw_only=True):
    """Starts a conversation. `writer` is a feed's name for itself, and `prefix` what its token may reach."""

    kind: Literal["stream", "fleet", "watch"]
    session: str = ""
    writer: str = ""
    resume: bool = False
    prefix: str = ""
    every: float = 1.0


class Outlet(Protocol):
    """The way back to the peer. Nothing here waits, and nothing raises once the peer has gone."""

    @property
    def unsent(self) -> int:
        """Bytes that the peer has yet to take."""

    def send(self, payload: bytes, binary: bool = False) -> None: ...

    def pause(self) -> None:
        """Asks for no more frames until `resume`."""

    def resume(self) -> None: ...

    def close(self, code: int) -> None: ...


class Inlet(Protocol):
    def receive(self, frames: Sequence[Frame]) -> None: ...

    def close(self) -> None:
        """The peer has gone."""


class ShardPort(Protocol):
    @property
    def problem(self) -> str | None:
        """Why the shard cannot acknowledge samples now."""

    async def call(self, operation: str, arguments: dict[str, Any]) -> Any:
        """Runs a method of `Operations`. Raises ServiceError."""

    def open(self, opening: Opening, outlet: Outlet) -> Inlet: ...


def hang_up(outlet: Outlet, error: ServiceError) -> None:
    """Says why, and closes with 1013 if trying again may help, or else with 4000 plus the HTTP status."""
    outlet.send(encode(error.body()))
    outlet.close(1013 if error.passing else 4000 + error.status)
