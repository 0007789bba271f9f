"""Runs a node behind uvicorn."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

import uvicorn

from thetahat.kernels import compile_kernels
from thetahat.service import limits
from thetahat.service.api.channel import ChannelProtocol
from thetahat.service.app import create_app
from thetahat.service.background import WORKER
from thetahat.service.logs import configure_logging
from thetahat.service.node import Node
from thetahat.service.settings import Settings
from thetahat.service.stores.base import StoreError
from thetahat.service.stores.opening import require_nats
from thetahat.service.stores.sqlite import SqliteStore
from thetahat.service.tokens import REREAD_SECONDS, Keyring, create_token

logger = logging.getLogger(__name__)
FIRST_TOKEN_FILE = "admin-token"
# With the shards' drain, this stays within the ten seconds that `docker stop` allows.
GRACE_SECONDS = 2


def make_node(settings: Settings) -> Node:
    if settings.nats:
        require_nats()
        from thetahat.service.cluster.node import ClusterNode

        return ClusterNode(settings)
    return Node(SqliteStore(settings.data_dir), settings)


def bind(settings: Settings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise OSError(f"Cannot listen on {settings.host}, port {settings.port}: {reason}") from None


async def _fill_keyring(node: Node, keyring: Keyring) -> None:
    settings = node.settings
    await keyring.read()
    if keyring.required and not keyring.grants:
        token, _ = await create_token(node.store.tokens, "admin", name="first")
        path = settings.data_dir / FIRST_TOKEN_FILE
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)
        path.write_text(token + "\n")
        logger.warning(f"This address needs a token. An admin token was made, and is in {path}")
        await keyring.read()


async def _follow_keyring(node: Node, keyring: Keyring) -> None:
    while not keyring.current:
        await asyncio.sleep(REREAD_SECONDS)
        with contextlib.suppress(StoreError):
            await _fill_keyring(node, keyring)
    await keyring.follow()


class Server(uvicorn.Server):
    """`on_ready` is given the URL once requests are answered."""

    def __init__(self, settings: Settings, on_ready: Callable[[str], None], node: Node | None = None) -> None:
        self._settings, self._on_ready, self._node = settings, on_ready, node
        self._url = ""
        config = uvicorn.Config(
            "",
            ws=ChannelProtocol,
            ws_max_size=limits.MESSAGE_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn raises a signal again once it has stopped, which would end the process before the drain."""
        yield

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        settings = self._settings
        for path in filter(None, (settings.ssl_certfile, settings.ssl_keyfile)):
            path.stat()
        if settings.ssl_keyfile and not settings.ssl_certfile:
            raise ValueError("--ssl-keyfile needs --ssl-certfile")
        node = self._node or make_node(settings)
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(sockets[0] if sockets else bind(settings))
            compile_kernels(progress=logger.info)
            stack.push_async_callback(node.stop)
            await node.start()
            configured = settings.token.get_secret_value() if settings.token else None
            keyring = Keyring(node.store.tokens, settings.tokens_required, configured)
            if node.problem is None:  # a node of a cluster may start before NATS does
                await _fill_keyring(node, keyring)
            stack.callback(asyncio.create_task(_follow_keyring(node, keyring)).cancel)
            self._url = settings.own_url(*listener.getsockname()[:2])
            self.config.app = create_app(node, keyring)
            await super().serve([listener])

    async def main_loop(self) -> None:
        self._on_ready(self._url)
        await super().main_loop()


def serve(
    settings: Settings,
    node: Node | None = None,
    listener: socket.socket | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Takes over the process, and serves until SIGTERM or Ctrl-C. `on_ready` is given the URL, in place of the log."""

    def ready(url: str) -> None:
        # A collection pauses every feed, so modules are left out of them, and the young objects are kept few.
        gc.freeze()
        gc.set_threshold(3000, 2, 100)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        if on_ready is None:
            logger.info(f"Ready at {url}", extra={"url": url, "data_dir": settings.data_dir})
        else:
            on_ready(url)

    configure_logging(settings.log_level)
    # A busy thread keeps the GIL this long each time that the loop has let go of it, which is dozens of times a sample.
    sys.setswitchinterval(0.0002)
    _allow_many_sockets()
    server = Server(settings, ready, node)
    server.run([listener] if listener else None)
    logger.info("Stopped")
    _leave_workers_behind()


def _leave_workers_behind() -> None:
    """Python would wait at its exit for a report that nobody will read. The store is closed by now."""
    deadline = time.monotonic() + 0.2
    for thread in threading.enumerate():
        if thread.name.startswith(WORKER):
            thread.join(deadline - time.monotonic())
            if thread.is_alive():
                os._exit(0)


def _allow_many_sockets() -> None:
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def running(settings: Settings, node: Node | None = None) -> Iterator[str]:
    """Serves on a thread of this process for the length of a `with` block, and gives the URL."""
    url: Future[str] = Future()
    server = Server(settings, url.set_result, node)

    def run() -> None:
        try:
            server.run()
        except BaseException as error:
            if url.done():
                raise
            url.set_exception(error)

    thread = threading.Thread(target=run, name="thetahat-server", daemon=True)
    thread.start()
    try:
        yield url.result()
    finally:
        server.should_exit = True
        thread.join()
