"""The one place where errors become statuses, in the form that each kind of client reads."""

import json
import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

from jobcast.core.errors import InputError, JobcastError, UnavailableError, UsageError
from jobcast.core.text import printable
from jobcast.service.read_model.model import NO_DATABASE
from jobcast.service.web.context import SCOPE_KEY
from jobcast.service.web.rendering import page
from jobcast.store.database import DamagedDatabaseError, DatabaseUnavailableError

EXPECTED = (HTTPException, RequestValidationError, JobcastError, ClientDisconnect)

_TITLES = {401: "Please sign in", 404: "Not found", 429: "Too many requests", 503: "Not available just now"}
_IN_WORDS = {
    "Not Found": "there is nothing at this address",
    "Method Not Allowed": "this address does not take that method",
}

log = logging.getLogger(__name__)


def error_response(scope: Scope, error: Exception) -> Response:
    status, complaint = _status_of(error)
    if scope["path"].startswith(("/api/", "/metrics")):
        reply = Response(json.dumps({"error": complaint}), status, media_type="application/json")
    elif scope["path"].startswith("/karnak/") and not scope["path"].endswith(".html"):
        reply = PlainTextResponse(f"{printable(complaint)}\n", status)
    else:
        title = _TITLES.get(status, "That cannot be answered")
        reply = page(scope[SCOPE_KEY], "error.html", status, heading=title, complaint=complaint)
    reply.headers.update(getattr(error, "headers", None) or ({"Retry-After": "5"} if status == 503 else {}))
    return reply


def _status_of(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, _IN_WORDS.get(error.detail, error.detail)
    if isinstance(error, RequestValidationError):
        return 422, _first_fault(error)
    if isinstance(error, UsageError | InputError):
        return 422, str(error)
    if isinstance(error, ClientDisconnect):
        return 400, "the body was cut short"
    if isinstance(error, DatabaseUnavailableError | DamagedDatabaseError):  # Its address is for the log.
        log.error(NO_DATABASE, extra={"cause": str(error)})
        return 503, NO_DATABASE
    return 503 if isinstance(error, UnavailableError) else 404, str(error)


def _first_fault(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"][1:]))[:100]
    if fault["type"] == "json_invalid":
        return f"the body is not JSON at character {place}: {fault['ctx']['error']}"
    if not place:
        return "the body must be a JSON object, sent with Content-Type: application/json"
    if fault["type"] == "extra_forbidden":
        return f"{place}: there is no such field"
    return f"{place}: {fault['msg'].replace('Input should', 'it should').replace('Field required', 'it is missing')}"
