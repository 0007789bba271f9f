"""A session's model for other tools. The work is done on a copy and on a thread, so the session learns on meanwhile."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from thetahat import kernels
from thetahat.kernels import reports
from thetahat.kernels.reports import Measure
from thetahat.service import limits
from thetahat.service.api import bodies
from thetahat.service.api.access import READ, SessionId
from thetahat.service.api.bodies import json_response
from thetahat.service.api.schemas import BINARY
from thetahat.service.api.sessions import answer, node_of
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.long_texts import rows_as_json
from thetahat.service.protocol.messages import encode
from thetahat.service.sessions.session import LARGE_BYTES
from thetahat.service.shards.refusals import refusing

T = TypeVar("T")
AT_ONCE = 2
router = APIRouter(prefix="/v1/sessions/{id}", tags=["models"], dependencies=[READ])
Inputs = Annotated[list[float] | None, Query(description="The operating point's inputs, in order. Default: typical")]
States = Annotated[list[float] | None, Query(description="Its state. Default: the steady state at those inputs")]
Curves = list[list[list[Measure]]]


class FrequencyResponse(BaseModel):
    """By frequency, output and input. The phase is in degrees."""

    hz: list[float]
    gain: Curves
    gain_std: Curves
    phase: Curves
    phase_std: Curves


class StepResponse(BaseModel):
    """By time, output and input."""

    t: list[float]
    mean: Curves
    std: Curves


class Responses(BaseModel):
    status: reports.Status
    inputs: list[str]
    outputs: list[str]
    operating_point: reports.OperatingPoint
    frequency: FrequencyResponse
    step: StepResponse


async def _on_copy(request: Request, session: str, work: Callable[["kernels.Estimator"], T]) -> T:
    node = node_of(request)
    async with request.app.state.export_turns:
        saved = await node.call("saved", session)
        with refusing():
            return await asyncio.get_running_loop().run_in_executor(
                node.threads.forecasts if len(saved) > LARGE_BYTES else node.threads.errands,
                lambda: work(kernels.Estimator.from_bytes(saved)),
            )


@router.get("/response", response_model=Responses)
async def response(
    request: Request,
    id: SessionId,
    hz: Annotated[list[float] | None, Query(max_length=2000, description="Default: 200 up to half the rate")] = None,
    seconds: Annotated[float | None, Query(description="Of the step response. Default: until it settles")] = None,
    points: Annotated[int, Query(ge=2, le=10_000, description="The most that the step response has")] = 1000,
    u: Inputs = None,
    x: States = None,
) -> Response:
    """Frequency and step responses, with their stds. It changes nothing."""

    def work(estimator: "kernels.Estimator") -> bytes:
        inputs, outputs = estimator.spec.model_inputs, estimator.spec.outputs
        if (values := len(inputs) * len(outputs) * max(points, len(hz) if hz else 200)) > limits.RESPONSE_VALUES:
            advice = f"the limit is {limits.RESPONSE_VALUES}: ask for fewer `points` and `hz`"
            raise ServiceError("too_large", f"These responses would have {values} values each; {advice}")
        frequency = estimator.frequency_response(hz, u=u, x=x)
        step = estimator.step_response(seconds, u=u, x=x, points=points)
        return encode(
            {
                "status": estimator.estimate().status,
                "inputs": inputs,
                "outputs": outputs,
                "operating_point": step.operating_point.model_dump(),
                "frequency": {key: rows_as_json(getattr(frequency, key)) for key in FrequencyResponse.model_fields},
                "step": {key: rows_as_json(getattr(step, key)) for key in StepResponse.model_fields},
            }
        )

    return json_response(await _on_copy(request, id, work))


@router.get("/linear-model", response_model=reports.LinearModel)
async def linear_model(
    request: Request, id: SessionId, continuous: bool = False, u: Inputs = None, x: States = None
) -> Response:
    """A, B, C and D of the least order, with each input's dead time apart. It changes nothing."""
    model = await _on_copy(
        request, id, lambda each: each.linear_model(continuous=continuous, u=u, x=x).model_dump_json()
    )
    return json_response(model.encode())


@router.get("/export", response_model=reports.Export, responses={200: {"content": BINARY | {"application/zip": {}}}})
async def export(
    request: Request,
    id: SessionId,
    format: Literal["json", "c", "fmu", "mat", "estimator"] = "json",
    single: Annotated[bool, Query(alias="float", description="C in float, not double")] = False,
) -> Response:
    """The model with its verdicts. `c` is a ZIP of the source and its header; `estimator` is for `from_bytes`."""
    if format == "json":
        return await answer(request, "export", id)
    suffix, warnings = "zip" if format == "c" else format, list[str]()

    def work(estimator: "kernels.Estimator") -> bytes:
        from thetahat.kernels.exports.fmu import zipped

        # A colon may stand in an id, but not in a file's name on every system.
        exported = estimator.export_files(format, id.replace(":", "_"), single=single)
        warnings.extend(exported.warnings)
        return zipped(exported.files) if format == "c" else next(iter(exported.files.values()))

    content = await (node_of(request).call("saved", id) if format == "estimator" else _on_copy(request, id, work))
    headers = {"Content-Disposition": f'attachment; filename="{id}.{suffix}"'}
    if warnings:
        headers["Thetahat-Warning"] = " ".join(quote(text[:300], safe=" ,.:;`()") for text in warnings).strip()
    return bodies.response(
        content,
        status=200,
        headers=headers,
        media_type="application/zip" if format == "c" else "application/octet-stream",
    )
