"""What is written of a session, at its creation and at each snapshot. Threads may do this work."""

import secrets
import time
from typing import NamedTuple

from msgspec.structs import replace

from thetahat import kernels
from thetahat.service.sessions.history import ParameterHistory
from thetahat.service.sessions.packing import pack
from thetahat.service.sessions.replay import Replay
from thetahat.service.sessions.serialization import deserialize, serialize, serialize_around
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import (
    EPOCH_LENGTH,
    HISTORY,
    LISTING,
    PARAMETERS,
    SNAPSHOTS,
    TRACE,
    Download,
    Listing,
    Snapshot,
)
from thetahat.service.stores.base import Document


class NewSession(NamedTuple):
    listing: Listing
    documents: list[Document]
    state: bytes
    session: Session | None = None  # unless it comes into memory with its first use


def documents_of(
    session: Session, listing: Listing, *, history: bool, settled: bool, state: bytes | None = None
) -> list[Document]:
    """The next snapshot and what goes with it. `settled` adds what is needed while the session is out of memory."""
    session.mark()
    state = state or pack(session.estimator)
    session.checkpoint_if_due(state)
    snapshot = session.snapshot()
    session.trace.fold(session.last_seen or 0.0)
    snapshot.unstored = session.recorder.for_snapshot()
    bodies = {name: body for name, body in session.unsaved.items() if body is not None}
    bodies[SNAPSHOTS[snapshot.generation % 2]] = serialize_around(snapshot, state)
    if history or settled:
        bodies[HISTORY] = serialize(session.history)
    if settled:
        session.describe(listing)
        if session.trace.gap is None:  # or else the older one still shows where that starts
            bodies[TRACE] = serialize(session.trace.points.tobytes())
        bodies[PARAMETERS] = bytes(session.report("estimate"))
        bodies[LISTING] = serialize(replace(listing, rate=0.0, connected=False))
    removed = [Document(session.id, name, None) for name, body in session.unsaved.items() if body is None]
    return [*(Document(session.id, name, body) for name, body in bodies.items()), *removed]


def new_session(
    session_id: str,
    estimator: "kernels.Estimator",
    *,
    download: Download | None = None,
    source: Replay | None = None,
) -> NewSession:
    epoch, state = _new_epoch(), pack(estimator)
    if download is None:
        start, history = Snapshot(epoch=epoch, created=time.time()), ParameterHistory()
    else:
        start = replace(download.snapshot, epoch=epoch, generation=0, step=0, writer="", checkpoints=None, unstored=b"")
        history = download.history
    session = Session(session_id, estimator, replace(start, source=source), history)
    session.checkpoint("created", state)
    listing = new_listing(session)
    twin = Document(session_id, SNAPSHOTS[0], serialize_around(replace(session.snapshot(), generation=0), state))
    # The listing comes last, and only with it does the session exist.
    documents = [twin, *documents_of(session, listing, history=True, settled=True, state=state)]
    session.generation, session.stale_snapshots, session.unsaved = 1, 0, {}
    return NewSession(listing, documents, state, session)


def copies_of(new: NewSession, session_ids: list[str]) -> list[NewSession]:
    """The same under other ids. No estimator is built for them."""
    bodies = {name: body for _, name, body in new.documents}
    snapshots = {name: replace(deserialize(bodies[name], Snapshot), estimator=memoryview(b"")) for name in SNAPSHOTS}
    copies = []
    for session_id in session_ids:
        listing = replace(new.listing, id=session_id, epoch=_new_epoch())
        bodies[LISTING] = serialize(listing)
        for name, snapshot in snapshots.items():
            bodies[name] = serialize_around(replace(snapshot, epoch=listing.epoch), new.state)
        documents = [Document(session_id, name, body) for name, body in bodies.items()]
        copies.append(NewSession(listing, documents, new.state))
    return copies


def _new_epoch() -> str:
    return secrets.token_hex(EPOCH_LENGTH // 2)


def new_listing(session: Session) -> Listing:
    spec = session.estimator.spec
    listing = Listing(
        id=session.id, epoch=session.epoch, model=spec.model.kind, tags=dict(spec.tags), created=session.created
    )
    session.describe(listing)
    return listing
