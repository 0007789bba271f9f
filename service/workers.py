"""Several nodes on one machine, which share a listening socket. One that dies is started again."""

import contextlib
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import sys
import threading
import time
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from thetahat.service import server
from thetahat.service.errors import explain
from thetahat.service.logs import configure_logging
from thetahat.service.settings import Settings
from thetahat.service.stores.opening import require_nats

logger = logging.getLogger(__name__)
RESTART_SECONDS = 1.0


def _work(settings: Settings, listener: socket.socket, group: str, supervisor: Connection) -> None:
    def stop_with_supervisor() -> None:
        with contextlib.suppress(EOFError, OSError):
            supervisor.recv()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_supervisor, daemon=True).start()
    try:
        from thetahat.service.cluster.worker_node import WorkerNode  # needs the extra

        server.serve(settings, WorkerNode(settings, group), listener, on_ready=supervisor.send)
    except KeyboardInterrupt:
        pass
    except (ValueError, OSError) as error:
        supervisor.send(RuntimeError(explain(error)))
        sys.exit(1)


class Worker:
    """It runs for as long as its line to this process is open."""

    def __init__(self, settings: Settings, listener: socket.socket, group: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.line, theirs = context.Pipe()
        self.process: BaseProcess = context.Process(target=_work, args=(settings, listener, group, theirs))
        self.process.start()
        theirs.close()

    def ready(self) -> str:
        """Waits for its URL, or raises why it could not start."""
        try:
            word = self.line.recv()
        except EOFError:
            raise RuntimeError("A worker has died while starting") from None
        if isinstance(word, Exception):
            raise word
        return word


def supervise(settings: Settings) -> None:
    """Serves until SIGTERM or Ctrl-C."""
    require_nats()
    configure_logging(settings.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers: list[Worker] = []
    with server.bind(settings) as listener:
        start = partial(Worker, settings, listener, secrets.token_hex(6))
        try:
            # The first goes ahead, to compile the kernels and to make the streams and the first token.
            workers.append(start())
            url = workers[0].ready()
            workers.extend(start() for _ in range(settings.workers - 1))
            for worker in workers[1:]:
                worker.ready()
            logger.info(f"Ready at {url}", extra={"url": url, "workers": settings.workers})
            while True:
                wait([worker.process.sentinel for worker in workers])
                time.sleep(RESTART_SECONDS)
                for k, worker in enumerate(workers):
                    if not worker.process.is_alive():
                        logger.error("A worker has died, and is replaced", extra={"status": worker.process.exitcode})
                        worker.line.close()
                        workers[k] = start()
        except KeyboardInterrupt:
            pass
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            for worker in workers:
                worker.line.close()
    for worker in workers:
        worker.process.join()
