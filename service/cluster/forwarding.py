"""The end of a link at the node that has the socket or the request."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

import msgspec

from thetahat.service.background import settle
from thetahat.service.cluster import messages
from thetahat.service.cluster.links import Link, is_long
from thetahat.service.errors import ServiceError
from thetahat.service.shards.ports import Frame, Inlet, NotHere, Opening, Outlet, hang_up

BACKLOG_SECONDS = 0.05


def _lost() -> ServiceError:
    return ServiceError("unavailable", "The node that runs this session cannot be reached. Try again")


class Forwarder(Link):
    is_owner = False
    decoder = msgspec.msgpack.Decoder(messages.FromOwner)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self.conversations: dict[int, Forwarded] = {}
        self.held: set[Forwarded] = set()

    async def call(self, shard: int, operation: str, arguments: dict[str, Any]) -> Any:
        long = next((name for name, value in arguments.items() if is_long(value)), "")
        short = {name: value for name, value in arguments.items() if name != long}
        call = messages.Call(next(self._ids), shard, operation, short, long)
        self._calls[call.id] = answer = asyncio.get_running_loop().create_future()
        try:
            self.send(call, arguments.get(long, b""))
            result, pieces = await answer
            return await asyncio.to_thread(b"".join, pieces) if pieces else result
        except asyncio.CancelledError:
            self.send(messages.Gone(call.id))
            raise
        finally:
            del self._calls[call.id]

    def open(self, shard: int, opening: Opening, outlet: Outlet) -> Inlet:
        number = next(self._ids)
        self.conversations[number] = conversation = Forwarded(self, number, outlet)
        self.send(messages.Open(number, shard, opening))
        return conversation

    def deliver(self, message: messages.FromOwner, pieces: list[bytes]) -> None:
        if conversation := self.conversations.get(message.id):
            if pieces and isinstance(message, messages.Send):
                message.payload = b"".join(pieces)
            conversation.deliver(message)
        elif answer := self._calls.get(message.id):
            if isinstance(message, messages.Answer):
                settle(answer, ServiceError.from_body(message.error) if message.error else (message.result, pieces))
            else:
                settle(answer, NotHere("The session has moved to another node. Try again"))

    def relieved(self) -> None:
        for conversation in [one for one in self.held if not self.held_back(one.id)]:
            self.held.remove(conversation)
            conversation.pace()

    def abandon(self) -> None:
        for answer in self._calls.values():
            settle(answer, _lost())
        while self.conversations:
            hang_up(self.conversations.popitem()[1].outlet, _lost())


class Forwarded:
    """A socket whose shard is elsewhere. It is not read from while either the shard or the link is behind."""

    def __init__(self, link: Forwarder, number: int, outlet: Outlet) -> None:
        self._link, self.id, self.outlet = link, number, outlet
        self._paused_by_shard = False
        self._unsent = 0

    def receive(self, frames: Sequence[Frame]) -> None:
        for long, run in itertools.groupby(frames, lambda frame: is_long(frame[1])):
            if long:
                for binary, payload in run:
                    self._link.send(messages.Frames(self.id, [(binary, b"")]), payload)
            else:
                self._link.send(messages.Frames(self.id, list(run)))
        if self._link.waiting or self._link.held_back(self.id):
            self._link.held.add(self)
            self.pace()

    def pace(self) -> None:
        if self._paused_by_shard or self in self._link.held:
            self.outlet.pause()
        else:
            self.outlet.resume()

    def deliver(self, message: messages.FromOwner) -> None:
        if isinstance(message, messages.Send):
            self.outlet.send(message.payload, message.binary)
            if not self._unsent and self.outlet.unsent:
                self._report_backlog()
        elif isinstance(message, messages.Pause):
            self._paused_by_shard = message.paused
            self.pace()
        elif isinstance(message, messages.Close):
            self.outlet.close(message.code)

    def _report_backlog(self) -> None:
        if self.id in self._link.conversations:
            if self._unsent != self.outlet.unsent:
                self._unsent = self.outlet.unsent
                self._link.send(messages.Backlog(self.id, self._unsent))
            if self._unsent:
                asyncio.get_running_loop().call_later(BACKLOG_SECONDS, self._report_backlog)

    def close(self) -> None:
        self._link.held.discard(self)
        if self._link.conversations.pop(self.id, None):
            self._link.send(messages.Gone(self.id))
