"""How a server is set up. Each field is also the variable THETAHAT_<FIELD>."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

DEFAULT_SHARDS = 16
DEFAULT_SAMPLES_GB = 10
WEBHOOK_SECRET_FILE = "webhook-secret"
_SIGNING_SECRET = r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="THETAHAT_", env_ignore_empty=True, hide_input_in_errors=True)

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = Field(default_factory=lambda: user_data_path("thetahat"))

    token: SecretStr | None = None
    require_token: bool = False
    allowed_hosts: Annotated[list[str], NoDecode] = []
    allowed_origins: Annotated[list[str], NoDecode] = []
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None

    max_sessions: int = Field(default=100_000, ge=1)
    max_sockets: int = Field(default=10_000, ge=1)
    max_memory_mb: int = Field(default=4096, ge=1)
    snapshot_seconds: float = Field(default=30.0, gt=0)
    idle_seconds: float = Field(default=300.0, ge=0)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    keep_samples_gb: float = Field(default=DEFAULT_SAMPLES_GB, ge=0, le=1e6)
    max_gauges: int = Field(default=3000, ge=0)
    webhook: Annotated[list[str], NoDecode] = Field(default=[], repr=False)  # a URL may hold a secret
    webhook_secret: SecretStr | None = None

    nats: Annotated[list[str], NoDecode] = Field(default=[], repr=False)  # a URL may hold a password
    nats_name: str = Field(default="thetahat", pattern=r"^[A-Za-z0-9-]{1,32}$")
    nats_credentials: Path | None = None
    nats_ca: Path | None = None
    nats_cert: Path | None = None
    nats_key: Path | None = None
    nats_replicas: int | None = Field(default=None, ge=1, le=5)
    shards: int | None = Field(default=None, ge=1, le=1024)
    lease_seconds: float = Field(default=4.0, ge=1, le=600)
    workers: int = Field(default=1, ge=1, le=1024)

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, value: Any) -> Any:
        """Kubernetes sets THETAHAT_PORT=tcp://… in every pod beside a Service named thetahat. That is not for us."""
        return cls.model_fields["port"].default if isinstance(value, str) and "://" in value else value

    @field_validator("nats", mode="before")
    @classmethod
    def _read_urls(cls, value: Any) -> list[str]:
        items = [value] if isinstance(value, str) else value
        given = [part.strip() for item in items for part in item.split(",") if part.strip()]
        urls = [urlsplit(url if "://" in url else f"nats://{url}") for url in given]
        if (items and not urls) or any(
            url.scheme not in ("nats", "tls") or url.path.strip("/") or url.query or url.fragment or not url.hostname
            for url in urls
        ):
            raise ValueError("a NATS URL looks like nats://host:4222 or tls://user:password@host:4222")
        if any(url.port == 0 for url in urls):
            raise ValueError("a NATS server cannot have port 0")
        return [f"{url.scheme}://{url.netloc}" for url in urls]

    @field_validator("webhook", mode="before")
    @classmethod
    def _read_webhooks(cls, value: Any) -> list[str]:
        urls = [url for item in ([value] if isinstance(value, str) else value) for url in item.split()]
        if any(url.scheme not in ("http", "https") or not url.hostname or url.port == 0 for url in map(urlsplit, urls)):
            raise ValueError("a webhook's URL looks like https://host/path")
        return list(dict.fromkeys(urls))

    @field_validator("webhook_secret")
    @classmethod
    def _is_signing_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None and not re.fullmatch(_SIGNING_SECRET, secret.get_secret_value()):
            raise ValueError(
                "a webhook's secret is whsec_ and 24 or more bytes in Base64, as from `openssl rand -base64 32`"
            )
        return secret

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.nats and self.webhook and not self.webhook_secret:
            raise ValueError("--webhook with --nats needs --webhook-secret, so that all nodes sign alike")
        if self.workers > 1 and not self.nats:
            raise ValueError("--workers needs --nats, because a folder has one writer")
        if self.nats_key and not self.nats_cert:
            raise ValueError("--nats-key needs --nats-cert")
        return self

    @field_validator("allowed_hosts", "allowed_origins", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> list[str]:
        items = [value] if isinstance(value, str) else value
        return [part.strip().lower().rstrip("/") for item in items for part in item.split(",") if part.strip()]

    @field_validator("token")
    @classmethod
    def _long_enough(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and len(token.get_secret_value()) < 16:
            raise ValueError("a token needs at least 16 characters")
        return token

    def own_url(self, address: str, port: int) -> str:
        """Where a program on this machine reaches the server. `address` is what `host` has turned out to be."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, address)
        return f"{'https' if self.ssl_certfile else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    @property
    def samples_bytes(self) -> int:
        return round(self.keep_samples_gb * 10**9)

    @property
    def tokens_required(self) -> bool:
        """A foreign name in `allowed_hosts` means a proxy, which makes loopback reachable from outside."""
        reachable = not all(map(is_loopback, [self.host, *self.allowed_hosts]))
        return reachable or self.require_token or self.token is not None
