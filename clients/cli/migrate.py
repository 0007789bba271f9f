"""`thetahat migrate`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from thetahat.clients.cli.serve import NatsCa, NatsCert, NatsCredentials, NatsKey, NatsName, NatsReplicas, Shards


def migrate(
    source: Annotated[str, Argument(help="A server's folder, or a cluster as nats://… or tls://…")],
    target: Annotated[str, Argument(help="Likewise. It must hold no sessions.")],
    nats_name: NatsName = None,
    target_name: Annotated[str | None, Option(help="The target cluster's name, if it is another.")] = None,
    nats_credentials: NatsCredentials = None,
    nats_ca: NatsCa = None,
    nats_cert: NatsCert = None,
    nats_key: NatsKey = None,
    nats_replicas: NatsReplicas = None,
    shards: Shards = None,
) -> None:
    """Copy all sessions and tokens from a folder into a cluster, or back. Stop the servers of both first."""
    given = {name: value for name, value in locals().items() if value and name.startswith(("nats_", "shards"))}

    import asyncio

    from thetahat.service.settings import Settings
    from thetahat.service.stores import copying
    from thetahat.service.stores.opening import opened
    from thetahat.service.stores.sqlite import SESSIONS_FILE

    def settings(place: str, **more: Any) -> Settings:
        if re.fullmatch(r"[^/\\]+:\d+", place):
            raise ValueError(f"Write nats://{place} for a cluster, or ./{place} for a folder")
        where: dict[str, Any] = {"nats": place} if "://" in place else {"nats": [], "data_dir": Path(place)}
        return Settings(token=None, workers=1, **(given | where | more))

    old, new = settings(source, shards=None), settings(target, **({"nats_name": target_name} if target_name else {}))
    if not old.nats and not (old.data_dir / SESSIONS_FILE).exists():
        raise ValueError(f"{source} holds no thetahat store. A cluster is named by a URL, such as nats://host:4222")

    async def run() -> copying.Copied:
        async with opened(old, create=False) as old_store, opened(new) as new_store:
            return await copying.migrate(old_store, new_store)

    copied = asyncio.run(run())
    print(
        f"Copied {copied.sessions} sessions and {copied.tokens} tokens. The source is unchanged: serve only the target"
    )
