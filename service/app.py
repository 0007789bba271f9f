"""The FastAPI application around a node."""

import asyncio
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection

from thetahat.service.api import estimates, exports, health, samples, schemas, sessions, sockets
from thetahat.service.api.access import HostAndOrigin, error_response
from thetahat.service.dashboard import assets, logs, uploads
from thetahat.service.errors import ServiceError
from thetahat.service.node import Node
from thetahat.service.tokens import Keyring

DESCRIPTION = """Stream a system's inputs and outputs in; get predictions, parameters, and whether to believe them.

Besides these calls there are three websockets: `/v1/sessions/{id}/stream`, `/v1/fleet` and `/v1/watch`."""
REFUSALS = (ServiceError, RequestValidationError, WebSocketRequestValidationError, HTTPException, ClientDisconnect)


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"] = schemas.components() | document["components"]["schemas"]
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document


async def refuse(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, ServiceError):
        refusal = error
    elif isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        refusal = ServiceError("bad_request", "; ".join(faults))
    elif isinstance(error, HTTPException):
        refusal = ServiceError("not_found" if error.status_code == 404 else "bad_request", error.detail)
    else:
        refusal = ServiceError("bad_request", "The request was cut short")
    connection.app.state.node.metrics.refusals.labels(refusal.code).inc()
    response = error_response(refusal)
    if isinstance(error, HTTPException):
        response.status_code = error.status_code
        response.headers.update(error.headers or {})
    return response


def create_app(node: Node, keyring: Keyring) -> FastAPI:
    app = App(
        title="thetahat",
        version=version("thetahat"),
        description=DESCRIPTION,
        # FastAPI's documentation pages would run scripts from a CDN with this server's origin.
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
        responses={"4XX": schemas.REFUSED, 503: schemas.REFUSED},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.node, app.state.keyring, app.state.summaries = node, keyring, sockets.Summaries(node)
    app.state.export_turns = asyncio.Semaphore(exports.AT_ONCE)
    for module in (estimates, exports, samples, sessions, sockets, health, logs, assets):
        app.include_router(module.router)
    uploads.remove_leftovers()
    for kind in REFUSALS:
        app.add_exception_handler(kind, refuse)
    if origins := node.settings.allowed_origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(HostAndOrigin, settings=node.settings)
    return app
