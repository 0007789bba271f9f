"""Who may come in. Host and Origin keep other people's web pages out; tokens keep other people out."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Response
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as AsgiScope

from thetahat.service import limits
from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import encode
from thetahat.service.settings import Settings, is_loopback
from thetahat.service.tokens import Grant, Scope

SUBPROTOCOL = "thetahat"
TOKEN_SUBPROTOCOL = "bearer."
_HOST = re.compile(r"\[([0-9a-f:.]+)\](?::\d+)?|([^:\[\]]+)(?::\d+)?")


def error_response(error: ServiceError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
    return Response(encode(error.body()), error.status, headers, "application/json")


class HostAndOrigin:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings
        # Elsewhere the server has names that it cannot know, and its tokens protect it.
        self._checks_host = is_loopback(settings.host) or bool(settings.allowed_hosts)

    def _refusal(self, scope: AsgiScope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        match = _HOST.fullmatch(host)
        name = (match[1] or match[2]) if match else ""
        # Health checks and the log reader come by the server's own address, which no foreign page can have as its name.
        own = (scope.get("server") or ())[:1]
        if self._checks_host and not is_loopback(name) and name not in (*own, *self._settings.allowed_hosts):
            return f"This server does not answer to the name {host[:200]!r}. See --allowed-host"
        if origin is not None and origin.lower() not in (
            f"http://{host}",
            f"https://{host}",
            *self._settings.allowed_origins,
        ):
            return f"Pages from {origin[:200]!r} may not use this server. See --allowed-origin"
        return None

    async def __call__(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        app = self._app if refusal is None else error_response(ServiceError("forbidden", refusal))
        await app(scope, receive, send)


def _token(connection: HTTPConnection) -> str | None:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    # A browser cannot set a header on a websocket, but it can offer subprotocols.
    for offered in connection.scope.get("subprotocols", ()):
        if offered.startswith(TOKEN_SUBPROTOCOL):
            return unquote(offered.removeprefix(TOKEN_SUBPROTOCOL))
    return None


def _granting(scope: Scope) -> Callable[[HTTPConnection], Awaitable[Grant]]:
    async def grant(connection: HTTPConnection) -> Grant:
        found: Grant = await connection.app.state.keyring.identify(_token(connection))
        found.check(scope, connection.path_params.get("id"))
        return found

    return grant


READ: Any = Depends(_granting("read"))
FEED: Any = Depends(_granting("feed"))
ADMIN: Any = Depends(_granting("admin"))
SessionId = Annotated[str, Path(pattern=f"^{limits.SESSION_ID}$", examples=["car-7"])]
