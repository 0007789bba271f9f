"""Holds an uploaded file while a process of its own reads it.

So a file that is slow or hungry to parse does not hold up the feeds. Neither the file nor the process outlives the
request.
"""

import asyncio
import json
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from fastapi import Request
from filelock import FileLock
from starlette.requests import ClientDisconnect

from thetahat.service.errors import ServiceError

logger = logging.getLogger(__name__)
READER = (sys.executable, "-P", "-m", "thetahat.clients.feeds.upload")
LOG_BYTES = 4 << 30
MOST_AT_ONCE = 4
STALL_SECONDS = 30.0
#: Without it, a byte now and then would keep one of the few places for ever.
LEAST_BYTES_A_SECOND = 10_000
PREFIX, LOCK = "thetahat-log-", "in use.lock"
_under_way: set[str] = set()


def remove_leftovers() -> None:
    """Of servers that were killed. Those that still run hold their locks."""
    for lock in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError):
            with FileLock(lock, blocking=False):
                pass
            shutil.rmtree(lock.parent)


@contextmanager
def _folder() -> Iterator[Path]:
    if len(_under_way) >= MOST_AT_ONCE:
        raise ServiceError("limit_reached", f"The server is reading {MOST_AT_ONCE} logs already. Try again shortly")
    with tempfile.TemporaryDirectory(prefix=PREFIX) as folder, FileLock(Path(folder, LOCK)):
        _under_way.add(folder)
        try:
            yield Path(folder)
        finally:
            _under_way.remove(folder)


async def _save(request: Request, parts: list[tuple[Path, int]]) -> None:
    """Cuts the body into files of these sizes. The last takes what is left."""
    too_large = ServiceError("too_large", f"A log sent this way holds at most {LOG_BYTES >> 30} GiB. Use thetahat feed")
    if int(request.headers.get("content-length", 0)) > LOG_BYTES:
        raise too_large
    clock = asyncio.get_running_loop().time
    size, began = 0, clock()
    starts = list(accumulate((length for _, length in parts), initial=0))
    async with asyncio.timeout(STALL_SECONDS) as patience:
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path, _ in parts]
            async for chunk in request.stream():
                if size + len(chunk) > LOG_BYTES:
                    raise too_large
                for file, (start, end) in zip(files, pairwise(starts), strict=True):
                    if piece := chunk[max(0, start - size) : max(0, end - size)]:
                        await asyncio.to_thread(file.write, piece)
                size += len(chunk)
                patience.reschedule(min(clock(), began + size / LEAST_BYTES_A_SECOND) + STALL_SECONDS)
    if size <= starts[-2]:
        raise ServiceError("bad_request", "The file is empty")


async def _run_reader(request: Request, job: dict[str, Any]) -> dict[str, Any]:
    """The reader's input stays open. It ends when that closes, which it also does if this process is killed."""
    pipe = asyncio.subprocess.PIPE
    reader = await asyncio.create_subprocess_exec(*READER, stdin=pipe, stdout=pipe, stderr=pipe)
    assert reader.stdin
    assert reader.stdout
    assert reader.stderr
    reader.stdin.write(json.dumps(job).encode() + b"\n")
    answering = asyncio.gather(reader.stdout.read(), reader.stderr.read(), reader.wait())
    leaving = asyncio.ensure_future(request.receive())  # after the body, all that can come is the end of the connection
    try:
        either: list[asyncio.Future[Any]] = [answering, leaving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ClientDisconnect
    finally:
        leaving.cancel()
        if reader.returncode is None:
            reader.kill()
        reader.stdin.close()
    answer, complaints, status = answering.result()
    if status:
        logger.error("The log reader failed", extra={"error": complaints[-4000:].decode(errors="replace")})
        raise ServiceError("bad_request", "The file could not be read. The server's log has the details")
    return json.loads(answer)


async def read_upload(request: Request, job: dict[str, Any]) -> dict[str, Any]:
    """Gives the request's body and `job` to the reader, and returns its answer or raises its refusal."""
    try:
        with _folder() as folder:
            log = folder / (re.sub(r"[^\w.+-]", "_", job["name"])[-60:].lstrip(".") or "log")
            dbc, table = folder / "the database.dbc", folder / "the table.csv"
            await _save(request, [(dbc, job["dbc_bytes"]), (table, job.get("table_bytes", 0)), (log, LOG_BYTES)])
            answer = await _run_reader(request, job | {"log": str(log), "dbc": str(dbc), "table_file": str(table)})
    except TimeoutError:
        pace = f"nothing for {STALL_SECONDS:g} s, or under {LEAST_BYTES_A_SECOND // 1000} kB a second"
        raise ServiceError("bad_request", f"The upload stalled: it sent {pace}. Nothing was learned") from None
    except OSError as error:
        raise ServiceError("unavailable", f"The server cannot take the file: {error.strerror}") from None
    if "message" in answer:
        raise ServiceError("bad_request", answer["message"], signals=answer["signals"])
    return answer
