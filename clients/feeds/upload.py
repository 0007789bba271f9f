"""The process that a server starts for an uploaded log. It reads a job as JSON, feeds the file, and answers as JSON."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from thetahat.clients import Client
from thetahat.clients.feeds import feeding
from thetahat.clients.feeds.destination import Destination
from thetahat.clients.reading.request import Request
from thetahat.clients.reading.source import ReadOptions
from thetahat.clients.reading.survey import survey
from thetahat.service.errors import explain


def feed_upload(job: dict[str, Any]) -> dict[str, Any]:
    request = Request(job["input"], job["output"], learn_when=job["learn_when"])
    options = {key: job[key] for key in ("time", "time_unit", "dates", "decimal", "encoding", "ignore")}
    reading = ReadOptions(**options, dbc=job["dbc"] and Path(job["dbc"]))
    notices: list[str] = []
    try:
        # The server is this process's parent, at an address that its certificate does not name.
        with Client(job["url"], job["token"] or None, verify=False) as client:
            account = feeding.feed(job["log"], job["session"], reading, Destination(client, request, notices.append))
    except (ValueError, OSError, RuntimeError) as error:
        signals = []
        with suppress(ValueError, OSError, RuntimeError):
            signals = survey(job["log"], reading, 0, notices.append).model_dump(mode="json")["signals"]
        message = explain(error).replace(f"{Path(job['log']).parent}{os.sep}", "")
        return {"message": message, "signals": [signal for signal in signals if signal["readings"]]}
    return {"lines": notices + account.lines()}


if __name__ == "__main__":
    os.environ.pop("THETAHAT_TOKEN", None)  # the job has the uploader's rights, never the server's own
    json.dump(feed_upload(json.load(sys.stdin)), sys.stdout)
