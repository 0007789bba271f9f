"""Downloading kept samples. A file is written while it is sent, a page at a time, so it may be of any size."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.responses import StreamingResponse
from starlette.types import Send

from thetahat.service.api.access import READ, SessionId
from thetahat.service.api.bodies import json_response
from thetahat.service.api.schemas import gives
from thetahat.service.api.sessions import node_of
from thetahat.service.errors import ServiceError
from thetahat.service.node import Node
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.history import as_heading
from thetahat.service.shards.responses import Kept

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], dependencies=[READ])
Seq = Annotated[int, Query(ge=0, le=2**53)]
DOWNLOADS_AT_ONCE = 16
STALL_SECONDS = 60.0


def _columns(kept: dict[str, Any], predictions: bool, csv: bool) -> dict[str, int]:
    """Each heading with its place in the session's table. A name that is taken gets an underscore."""
    signals = kept["inputs"] + kept["outputs"]
    wanted = [("t", len(signals)), ("learn", len(signals) + 1), *((name, k) for k, name in enumerate(signals))]
    wanted += [(f"yhat_{name}", len(signals) + 2 + k) for k, name in enumerate(kept["outputs"]) if predictions]
    columns: dict[str, int] = {}
    for name, place in wanted:
        name = as_heading(name) if csv else name
        while name in columns or name == "seq":
            name += "_"
        columns[name] = place
    return columns


async def _pages(node: Node, session: str, since: int, **wanted: Any) -> AsyncIterator[tuple[int, bytes]]:
    """At least one, since a file without samples still has its headings."""
    first, body = await node.call("page", session, since=since, **wanted)
    yield first, body
    while body and (since := first + len(body) // (8 * len(wanted["columns"]))) < wanted["until"]:
        first, body = await node.call("page", session, since=since, **wanted)
        if body:
            yield first, body


def _by_heading(headings: list[str], first: int, body: bytes) -> dict[str, Any]:
    table = np.frombuffer(body, "<f8").reshape(len(headings), -1)
    columns = {"seq": np.arange(first, first + table.shape[1]), **dict(zip(headings, table, strict=True))}
    return columns | {"learn": columns["learn"] != 0}


class _Csv:
    media_type = "text/csv"

    def __init__(self) -> None:
        self._started = False

    def add(self, columns: dict[str, Any]) -> bytes:
        import polars as pl

        pl.DataFrame(columns).write_csv(text := io.BytesIO(), include_header=not self._started)
        self._started = True
        return text.getvalue()

    def end(self) -> bytes:
        return b""


class _Parquet:
    """polars can only write a file to its end, on threads that a slow reader would block for all."""

    media_type = "application/vnd.apache.parquet"

    def __init__(self) -> None:
        self._written = io.BytesIO()
        self._writer: Any = None

    def add(self, columns: dict[str, Any]) -> bytes:
        import pyarrow.parquet

        table = pyarrow.table(columns)
        if self._writer is None:
            options = {
                "use_dictionary": False,
                "compression": "zstd",
                "column_encoding": {"seq": "DELTA_BINARY_PACKED"},
            }
            self._writer = pyarrow.parquet.ParquetWriter(self._written, table.schema, **options)
        self._writer.write_table(table)
        return self._taken()

    def end(self) -> bytes:
        self._writer.close()
        return self._taken()

    def _taken(self) -> bytes:
        written = self._written.getvalue()
        self._written.seek(0)
        self._written.truncate()
        return written


async def _file(
    file: _Csv | _Parquet, headings: list[str], pages: AsyncIterator[tuple[int, bytes]]
) -> AsyncIterator[bytes]:
    """A failure breaks the connection off, so that no one takes a part of the file for all of it."""
    async for first, body in pages:
        yield await asyncio.to_thread(file.add, _by_heading(headings, first, body))
    yield await asyncio.to_thread(file.end)


class _Download(StreamingResponse):
    """Each holds a page in memory, so they are few, and one whose reader has stalled is dropped."""

    running = 0

    async def stream_response(self, send: Send) -> None:
        _Download.running += 1
        try:
            await super().stream_response(lambda message: asyncio.wait_for(send(message), STALL_SECONDS))
        finally:
            _Download.running -= 1


@router.get(
    "/{id}/samples",
    response_class=Response,
    responses={200: {"content": {_Parquet.media_type: {}, _Csv.media_type: {}}}},
)
async def download_samples(
    request: Request,
    id: SessionId,
    format: Literal["parquet", "csv"] = "parquet",
    since: Seq = 0,
    until: Seq = 2**53,
    predictions: bool = False,
) -> Response:
    """The kept samples from seq `since` to before `until`: `seq`, `t`, `learn`, and a column for each signal."""
    node = node_of(request)
    kept = await node.call("kept", id)
    columns = _columns(kept, predictions, format == "csv")
    if _Download.running >= DOWNLOADS_AT_ONCE:
        raise ServiceError("limit_reached", f"{DOWNLOADS_AT_ONCE} downloads are running already. Try again")
    since, until, file = max(since, kept["first"]), min(until, kept["next"]), _Csv() if format == "csv" else _Parquet()
    pages = _pages(node, id, since, epoch=kept["epoch"], until=until, columns=list(columns.values()))
    headers = {"Content-Disposition": f'attachment; filename="{id}.{format}"'}
    return _Download(_file(file, list(columns), pages), 200, headers, file.media_type)


@router.get("/{id}/kept", responses=gives(Kept))
async def kept(request: Request, id: SessionId) -> Response:
    """Which of the session's samples are kept."""
    found = await node_of(request).call("kept", id)
    return json_response(encode(Kept(found["first"], found["next"], found["bytes"])))
