"""The other end of a webhook. Messages are signed as https://www.standardwebhooks.com describes."""

import asyncio
import base64
import logging
import secrets
from datetime import UTC, datetime
from urllib.parse import urlsplit

import tenacity
from standardwebhooks import Webhook

from thetahat.service.metrics import Metrics
from thetahat.service.settings import WEBHOOK_SECRET_FILE, Settings, is_loopback

logger = logging.getLogger(__name__)
AT_ONCE = 8
ANSWER_SECONDS = 15.0
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 60.0
# A failure keeps its place for this long, so that a receiver that is down is spared however many sessions wait for it.
REST_SECONDS = 0.2


def _secret(settings: Settings) -> str:
    if settings.webhook_secret is not None:
        return settings.webhook_secret.get_secret_value()
    path = settings.data_dir / WEBHOOK_SECRET_FILE
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.touch(mode=0o600)
        partial.write_text(f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}\n")
        partial.replace(path)
        logger.warning(f"Webhooks are signed with a new secret, which is in {path}")
    return path.read_text().strip()


class Receiver:
    def __init__(self, url: str, settings: Settings, metrics: Metrics) -> None:
        import httpx

        self.url, self._host = url, urlsplit(url).hostname or ""  # only the host is fit for a log
        self._signer, self._metrics = Webhook(_secret(settings)), metrics
        self._client = httpx.AsyncClient(timeout=None, trust_env=not is_loopback(self._host))
        self._turn = asyncio.Semaphore(AT_ONCE)
        self._failing = False

    async def deliver(self, message_id: str, body: bytes) -> None:
        """Returns once the receiver has answered with a 2xx."""
        wait = tenacity.wait_exponential(FIRST_WAIT_SECONDS, max=LONGEST_WAIT_SECONDS) + tenacity.wait_random(0, 0.5)
        async for attempt in tenacity.AsyncRetrying(wait=wait, retry=tenacity.retry_if_exception_type(Exception)):
            with attempt:
                async with self._turn:
                    await self._attempt(message_id, body)

    async def _attempt(self, message_id: str, body: bytes) -> None:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body.decode()),
        }
        status = None
        try:
            # The answer's body is never read, so its size does not matter.
            request = self._client.stream("POST", self.url, content=body, headers=headers)
            async with asyncio.timeout(ANSWER_SECONDS), request as response:
                status = response.status_code
                response.raise_for_status()
        except Exception as error:
            if not self._failing:
                logger.warning("A webhook fails", extra={"host": self._host, "error": status or type(error).__name__})
            self._failing = True
            self._metrics.webhooks.labels("failed").inc()
            await asyncio.sleep(REST_SECONDS)
            raise
        if self._failing:
            logger.info("A webhook works again", extra={"host": self._host})
        self._failing = False
        self._metrics.webhooks.labels("delivered").inc()

    async def close(self) -> None:
        await self._client.aclose()
