"""The routes behind a dropped log file: what it holds, and feeding it to a session.

The reader of `thetahat feed` does the work, as one more client of this server, so the result is the command's.
"""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from thetahat.service.api.access import FEED, SessionId
from thetahat.service.api.schemas import BINARY
from thetahat.service.dashboard.uploads import read_upload
from thetahat.service.errors import ServiceError

router = APIRouter(prefix="/v1", tags=["sessions"], dependencies=[FEED])
TAKES_A_FILE = {"requestBody": {"required": True, "content": BINARY}}
DBC_BYTES = 64 << 20


class FileOptions(BaseModel):
    """But for the first two, the options of `thetahat inspect`."""

    name: str = Field("log.csv", max_length=255, description="The file's name, whose ending tells its format")
    dbc_bytes: int = Field(0, ge=0, le=DBC_BYTES, description="The body starts with a CAN database of this length")
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8-sig"
    ignore: list[str] = []


class FeedOptions(FileOptions):
    input: list[str] = []
    output: list[str] = []
    learn_when: str | None = None
    again: bool = Field(False, description="Learn the file even if the session has had it")
    model: str | None = Field(None, description="Creates the session, with a model of this kind")
    preset: str | None = Field(None, description="Creates the session from this preset")
    set: list[str] = Field([], description="NAME=VALUE, for the preset's constants, first guesses and switches")
    without: list[str] = Field([], description="Optional signals of the preset to leave out")
    table: str | None = Field(None, description="A table of the preset, whose CSV file comes just before the log")
    table_bytes: int = Field(0, ge=0, le=DBC_BYTES, description="That file's length")
    dt: float | None = Field(None, gt=0, allow_inf_nan=False, description="Seconds between a new session's samples")


class LogSignal(BaseModel):
    name: str
    unit: str
    readings: int
    rate: float | None = Field(description="Readings a second")
    min: float
    max: float
    low: list[float | None] = Field(description="The lowest reading in each of up to 128 equal runs of rows")
    high: list[float | None] = Field(description="The highest")


class PresetSignal(BaseModel):
    name: str
    role: Literal["input", "output"]
    unit: str
    about: str
    optional: bool
    in_place_of: str | None = Field(description="It is needed only without this optional signal")
    column: str = Field(description="The file's signal whose name fits, if any")


class PresetSetting(BaseModel):
    kind: Literal["constant", "guess", "table", "switch"]
    name: str
    value: bool | float | None = None
    unit: str = ""
    about: str = ""


class PresetForm(BaseModel):
    name: str
    about: str
    signals: list[PresetSignal]
    settings: list[PresetSetting]


class LogSurvey(BaseModel):
    signals: list[LogSignal] = Field(description="Those that hold numbers")
    rows: int
    seconds: float | None = Field(description="From the first timestamp to the last; null without a time column")
    presets: list[PresetForm] = Field(description="What each preset needs in order to learn this file")


class LogAccount(BaseModel):
    lines: list[str] = Field(description="What became of the file's rows")
    epoch: str = Field(description="The session's")


@router.post("/logs", openapi_extra=TAKES_A_FILE)
async def survey_log(request: Request, options: Annotated[FileOptions, Query()]) -> LogSurvey:
    """Lists a file's signals, as `thetahat inspect` would. Nothing is kept."""
    return LogSurvey(**await read_upload(request, options.model_dump()))


async def _check_free(request: Request, id: str) -> None:
    try:
        await request.app.state.node.call("describe", id)
    except ServiceError as error:
        if error.code == "not_found":
            return
        raise
    raise ServiceError("conflict", f"A session {id!r} exists already. Choose another id")


@router.post("/sessions/{id}/log", openapi_extra=TAKES_A_FILE)
async def feed_log(request: Request, id: SessionId, options: Annotated[FeedOptions, Query()]) -> LogAccount:
    """Feeds a file as `thetahat feed` would. A refusal lists the file's `signals`, where they could be read."""
    node = request.app.state.node
    await (_check_free(request, id) if options.model or options.preset else node.call("describe", id))
    job = {
        "url": node.settings.own_url(*request.scope["server"]),
        "token": request.headers.get("authorization", "").partition(" ")[2].strip(),
        "session": id,
    }
    answer = await read_upload(request, options.model_dump() | job)
    return LogAccount(**answer, epoch=json.loads(await node.call("describe", id))["epoch"])
