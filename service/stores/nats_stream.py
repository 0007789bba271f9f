"""The few things that are done to a JetStream stream. All raise StoreError if they cannot be done now.

Purging is not among them. When NATS 2.9.10 restarts, it replays a purge of a stream's front as a purge of all that the
stream then held.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Coroutine
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy, Header, StreamConfig
from nats.js.errors import APIError

from thetahat.service.stores.base import StoreError
from thetahat.service.stores.nats_connection import (
    ANSWER_SECONDS,
    WRITE_TIMEOUTS,
    Connection,
    describe,
)

T = TypeVar("T")
HEDGE_SECONDS = 0.2
# JetStream's error codes.
NO_MESSAGE, NO_SEQUENCE, NOT_DELETED, NO_STREAM, WRONG_SEQUENCE = 10037, 10043, 10057, 10059, 10071
NAME_IN_USE = 10058


class Stored(NamedTuple):
    sequence: int
    time: datetime
    subject: str
    headers: dict[str, str]
    data: bytes


class Stream:
    """Its subjects are those below `subject`. Unless it is given a limit, JetStream never deletes from it unasked."""

    def __init__(self, connection: Connection, *name: object) -> None:
        self.connection = connection
        self.name = "_".join(map(str, name))
        self.subject = ".".join(map(str, name))

    async def _ask(
        self,
        request: Callable[[JetStreamContext], Awaitable[T]],
        none_if: Collection[int] = (),
        **options: Any,
    ) -> T | None:
        try:
            return await self.connection.ask(request, **options)
        except APIError as error:
            if error.err_code in none_if:
                return None
            raise StoreError(f"JetStream refuses, for stream {self.name}: {describe(error)}") from error

    async def create(self, replicas: int, **options: Any) -> None:
        config = StreamConfig(name=self.name, subjects=[f"{self.subject}.>"], num_replicas=replicas, **options)
        await self._ask(lambda js: js.add_stream(config), timeouts=WRITE_TIMEOUTS)

    async def update(self, config: StreamConfig) -> None:
        await self._ask(lambda js: js.update_stream(config), timeouts=WRITE_TIMEOUTS)

    async def configure(self, replicas: int, **options: Any) -> None:
        """Makes the stream, or changes it. Several nodes may do so at once."""
        config = StreamConfig(name=self.name, subjects=[f"{self.subject}.>"], num_replicas=replicas, **options)
        if await self.config() is None:
            await self._ask(lambda js: js.add_stream(config), [NAME_IN_USE], timeouts=WRITE_TIMEOUTS)
        await self._ask(lambda js: js.update_stream(config), timeouts=WRITE_TIMEOUTS)

    async def delete(self) -> None:
        await self._ask(lambda js: js.delete_stream(self.name), [NO_STREAM], timeouts=WRITE_TIMEOUTS)

    async def first_sequence(self) -> int:
        info = await self._ask(lambda js: js.stream_info(self.name), [NO_STREAM])
        return 0 if info is None else info.state.first_seq

    async def last_of(self, subject: str) -> int | None:
        found = await self._ask(lambda js: js.get_last_msg(self.name, subject), [NO_MESSAGE, NO_STREAM])
        return None if found is None else found.seq

    async def config(self) -> StreamConfig | None:
        info = await self._ask(lambda js: js.stream_info(self.name), [NO_STREAM])
        return None if info is None else info.config

    async def last_sequence(self, **options: Any) -> int:
        info = await self._ask(lambda js: js.stream_info(self.name), **options)
        assert info is not None
        return info.state.last_seq

    async def publish(self, subject: str, body: bytes, headers: dict[str, str], after: int | None) -> int | None:
        """Returns its sequence. None means that `after` is not the stream's last, or that no answer came."""
        fence = {} if after is None else {Header.EXPECTED_LAST_SEQUENCE.value: str(after)}

        async def send(js: JetStreamContext) -> int | None:
            with contextlib.suppress(TimeoutError):
                return (await js.publish(subject, body, headers=headers | fence or None)).seq
            return None

        return await self._ask(send, [WRONG_SEQUENCE], timeouts=WRITE_TIMEOUTS)

    async def get(self, sequence: int) -> Stored | None:
        found: Any = await self._ask(lambda js: js.get_msg(self.name, sequence), [NO_MESSAGE])
        return found and Stored(found.seq, found.time, found.subject, found.headers or {}, found.data or b"")

    async def remove(self, sequence: int) -> None:
        await self._ask(lambda js: js.delete_msg(self.name, sequence), [NO_MESSAGE, NO_SEQUENCE, NOT_DELETED])

    async def replay(
        self,
        until: int,
        take: Callable[[int, Msg], None],
        *,
        headers_only: bool = False,
        subject: str = "",
        after: int = 0,
    ) -> None:
        """Hands over each message in order, up to one that the caller wrote: a replica that lags cannot end early."""
        reached = after
        finished = asyncio.Event()

        async def receive(message: Msg) -> None:
            nonlocal reached
            sequence = message.metadata.sequence.stream
            if reached < sequence <= until:
                take(sequence, message)
            reached = max(reached, sequence)
            if reached >= until:
                finished.set()

        async def subscribe(js: JetStreamContext) -> Subscription:
            return await js.subscribe(
                subject,
                cb=receive,
                stream=self.name,
                config=ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=reached + 1),
                ordered_consumer=True,
                headers_only=headers_only,
            )

        async def read_on(js: JetStreamContext) -> None:
            subscription = await _first_of(lambda: subscribe(js))
            try:
                while not finished.is_set():
                    before = reached
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(ANSWER_SECONDS):
                            await finished.wait()
                    if reached == before and not finished.is_set():
                        raise StoreError(f"the reading of {self.name} has stalled")
            finally:
                await _unsubscribe(subscription)

        await self._ask(read_on, timeouts=[2 * ANSWER_SECONDS])


async def _first_of(subscribe: Callable[[], Coroutine[Any, Any, Subscription]]) -> Subscription:
    """JetStream puts a reader on any of the stream's servers, even a dead one. So more are asked for meanwhile."""
    attempts: list[asyncio.Task[Subscription]] = []
    try:
        while not any(attempt.done() for attempt in attempts):
            attempts.append(asyncio.create_task(subscribe()))
            await asyncio.wait(attempts, timeout=HEDGE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        attempts.remove(first := next(attempt for attempt in attempts if attempt.done()))
        return first.result()
    finally:
        for attempt in attempts:
            attempt.cancel()
        for late in await asyncio.gather(*attempts, return_exceptions=True):
            if not isinstance(late, BaseException):
                await _unsubscribe(late)


async def _unsubscribe(subscription: Subscription) -> None:
    with contextlib.suppress(NatsError):
        await subscription.unsubscribe()
