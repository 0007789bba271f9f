"""Chooses the store that the settings name."""

import contextlib
import importlib.util
from collections.abc import AsyncIterator

from thetahat.service.settings import Settings
from thetahat.service.stores.base import Store
from thetahat.service.stores.sqlite import SqliteStore


def require_nats() -> None:
    if importlib.util.find_spec("nats") is None:
        raise RuntimeError("A cluster needs the nats extra: pip install 'thetahat[nats]'")


@contextlib.asynccontextmanager
async def opened(settings: Settings, *, create: bool = True) -> AsyncIterator[Store]:
    """For commands that work on a store directly. Without `create`, a cluster has to exist."""
    async with contextlib.AsyncExitStack() as stack:
        if settings.nats:
            require_nats()
            from thetahat.service.stores.nats import NatsStore

            cluster = NatsStore(settings)
            stack.push_async_callback(cluster.close)
            await cluster.open(create=create)
            yield cluster
        else:
            folder = SqliteStore(settings.data_dir)
            stack.push_async_callback(folder.close)
            yield folder
