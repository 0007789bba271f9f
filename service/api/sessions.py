"""Creating, listing, feeding, moving and steering sessions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from thetahat.kernels.spec import Spec
from thetahat.service import limits
from thetahat.service.api.access import ADMIN, FEED, READ, SessionId
from thetahat.service.api.bodies import json_response, read_body, read_long_body, response
from thetahat.service.api.schemas import BINARY, gives, takes
from thetahat.service.errors import ServiceError
from thetahat.service.node import Node
from thetahat.service.protocol import requests
from thetahat.service.protocol.messages import Predictions, Samples, check_session_id, decode, encode
from thetahat.service.sessions.checkpoints import Checkpoint
from thetahat.service.shards import responses
from thetahat.service.tokens import Grant

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])
Tags = Annotated[list[str], Query(default_factory=list, description="`key` or `key:value`. All must match")]
EXAMPLE_SPEC = {"inputs": ["pedal"], "outputs": ["speed"], "dt": 0.1, "model": {"kind": "neural"}}


def node_of(request: Request) -> Node:
    return request.app.state.node


async def answer(request: Request, operation: str, session: str, **arguments: object) -> Response:
    return json_response(await node_of(request).call(operation, session, **arguments))


@router.get("", responses=gives(responses.SessionPage))
async def list_sessions(
    request: Request,
    grant: Annotated[Grant, READ],
    tag: Tags,
    prefix: str = "",
    after: str = "",
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_SESSIONS)] = 1000,
) -> Response:
    """In the order of their ids."""
    _, page = await node_of(request).listings(grant.narrow(prefix), tag, after, limit)
    return json_response(page)


@router.post(
    "",
    responses=gives(responses.CreatedSessions),
    openapi_extra=takes(requests.NewSessions, {"sessions": ["car-1", "car-2"], "spec": EXAMPLE_SPEC}),
)
async def create_sessions(request: Request, grant: Annotated[Grant, FEED]) -> Response:
    """Many sessions of one spec. It is safe to repeat."""
    wanted = decode(await read_body(request, limits.NEW_SESSIONS_BYTES), requests.NewSessions, "bad_request")
    for session in (sessions := list(dict.fromkeys(wanted.sessions))):
        grant.check("feed", check_session_id(session))
    if len(spec := bytes(wanted.spec)) > limits.SPEC_BYTES:
        raise ServiceError("too_large", f"A spec holds at most {limits.SPEC_BYTES >> 20} MiB")
    return json_response(encode(await node_of(request).create_many(sessions, spec)))


@router.put(
    "/{id}",
    responses=gives(responses.SessionDetail, 200, 201),
    openapi_extra=takes(Spec, EXAMPLE_SPEC),
)
async def create_session(
    request: Request,
    id: SessionId,
    grant: Annotated[Grant, FEED],
    start_from: Annotated[str | None, Query(description="A session whose learning the new one starts with")] = None,
    replay_from: Annotated[str | None, Query(description="A session whose kept samples the new one is taught")] = None,
    follow: Annotated[bool, Query(description="Whether it then goes on with that session's new samples")] = False,
) -> Response:
    """201 if new, 200 if it exists with this spec, 409 if with another. TOML goes as `application/toml`."""
    node, start, replay = node_of(request), None, None
    spec = await read_body(request, limits.SPEC_BYTES)
    if start_from is not None:
        grant.check("read", check_session_id(start_from))
        start = await node.call("download", start_from)
    if replay_from is not None:
        grant.check("read", check_session_id(replay_from))
        replay = {"source": replay_from, "kept": await node.call("kept", replay_from), "follow": follow}
    elif follow:
        raise ServiceError("bad_request", "`follow` needs `replay_from`, the session whose feed to follow")
    toml = "toml" in request.headers.get("content-type", "").lower()
    created, description = await node.call("create", id, spec=spec, toml=toml, start=start, replay=replay)
    return json_response(description, 201 if created else 200)


@router.get("/{id}", responses=gives(responses.SessionDetail), dependencies=[READ])
async def read_session(request: Request, id: SessionId) -> Response:
    return await answer(request, "describe", id)


@router.patch(
    "/{id}",
    responses=gives(responses.SessionDetail),
    dependencies=[ADMIN],
    openapi_extra=takes(requests.Amendment, {"tags": {"depot": "north"}}),
)
async def amend_session(request: Request, id: SessionId) -> Response:
    """Changes tags and alerts, and keeps all that was learned."""
    return await answer(request, "amend", id, body=await read_body(request, limits.SPEC_BYTES))


@router.delete("/{id}", status_code=204, dependencies=[ADMIN])
async def delete_session(request: Request, id: SessionId) -> None:
    await node_of(request).call("delete", id)


@router.post(
    "/{id}/samples",
    responses=gives(Predictions),
    dependencies=[FEED],
    openapi_extra=takes(Samples, {"u": [[0.4], [0.5]], "y": [[21.3], [21.4]]}),
)
async def post_samples(request: Request, id: SessionId) -> Response:
    """Answers once the samples are durable. With `seq`, the request is safe to repeat."""
    return await answer(request, "samples", id, body=await read_body(request))


@router.post(
    "/{id}/reset",
    responses=gives(responses.SessionDetail),
    dependencies=[ADMIN],
    openapi_extra=takes(requests.Reset, {"parameters": ["mass"]}, required=False),
)
async def reset(request: Request, id: SessionId) -> Response:
    """Forgets what was learned, of all parameters or of some. A checkpoint is made first."""
    if request.query_params:  # ignoring ?parameters=mass would reset them all
        raise ServiceError("bad_request", 'A reset takes no query. Name parameters in the body: {"parameters": […]}')
    return await answer(request, "reset", id, body=await read_body(request, limits.SPEC_BYTES))


@router.post("/{id}/pause", responses=gives(responses.SessionDetail), dependencies=[ADMIN])
async def pause(request: Request, id: SessionId) -> Response:
    """Samples are still accepted and predicted, but not learned from."""
    return await answer(request, "pause", id)


@router.post("/{id}/resume", responses=gives(responses.SessionDetail), dependencies=[ADMIN])
async def resume(request: Request, id: SessionId) -> Response:
    return await answer(request, "resume", id)


@router.get("/{id}/checkpoints", responses=gives(responses.CheckpointList), dependencies=[READ])
async def list_checkpoints(request: Request, id: SessionId) -> Response:
    return await answer(request, "checkpoints", id)


@router.post("/{id}/checkpoints", responses=gives(Checkpoint), dependencies=[ADMIN])
async def make_checkpoint(request: Request, id: SessionId) -> Response:
    return await answer(request, "checkpoint", id)


@router.post(
    "/{id}/rollback",
    responses=gives(responses.SessionDetail),
    dependencies=[ADMIN],
    openapi_extra=takes(requests.Rollback, {"checkpoint": 0}),
)
async def rollback(request: Request, id: SessionId) -> Response:
    """Goes back to what had been learned at a checkpoint. A checkpoint is made first, and `seq` runs on."""
    return await answer(request, "rollback", id, body=await read_body(request, limits.SPEC_BYTES))


@router.get("/{id}/snapshot", response_class=Response, responses={200: {"content": BINARY}}, dependencies=[READ])
async def download(request: Request, id: SessionId) -> Response:
    """The whole session as a file, to upload to another server."""
    headers = {"Content-Disposition": f'attachment; filename="{id}.thetahat"'}
    return response(await node_of(request).call("download", id), "application/octet-stream", 200, headers)


@router.put(
    "/{id}/snapshot",
    status_code=201,
    responses=gives(responses.SessionDetail, 201),
    dependencies=[ADMIN],
    openapi_extra={"requestBody": {"required": True, "content": BINARY}},
)
async def upload(request: Request, id: SessionId) -> Response:
    """Creates a session from a download. The id must be free."""
    content = await read_long_body(request, limits.UPLOAD_BYTES)
    return json_response(await node_of(request).call("upload", id, download=content), 201)
