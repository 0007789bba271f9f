"""Reading and using what has been learned."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from thetahat.kernels import reports
from thetahat.kernels.presets import preset_names, preset_text
from thetahat.service import limits
from thetahat.service.api.access import READ, SessionId
from thetahat.service.api.bodies import json_response, read_body, response, unless_abandoned
from thetahat.service.api.schemas import gives, takes
from thetahat.service.api.sessions import Tags, answer, node_of
from thetahat.service.errors import ServiceError
from thetahat.service.protocol import requests
from thetahat.service.sessions.history import HistoryColumns
from thetahat.service.sessions.trace import TraceColumns
from thetahat.service.shards import responses
from thetahat.service.tokens import Grant

router = APIRouter(prefix="/v1", tags=["models"], dependencies=[READ])
Since = Annotated[int, Query(ge=0, le=2**53)]


@router.get("/sessions/{id}/theta", response_model=reports.Estimate)
async def theta(request: Request, id: SessionId) -> Response:
    """Each parameter with its error bar and verdict."""
    return await answer(request, "report", id, name="estimate")


@router.get("/sessions/{id}/diagnostics", response_model=reports.Diagnostics)
async def diagnostics(request: Request, id: SessionId) -> Response:
    """Excitation, fit, and counts of what was kept out."""
    return await answer(request, "report", id, name="diagnostics")


@router.get("/sessions/{id}/events", responses=gives(responses.Events))
async def events(request: Request, id: SessionId, since: Since = 0) -> Response:
    """The last 500 events, from the index `since` on."""
    return await answer(request, "events", id, since=since)


@router.get("/sessions/{id}/trace", responses=gives(TraceColumns))
async def trace(
    request: Request,
    id: SessionId,
    since: Since = 0,
    until: Annotated[int | None, Query(ge=0, le=2**53)] = None,
    points: Annotated[int, Query(ge=10, le=2000)] = 2000,
) -> Response:
    """Samples with their predictions, thinned so that spikes remain: the recent ones, or seq `since` to `until`."""
    return await answer(request, "trace", id, since=since, until=until, points=points)


@router.get("/sessions/{id}/history", responses=gives(HistoryColumns, also="text/csv"))
async def history(
    request: Request,
    id: SessionId,
    parameter: Annotated[list[str], Query(default_factory=list)],
    since: Since = 0,
    format: Literal["json", "csv"] | None = None,
) -> Response:
    """θ̂ and its error bars from sample `since` on, thinned with age."""
    csv = format == "csv" or (format is None and request.headers.get("accept", "").startswith("text/csv"))
    body = await node_of(request).call("history", id, since=since, parameters=parameter, csv=csv)
    return response(body, "text/csv") if csv else json_response(body)


@router.post(
    "/sessions/{id}/forecast",
    responses=gives(responses.ForecastBands),
    openapi_extra=takes(requests.Forecast, {"u": [[0.4], [0.4], [0.5]]}),
)
async def forecast(request: Request, id: SessionId) -> Response:
    """The outputs to come, from the present state. It changes nothing."""
    body = await read_body(request)
    return await unless_abandoned(request, answer(request, "forecast", id, body=body))


@router.post(
    "/sessions/{id}/linearization",
    response_model=reports.Linearization,
    openapi_extra=takes(requests.OperatingPoint, {"u": [0.4]}, required=False),
)
async def linearization(request: Request, id: SessionId) -> Response:
    """A, B, C and D at an operating point, by default the present one. It changes nothing."""
    return await answer(request, "linearize", id, body=await read_body(request, limits.SPEC_BYTES))


@router.get("/parameters/{name:path}", responses=gives(responses.FleetParameter))
async def parameter(
    request: Request, name: str, grant: Annotated[Grant, READ], tag: Tags, prefix: str = ""
) -> Response:
    """One parameter in every session that has it."""
    return json_response(await node_of(request).parameter(name, grant.narrow(prefix), tag))


@router.get("/presets")
async def presets() -> dict[str, list[str]]:
    """The names of the ready-made specs."""
    return {"presets": preset_names()}


@router.get("/presets/{name}", response_class=PlainTextResponse)
async def preset(name: str) -> str:
    """A ready-made spec, as TOML to edit."""
    try:
        return preset_text(name)
    except ValueError as error:
        raise ServiceError("not_found", str(error)) from None
