"""Everything that the race remembers, and its way into a snapshot."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np

from thetahat.kernels.auto.candidates import ESSENCE, MAX_DELAY, Kind, kinds_for
from thetahat.kernels.engine import snapshot
from thetahat.kernels.linear.findings import Findings
from thetahat.kernels.linear.slices import Job
from thetahat.kernels.spec import Spec
from thetahat.kernels.state import State

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Delays = list[Annotated[int, msgspec.Meta(ge=0, le=MAX_DELAY)]]
Step = Literal[
    "follow",
    "watch",
    "search",
    "review",
    "rate",
    "rate_champion",
    "find_delay",
    "plan",
    "train",
    "check",
    "descend",
    "offer",
    "rank",
]
_KEY = "race"


class Entry(msgspec.Struct, dict=True, eq=False):
    """A model in the race. One that still learns has a `state`; a champion is only `packed`."""

    kind: str
    seed: Count  # also tells it from other builds
    delay: Delays
    guess: list[float] = []  # the θ that it was built with
    built_at: Count = 0  # the archive's count
    position: Count = 0  # the archive's count up to which it has run
    experience: Count = 0  # distinct samples that it has learned from
    freedom: float = 0.0  # how many parameters the data have pinned down
    error: float = math.inf  # of its free run on the archive, squared
    score: float = math.inf  # that, with what is to be feared on other data
    risk: float = 0.0  # a factor for running away outside the data; 0 until it is tested
    persistence: float = 1.0  # of its errors
    typical: float = math.inf  # block of that free run
    worst: float = math.inf
    mean: list[float] = []  # of a runner's θ over its last rounds
    rounds: Count = 0
    weight: float = 0.0  # in the champions' average; 0 until they are weighed
    searched: bool = False  # it is the linear model, which is fitted in one piece
    favour: float = 1.0  # a factor on its score, for what the free run cannot show

    if TYPE_CHECKING:
        state: State = msgspec.field(default_factory=lambda: State.__new__(State))
        packed: np.ndarray = msgspec.field(default_factory=lambda: np.empty(0))


class Ledger(msgspec.Struct):
    runners: list[Entry]  # at most one of a kind; the first leads
    champions: list[Entry] = []  # the best first
    apprentices: list[Entry] = []  # the one in training, if any
    agenda: list[tuple[Step, Count]] = []
    stop: Count = 0  # this round works on the archive up to here
    reviewed: Count = 0
    learned: Count = 0  # the stream's count of samples learned from, at the last round
    credit: float = 0.0  # microseconds
    saving_for: float = 0.0  # the credit that the next job waits for
    damping: float = 0.0
    builds: Count = 0
    outgrown: bool = False  # a range has doubled, or the plant has changed, since the last review
    surprised: bool = False  # by the last block
    built_on: dict[str, Count] = {}  # how many rows the stream had when each kind was last built
    standing: dict[str, float] = {}  # its last offer's merit, over the best
    laps: dict[str, Count] = {}
    turn: Count = 0
    delay: Delays = []
    delay_found_at: Count = 0
    delay_effect: float = 0.0
    persistence: float = 1.0  # of the best champion's errors
    stops: list[list[float]] = []
    scales: list[float] = []  # of the outputs, in which the champions were last rated
    watched: Count = 0
    suspect_blocks: Count = 0
    usual: tuple[float, float] = (1.0, 1.0)  # the typical and the worst block before the suspect ones
    was_white: bool = False
    worst_seen: float = 0.0
    last_block: float = 0.0
    suspicion: float = 0.0
    in_doubt: bool = False  # the suspects are enough to withhold trust
    reference: bytes = b""  # the linear model before them, if it leads and nothing refutes it
    searched: Count = 0  # how many rows the stream had at the last search for the linear model
    lagging: bool = False  # it was behind a drifting plant in the last round
    job: Job | None = None
    linear: Findings = msgspec.field(default_factory=Findings)
    oversized: list[str] = []  # kinds that an earlier release let in, and whose states have grown too large since

    @property
    def live(self) -> State:
        return self.runners[0].state


def _essence(s: State) -> dict[str, np.ndarray]:
    return {name: view for name, view in s.stored_views().items() if {name, name.partition(".")[0]} & set(ESSENCE)}


def _named(prefix: str, views: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": view for name, view in views.items()}


def store(ledger: Ledger, kinds: Mapping[str, Kind]) -> dict[str, np.ndarray]:
    arrays = {_KEY: np.frombuffer(msgspec.msgpack.encode(ledger), np.uint8)}
    for i, entry in enumerate(ledger.runners + ledger.apprentices):
        arrays |= _named(f"runner{i}", entry.state.stored_views()) if i else entry.state.stored_views()
    for i, entry in enumerate(ledger.runners + ledger.champions):
        arrays |= _named(f"packed{i}", _essence(kinds[entry.kind].unpack(entry.packed)))
    return arrays


def restore(arrays: Mapping[str, bytes], spec: Spec) -> Ledger:
    try:
        ledger = msgspec.msgpack.decode(arrays.get(_KEY, b""), type=Ledger)
    except msgspec.DecodeError as error:
        raise ValueError(f"the saved estimator is damaged: {error}") from None
    names = {entry.kind for entry in ledger.runners + ledger.apprentices + ledger.champions}
    names = {name for name in names if not kinds_for(spec).can_search_for(name)}
    ledger.oversized = sorted((names | set(ledger.oversized)) - kinds_for(spec).keys())
    kinds = kinds_for(spec, frozenset(ledger.oversized))
    if not ledger.runners or not names <= kinds.keys():
        raise ValueError("the saved estimator is damaged: its candidates are not those of this release")
    for entry in ledger.runners + ledger.apprentices + ledger.champions:
        size = kinds[entry.kind].size
        if len(entry.guess) not in (0, size) or (entry.rounds and len(entry.mean) != size):
            raise ValueError("the saved estimator is damaged: a candidate has the wrong number of parameters")
    for i, entry in enumerate(ledger.runners + ledger.apprentices):
        entry.state = kinds[entry.kind].blank(leads=not i)
        snapshot.fill(_named(f"runner{i}", entry.state.stored_views()) if i else entry.state.stored_views(), arrays)
    for i, entry in enumerate(ledger.runners + ledger.champions):
        s = kinds[entry.kind].blank_frozen()
        snapshot.fill(_named(f"packed{i}", _essence(s)), arrays)
        entry.packed = kinds[entry.kind].pack(s)
    return ledger
