"""Serves the page, its modules, and plotly.js from the installed package."""

import gzip
import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from thetahat.service.errors import ServiceError

router = APIRouter(include_in_schema=False)
STATIC = Path(__file__).parent / "static"
MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
CLASSIC_SCRIPTS = ("plotly.min.js", "theme.js")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


class Asset(NamedTuple):
    media_type: str
    plain: bytes
    packed: bytes
    tag: str

    @classmethod
    def of(cls, suffix: str, content: bytes) -> "Asset":
        tag = f'W/"{hashlib.sha256(content).hexdigest()[:20]}"'
        return cls(MEDIA_TYPES[suffix], content, gzip.compress(content, 4), tag)

    def answer(self, request: Request) -> Response:
        headers = HEADERS | {"ETag": self.tag}
        if request.headers.get("if-none-match") == self.tag:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(self.packed, 200, headers | {"Content-Encoding": "gzip"}, self.media_type)
        return Response(self.plain, 200, headers, self.media_type)


@cache
def _files() -> dict[str, Path]:
    """All that is served besides the page. A request only picks from these, so no path is ever built from it."""
    plotly = find_spec("plotly")
    if plotly is None or plotly.origin is None:
        raise ServiceError("unavailable", "The dashboard needs the package plotly")
    own = (path for path in STATIC.rglob("*") if path.suffix in (".css", ".js", ".svg"))
    return {path.relative_to(STATIC).as_posix(): path for path in own} | {
        "plotly.min.js": Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    }


@cache
def _asset(path: Path) -> Asset:
    return Asset.of(path.suffix, path.read_bytes())


@cache
def _page(needs_token: bool) -> Asset:
    # plotly.js injects style sheets, which the policy forbids, unless it finds elements with their ids in the page.
    hashed = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _files()["plotly.min.js"].read_bytes())
    ids = ["plotly.js-style-global", *map(bytes.decode, hashed)]
    modules = [name for name in _files() if name.endswith(".js") and name not in CLASSIC_SCRIPTS]
    template = (STATIC / "index.html").read_text(encoding="utf-8")
    html = template.format(
        tokens="required" if needs_token else "optional",
        preloads="".join(f'<link rel="modulepreload" href="dashboard/{name}">' for name in modules),
        markers="".join(f'<template id="{name}" class="no-inline-styles"></template>' for name in ids),
    )
    return Asset.of(".html", html.encode())


@router.get("/")
def page(request: Request) -> Response:
    return _page(request.app.state.keyring.required).answer(request)


@router.get("/dashboard/{name:path}")
def asset(request: Request, name: str) -> Response:
    if name not in _files():
        raise ServiceError("not_found", "The dashboard has no such file")
    return _asset(_files()[name]).answer(request)
