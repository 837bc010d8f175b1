"""GLUE2, in which Karnak's sites report their jobs."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.io.formats import Format


def _formats() -> "list[Format]":
    from jobcast.io.formats import Format
    from jobcast.karnak.glue2.history import glue2_jobs, is_glue2

    return [Format("GLUE2 computing activities", is_glue2, glue2_jobs)]


BACKEND = Backend(formats=_formats)
