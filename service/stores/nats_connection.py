"""A connection to NATS that mends itself.

Each connection is a new client, so nothing that was written during an outage is sent after it.
"""

import asyncio
import contextlib
import itertools
import logging
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js import JetStreamContext
from nats.js.errors import APIError

from thetahat.service.settings import Settings
from thetahat.service.stores.base import StoreError

logger = logging.getLogger(__name__)
T = TypeVar("T")
ANSWER_SECONDS = 1.5
RETRY_SECONDS = 0.1
# Longer than JetStream takes to elect a leader, so that the death of a server is a delay and not an error.
PATIENCE_SECONDS = 15.0
# A stream without a leader refuses a write at once, but leaves a read unanswered. So reads are repeated sooner.
READ_TIMEOUTS, WRITE_TIMEOUTS = (0.5, 0.5, 0.5, 1.5), (1.5, 3.0)
LARGEST_PIECE = 512 << 10


class Misconfigured(ValueError):
    """Trying again will not help."""


def _options(settings: Settings) -> dict[str, Any]:
    for path in (settings.nats_credentials, settings.nats_ca, settings.nats_cert, settings.nats_key):
        if path is not None:
            path.stat()
    options: dict[str, Any] = {"user_credentials": settings.nats_credentials}
    if settings.nats_ca or settings.nats_cert:
        options["tls"] = context = ssl.create_default_context(cafile=settings.nats_ca)
        if settings.nats_cert:
            context.load_cert_chain(settings.nats_cert, settings.nats_key)
    return options


def _split(url: str) -> tuple[str, dict[str, Any]]:
    """The address, fit for a log, and the password or token that came with it. nats-py would not undo the %-escapes."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    secret = {"user": user, "password": password} if password else {"token": user} if user else {}
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", secret


class Connection:
    def __init__(self, settings: Settings) -> None:
        self._count = len(settings.nats)
        self._urls = itertools.cycle(random.sample(settings.nats, self._count))
        self._options = _options(settings)
        self._subscriptions: dict[str, Callable[[Msg], Awaitable[None]]] = {}
        self._client = Client()
        self._keeper: asyncio.Task[None] | None = None
        self._failure = "not yet connected"

    @property
    def problem(self) -> str | None:
        return None if self._client.is_connected else f"NATS cannot be reached ({self._failure})"

    @property
    def piece_bytes(self) -> int:
        """What one message may carry. Half of the server's limit leaves room for headers and for Base64."""
        return min(LARGEST_PIECE, self._client.max_payload // 2)

    async def open(self) -> None:
        """Tries each server once. From then on the connection is kept up."""
        if self._keeper is not None:
            return
        for url in itertools.islice(self._urls, self._count):
            if await self._connect(url):
                self._keeper = asyncio.create_task(self._keep())
                return
        raise StoreError(self.problem)

    async def _connect(self, url: str) -> bool:
        async def note(error: Exception) -> None:
            causes[:] = [error]
            if client.is_connected:
                logger.warning("NATS reports an error", extra={"error": str(error)})

        client, causes = Client(), list[Exception]()
        address, secret = _split(url)
        try:
            async with asyncio.timeout(2 * ANSWER_SECONDS):
                await client.connect(
                    [address],
                    name="thetahat",
                    error_cb=note,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    ping_interval=1,
                    max_outstanding_pings=4,
                    flush_timeout=ANSWER_SECONDS,
                    **self._options | secret,
                )
                for subject, receive in self._subscriptions.items():
                    await client.subscribe(subject, cb=receive)
        except (OSError, NatsError, RuntimeError) as error:
            cause = causes[0] if causes else error
            self._failure = f"{address}: {str(cause) or type(cause).__name__}"
            await _discard(client)
            if isinstance(cause, ssl.SSLError) or any(word in str(cause).lower() for word in ("authoriz", "secure")):
                raise Misconfigured(f"Cannot use NATS at {self._failure}. Check its credentials and TLS") from None
            return False
        self._client, self._failure = client, "the connection was lost"
        return True

    async def _keep(self) -> None:
        while True:
            while self._client.is_connected:
                await asyncio.sleep(RETRY_SECONDS)
            logger.warning("The connection to NATS was lost")
            while not self._client.is_connected:
                with contextlib.suppress(Misconfigured):
                    await self._connect(next(self._urls))
                await asyncio.sleep(RETRY_SECONDS)
            logger.info("NATS is back")

    async def close(self) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await _discard(self._client)

    def listen(self, subject: str, receive: Callable[[bytes], None]) -> None:
        """To be called before `open`."""

        async def deliver(message: Msg) -> None:
            receive(message.data)

        self._subscriptions[subject] = deliver

    async def tell(self, subject: str, payload: bytes) -> None:
        """Sends at most once, and gives no word of a loss."""
        if self._client.is_connected:
            with contextlib.suppress(OSError, NatsError):
                await _tamed(self._client.publish(subject, payload))

    async def ask(
        self,
        request: Callable[[JetStreamContext], Awaitable[T]],
        patience: float = PATIENCE_SECONDS,
        timeouts: Sequence[float] = READ_TIMEOUTS,
    ) -> T:
        """Repeats a request until JetStream answers it. A refusal is an answer, and is raised as APIError."""
        started = time.monotonic()
        for attempt in itertools.count():
            try:
                if self.problem:
                    raise StoreError(self.problem)
                timeout = timeouts[attempt % len(timeouts)]
                return await _tamed(request(self._client.jetstream(timeout=timeout)))
            except (OSError, NatsError) as error:
                if isinstance(error, APIError) and error.code in (400, 404, 500):
                    raise
                logger.debug("JetStream is asked again", extra={"error": describe(error)})
                if time.monotonic() - started >= patience:
                    raise StoreError(self.problem or f"JetStream does not answer ({describe(error)})") from error
            await asyncio.sleep(RETRY_SECONDS)
        raise AssertionError


def describe(error: Exception) -> str:
    return getattr(error, "description", None) or str(error) or type(error).__name__


async def _tamed(work: Awaitable[T]) -> T:
    """nats-py, and `wait_for` before Python 3.12, can swallow a cancellation."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        return await work
    except RuntimeError as error:  # uvloop's word for a write to a socket that has just closed
        raise ConnectionError(str(error)) from error
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def _discard(client: Client) -> None:
    with contextlib.suppress(OSError, NatsError):
        async with asyncio.timeout(ANSWER_SECONDS):
            await _tamed(client.close())
