"""Request and response bodies. Shards read and write the JSON themselves, so here it is only carried."""

from fastapi import Request, Response

from thetahat.service import limits
from thetahat.service.errors import ServiceError


async def read_body(request: Request, most: int = limits.MESSAGE_BYTES) -> bytes:
    too_large = ServiceError("too_large", f"The body of this request holds at most {most >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    return bytes(body)


def json_response(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/json")
