"""Lets a long-running command end in good order."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

#: A command that is still waiting this long after a signal, on a pipe or a server that is away, is broken off.
GRACE_SECONDS = 8


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event; a second one interrupts."""
    stop = threading.Event()
    main = threading.get_ident()
    insist = threading.Timer(GRACE_SECONDS, getattr(signal, "pthread_kill", lambda *_: None), (main, signal.SIGINT))
    insist.daemon = True

    def handle(number: int, frame: FrameType | None) -> None:
        if insist.ident is not None:
            raise KeyboardInterrupt
        insist.start()
        # From another thread, since this one may have been interrupted while it held the event's lock.
        threading.Thread(target=stop.set).start()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        insist.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
