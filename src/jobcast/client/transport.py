"""One HTTP request at a time, on the standard library alone, so that thin commands start at once."""

import http.client
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from jobcast.core.errors import UnavailableError, UsageError

DEFAULT_TIMEOUT_S = 30.0
MAX_REPLY_BYTES = 64 * 2**20


class Reply(NamedTuple):
    status: int
    reason: str
    body: bytes


class Transport:
    """It follows no redirect and uses no proxy, so its headers reach only the server that was named."""

    def __init__(self, url: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._host, self._port = parts.hostname or "", parts.port
            self._host.encode("idna")
            usable = parts.scheme in ("http", "https") and self._host and not (parts.query or parts.fragment)
        except ValueError:
            usable = False
        if "@" in url:
            raise UsageError("the address of a server takes no login")
        if not (usable and url.isprintable() and " " not in url):
            raise UsageError(f"{url!r} is not the address of a server; write it like https://jobcast.example.org")
        self.prefix = quote(parts.path.rstrip("/"), safe="/%")
        self.url = f"{parts.scheme}://{parts.netloc}{self.prefix}"
        self._open = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._timeout_s = timeout_s

    def send(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
        """POST if there is a body, or else GET. The path starts at the host, so it includes `prefix`."""
        connection = self._open(self._host, self._port, timeout=self._timeout_s)
        try:
            connection.request("GET" if body is None else "POST", path, body, dict(headers or {}))
            response = connection.getresponse()
            reply = Reply(response.status, response.reason, response.read(MAX_REPLY_BYTES + 1))
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__
            raise UnavailableError(f"{self.url} does not answer: {cause}") from error
        except ValueError:  # Its message would repeat the header, which may be a secret.
            raise UsageError("a header or path holds characters that HTTP does not allow") from None
        finally:
            connection.close()
        if len(reply.body) > MAX_REPLY_BYTES:
            raise UnavailableError(f"{self.url} sent more than {MAX_REPLY_BYTES // 2**20} MiB")
        return reply


def segment(name: str) -> str:
    """A name as one part of a path."""
    return quote(name, safe="", errors="surrogateescape")
