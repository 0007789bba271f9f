"""Request and response bodies. Shards read and write the JSON themselves, so here it is only carried."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from thetahat.service import limits
from thetahat.service.errors import ServiceError

T = TypeVar("T")
CHUNK_BYTES = 1 << 20


async def read_body(request: Request, most: int = limits.MESSAGE_BYTES) -> bytes:
    too_large = ServiceError("too_large", f"The body of this request holds at most {most >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > most:
            raise too_large
    return await asyncio.to_thread(b"".join, chunks) if size > CHUNK_BYTES else b"".join(chunks)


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
            await asyncio.sleep(0)

    return StreamingResponse(chunks(), status, {"Content-Length": str(len(body)), **(headers or {})}, media_type)


def json_response(body: bytes, status: int = 200) -> Response:
    return response(body, "application/json", status)
