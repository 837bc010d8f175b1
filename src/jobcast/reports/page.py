"""Self-contained HTML pages, from the templates beside this file."""

from datetime import UTC, datetime
from functools import cache

import jinja2

from jobcast.core.durations import format_duration


def render(template: str, **values: object) -> str:
    """Every value is escaped, except the `Markup` that plots return."""
    return environment().get_template(template).render(**values)


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jobcast.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["duration"] = format_duration
    templates.filters["date"] = _date
    return templates


def _date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}"
