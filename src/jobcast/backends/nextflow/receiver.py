"""A small HTTP server that only takes posts, and hands on their bodies."""

import hmac
import ipaddress
import queue
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from jobcast.core.errors import UnavailableError, UsageError

MAX_BODY_BYTES = 4 * 2**20
MAX_WAITING = 1_000
_TIMEOUT_S = 10


class PostBox:
    """Listens for the length of a `with` block. Beyond loopback it insists on an authorization header."""

    def __init__(self, url: str, authorization: str | None) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError:
            self._host, self._port = "", None
        if not self._host or self._port is None or not url.startswith("http://") or "@" in url:
            raise UsageError("the address to listen on must be written like http://127.0.0.1:8765")
        if not (authorization or _is_loopback(self._host)):
            raise UsageError("to listen beyond loopback, set JOBCAST_WATCH_AUTHORIZATION to the header to demand")
        self.authorization = authorization
        self.bodies: queue.Queue[bytes] = queue.Queue(MAX_WAITING)
        self.refusals: queue.Queue[str] = queue.Queue(MAX_WAITING)

    def __enter__(self) -> Self:
        try:
            self._server = _Server(self, self._host, self._port or 0)
        except OSError as error:
            raise UnavailableError(f"cannot listen on {self._host} port {self._port}: {error.strerror}") from error
        self.url = f"http://{f'[{self._host}]' if ':' in self._host else self._host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._server.shutdown()
        with self._server.answering:  # The post that ended the run is still owed its reply.
            self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, box: PostBox, host: str, port: int) -> None:
        self.box = box
        self.answering = threading.Lock()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, request: object, client_address: object) -> None:
        with suppress(queue.Full):
            self.box.refusals.put_nowait("a post that broke off")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _TIMEOUT_S

    def do_POST(self) -> None:
        refusal = self._refusal()
        body = b"" if refusal else self.rfile.read(int(self.headers["Content-Length"]))
        with self.server.answering:
            status = refusal or self._hand_on(body)
            if status is not HTTPStatus.OK:
                with suppress(queue.Full):
                    self.server.box.refusals.put_nowait(f"a post that was refused: {status.phrase.lower()}")
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _refusal(self) -> HTTPStatus | None:
        box, length = self.server.box, self.headers.get("Content-Length", "")
        given = self.headers.get("Authorization", "")
        if box.authorization and not hmac.compare_digest(given.encode(), box.authorization.encode()):
            return HTTPStatus.UNAUTHORIZED
        # Any web page can make a browser post to loopback, but then it says where it came from.
        if "Origin" in self.headers:
            return HTTPStatus.FORBIDDEN
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if len(length) > 20 or int(length) > MAX_BODY_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        return None

    def _hand_on(self, body: bytes) -> HTTPStatus:
        try:
            self.server.box.bodies.put(body, timeout=_TIMEOUT_S)
        except queue.Full:
            return HTTPStatus.TOO_MANY_REQUESTS
        return HTTPStatus.OK


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
