"""The site-wide setting that sends every user of a host to one service."""

import os
import sys
from typing import NamedTuple

from jobcast.core.errors import InputError


class SiteSetting(NamedTuple):
    server: str | None = None
    system: str | None = None  # This cluster's name at that service.


def site_setting() -> SiteSetting:
    """`JOBCAST_SERVER` and `JOBCAST_SYSTEM` come before the file. An empty one turns the file's value off."""
    written = _read_file()
    server, system = (os.environ.get(f"JOBCAST_{key.upper()}", written.get(key)) for key in SiteSetting._fields)
    return SiteSetting(server or None, system or None)


def login_headers() -> dict[str, str]:
    """What `JOBCAST_AUTHORIZATION` holds, such as `Bearer TOKEN`, signs its user in at the site's proxy."""
    login = os.environ.get("JOBCAST_AUTHORIZATION")
    return {"Authorization": login} if login else {}


def _read_file() -> dict[str, str]:
    """The first that exists. The one in the installation serves a module on a shared file system."""
    paths = (f"{sys.prefix}/etc/jobcast/client.toml", "/etc/jobcast/client.toml")
    path = next((path for path in paths if os.access(path, os.F_OK)), None)
    if path is None:
        return {}
    import tomllib

    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            written = tomllib.load(file)
    except (OSError, ValueError) as error:
        raise InputError(path, getattr(error, "strerror", None) or str(error)) from error
    for key, value in written.items():
        if key not in SiteSetting._fields or not isinstance(value, str):
            raise InputError(path, f"it takes `server` and `system`, both as quoted text, and not `{key} = {value!r}`")
    return written
