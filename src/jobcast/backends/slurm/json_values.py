"""Single values in Slurm's JSON, in the form of any release."""

import math
from typing import Any

from jobcast.backends.slurm import fields
from jobcast.core.jobs import JobState
from jobcast.io.parsing.job_states import parse_state


def at(record: object, *paths: str) -> Any:
    """The value at the first path, such as `time.limit`, that has one."""
    for path in paths:
        value = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def number(value: object) -> float | None:
    """Read a plain number, with its markers for unset and infinite, or `{set, infinite, number}`."""
    if isinstance(value, dict):
        if value.get("infinite"):
            return math.inf
        value = value.get("number") if value.get("set", True) else None
    if value is None or value in ("", fields.NO_VALUE):
        return None
    if not isinstance(value, int | float | str) or math.isnan(amount := float(value)):
        raise ValueError(value)
    return math.inf if amount == fields.INFINITE else amount


def states(value: object) -> list[JobState]:
    """Read a name, or a list of the base state and its flags. The list is never empty."""
    found = (parse_state(str(name)) for name in (value if isinstance(value, list) else [value]))
    return [state for state in found if state != JobState.UNKNOWN] or [JobState.UNKNOWN]


def tres_counts(entries: object) -> list[tuple[str, object]]:
    """Each name as the commands print it, such as `gres/gpu`, with its count."""
    return [
        ("/".join(str(part) for key in ("type", "name") if (part := at(entry, key))), at(entry, "count"))
        for entry in (entries if isinstance(entries, list) else ())
    ]
