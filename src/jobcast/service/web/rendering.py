"""Pages, in the look of jobcast's reports, and the few files that they load."""

import hashlib
import math
import time
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Self
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from jobcast.core.durations import DAY_S, HOUR_S, WEEK_S, format_duration
from jobcast.core.text import printable
from jobcast.reports.page import environment
from jobcast.service.extensions import PROTOCOLS
from jobcast.service.web.context import RequestContext
from jobcast.service.web.limits import LATEST_TIME

STATIC_TYPES = {"site.css": "text/css", "site.js": "text/javascript", "icon.svg": "image/svg+xml"}

_WINDOWS = {4 * HOUR_S: "4 hours", DAY_S: "day", WEEK_S: "week", 4 * WEEK_S: "4 weeks", 8 * WEEK_S: "8 weeks"}
_POLICY = (
    "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
)


class Pager(NamedTuple):
    number: int
    pages: int
    offset: int

    @classmethod
    def of(cls, wanted: int, items: int, per_page: int) -> Self:
        """Lists shrink under a reader's links, so a page past the end is the last one."""
        pages = max(math.ceil(items / per_page), 1)
        return cls(number := min(wanted, pages), pages, (number - 1) * per_page)


def page(context: RequestContext, template: str, status: int = 200, **values: object) -> HTMLResponse:
    def link(*names: str, **query: object) -> str:
        path = "/".join([context.settings.path_prefix, *(quote(name, safe="") for name in names or [""])])
        given = {key: value for key, value in query.items() if value}
        return f"{path}?{urlencode(given)}" if given else path

    site = {"settings": context.settings, "user": context.user, "link": link, "now": time.time()}
    return as_page(_environment().get_template(template).render(site | values), status)


def as_page(html: str, status: int = 200) -> HTMLResponse:
    headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin"}
    return HTMLResponse(printable(html, keep="\n"), status, headers)


@cache
def static_file(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()


def instant(moment: float) -> str:
    return f"{datetime.fromtimestamp(min(max(moment, 0), LATEST_TIME), UTC):%Y-%m-%dT%H:%M:%SZ}"


@cache
def _environment() -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(package) for package in ("jobcast.service.web", "jobcast.reports", *PROTOCOLS)]
    pages = environment().overlay(loader=jinja2.ChoiceLoader(loaders))
    pages.filters = pages.filters | {
        "instant": instant,
        "time": time_element,
        "count": lambda number: "-" if number is None else f"{number:,.0f}",
        "span": lambda seconds: "-" if seconds is None else format_duration(round(seconds)),
        "took": lambda seconds: format_duration(seconds) if seconds >= 1 else "under a second",
        "window": lambda seconds: _WINDOWS.get(seconds) or format_duration(seconds),
        "percent": lambda share: f"{share * 100:.0f}%",
        "sentence": lambda words: f"{words[:1].upper()}{words[1:].removesuffix('.')}.",
    }
    version = hashlib.sha256(b"".join(map(static_file, STATIC_TYPES))).hexdigest()[:10]
    pages.globals = pages.globals | {"static_version": version}
    return pages


def time_element(moment: float | None) -> str:
    """In UTC, until the page's script puts it into the reader's zone."""
    if moment is None:
        return "-"
    spelled = instant(moment)
    return Markup('<time datetime="{}">{} {}</time>').format(spelled, spelled[:10], spelled[11:16])
