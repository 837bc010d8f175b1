"""The names of systems. They appear in paths, routing keys and metrics, so they are kept plain."""

import re

from jobcast.core.errors import UsageError

SYSTEM_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


def check_system_name(name: str) -> str:
    if not re.fullmatch(SYSTEM_NAME, name):
        raise UsageError(
            f"a system's name has up to 100 letters, digits, dots, dashes and underscores, unlike {name!r}"
        )
    return name
