"""Tokens are 256 random bits, so one round of SHA-256 is enough to store them safely."""

import asyncio
import hashlib
import logging
import re
import secrets
import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from thetahat.service.errors import ServiceError
from thetahat.service.protocol.messages import check_session_id
from thetahat.service.stores.base import StoreError, TokenStore

logger = logging.getLogger(__name__)
Scope = Literal["read", "feed", "admin"]
SCOPES: tuple[Scope, ...] = ("read", "feed", "admin")
REREAD_SECONDS = 0.25
MADE_TOKEN = re.compile(r"th_[\w-]{43}")


class Grant(Struct, frozen=True):
    """What a token allows. Each scope includes those before it in SCOPES."""

    id: str
    scope: Scope
    prefix: str = ""
    name: str = ""
    created: float = 0.0
    digest: str = ""

    def check(self, scope: Scope, session: str | None = None) -> None:
        if SCOPES.index(self.scope) < SCOPES.index(scope):
            raise ServiceError("forbidden", f"This needs a token of scope {scope}, and yours has {self.scope}")
        if session is not None and not session.startswith(self.prefix):
            raise ServiceError("forbidden", f"This token is for sessions that start with {self.prefix!r}")

    def narrow(self, prefix: str) -> str:
        """The prefix for a search that must stay within the token's."""
        if self.prefix.startswith(prefix):
            return self.prefix
        self.check("read", prefix)
        return prefix


OPEN_DOOR = Grant("open", "admin")


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


async def create_token(store: TokenStore, scope: Scope, prefix: str = "", name: str = "") -> tuple[str, Grant]:
    if prefix:
        check_session_id(prefix)
    token = f"th_{secrets.token_urlsafe(32)}"
    grant = Grant(secrets.token_hex(4), scope, prefix, name, time.time(), _digest(token))
    await store.save(grant.id, msgspec.json.encode(grant))
    return token, grant


async def list_tokens(store: TokenStore) -> list[Grant]:
    grants = [msgspec.json.decode(record, type=Grant) for record in (await store.scan()).values()]
    return sorted(grants, key=lambda grant: grant.created)


async def revoke_token(store: TokenStore, which: str) -> Grant:
    """`which` is the token's id, its name, or the token itself."""
    grants = [
        one
        for one in await list_tokens(store)
        if which and (which in (one.id, one.name) or _digest(which) == one.digest)
    ]
    if len(grants) != 1:
        problem = "Several tokens have that name" if grants else "There is no such token"
        raise ServiceError("not_found", f"{problem}. `thetahat token list` shows their ids")
    await store.save(grants[0].id, None)
    return grants[0]


class Keyring:
    """The tokens that a running server honours."""

    def __init__(self, store: TokenStore, required: bool, configured: str | None) -> None:
        self._store, self.required = store, required
        self._configured: dict[str, Grant] = {}
        # THETAHAT_TOKEN serves clients too. A token that was made for one must keep its scope, and stay revoked.
        if configured and not MADE_TOKEN.fullmatch(configured):
            self._configured[_digest(configured)] = Grant("configured", "admin")
        self.grants: dict[str, Grant] = dict(self._configured)
        self.current = False
        self.on_revoke: dict[Callable[[], None], Grant] = {}

    async def read(self) -> None:
        before = self.grants
        try:
            self.grants = {grant.digest: grant for grant in await list_tokens(self._store)} | self._configured
        except StoreError:
            self.current = False
            raise
        self.current = True
        if revoked := {before[digest] for digest in before.keys() - self.grants.keys()}:
            for close, grant in list(self.on_revoke.items()):
                if grant in revoked:
                    close()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            was_current = self.current
            try:
                await self.read()
            except StoreError as error:
                if was_current:
                    logger.warning("Tokens cannot be read", extra={"error": str(error)})

    async def identify(self, token: str | None) -> Grant:
        """A token that is shown is held to its scope, even where none is needed."""
        if token is None:
            if self.required:
                raise ServiceError("unauthorized", "This server needs a token, sent as Authorization: Bearer TOKEN")
            return OPEN_DOOR
        digest = _digest(token)
        if digest not in self.grants:
            await asyncio.sleep(2 * REREAD_SECONDS)  # it may have been made a moment ago
        if digest not in self.grants:
            if not self.current:
                raise ServiceError("unavailable", "Tokens cannot be read now. Try again")
            raise ServiceError("unauthorized", "The token is unknown or was revoked")
        return self.grants[digest]
