"""The files that jobcast stores. They name users, accounts and jobs, so only their owner may read them."""

from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

OWNER_ONLY = 0o600


def create_private(path: Path) -> None:
    """A file that exists is not opened, as closing it would drop the locks that SQLite holds on it."""
    with suppress(FileExistsError):
        path.resolve().touch(OWNER_ONLY, exist_ok=False)


def private_lock(path: Path) -> BaseFileLock:
    """It ends with its process, however that dies."""
    return FileLock(path, mode=OWNER_ONLY, thread_local=False)
