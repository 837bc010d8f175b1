"""Self-contained HTML pages, from the templates beside this file."""

from functools import cache

import jinja2

from jobcast.records.durations import format_duration


def render(template: str, **values: object) -> str:
    """Every value is escaped, except the `Markup` that plots return."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jobcast.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["duration"] = format_duration
    return environment
