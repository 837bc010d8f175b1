"""Ending a command in one line when its output has nowhere to go."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from jobcast.core.text import printable

_NO_ROOM = re.compile("No space left on device|(Disk q|Q)uota exceeded|File too large")


@contextmanager
def full_disk_reported() -> Iterator[None]:
    """For a whole command, whose last output would otherwise be written as Python exits, too late to be told."""
    try:
        try:
            yield
        finally:
            print(end="", flush=True)
    except OSError as error:
        cause = _NO_ROOM.search(str(error))  # Polars gives no errno.
        if not (cause or isinstance(error, BrokenPipeError)):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if cause:  # A reader that has seen enough, such as head, is no fault.
            place = printable(str(error.filename or "the output"))
            sys.exit(f"jobcast: cannot write {place}: {cause[0]}; make room, or write elsewhere")
        sys.exit(0)
