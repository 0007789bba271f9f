"""Request and response bodies. Shards read and write the JSON themselves, so here it is only carried."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from thetahat.service import limits
from thetahat.service.background import give_way, joined
from thetahat.service.errors import ServiceError

T = TypeVar("T")
CHUNK_BYTES = 1 << 20


async def _chunks(request: Request, most: int) -> AsyncIterator[bytes]:
    too_large = f"The body of this request holds at most {most >> 20} MiB"
    if int(request.headers.get("content-length", 0)) > most:
        raise ServiceError("too_large", too_large)
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > most:
            raise ServiceError("too_large", too_large)
        yield chunk


async def read_body(request: Request, most: int = limits.MESSAGE_BYTES) -> bytes:
    return await joined([chunk async for chunk in _chunks(request, most)])


async def read_long_body(request: Request, most: int) -> bytes:
    """Keeps it in a file until it is whole, so that it is in memory only once, and not at all if it is refused."""
    try:
        with tempfile.SpooledTemporaryFile(limits.MESSAGE_BYTES) as file:
            async for chunk in _chunks(request, most):
                await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(file.seek, 0)
            return await asyncio.to_thread(file.read)
    except OSError as error:
        raise ServiceError("unavailable", f"The server cannot take the file: {error.strerror}") from None


async def unless_abandoned(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the caller leaves. The request's body must have been read."""

    async def left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.create_task(work), asyncio.create_task(left())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def response(body: bytes, media_type: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    if len(body) <= CHUNK_BYTES:
        return Response(body, status, headers, media_type)

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(body), CHUNK_BYTES):
            yield body[start : start + CHUNK_BYTES]
            await give_way()

    return StreamingResponse(chunks(), status, {"Content-Length": str(len(body)), **(headers or {})}, media_type)


def json_response(body: bytes, status: int = 200) -> Response:
    return response(body, "application/json", status)
