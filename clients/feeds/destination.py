"""The server's side of a feed: finding or creating a session, and waiting for a server that is away."""

import shlex
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from thetahat.clients import Client, ServiceError
from thetahat.clients.feeds.deduplication import Cursor
from thetahat.clients.feeds.pipe_buffer import QUIET_SECONDS
from thetahat.clients.reading.request import Request, Setup
from thetahat.clients.reading.source import Floats
from thetahat.clients.reading.threads import Worker
from thetahat.kernels.rows import EXTRAS, LEARN, TIME
from thetahat.kernels.spec import Spec

#: Small enough for one message, which the server takes whole or not at all, together with its cursor.
BLOCK_BYTES = 1 << 19
RETRY_SECONDS = 0.5

Link = TypeVar("Link")
Result = TypeVar("Result")


class Stopped(Exception):
    pass


@dataclass
class Destination:
    client: Client
    request: Request
    #: Tells the user something while the feed runs.
    notice: Callable[[str], None] = lambda text: None
    #: Is given the number of samples sent so far, and the share of the source that this is, if known.
    progress: Callable[[int, float | None], None] = lambda samples, share: None
    stop: threading.Event = field(default_factory=threading.Event)
    spool_limit: int = 1 << 30

    def setup(self, session: str, live: bool = False) -> Setup:
        """A live source must not wait for the server, and then goes by the options alone."""
        setup, cursor = self._resolve(session, live)
        for name, formula in cursor.formulas.items():
            # The signal of that name may well be the one that the formula converted.
            if name not in setup.given and name in setup.spec.inputs + setup.spec.outputs:
                option = "--input" if name in setup.spec.inputs else "--output"
                raise ValueError(
                    f"{name!r} was last fed as {formula}. Give that again, or its name if this source needs no "
                    f"formula: {option} {shlex.quote(f'{name}={formula}')} or {option} {shlex.quote(name)}."
                )
        return setup

    def _resolve(self, session: str, live: bool) -> tuple[Setup, Cursor]:
        try:
            found = self.client.session(session)
        except ServiceError as error:
            if error.code != "not_found" and not (
                live and error.passing and (self.request.outputs or self.request.spec)
            ):
                raise
            return self.request.resolve(), Cursor.read(None)
        return self.request.resolve(Spec.model_validate(found["spec"])), Cursor.read(found["cursor"])

    def unless_stopped(self, wait: Callable[[], Result]) -> Result:
        """For what may wait on a pipe or an empty file for ever."""
        results: list[Result] = []
        worker = Worker(lambda _: results.append(wait()))
        while worker.is_alive():
            if self.stop.is_set():
                raise Stopped
            worker.join(QUIET_SECONDS)
        worker.check()
        return results[0]

    def open(
        self, session: str, live: bool, connect: Callable[[], Link], check: Callable[[Setup], object] = lambda _: None
    ) -> tuple[Setup, Link]:
        """Creates the session if it is new, and connects. A live feed waits for the server as long as it takes."""
        warned = False
        while True:
            try:
                setup, _ = self._resolve(session, live=False)
                check(setup)
                self.client.create(session, setup.spec)
                return setup, connect()
            except ServiceError as error:
                if not (live and error.passing):
                    raise
                if not warned:
                    self.notice(f"{error}. Readings are kept until it answers.")
                    warned = True
            if self.stop.wait(RETRY_SECONDS):
                raise Stopped


def is_being_fed(client: Client, session: str) -> bool:
    listed = client.sessions(prefix=session, limit=1)["sessions"]
    return any(listing["id"] == session and listing["connected"] for listing in listed)


def blocks(rows: Floats) -> Iterator[Floats]:
    size = max(BLOCK_BYTES // (8 * rows.shape[1]), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def parts(rows: Floats, inputs: int) -> tuple[Floats, Floats, Floats, Floats]:
    """u, y, t and learn, as a stream takes them."""
    return rows[:, :inputs], rows[:, inputs:-EXTRAS], rows[:, TIME], rows[:, LEARN]
