"""Makes sessions: from a spec, from a download, or many from one spec."""

from collections.abc import Callable
from functools import partial
from typing import Any

from thetahat import kernels
from thetahat.kernels.spec import Spec
from thetahat.service.background import Pacer
from thetahat.service.errors import ServiceError
from thetahat.service.sessions.amending import AMENDABLE
from thetahat.service.sessions.serialization import deserialize
from thetahat.service.sessions.session import LARGE_BYTES, Session, is_large
from thetahat.service.sessions.specs import read_spec
from thetahat.service.sessions.stored import Download
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.documents import NewSession, copies_of, new_session
from thetahat.service.shards.refusals import refusing
from thetahat.service.shards.replays import plan_replay

LONG_SPEC_BYTES = 1 << 15
BATCH_BYTES, BATCH_SESSIONS = 1 << 20, 32


def _check_same(session: Session, wanted: Spec, source: str | None) -> None:
    """A feed still has the tags and alerts that it started with, and must not be turned away after a PATCH."""
    present, edited = session.estimator.spec, AMENDABLE if session.amended else ()
    if keys := [key for key, value in wanted if value != getattr(present, key) and key not in edited]:
        raise ServiceError(
            "conflict",
            f"Session {session.id!r} exists with another spec, which differs in {', '.join(keys)}. "
            "Keep to its spec, use another id, or delete it",
        )
    if source is not None and (session.source is None or session.source.source != source):
        raise ServiceError("conflict", f"Session {session.id!r} exists, and is no replay of {source!r}. Use another id")


class Creation:
    def __init__(self, shard: ShardContext) -> None:
        self._shard, self._catalog, self._threads = shard, shard.catalog, shard.threads

    async def from_spec(
        self, session: str, spec: bytes, toml: bool, start: bytes | None, replay: dict[str, Any] | None
    ) -> bool:
        """Returns False if the session exists with this spec."""
        long, created = len(spec) > LONG_SPEC_BYTES, False
        with refusing("bad_spec"):
            wanted = await self._threads.run(read_spec, spec, toml, large=long)
            if session not in self._catalog.listings:
                estimator = await self._threads.run(kernels.Estimator, wanted, large=long)
                source = None if replay is None else plan_replay(wanted, estimator.needs_time, **replay)

                def prepare() -> NewSession:
                    if start is not None:
                        estimator.adopt(kernels.Estimator.from_bytes(deserialize(start, Download).snapshot.estimator))
                    return new_session(session, estimator, source=source)

                created = await self._add(estimator, prepare, len(start or b""))
        if created:
            self._shard.replays.start([self._catalog.listing(session)])
        else:
            _check_same(await self._catalog.get(session), wanted, replay["source"] if replay else None)
        return created

    async def from_download(self, session: str, download: bytes) -> None:
        run = partial(self._threads.run, large=len(download) > LARGE_BYTES)
        with refusing(lead="This is not a whole downloaded session: "):
            content: Any = await run(deserialize, download, Download)
            estimator: Any = await run(kernels.Estimator.from_bytes, content.snapshot.estimator)
        taken = session in self._catalog.listings
        if taken or not await self._add(estimator, partial(new_session, session, estimator, download=content)):
            raise ServiceError("conflict", f"Session {session!r} exists. Delete it, or use another id")

    async def _add(self, estimator: "kernels.Estimator", prepare: Callable[[], NewSession], given: int = 0) -> bool:
        self._shard.journal.check()
        self._catalog.check_room(1, estimator.nbytes)
        new = await self._threads.run(prepare, large=is_large(estimator) or given > LARGE_BYTES)
        return bool(await self._catalog.add([new]))

    async def many(self, sessions: list[str], spec: bytes) -> list[Any]:
        """Returns how many are new, and the errors of those that are refused. The others exist with this spec."""
        long = len(spec) > LONG_SPEC_BYTES
        with refusing("bad_spec"):
            wanted = await self._threads.run(read_spec, spec, False, large=long)
            model = await self._threads.run(kernels.Estimator, wanted, large=long)
        self._shard.journal.check()
        absent, created = [name for name in sessions if name not in self._catalog.listings], set[str]()
        run = partial(self._threads.run, large=is_large(model))
        reason = ServiceError("conflict", "It was deleted meanwhile")
        try:
            self._catalog.check_room(0, model.nbytes)
            template: Any = await run(new_session, "", model)
            step = min(BATCH_SESSIONS, 1 + BATCH_BYTES // sum(len(body) for *_, body in template.documents))
            for start in range(0, len(absent), step):
                copies: Any = await run(copies_of, template, absent[start : start + step])
                created.update(new.listing.id for new in await self._catalog.add(copies))
        except ServiceError as error:
            reason = error
        refused, pacer = [], Pacer(share=0.5)
        for name in (name for name in sessions if name not in created):
            try:
                if name not in self._catalog.listings:
                    raise reason.with_traceback(None)
                _check_same(await self._catalog.get(name), wanted, None)
            except ServiceError as error:
                refused.append({"session": name, "code": error.code, "message": str(error)})
            await pacer.breathe()
        return [len(created), refused]
