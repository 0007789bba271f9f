"""Feeds an uploaded log file to a session.

The reader of `thetahat feed` does the work, in a process of its own and as one more client of this server. So the
result is the command's, and a file that is slow or hungry to parse does not hold up the feeds.
"""

import asyncio
import json
import logging
import re
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from thetahat.service.api.access import FEED, SessionId
from thetahat.service.api.schemas import BINARY
from thetahat.service.errors import ServiceError

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/sessions", tags=["sessions"])
READER = (sys.executable, "-P", "-m", "thetahat.clients.feeds.upload")
LOG_BYTES = 4 << 30
DBC_BYTES = 64 << 20
MOST_AT_ONCE = 4
_under_way: set[Path] = set()


class LogOptions(BaseModel):
    """But for the first two, the options of `thetahat feed`."""

    name: str = Field("log.csv", max_length=255, description="The file's name, whose ending tells its format")
    dbc_bytes: int = Field(0, ge=0, le=DBC_BYTES, description="The body starts with a CAN database of this length")
    input: list[str] = []
    output: list[str] = []
    learn_when: str | None = None
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8-sig"
    ignore: list[str] = []


class LogAccount(BaseModel):
    lines: list[str] = Field(description="What became of the file's rows")


async def _save(request: Request, log: Path, dbc: Path, dbc_bytes: int) -> None:
    too_large = ServiceError("too_large", f"A log sent this way holds at most {LOG_BYTES >> 30} GiB. Use thetahat feed")
    if int(request.headers.get("content-length", 0)) > LOG_BYTES:
        raise too_large
    size = 0
    with log.open("wb") as log_file, dbc.open("wb") as dbc_file:
        async for chunk in request.stream():
            split = max(0, dbc_bytes - size)
            size += len(chunk)
            if size > LOG_BYTES:
                raise too_large
            dbc_file.write(chunk[:split])
            await asyncio.to_thread(log_file.write, chunk[split:])
    if size <= dbc_bytes:
        raise ServiceError("bad_request", "The file is empty")


async def _run_reader(job: dict[str, Any]) -> dict[str, Any]:
    pipe = asyncio.subprocess.PIPE
    reader = await asyncio.create_subprocess_exec(*READER, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        answer, complaints = await reader.communicate(json.dumps(job).encode())
    finally:
        if reader.returncode is None:
            reader.kill()
    if reader.returncode:
        logger.error("The log reader failed", extra={"error": complaints[-4000:].decode(errors="replace")})
        raise ServiceError("bad_request", "The file could not be read. The server's log has the details")
    return json.loads(answer)


@router.post("/{id}/log", dependencies=[FEED], openapi_extra={"requestBody": {"required": True, "content": BINARY}})
async def feed_log(request: Request, id: SessionId, options: Annotated[LogOptions, Query()]) -> LogAccount:
    """Feeds a file as `thetahat feed` would. A refusal lists the file's `signals`, where they could be read."""
    await request.app.state.node.call("describe", id)
    if len(_under_way) >= MOST_AT_ONCE:
        raise ServiceError("limit_reached", f"The server is reading {MOST_AT_ONCE} logs already. Try again shortly")
    with tempfile.TemporaryDirectory(prefix="thetahat-log-") as folder:
        name = re.sub(r"[^\w.+-]", "_", options.name)[-60:].lstrip(".") or "log"
        log, dbc = Path(folder, name), Path(folder, "the database.dbc")
        _under_way.add(log)
        try:
            await _save(request, log, dbc, options.dbc_bytes)
            answer = await _run_reader(
                {
                    "url": request.app.state.node.settings.own_url(*request.scope["server"]),
                    "token": request.headers.get("authorization", "").partition(" ")[2].strip(),
                    "session": id,
                    "log": str(log),
                    "dbc": str(dbc) if options.dbc_bytes else None,
                    **options.model_dump(exclude={"name", "dbc_bytes"}),
                }
            )
        except OSError as error:
            raise ServiceError("unavailable", f"The server cannot take the file: {error.strerror}") from None
        finally:
            _under_way.remove(log)
    if "lines" not in answer:
        raise ServiceError("bad_request", answer["message"], signals=answer["signals"])
    return LogAccount(**answer)
