"""Health, metrics, and what a caller may do."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from thetahat.service.api.access import READ
from thetahat.service.api.sessions import node_of
from thetahat.service.errors import ServiceError
from thetahat.service.tokens import Grant

router = APIRouter(tags=["operations"])


@router.get("/healthz", openapi_extra={"security": []})
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", openapi_extra={"security": []})
async def readyz(request: Request) -> dict[str, str]:
    """503 while samples cannot be made durable."""
    if problem := node_of(request).problem:
        raise ServiceError("unavailable", problem)
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, grant: Annotated[Grant, READ]) -> Response:
    """For Prometheus. Alerts name their sessions, so a token with a prefix is refused."""
    grant.check("read", "")
    return Response(await node_of(request).scrape(), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/access")
async def access(grant: Annotated[Grant, READ]) -> dict[str, str]:
    """The caller's scope, and the prefix of the session ids that it reaches."""
    return {"scope": grant.scope, "prefix": grant.prefix}
