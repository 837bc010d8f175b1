"""A small HTTP server that takes posts from whoever knows its secret, and hands on their bodies."""

import hmac
import ipaddress
import os
import queue
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from jobcast.core.errors import UnavailableError, UsageError

MAX_BODY_BYTES = 4 * 2**20
MAX_WAITING = 1_000
_TIMEOUT_S = 10


class Receiver(ThreadingHTTPServer):
    """The secret is the address's path, or an authorization header. Beyond loopback it insists on the header."""

    request_queue_size = 128

    def __init__(self, url: str, authorization: str | None) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host, port = None, None
        if not host or port is None or not url.startswith("http://") or "@" in url:
            raise UsageError("the address to listen on must be written like http://127.0.0.1:8765")
        if not (authorization or _is_loopback(host)):
            raise UsageError("to listen beyond loopback, set JOBCAST_WATCH_AUTHORIZATION to the header to demand")
        self.secret = os.environ.get("JOBCAST_WATCH_SECRET") or ("" if authorization else secrets.token_hex(16))
        if not re.fullmatch(r"[A-Za-z0-9_-]*", self.secret):
            raise UsageError("JOBCAST_WATCH_SECRET may hold only letters, digits, - and _")
        self.authorization = authorization
        self.posts: queue.Queue[bytes | str] = queue.Queue(MAX_WAITING)
        """The body of each, or in words why it has none."""
        self.answering = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._host = f"[{host}]" if ":" in host else host
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UnavailableError(f"cannot listen on {host} port {port}: {error.strerror}") from error

    @contextmanager
    def serving(self) -> Iterator[str]:
        """Gives the address to post to."""
        threading.Thread(target=self.serve_forever, daemon=True).start()
        try:
            yield f"http://{self._host}:{self.server_port}/{self.secret}"
        finally:
            self.shutdown()
            with self.answering:  # The post that ended the run is still owed its reply.
                self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        with suppress(queue.Full):
            self.posts.put_nowait("a post that broke off")


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    timeout = _TIMEOUT_S

    def do_POST(self) -> None:
        refusal = self._refusal()
        body = b"" if refusal else self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.answering:
            try:
                post = f"a post that was refused: {refusal.phrase.lower()}" if refusal else body
                self.server.posts.put(post, block=not refusal, timeout=_TIMEOUT_S)
            except queue.Full:
                refusal = refusal or HTTPStatus.TOO_MANY_REQUESTS
            self.send_response(refusal or HTTPStatus.OK)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _refusal(self) -> HTTPStatus | None:
        length, header = self.headers.get("Content-Length", ""), self.headers.get("Authorization", "")
        for given, wanted in ((self.path.strip("/"), self.server.secret), (header, self.server.authorization)):
            if wanted and not hmac.compare_digest(given.encode(), wanted.encode()):
                return HTTPStatus.UNAUTHORIZED
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if len(length) > 20 or int(length) > MAX_BODY_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
