"""What can be asked of a shard. Bodies come and go as JSON bytes, unless a method says otherwise."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from thetahat import kernels
from thetahat.service.background import by_turns
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import requests
from thetahat.service.protocol.long_texts import read_in_slices, write_in_slices
from thetahat.service.protocol.messages import Predictions, decode, encode, encode_cursor
from thetahat.service.sessions.amending import AMENDABLE, amended
from thetahat.service.sessions.checkpoints import document_name
from thetahat.service.sessions.history import HistoryColumns, as_csv
from thetahat.service.sessions.serialization import serialize_around
from thetahat.service.sessions.session import Session
from thetahat.service.sessions.stored import SNAPSHOTS, Command, Download
from thetahat.service.shards import forecasts, responses
from thetahat.service.shards.context import ShardContext
from thetahat.service.shards.creation import Creation
from thetahat.service.shards.feed import taken_over
from thetahat.service.shards.lists import Lists
from thetahat.service.shards.past import Past
from thetahat.service.shards.refusals import refusing
from thetahat.service.shards.scheduler import at_rest, is_behind, is_cut_short
from thetahat.service.shards.stream import fresh_rows

T = TypeVar("T")

#: Those that are broken off when their caller leaves.
READING = {"describe", "download", "listings", "parameter", "report", "events", "trace", "history", "kept", "page"}
READING |= {"forecast", "export", "saved", "linearize"}
#: Those that do no harm if they were broken off at an unknown point, and are made again.
REPEATABLE = READING | {"create", "create_many", "checkpoints"}


class Operations:
    def __init__(self, shard: ShardContext) -> None:
        self._shard, self._catalog, self._scheduler, self._journal = (
            shard,
            shard.catalog,
            shard.scheduler,
            shard.journal,
        )
        past, self._creation = Past(shard), Creation(shard)
        lists, self.create_many = Lists(shard), self._creation.many
        self.listings, self.parameter = lists.listings, lists.parameter
        self.kept, self.page, self.trace = past.kept, past.page, past.trace

    async def _read(self, session_id: str, read: Callable[[Session], T]) -> T:
        session = await self._catalog.get(session_id)
        return await self._scheduler.read(session, partial(read, session))

    async def _compute(self, session_id: str, work: Callable[[Session], T]) -> T:
        session = await self._catalog.get(session_id)
        with refusing():
            return await self._scheduler.in_turn(session, partial(work, session), slow=True)

    async def create(
        self,
        session: str,
        spec: bytes,
        toml: bool = False,
        start: bytes | None = None,
        replay: dict[str, Any] | None = None,
    ) -> list[Any]:
        """Returns whether it is new, and its description.

        `start` is a download whose learning it takes over, and `replay` the further arguments of `plan_replay`.
        """
        return [await self._creation.from_spec(session, spec, toml, start, replay), await self.describe(session)]

    async def amend(self, session: str, body: bytes) -> bytes:
        request = decode(body, requests.Amendment, "bad_request")
        if request.follow is True:
            raise ServiceError("bad_request", "A session follows a feed only from its creation, with ?replay_from=")
        if patch := {key: value for key in AMENDABLE if (value := getattr(request, key)) is not msgspec.UNSET}:
            spec = (await self._catalog.get(session)).estimator.spec
            with refusing("bad_spec"):  # here, so that what is refused is never logged
                await self._shard.threads.run(lambda: kernels.Estimator(spec.model_dump() | amended(spec, patch)))
            await self._command(session, Command("amend", patch=patch))
        loaded = await self._catalog.get(session)
        if request.follow is False and loaded.source is not None and loaded.source.follow:
            await self._command(session, Command("replay", source=loaded.source.ending_at(loaded.next_seq)))
        return await self.describe(session)

    async def describe(self, session: str) -> bytes:
        def read(loaded: Session) -> bytes:
            listing = self._catalog.listing(session)
            loaded.describe(listing)
            spec = Raw(loaded.estimator.spec.model_dump_json())
            return encode(responses.SessionDetail(**msgspec.structs.asdict(listing) | loaded.position(), spec=spec))

        loaded = await self._catalog.get(session)
        return await at_rest(loaded, partial(read, loaded))

    async def delete(self, session: str) -> None:
        @contextlib.asynccontextmanager
        async def with_the_rest(epoch: str) -> AsyncIterator[None]:
            async with self._shard.keeper.deleting(epoch), self._shard.webhooks.saving:
                yield
                self._shard.webhooks.forget(session)

        await self._catalog.delete(session, with_the_rest)

    async def download(self, session: str) -> bytes:
        """Returns a serialized `Download`."""
        loaded = await self._catalog.get(session)
        # Later samples may be accepted while those before are learned, so the bookmark is taken now.
        accepted = {name: getattr(loaded, name) for name in ("last_row", "cursor", "cursor_seq", "paused")}

        def take() -> bytes:
            loaded.mark()
            snapshot = msgspec.structs.replace(loaded.snapshot(), **accepted)
            return serialize_around(Download(snapshot, loaded.history), loaded.estimator.to_bytes())

        return await self._scheduler.in_turn(loaded, take, slow=loaded.reads_slowly)

    async def upload(self, session: str, download: bytes) -> bytes:
        await self._creation.from_download(session, download)
        return await self.describe(session)

    async def samples(self, session: str, body: bytes) -> bytes:
        message = await by_turns(read_in_slices(body))
        loaded = await self._catalog.get(session)
        while is_behind(loaded) or self._journal.lacks_room:
            await self._scheduler.caught_up(loaded)
            await self._journal.room()
            loaded = await self._catalog.get(session)
        self._journal.check()
        loaded.check_takes_feeds()
        rows, cursor = fresh_rows(loaded, message), encode_cursor(message.cursor)
        seq, blocks = loaded.next_seq, list[Any]()
        if len(rows):
            # A named feed counts on being the only writer: it would take these samples for its own.
            if loaded.writer and loaded.feed is not None:
                loaded.feed.lose(loaded, taken_over(loaded))
            self._scheduler.name_writer(loaded, "")
            yhat = self._scheduler.submit(
                loaded, rows, cursor, time.time(), lambda _, __, late: blocks.append(late), True
            )
            block = loaded.incoming
            await self._scheduler.done_with_block(loaded)
            if is_cut_short(block):
                raise ServiceError(
                    "unavailable" if loaded.feed is None else "taken_over",
                    f"Only the first samples were taken, since session {session!r} was taken over or is being moved. "
                    "With `seq`, the request is safe to repeat",
                    applied=True,
                )
            blocks += [] if yhat is None else [yhat.tolist()]
        await self._durable()
        return encode(Predictions(seq, blocks[0] if blocks else [], loaded.acked))

    async def _durable(self) -> None:
        try:
            await self._journal.flushed()
        except ServiceError as error:
            raise ServiceError(
                "unavailable", f"{error}. The request took effect, but is lost if the server stops first", applied=True
            ) from None

    async def report(self, session: str, name: str) -> bytes:
        return bytes(await self._read(session, lambda loaded: loaded.report(name)))

    async def events(self, session: str, since: int) -> bytes:
        return await self._read(session, lambda s: encode(responses.Events(s.events_since(since), s.events.count)))

    async def history(self, session: str, since: int, parameters: list[str], csv: bool) -> bytes:
        def read(loaded: Session) -> HistoryColumns:
            loaded.mark()
            return loaded.history.columns(since, parameters)

        columns = await self._read(session, read)
        if unknown := [name for name in parameters if name not in columns["parameters"]]:
            raise ServiceError("not_found", f"Session {session!r} never had a parameter {unknown[0]!r}")
        write: Callable[[Any], bytes] = (lambda table: as_csv(table).encode()) if csv else write_in_slices
        values = len(columns["samples"]) * len(columns["parameters"])
        return (
            await self._shard.threads.run(write, columns, large=values > 100_000) if values > 1000 else write(columns)
        )

    async def forecast(self, session: str, body: bytes) -> bytes:
        request = await by_turns(read_in_slices(body, requests.Forecast, "bad_request"))
        with refusing():
            return await forecasts.forecast(self._shard, await self._catalog.get(session), request)

    async def export(self, session: str) -> bytes:
        return await self._compute(session, lambda loaded: write_in_slices(loaded.estimator.export()))

    async def saved(self, session: str) -> bytes:
        return await self._compute(session, lambda loaded: loaded.estimator.to_bytes())

    async def linearize(self, session: str, body: bytes) -> bytes:
        point = decode(body or b"{}", requests.OperatingPoint, "bad_request")
        return await self._compute(
            session, lambda s: s.estimator.linearize(point.u, point.x).model_dump_json().encode()
        )

    async def _command(self, session: str, command: Command) -> bytes:
        loaded = await self._catalog.get(session)
        self._journal.check()
        if command.verb != ("pause" if loaded.paused else "resume"):
            with refusing():
                await self._scheduler.command(loaded, command)
        await self._durable()
        return await self.describe(session)

    async def reset(self, session: str, body: bytes) -> bytes:
        parameters = decode(body or b"{}", requests.Reset, "bad_request").parameters
        if parameters == []:
            raise ServiceError("bad_request", "Name at least one parameter, or leave `parameters` out to reset all")
        return await self._command(session, Command("reset", parameters))

    async def pause(self, session: str) -> bytes:
        return await self._command(session, Command("pause"))

    async def resume(self, session: str) -> bytes:
        return await self._command(session, Command("resume"))

    async def rollback(self, session: str, body: bytes) -> bytes:
        wanted = decode(body or b"{}", requests.Rollback, "bad_request").checkpoint
        loaded = await self._catalog.get(session)
        state = None
        if any(checkpoint.id == wanted for checkpoint in loaded.checkpoints.listed()):
            name = document_name(wanted)
            state = loaded.unsaved.get(name) or (await self._shard.store.load(session, [name]))[0]
        if state is None:
            raise ServiceError("not_found", f"Session {session!r} has no checkpoint {wanted}")
        answer = await self._command(session, Command("rollback", estimator=state, checkpoint=wanted))
        for _ in SNAPSHOTS if loaded.is_large else ():  # the log does not hold its state
            await self._shard.snapshotter.save([await self._catalog.get(session)])
        return answer

    async def checkpoints(self, session: str) -> bytes:
        loaded = await self._catalog.get(session)
        listed = await at_rest(loaded, loaded.checkpoints.listed)
        if loaded.unsaved:  # an id that someone has seen must still mean the same after a crash
            await self._shard.snapshotter.save([loaded])
        return encode(responses.CheckpointList(listed))

    async def checkpoint(self, session: str) -> bytes:
        loaded = await self._catalog.get(session)
        self._journal.check()
        checkpoint = await self._scheduler.in_turn(
            loaded, partial(loaded.checkpoint, "requested"), slow=loaded.reads_slowly
        )
        await self._shard.snapshotter.save([loaded])
        return encode(checkpoint)
