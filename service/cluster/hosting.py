"""The end of a link at the node that runs the shard."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from thetahat.service.background import Tasks
from thetahat.service.cluster import messages
from thetahat.service.cluster.links import Link, is_long
from thetahat.service.errors import ServiceError
from thetahat.service.shards.ports import Inlet, NotHere, ShardPort, hang_up

logger = logging.getLogger(__name__)


class Host(Link):
    is_owner = True
    decoder = msgspec.msgpack.Decoder(messages.ToOwner)

    def __init__(self, shard: Callable[[int], ShardPort | None], tasks: Tasks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._shard, self._tasks = shard, tasks
        self._conversations: dict[int, tuple[Inlet, RemoteOutlet]] = {}
        self._calls: dict[int, asyncio.Task[None]] = {}

    def deliver(self, message: messages.ToOwner, pieces: list[bytes]) -> None:
        if isinstance(message, messages.Call):
            self._calls[message.id] = task = self._tasks.start(self._answer(message, pieces))
            task.add_done_callback(lambda _: self._calls.pop(message.id))
        elif message.id in self._calls:
            self._calls[message.id].cancel()
        elif isinstance(message, messages.Open):
            self._open(message)
        elif message.id in self._conversations:
            inlet, outlet = self._conversations[message.id]
            if isinstance(message, messages.Frames):
                inlet.receive([(message.frames[0][0], b"".join(pieces))] if pieces else message.frames)
            elif isinstance(message, messages.Backlog):
                outlet.backlog = message.unsent
            else:
                self._end(message.id)

    async def _answer(self, call: messages.Call, pieces: list[bytes]) -> None:
        if pieces:
            call.arguments[call.long] = await asyncio.to_thread(b"".join, pieces)
            pieces.clear()
        shard = self._shard(call.shard)
        if shard is None:
            self.send(messages.Moved(call.id))
            return
        try:
            result = await shard.call(call.operation, call.arguments)
            if is_long(result):
                self.send(messages.Answer(call.id), result)
            else:
                self.send(messages.Answer(call.id, result))
        except NotHere:
            self.send(messages.Moved(call.id))
        except ServiceError as error:
            self.send(messages.Answer(call.id, error=error.body()))
        except Exception:
            logger.exception("A call from another node has failed")
            self.send(messages.Answer(call.id, error=ServiceError("unavailable", "The session's node failed").body()))

    def _open(self, message: messages.Open) -> None:
        outlet, shard = RemoteOutlet(self, message.id), self._shard(message.shard)
        if shard is None:
            hang_up(outlet, ServiceError("unavailable", "The session is moving to another node. Try again"))
        else:
            self._conversations[message.id] = shard.open(message.opening, outlet), outlet

    def _end(self, number: int) -> None:
        inlet, outlet = self._conversations.pop(number)
        outlet.backlog = 0
        inlet.close()

    def relieved(self) -> None:
        """Shards look at `unsent` again by themselves."""

    def abandon(self) -> None:
        for number in list(self._conversations):
            self._end(number)
        for task in self._calls.values():
            task.cancel()


class RemoteOutlet:
    def __init__(self, link: Host, number: int) -> None:
        self._link, self._id = link, number
        self._paused = False
        self.backlog = 0

    @property
    def unsent(self) -> int:
        return 0 if self._link.broken else self.backlog + self._link.waiting + self._link.held_back(self._id)

    def send(self, payload: bytes, binary: bool = False) -> None:
        if is_long(payload):
            self._link.send(messages.Send(self._id, b"", binary), payload)
        else:
            self._link.send(messages.Send(self._id, payload, binary))

    def pause(self) -> None:
        if not self._paused:
            self._paused = True
            self._link.send(messages.Pause(self._id, True))

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._link.send(messages.Pause(self._id, False))

    def close(self, code: int) -> None:
        self._link.send(messages.Close(self._id, code))
