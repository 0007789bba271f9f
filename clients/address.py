"""Where a server is, and how to be let in."""

import ipaddress
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from thetahat.service.errors import ServiceError

DEFAULT_URL = "http://127.0.0.1:8000"
SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}


class Address:
    """`verify` is False to accept any certificate, or the file of the authority to trust."""

    def __init__(self, url: str | None, token: str | None, verify: bool | str | Path) -> None:
        given = (url or os.environ.get("THETAHAT_URL") or DEFAULT_URL).strip()
        parts = urlsplit(given if "://" in given else f"http://{given}")
        if parts.scheme not in SCHEMES or not parts.hostname or parts.port == 0 or parts.username or parts.query:
            raise ValueError(f"A server's URL looks like {DEFAULT_URL}, with no query and no password")
        self.url = f"{SCHEMES[parts.scheme]}://{parts.netloc}{parts.path.rstrip('/')}"
        token = (token or os.environ.get("THETAHAT_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("The token holds characters that no token has")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self.use_proxy = not ipaddress.ip_address(parts.hostname).is_loopback
        except ValueError:
            self.use_proxy = parts.hostname != "localhost"
        self.tls: ssl.SSLContext | None = None
        if self.url.startswith("https"):
            self.tls = ssl.create_default_context(cafile=None if isinstance(verify, bool) else verify)
            if verify is False:
                self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    def http_options(self, timeout: float) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "headers": self.headers,
            "verify": self.tls or False,  # without TLS, loading the authorities would only cost time
            "trust_env": self.use_proxy,
            "timeout": timeout,
        }

    def socket_options(self, path: str, **query: Any) -> dict[str, Any]:
        given = urlencode({key: value for key, value in query.items() if value is not None})
        return {
            "uri": f"ws{self.url.removeprefix('http')}{path}?{given}".removesuffix("?"),
            "additional_headers": self.headers,
            "ssl": self.tls,
            "proxy": self.use_proxy or None,
            "compression": None,
            "max_size": None,
        }

    def unreachable(self, error: BaseException) -> ServiceError:
        cause = str(error) or type(error).__name__
        return ServiceError("unreachable", f"No thetahat server answers at {self.url} ({cause})")

    def refusal(self, status: int, body: bytes | bytearray) -> ServiceError:
        try:
            return ServiceError.from_body(msgspec.json.decode(body))
        except (msgspec.DecodeError, TypeError, AttributeError):
            # A proxy in front of the server has answered.
            code = "unavailable" if status >= 500 else "bad_request"
            return ServiceError(code, f"{self.url} answered with HTTP status {status}")

    def socket_failure(self, error: Exception) -> ServiceError:
        response = getattr(error, "response", None)
        return self.unreachable(error) if response is None else self.refusal(response.status_code, response.body)
