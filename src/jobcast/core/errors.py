"""Every failure that jobcast expects. The message is one line, fit to show to a user."""

from collections.abc import Iterator
from contextlib import contextmanager


class JobcastError(Exception):
    """The base of all of jobcast's errors."""


class UsageError(JobcastError, ValueError):
    """An argument or option is wrong."""


class InputError(JobcastError):
    """A file or stream cannot be used. The message names the source, the line where one is known, and the cause."""

    def __init__(self, source: str, cause: str, line: int | None = None) -> None:
        super().__init__(source, cause, line)
        self.source = source
        self.cause = cause
        self.line = line

    def __str__(self) -> str:
        place = self.source if self.line is None else f"{self.source}, line {self.line}"
        return f"{place}: {self.cause}"


class UnavailableError(JobcastError):
    """A scheduler, database, server or library that the work needs is missing or does not answer."""


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(str(path), error.strerror or "cannot be read") from None
