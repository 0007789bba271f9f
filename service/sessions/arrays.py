"""Sessions that a gateway feeds one sample at a time, handled as arrays.

Visiting a session's objects costs several times what its sample costs to learn. So such a session is *parked*: its
counters and latest samples are kept here, in its slot. Whatever else touches it takes them back first, unawares.
"""

import time
from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thetahat import kernels
from thetahat.kernels.rows import TIME
from thetahat.service.protocol.rows import Layout, Rows
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import EPOCH, Singles

Slots = NDArray[np.int64]
_WAITING_BYTES = 2560
SLOW_CALL_SECONDS = 0.025
_NOBODY = 0  # the slot of sessions that are not in these arrays; it is never parked


def _unparking(name: str) -> property:
    def get(session: Session) -> Any:
        unpark(session)
        return getattr(session, name)

    return property(get)


class _Parked(Session):
    """The class of a session while it is parked. The other sessions then pay nothing for the check."""

    __slots__ = ()
    acked, applied, last_row, last_seen, learned, next_seq, step, told, trace = map(
        _unparking, ("acked", "applied", "last_row", "last_seen", "learned", "next_seq", "step", "told", "trace")
    )

    @property
    def stale_snapshots(self) -> int:  # type: ignore[override]
        """It was parked to take a sample. A sweep asks this of all sessions at a stretch, so they stay parked."""
        return 2

    def __setattr__(self, name: str, value: Any) -> None:
        unpark(self)
        setattr(self, name, value)


def unpark(session: Session) -> None:
    if type(session) is _Parked and session.parked_in is not None:
        object.__setattr__(session, "__class__", Session)
        session.parked_in.give_back(session)


class SessionArrays:
    def __init__(self, layout: Layout, send_acks: Callable[[dict[str, int]], None]) -> None:
        self.layout, self._send_acks = layout, send_acks
        self._bank = kernels.Bank(layout.n_inputs, layout.n_outputs)
        self._slots: dict[str, int] = {}
        self._sessions: dict[int, Session] = {}
        self._free: list[int] = []
        self._leaving: set[int] = set()  # until their last samples are durable
        columns = layout.width + layout.n_outputs
        self._depth = max(8, _WAITING_BYTES // (8 * columns))
        self._waiting = np.zeros((1, self._depth, columns))  # each sample's row and predictions, for the trace
        self._next_seq, self._step, self._acked, self._told, self._count, self._room = np.zeros((6, 1), np.int64)
        self._first_seen, self._last_seen = np.zeros((2, 1))
        self._parked, self._epochs, self._names = np.zeros(1, bool), np.zeros(1, EPOCH), np.zeros(1, object)

    def __len__(self) -> int:
        return len(self._slots)

    def held(self, name: str) -> list[float]:
        """The inputs of a session's last sample; none if it is not of these arrays."""
        slot = self._slots.get(name, _NOBODY)
        if self._parked[slot]:
            return self._waiting[slot, self._count.item(slot) - 1, : self.layout.n_inputs].tolist()
        return [] if slot == _NOBODY else self._sessions[slot].held_values()

    def add(self, session: Session) -> None:
        slot = self._free.pop() if self._free else len(self._sessions) + 1
        if slot == len(self._parked):
            for name, column in list(vars(self).items()):
                if isinstance(column, np.ndarray):
                    setattr(self, name, np.concatenate((column, np.zeros_like(column))))
        self._slots[session.id], self._sessions[slot] = slot, session
        self._epochs[slot], self._names[slot], self._next_seq[slot] = session.epoch, session.id, 0

    def remove(self, session: Session) -> None:
        unpark(session)
        slot = self._slots.pop(session.id)
        self._leaving.add(slot)
        self._free_if_left(slot)

    def _free_if_left(self, slot: int) -> None:
        if slot in self._leaving and self._sessions[slot].acked >= self._next_seq[slot]:
            self._leaving.remove(slot)
            self._bank.remove(slot)
            self._free.append(slot)
            del self._sessions[slot]

    def choose(self, names: list[str], seqs: Rows, fit: NDArray[np.bool_]) -> tuple[Slots, Slots]:
        """Which of these sessions `learn` takes, and their slots. A seq is NaN where none was given."""
        slots = np.fromiter(map(self._slots.get, names, repeat(_NOBODY)), np.int64, len(names)) * fit
        for k in np.flatnonzero(~self._parked[slots] & (slots != _NOBODY)).tolist():
            session = self._sessions[slot := slots.item(k)]
            quick = session.is_quick and session.learned + 1 < session.estimator.next_work
            if quick and not abs(seqs.item(k) - session.next_seq) > 0:
                self._park(slot, session)
        chosen = np.flatnonzero(self._parked[slots] & ~(np.abs(seqs - self._next_seq[slots]) > 0))
        return chosen, slots[chosen]

    def _park(self, slot: int, session: Session) -> None:
        self._next_seq[slot], self._step[slot] = session.next_seq, session.step
        self._acked[slot], self._told[slot] = session.acked, session.told
        # Sessions that are fed in step must not all run out of room in the same tick.
        room = min(self._depth - slot % (self._depth // 2), session.estimator.next_work - session.learned - 1)
        self._parked[slot], self._count[slot], self._room[slot] = True, 0, room
        self._bank.put(slot, session.estimator)
        session.parked_in, session.__class__ = self, _Parked

    def give_back(self, session: Session) -> None:
        slot = self._slots[session.id]
        self._parked[slot], session.parked_in = False, None
        session.acked, session.told = self._acked.item(slot), self._told.item(slot)
        if count := self._count.item(slot):
            samples, last_seen = self._waiting[slot, :count], self._last_seen.item(slot)
            session.accept(samples[-1, : self.layout.width].tobytes(), count, None, last_seen)
            session.applied, session.learned = session.step, session.next_seq
            session.learned_t = samples[-1, : self.layout.width][TIME]
            session.trace.add_packed(samples.tobytes(), self._first_seen.item(slot), last_seen)

    def entry(self, slots: Slots, rows: Rows, cursors: list[bytes | None]) -> Singles:
        return Singles(
            self._epochs[slots].tobytes(), self._step[slots].astype("<i8").tobytes(), rows.tobytes(), cursors
        )

    def learn(self, slots: Slots, rows: Rows, cursors: list[bytes | None], now: float) -> "Learned":
        """Row k is for `slots[k]`, as `choose` has just given them."""
        started = time.thread_time()
        yhat, unfinished = self._bank.update(slots, rows)
        too_slow = time.thread_time() - started > SLOW_CALL_SECONDS
        count, reached = self._count[slots], self._next_seq[slots] + 1
        self._waiting[slots, count] = np.concatenate((rows, yhat), axis=1)
        self._first_seen[slots[count == 0]] = self._last_seen[slots] = now
        self._count[slots], self._next_seq[slots] = count + 1, reached
        self._step[slots] += 1
        self._told[slots] = acked = self._acked[slots]
        for slot, cursor, next_seq in zip(slots.tolist(), cursors, reached.tolist(), strict=False) if cursors else ():
            if cursor is not None:
                object.__setattr__(self._sessions[slot], "cursor", cursor)
                object.__setattr__(self._sessions[slot], "cursor_seq", next_seq)
        for slot in slots[too_slow | (count + 1 == self._room[slots])].tolist():
            unpark(session := self._sessions[slot])
            if too_slow and session.cost.may_jump:  # each is measured anew, alone
                session.cost.measured = 0
        return Learned(yhat, reached, acked, [(self._sessions[slot], work) for slot, work in unfinished.items()])

    def note_durable(self, slots: Slots, reached: Slots) -> None:
        away = ~self._parked[slots]
        self._acked[slots] = np.maximum(self._acked[slots], reached)
        for slot, next_seq in zip(slots[away].tolist(), reached[away].tolist(), strict=True):
            self._sessions[slot].acked = max(self._sessions[slot].acked, next_seq)

    def acknowledge(self, slots: Slots) -> list[Session]:
        """Tells the feed what it has not heard yet. Returns the sessions that are not parked, and so were left out."""
        parked = self._parked[slots]
        due = slots[parked & (self._told[slots] < self._acked[slots])]
        self._told[due] = acked = self._acked[due]
        self._send_acks(dict(zip(self._names[due].tolist(), acked.tolist(), strict=True)))
        away = [slot for slot in slots[~parked].tolist() if slot in self._sessions]
        others = [self._sessions[slot] for slot in away]
        for slot in away:
            self._free_if_left(slot)
        return others


class Learned(NamedTuple):
    yhat: Rows
    reached: Slots  # next_seq afterwards
    acked: Slots
    unfinished: list[tuple[Session, Callable[[], None]]]  # work that must be done before any other use
