"""A user's own store, in their cache folder. All of it can be fetched again, so it never stands in the way."""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import Timeout

from jobcast.core.progress import Progress, silent
from jobcast.store.database import DamagedDatabaseError, DatabaseUnavailableError
from jobcast.store.files import private_lock
from jobcast.store.store import Store

Result = TypeVar("Result")

_TURN_PATIENCE_S = 300
_WAITING = "Waiting for another jobcast call"


def cache_path(system: str) -> Path:
    """Each host has a file of its own, as the locks of a shared home may not reach the others."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = Path(os.environ.get("JOBCAST_CACHE") or (base if base.is_absolute() else _home() / ".cache") / "jobcast")
    return folder / re.sub(r"[^\w.-]", "_", f"{system}.{socket.gethostname()}.sqlite")


def with_cache(
    path: Path, work: Callable[[Store], Result], remark: Callable[[str], None], progress: Progress = silent
) -> Result:
    """Do `work` on the cache; again on a new one if it proves damaged; and in memory if it cannot be written."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _turn(path.with_suffix(".lock"), progress):
            try:
                return _work_on(path, work)
            except DamagedDatabaseError:
                remark(f"The cache {path} was damaged, and has been rebuilt.")
                for suffix in ("-journal", ""):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                return _work_on(path, work)
    except (OSError, DatabaseUnavailableError) as error:
        cause = f"cannot use {path}: {error.strerror}" if isinstance(error, OSError) else str(error)
        remark(f"Nothing is kept for the next call ({cause}). Set JOBCAST_CACHE to a folder that you can write.")
    with Store(":memory:") as store:
        return work(store)


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for a user that the host does not know.)


def _work_on(path: Path, work: Callable[[Store], Result]) -> Result:
    with Store(path) as store:
        return work(store)


@contextmanager
def _turn(lock_path: Path, progress: Progress) -> Iterator[None]:
    """Let one call fetch and train while the others wait for its result.

    This only spares the scheduler some questions. SQLite's own locks guard the data, so a call goes on without its turn
    if the holder seems stuck or the file system has no such locks.
    """
    lock = private_lock(lock_path)
    with suppress(OSError):
        for waited_s in range(_TURN_PATIENCE_S):
            with suppress(Timeout):
                lock.acquire(timeout=1)
                break
            progress(_WAITING, waited_s, _TURN_PATIENCE_S)
    progress(_WAITING, 1, 1)
    try:
        yield
    finally:
        lock.release()
