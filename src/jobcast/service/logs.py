"""Logs as one JSON object a line on standard error, with the settings' secrets blanked wherever they turn up."""

import json
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import unquote

from pydantic import SecretStr

from jobcast.service.settings import ServiceSettings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "taskName"}
# At debug, some of these print logins.
_QUIET = ("aio_pika", "aiormq", "alembic", "httpcore", "httpx", "matplotlib", "numba", "uvicorn")


class JsonFormatter(logging.Formatter):
    def __init__(self, settings: ServiceSettings) -> None:
        super().__init__()
        self._secrets = sorted(filter(None, _secrets(settings)), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        fields = {"event": record.getMessage()} | {k: v for k, v in vars(record).items() if k not in _STANDARD}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        header = {"time": time, "level": record.levelname.lower(), "logger": record.name, "pid": record.process}
        return json.dumps(header | {name: self._blanked(value) for name, value in fields.items()})

    def _blanked(self, value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        text = str(value)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def start_logging(settings: ServiceSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(settings))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.CRITICAL if name.startswith("aio") else logging.WARNING)


def _secrets(settings: ServiceSettings) -> Iterator[str]:
    for section in (settings.amqp, *settings.systems.values()):
        yield from (value.get_secret_value() for _, value in section or () if isinstance(value, SecretStr))
    yield from (token.get_secret_value() for token in settings.watch.tokens.values())
    for passwords in re.findall(r"://[^:/@]*:([^@]*)@|password=([^&]*)", settings.database.get_secret_value()):
        yield from (*passwords, *map(unquote, passwords))
