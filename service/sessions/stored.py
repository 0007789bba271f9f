"""What is written to a store. A session's state is a snapshot, and the log entries after it."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from thetahat.service.sessions.checkpoints import Checkpoints
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.replay import Replay, ReplayProgress

# Snapshots go to these two documents in turn, and the log is kept back to the older one.
SNAPSHOTS = ("snapshot-0", "snapshot-1")
# A document of no session: the newest formats that its shard may hold.
FORMAT = "format"
LISTING, PARAMETERS, HISTORY, TRACE, SET_ASIDE = "listing", "parameters", "history", "trace", "set-aside"
EPOCH_LENGTH = 16
EPOCH = f"S{EPOCH_LENGTH}"
_SUMMARY = {"anyOf": [{"$ref": "#/components/schemas/Summary"}, {"maxProperties": 0}]}


class Command(Struct, omit_defaults=True):
    verb: Literal["reset", "rollback", "pause", "resume", "writer", "amend", "silence", "replay"]
    parameters: list[str] | None = None
    estimator: bytes = b""
    writer: str = ""
    time: float = 0.0
    checkpoint: int | None = None
    patch: dict[str, Any] = {}
    seconds: float = 0.0
    source: Replay | None = None


class Entry(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """`step` counts the session's rows and commands before this entry, so that a replay can skip what it has."""

    epoch: str
    step: int
    count: int
    rows: bytes
    cursor: bytes | None = None
    command: Command | None = None
    bare: bool = False  # the rows lack t and learn


class Singles(Struct, tag=1, array_like=True, gc=False):
    """Entries of one row each, by column. `cursors` is empty if none has one."""

    epochs: bytes
    steps: bytes
    rows: bytes
    cursors: list[bytes | None]

    def entries(self) -> Iterator[Entry]:
        epochs, steps = (
            np.frombuffer(self.epochs, EPOCH).astype(str).tolist(),
            np.frombuffer(self.steps, "<i8").tolist(),
        )
        rows = np.frombuffer(self.rows, f"V{len(self.rows) // len(steps)}").tolist()
        return (
            Entry(epoch, step, 1, row, cursor)
            for epoch, step, row, cursor in zip_longest(epochs, steps, rows, self.cursors)
        )


class Record(Struct, array_like=True):
    """All that a shard accepted between two commits."""

    time: float
    items: Sequence[Entry | Singles]

    @property
    def entries(self) -> Iterator[Entry]:
        for item in self.items:
            yield from item.entries() if isinstance(item, Singles) else (item,)


class Snapshot(Struct, kw_only=True):
    estimator: memoryview = memoryview(b"")  # it stays the first field, for `serialize_around`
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
    own_events: int = 0
    checkpoints: Checkpoints | None = None
    amended: bool = False
    source: Replay | None = None
    unstored: bytes = b""  # the newest samples, as a table


class Download(Struct):
    snapshot: Snapshot
    history: ParameterHistory


class Listing(Struct, kw_only=True):
    """A session in brief. Times are seconds since 1970, and `rate` is in samples a second."""

    id: str
    epoch: Annotated[str, Meta(description="Changes when the id is deleted and created again")]
    model: str = ""
    tags: dict[str, str] = {}
    samples: int = 0
    created: float = 0.0
    last_seen: float | None = None
    rate: float = 0.0
    connected: bool = False
    from_file: bool = False
    paused: bool = False
    summary: Annotated[dict[str, Any], Meta(extra_json_schema=_SUMMARY)] = {}
    alerts: Annotated[dict[str, bool], Meta(description="Whether each is raised")] = {}
    alert_states: Annotated[dict[str, dict[str, str]], Meta(description="Each one's `state` and `reason`")] = {}
    silent_after: Annotated[dict[str, float], Meta(description="The seconds of each alert on a silent feed")] = {}
    replay: ReplayProgress | None = None
    failure: Annotated[str | None, Meta(description="Why the session is out of service")] = None
