"""Talking to a thetahat server. The names load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetahat.service.errors import ServiceError

if TYPE_CHECKING:
    from thetahat.clients.asynchronous import AsyncClient, AsyncFleet, AsyncStream
    from thetahat.clients.blocking import Client, Fleet, Stream

__all__ = ["AsyncClient", "AsyncFleet", "AsyncStream", "Client", "Fleet", "ServiceError", "Stream"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'asynchronous' if name.startswith('Async') else 'blocking'}"), name)
