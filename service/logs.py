"""Logs are JSON lines on standard error. No header or query string is ever logged, so no token is."""

import json
import logging
from datetime import UTC, datetime

from thetahat.service.tokens import MADE_TOKEN

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message", "websocket"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return MADE_TOKEN.sub("th_…", json.dumps(line, default=str, ensure_ascii=False))


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries stay at warning: below it uvicorn prints query strings, and websockets prints headers.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.getLogger("thetahat").setLevel(level.upper())
