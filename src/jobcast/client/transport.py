"""One HTTP request at a time, on the standard library alone, so that thin commands start at once.

Importing httpx would take six times as long.
"""

import http.client
import ipaddress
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
    headers: http.client.HTTPMessage


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_url(address: str) -> str:
    """With no last slash. Without a scheme it is https, unless it is on this host, so no token travels in the clear."""
    if "@" in address:
        raise UsageError("the address of a server takes no login")
    try:
        scheme = "" if "://" in address else "http://" if is_loopback(f"//{address}") else "https://"
        parts = urlsplit(scheme + address)
        usable = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and address.isprintable()) or any(mark in address for mark in " ?#"):
        raise UsageError(f"{address!r} is not the address of a server; write it like https://jobcast.example.org")
    return f"{parts.scheme}://{parts.netloc}{quote(parts.path.rstrip('/'), safe='/%')}"


class Transport:
    """It follows no redirect and uses no proxy, so its headers reach only the server that was named."""

    def __init__(self, url: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self.url = server_url(url)
        parts = urlsplit(self.url)
        self._host, self.prefix = parts.netloc, parts.path
        self._open = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._timeout_s = timeout_s

    def send(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
        """POST if there is a body, or else GET. The path starts at the host, so it includes `prefix`."""
        connection = self._open(self._host, timeout=self._timeout_s)
        try:
            connection.request("GET" if body is None else "POST", path, body, dict(headers or {}))
            response = connection.getresponse()
            reply = Reply(response.status, response.reason, response.read(MAX_REPLY_BYTES + 1), response.headers)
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
