"""Rebuilds a session from what a store holds of it."""

import logging
from collections import defaultdict
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from thetahat.kernels.rows import EXTRAS
from thetahat.service.protocol.frames import Columns, widen
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.packing import unpack
from thetahat.service.sessions.serialization import Damaged, deserialize
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import HISTORY, SET_ASIDE, SNAPSHOTS, TRACE, Entry, Record, Snapshot

logger = logging.getLogger(__name__)
T = TypeVar("T")
DOCUMENTS = (*SNAPSHOTS, HISTORY, TRACE, SET_ASIDE)
Tail = list[tuple[float, Entry]]
JOIN_SECONDS, JOIN_ROWS = 10.0, 200


def tails_by_epoch(records: list[tuple[int, bytes]]) -> dict[str, Tail]:
    """Empties `records`. Runs of small entries become single ones, which take a tenth of the memory and the time."""
    tails: dict[str, Tail] = defaultdict(list)
    records.reverse()
    while records:
        position, data = records.pop()
        try:
            record = deserialize(data, Record)
        except Damaged as error:
            logger.error("A record of the log is lost", extra={"position": position, "error": str(error)})
            continue
        for entry in record.entries:
            tail = tails[entry.epoch]
            if tail and record.time - tail[-1][0] < JOIN_SECONDS and _adjoins(last := tail[-1][1], entry):
                last.rows += entry.rows
                last.count += entry.count
                last.cursor = entry.cursor
            else:
                tail.append((record.time, entry))
    return dict(tails)


def _adjoins(last: Entry, entry: Entry) -> bool:
    return (
        0 < last.count < JOIN_ROWS
        and entry.count > 0
        and entry.step == last.step + last.count
        and entry.bare == last.bare
        and (last.cursor is None or entry.cursor is not None)
    )


def rebuild(session_id: str, documents: list[bytes | None], tail: Tail) -> Session:
    """`documents` are those named in DOCUMENTS."""
    *stored_snapshots, history, trace, set_aside = documents
    snapshots = []
    for data in stored_snapshots:
        try:
            snapshots.append(deserialize(data or b"", Snapshot))
        except Damaged as error:
            logger.warning("A snapshot is damaged", extra={"session": session_id, "error": str(error)})
    if not snapshots:
        raise Damaged("both of its snapshots are damaged")
    newest = max(snapshots, key=lambda snapshot: snapshot.generation)
    session = Session(
        session_id,
        unpack(newest.estimator),
        newest,
        _unless_damaged(session_id, HISTORY, history, ParameterHistory) or ParameterHistory(),
        _unless_damaged(session_id, TRACE, trace, bytes) or b"",
    )
    if set_aside is not None:
        earlier = _unless_damaged(session_id, SET_ASIDE, set_aside, Tail) or []
        tail = [item for item in earlier if item[1].epoch == session.epoch] + tail
        session.unsaved[SET_ASIDE] = None
    if tail or len(snapshots) < 2 or snapshots[0].step != snapshots[1].step:
        session.stale_snapshots = 2
    for time, entry in tail:
        if entry.step > session.step:
            logger.error("The log has a gap", extra={"session": session_id, "lost": entry.step - session.step})
        session.replay(_widened(entry, session), time)
    return session


def _unless_damaged(session_id: str, name: str, data: bytes | None, kind: type[T]) -> T | None:
    try:
        return None if data is None else deserialize(data, kind)
    except Damaged as error:
        logger.warning("A document is lost", extra={"session": session_id, "document": name, "error": str(error)})
        return None


def _widened(entry: Entry, session: Session) -> Entry:
    if not entry.bare:
        return entry
    rows = widen(np.frombuffer(entry.rows, "<f8"), Columns(), session.layout.width - EXTRAS)
    return replace(entry, rows=rows.tobytes(), bare=False)
