"""Request and response bodies. Shards read and write the JSON themselves, so here it is only carried and described."""

from typing import Any

import msgspec
from fastapi import Request, Response
from pydantic import BaseModel, Field

from thetahat.kernels import reports
from thetahat.kernels.spec import Spec
from thetahat.service import limits
from thetahat.service.errors import STATUS, ServiceError
from thetahat.service.protocol import messages, requests

REQUESTS = (messages.Samples, requests.Forecast, requests.Reset, requests.Rollback, requests.OperatingPoint)
_, REQUEST_SCHEMAS = msgspec.json.schema_components(REQUESTS, ref_template="#/components/schemas/{name}")
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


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


def takes(schema: type, example: Any, required: bool = True) -> dict[str, Any]:
    content = {"schema": {"$ref": f"#/components/schemas/{schema.__name__}"}, "example": example}
    return {"requestBody": {"required": required, "content": {"application/json": content}}}


class Error(BaseModel):
    type: str = Field(examples=["error"])
    code: str = Field(examples=list(STATUS))
    message: str


class SessionBrief(BaseModel):
    id: str
    epoch: str = Field(description="Changes when the id is deleted and created again")
    model: str
    tags: dict[str, str]
    samples: int
    created: float = Field(description="Seconds since 1970")
    last_seen: float | None = Field(description="When the last sample came")
    rate: float = Field(description="Samples a second")
    connected: bool
    paused: bool
    summary: reports.Summary | dict[str, Any]
    alerts: dict[str, bool]
    failure: str | None = Field(description="Why the session is out of service")


class SessionDetail(SessionBrief):
    spec: Spec
    next_seq: int
    acked: int
    cursor: Any
    cursor_seq: int = Field(description="How many samples there were when the cursor was stored")


class SessionPage(BaseModel):
    sessions: list[SessionBrief]
    next: str | None = Field(description="Pass it as `after` for the next page")
    total: int


class Predictions(BaseModel):
    type: str = Field(examples=["predictions"])
    seq: int = Field(description="Of the first row of yhat. Rows that the session already had are left out")
    yhat: list[list[float]]
    acked: int


class ForecastBands(BaseModel):
    outputs: list[str]
    mean: list[list[float | None]]
    std: list[list[float | None]]


class StoredEvent(reports.Event):
    time: float = Field(description="When the server saw it, in seconds since 1970")


class Events(BaseModel):
    events: list[StoredEvent]
    next: int = Field(description="Pass it as `since` to get only later ones")


class ParameterSeries(BaseModel):
    value: list[float | None]
    std: list[float | None]


class History(BaseModel):
    samples: list[int]
    time: list[float]
    t: list[float | None]
    parameters: dict[str, ParameterSeries]


class Trace(BaseModel):
    seq: list[int]
    time: list[float]
    t: list[float | None]
    u: dict[str, list[float | None]]
    y: dict[str, list[float | None]]
    yhat: dict[str, list[float | None]]


class Checkpoint(BaseModel):
    id: int
    samples: int
    time: float
    reason: str


class Checkpoints(BaseModel):
    checkpoints: list[Checkpoint]


class SessionParameter(reports.ParameterEstimate):
    id: str
    tags: dict[str, str]
    samples: int


class FleetParameter(BaseModel):
    parameter: str
    sessions: list[SessionParameter]
