"""PBS."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.io.formats import Format


def _formats() -> "list[Format]":
    from jobcast.backends.pbs.accounting import is_pbs, pbs_jobs
    from jobcast.io.formats import Format

    return [Format("a PBS accounting log", is_pbs, pbs_jobs)]


BACKEND = Backend(formats=_formats)
