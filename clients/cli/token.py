"""`thetahat token`. It works on the store, so it needs no token itself, and a running server follows at once."""

import sys
from collections.abc import Awaitable, Callable
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option, Typer

from thetahat.clients.cli.serve import DataDir, Nats

if TYPE_CHECKING:
    from thetahat.service.stores.base import TokenStore

T = TypeVar("T")
token = Typer(help="Create, list and revoke tokens.", no_args_is_help=True, rich_markup_mode=None)


class Scope(StrEnum):
    read = "read"
    feed = "feed"
    admin = "admin"


def _with_tokens(data_dir: Path | None, nats: list[str] | None, work: Callable[["TokenStore"], Awaitable[T]]) -> T:
    import asyncio

    from thetahat.service.settings import Settings
    from thetahat.service.stores.opening import opened

    if data_dir and nats:
        raise ValueError("Tokens are kept in a folder or in a cluster. Give --data-dir or --nats, not both")
    given: dict[str, Any] = {"data_dir": data_dir, "nats": []} if data_dir else {"nats": nats} if nats else {}

    async def run() -> T:
        async with opened(Settings(token=None, workers=1, **given), create=False) as store:
            return await work(store.tokens)

    return asyncio.run(run())


@token.command()
def create(
    scope: Annotated[Scope, Option(help="feed can also read; admin can also steer and delete.")] = Scope.read,
    prefix: Annotated[str, Option(help="Only for sessions whose ids start with this.")] = "",
    name: Annotated[str, Option(help="A note of whose it is.")] = "",
    data_dir: DataDir = None,
    nats: Nats = None,
) -> None:
    """Print a new token. Only its hash is stored."""
    from thetahat.service.tokens import create_token

    if not name.isprintable():
        raise ValueError("A token's name is one line of printable text")
    secret, grant = _with_tokens(data_dir, nats, lambda store: create_token(store, scope.value, prefix, name))
    print(f"Token {grant.id}, scope {grant.scope}. It cannot be shown again:", file=sys.stderr)
    print(secret)


@token.command("list")
def show(data_dir: DataDir = None, nats: Nats = None) -> None:
    """Show the tokens' ids and what they allow."""
    from thetahat.service.tokens import list_tokens

    print(f"{'ID':10}{'SCOPE':7}{'CREATED':18}{'PREFIX':20} NAME")
    for grant in _with_tokens(data_dir, nats, list_tokens):
        created = datetime.fromtimestamp(grant.created).strftime("%Y-%m-%d %H:%M")
        print(f"{grant.id:10}{grant.scope:7}{created:18}{grant.prefix or '-':20} {grant.name}")


@token.command()
def revoke(
    which: Annotated[str, Argument(metavar="ID", help="Its id or name.")], data_dir: DataDir = None, nats: Nats = None
) -> None:
    """Withdraw a token, and close the sockets that were opened with it."""
    from thetahat.service.tokens import revoke_token

    print(f"Revoked {_with_tokens(data_dir, nats, lambda store: revoke_token(store, which)).id}")
