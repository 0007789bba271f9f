"""What is written to a store. A session's state is a snapshot, and the log entries after it."""

from typing import Any, Literal

from msgspec import Struct

from thetahat.service.sessions.checkpoints import Checkpoints
from thetahat.service.sessions.history import History

# Snapshots go to these two documents in turn, and the log is kept back to the older one.
SNAPSHOTS = ("snapshot-0", "snapshot-1")
LISTING, PARAMETERS, HISTORY, TRACE, SET_ASIDE = "listing", "parameters", "history", "trace", "set-aside"


class Command(Struct, omit_defaults=True):
    verb: Literal["reset", "rollback", "pause", "resume", "writer"]
    parameters: list[str] | None = None
    estimator: bytes = b""
    writer: str = ""


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    """`step` counts the session's rows and commands before this entry, so that a replay can skip what it has."""

    epoch: str
    step: int
    count: int
    rows: bytes
    cursor: bytes | None = None
    command: Command | None = None
    bare: bool = False  # the rows lack t and learn


class Record(Struct, array_like=True):
    """All that a shard accepted between two commits."""

    time: float
    entries: list[Entry]


class Snapshot(Struct, kw_only=True):
    estimator: bytes
    epoch: str
    created: float
    generation: int = 0
    step: int = 0
    last_seen: float | None = None
    last_row: bytes = b""
    cursor: bytes | None = None
    cursor_seq: int = 0
    paused: bool = False
    writer: str = ""
    events: list[tuple[int, bytes]] = []  # index and JSON
    event_count: int = 0
    checkpoints: Checkpoints | None = None


class Download(Struct):
    snapshot: Snapshot
    history: History


class Listing(Struct, kw_only=True):
    """A session in brief. Times are seconds since 1970, and `rate` is in samples a second."""

    id: str
    epoch: str
    model: str = ""
    tags: dict[str, str] = {}
    samples: int = 0
    created: float = 0.0
    last_seen: float | None = None
    rate: float = 0.0
    connected: bool = False
    paused: bool = False
    summary: dict[str, Any] = {}
    alerts: dict[str, bool] = {}
    failure: str | None = None
