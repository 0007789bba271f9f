"""The process that a server starts for an uploaded log.

It reads a job as a line of JSON, feeds the file or lists its signals, and answers as JSON.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from thetahat.clients import Client
from thetahat.clients.feeds import feeding
from thetahat.clients.feeds.destination import Destination
from thetahat.clients.feeds.preset_forms import preset_form
from thetahat.clients.reading.outline import Outline
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions, Signal
from thetahat.clients.reading.survey import survey
from thetahat.kernels.presets import preset_names
from thetahat.kernels.spec import unknown_name
from thetahat.service.errors import explain

REFUSALS = (ValueError, OSError, RuntimeError)


def _survey(log: str, reading: ReadOptions) -> dict[str, Any]:
    outline = Outline()
    found = survey(log, reading, 0, lambda _: None, outline.add)
    signals = [
        signal.model_dump(mode="json") | outline.of(place)
        for place, signal in enumerate(found.signals)
        if signal.readings
    ]
    if not signals:
        raise ValueError(f"{log}: none of its signals holds numbers.")
    offered = [Signal(signal.name, signal.unit) for signal in found.signals if signal.readings]
    presets = [preset_form(name, offered) for name in preset_names()]
    return {"signals": signals, "rows": found.rows.used, "seconds": found.seconds, "presets": presets}


def _settings(job: dict[str, Any]) -> list[str]:
    """A table's setting names a file, so that may only ever be the uploaded one."""
    kinds = {each["name"]: each["kind"] for each in preset_form(job["preset"])["settings"]} if job["preset"] else {}
    tables = [name for name, kind in kinds.items() if kind == "table"]
    for name in (setting.partition("=")[0] for setting in job["set"]):
        if name not in kinds or name in tables:
            raise ValueError(unknown_name(name, [name for name in kinds if name not in tables], "setting"))
    if job["table"] is None:
        return job["set"]
    if job["table"] not in tables:
        raise ValueError(unknown_name(job["table"], tables, "table"))
    return [*job["set"], f"{job['table']}={job['table_file']}"]


def _feed(job: dict[str, Any], reading: ReadOptions) -> dict[str, Any]:
    choices = {key: job[key] for key in ("model", "learn_when", "dt", "again")}
    request = Request(
        job["input"], job["output"], job["preset"], settings=_settings(job), without=job["without"], **choices
    )
    notices: list[str] = []
    # The server is this process's parent, at an address that its certificate does not name.
    with Client(job["url"], job["token"] or None, verify=False) as client:
        account = feeding.feed(job["log"], job["session"], reading, Destination(client, request, notices.append))
    return {"lines": notices + account.lines()}


def answer(job: dict[str, Any]) -> dict[str, Any]:
    options = {key: job[key] for key in ("time", "time_unit", "dates", "decimal", "encoding", "ignore")}
    reading = ReadOptions(**options, dbc=Path(job["dbc"]) if job["dbc_bytes"] else None)
    try:
        return _feed(job, reading) if "session" in job else _survey(job["log"], reading)
    except REFUSALS as error:
        signals: list[Any] = []
        with suppress(*REFUSALS):
            signals = _survey(job["log"], reading)["signals"] if "session" in job else []
        return {"message": explain(error).replace(f"{Path(job['log']).parent}{os.sep}", ""), "signals": signals}


def _end_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    os.environ.pop("THETAHAT_TOKEN", None)  # the job has the uploader's rights, never the server's own
    given = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    json.dump(answer(given), sys.stdout)
