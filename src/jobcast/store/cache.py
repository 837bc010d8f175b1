"""A user's own store, in their cache folder. All of it can be fetched again, so it never stands in the way."""

import fcntl
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from jobcast.core.progress import Progress, silent
from jobcast.store.database import DamagedDatabaseError, DatabaseUnavailableError
from jobcast.store.filesystems import mount_of
from jobcast.store.store import Store

Result = TypeVar("Result")

_TURN_PATIENCE_S = 300
_WAITING = "Waiting for another jobcast call"


def cache_path(system: str) -> Path:
    """Where file locks do not reach other hosts, each host has a file of its own."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = Path(os.environ.get("JOBCAST_CACHE") or (base if base.is_absolute() else _home() / ".cache") / "jobcast")
    name = system if mount_of(folder).locks_out_other_hosts else f"{system}.{socket.gethostname()}"
    return folder / (re.sub(r"[^\w.-]", "_", name) + ".sqlite")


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
    if not path.exists():
        path.touch(mode=0o600)  # It holds the names of other people's jobs.
    with Store(path, other_hosts=True) as store:
        return work(store)


@contextmanager
def _turn(lock_path: Path, progress: Progress) -> Iterator[None]:
    """Let one call fetch and train while the others wait for its result.

    This only spares Slurm the repeated questions. SQLite's own locks guard the data, so a call goes on without its turn
    if the holder seems stuck or the file system has no such locks.
    """
    with lock_path.open("a") as lock:
        began = time.monotonic()
        with suppress(OSError):
            while (waited_s := time.monotonic() - began) < _TURN_PATIENCE_S:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    progress(_WAITING, int(waited_s), _TURN_PATIENCE_S)
                    time.sleep(0.1)
        progress(_WAITING, 1, 1)
        yield
