"""Describes in /openapi.json the bodies that shards read and write themselves."""

from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from thetahat.kernels import reports
from thetahat.kernels.spec import Spec
from thetahat.service.errors import STATUS
from thetahat.service.sessions.stored import Listing

REFERENCE = "#/components/schemas/{}"
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_requests: list[type] = []
_responses: list[type] = [Listing]


class Error(BaseModel):
    type: str = Field(examples=["error"])
    code: str = Field(examples=list(STATUS))
    message: str


class StoredEvent(reports.Event):
    kind: reports.EventKind | Literal["paused", "resumed", "amended"]  # type: ignore[assignment]
    checkpoint: int | None = Field(None, description="Of a reset that is a rollback")
    time: float = Field(description="When the server saw it, in seconds since 1970")


class SessionParameter(reports.ParameterEstimate):
    id: str
    tags: dict[str, str]
    samples: int


def _content(kind: type, **more: Any) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": REFERENCE.format(kind.__name__)}, **more}}


def takes(kind: type, example: Any, required: bool = True) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    if not issubclass(kind, BaseModel):
        _requests.append(kind)
    return {"requestBody": {"required": required, "content": _content(kind, example=example)}}


def gives(kind: type, *statuses: int, also: str | None = None) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. `also` is another media type that it may answer in."""
    _responses.append(kind)
    return {status: {"content": _content(kind) | ({also: {}} if also else {})} for status in statuses or (200,)}


REFUSED = {"description": "Refused", "content": _content(Error)}


def components() -> dict[str, Any]:
    models = (Error, Spec, reports.Summary, StoredEvent, SessionParameter)
    _, described = models_json_schema([(one, "validation") for one in models], ref_template=REFERENCE.format("{model}"))
    _, requests = msgspec.json.schema_components(_requests, ref_template=REFERENCE.format("{name}"))
    _, responses = msgspec.json.schema_components(_responses, ref_template=REFERENCE.format("{name}"))
    for schema in responses.values():  # a field's default is written too
        schema["required"] = list(schema.get("properties", ()))
    return described["$defs"] | requests | responses
