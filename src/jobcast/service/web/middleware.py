"""What every request passes through: the path prefix, identity, private mode, limits, headers, counts and the log."""

import ipaddress
import logging
import math
import re
import time
from functools import lru_cache, partial

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobcast.client import protocol
from jobcast.core.watched import EVENTS_PATH, MAX_BYTES
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web.context import SCOPE_KEY, Limiters, RequestContext
from jobcast.service.web.error_handlers import error_response
from jobcast.service.web.gauges import Traffic
from jobcast.service.web.limits import MAX_NAME_LENGTH, MAX_TARGET_LENGTH, RateLimit
from jobcast.store.store import Store

_log = logging.getLogger("jobcast.web")

_ALWAYS_OPEN = ("/healthz", "/readyz", "/static/")
_REPORTS = re.compile(r"/api/v1/systems/([^/]+)/reports")
_HEADERS = [(b"x-content-type-options", b"nosniff"), (protocol.HEADER.lower().encode(), protocol.VERSION.encode())]
_NOT_STORED = [*_HEADERS, (b"cache-control", b"no-store")]


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        settings: ServiceSettings,
        store: Store,
        read_model: ReadModel,
        watched: WatchedJobs,
        traffic: Traffic,
    ) -> None:
        self._app, self._settings, self._traffic = app, settings, traffic
        self._context = partial(RequestContext, settings, store, read_model, watched, Limiters())
        self._rate = RateLimit(settings.limits.requests_per_minute)
        self._identity_header = settings.privacy.identity_header.lower().encode()
        self._is_proxy = lru_cache(maxsize=1024)(self._is_trusted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status = time.monotonic(), 500
        path = self._without_prefix(scope["path"])
        if not path.startswith("/api/v1/"):  # There, a last slash means that a name is missing.
            path = path.removesuffix("/") or "/"
        address, user = self._sender(scope)
        # The server keeps its own scope, and so still leaves the body out of the reply to HEAD.
        scope = {**scope, "path": path, "root_path": "", "method": scope["method"].replace("HEAD", "GET")}
        scope[SCOPE_KEY] = self._context(user, _bearer_token(scope))

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                lasting = status == 200 and path.startswith("/static/")
                message["headers"] = [*message["headers"], *(_HEADERS if lasting else _NOT_STORED)]
            await send(message)

        try:
            await self._app(scope, self._admit(scope, receive, address, user, began), send_with_headers)
        except HTTPException as error:
            await error_response(scope, error)(scope, receive, send_with_headers)
        finally:
            # The route's pattern, never the path or the query: they hold whatever a stranger typed.
            route, took_s = getattr(scope.get("route"), "path", "none"), time.monotonic() - began
            self._traffic.count(route, status, took_s)
            level = logging.DEBUG if status < 400 or status == 429 else logging.INFO
            _log.log(level, "request", extra={"route": route, "status": status, "client": address, "took_s": took_s})

    def _admit(self, scope: Scope, receive: Receive, address: str, user: str | None, now: float) -> Receive:
        path, limits = scope["path"], self._settings.limits
        if len(path) + len(scope["query_string"]) > MAX_TARGET_LENGTH:
            raise HTTPException(414, f"the address is longer than {MAX_TARGET_LENGTH} characters")
        if path.startswith(_ALWAYS_OPEN):
            return receive
        is_post = scope["method"] == "POST"
        report = _REPORTS.fullmatch(path) if is_post else None
        has_events, token, writer = is_post and path == EVENTS_PATH, scope[SCOPE_KEY].token, None
        if report:
            writer = report[1] if self._settings.may_write(report[1], token) else None
        elif has_events:
            writer = self._settings.watch.holder_of(token)
        # A writer shares its address with the users of its login node, who must not use up its requests.
        client = (path, writer, address) if writer else (user, None if user else address)
        if delay_s := self._rate.delay_s(client, now):
            complaint = f"the limit is {limits.requests_per_minute} requests a minute"
            raise HTTPException(429, complaint, {"Retry-After": str(math.ceil(delay_s))})
        if self._settings.privacy.private and not (report or has_events):
            scope[SCOPE_KEY].identity()
        if not is_post:
            return receive
        return _bounded(
            scope, receive, limits.report_bytes if report else MAX_BYTES if has_events else limits.body_bytes
        )

    def _without_prefix(self, path: str) -> str:
        """Some proxies strip the prefix and some pass it on."""
        prefix = self._settings.path_prefix
        return path[len(prefix) :] or "/" if f"{path}/".startswith(f"{prefix}/") else path

    def _sender(self, scope: Scope) -> tuple[str, str | None]:
        """The client's address and name. Only a trusted proxy is believed about either."""
        address = scope["client"][0] if scope.get("client") else ""
        if not self._is_proxy(address):
            return address, None
        hops = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for").decode("latin-1")
        for hop in reversed(hops.split(",") if hops else []):
            address = hop.strip()[:64]
            if not self._is_proxy(address):
                break
        # Of two names, one came from the client itself.
        names = [value for name, value in scope["headers"] if name == self._identity_header]
        user = names[0].decode(errors="replace").strip() if len(names) == 1 else ""
        return address, user if 0 < len(user) <= MAX_NAME_LENGTH and "," not in user else None

    def _is_trusted(self, address: str) -> bool:
        try:
            peer = ipaddress.ip_address(address)
        except ValueError:
            return False
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return any(peer in network for network in self._settings.privacy.trusted_proxies)


def _bearer_token(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == b"authorization":
            scheme, _, token = value.decode(errors="replace").partition(" ")
            return str(token.strip()) if scheme.lower() == "bearer" else ""
    return ""


def _bounded(scope: Scope, receive: Receive, max_bytes: int) -> Receive:
    too_large = HTTPException(413, f"the body is larger than {max_bytes} bytes")
    stated = dict(scope["headers"]).get(b"content-length", b"")
    if stated.isdigit() and (len(stated) > 18 or int(stated) > max_bytes):
        raise too_large
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise too_large
        return message

    return counting
