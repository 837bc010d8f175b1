"""Work on an existing Dask cluster. Dask makes a call again if its worker dies.

joblib's Dask back end is not used, since it waits for ever once Dask gives up on a call whose workers keep dying.
"""

import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import distributed

from jobcast.core.errors import UnavailableError, UsageError

Result = TypeVar("Result")

_POLL_S = 2
_CALLS_AHEAD_PER_THREAD = 8
_MIN_THREADS_ASSUMED = 2


@contextmanager
def connected(address: str, *, connect_s: float = 10, without_workers_s: float = 600) -> Iterator["DaskWorkers"]:
    """A cluster that grows on demand may have to queue for its first worker."""
    _check_address(address)
    with _quiet():
        try:
            client: Any = distributed.Client(address, timeout=connect_s, set_as_default=False, name="jobcast")
        except Exception as error:  # What answers may be any kind of server, and Dask has no one error for that.
            cause = str(error.__cause__ or error).partition("\n")[0].rpartition(">: ")[2] or "it does not answer as one"
            raise UnavailableError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
        with closing(client):
            workers = DaskWorkers(client, address, without_workers_s)
            workers.on_every_worker(int)
            yield workers


class DaskWorkers:
    def __init__(self, client: Any, address: str, without_workers_s: float) -> None:
        self._client = client
        self._without_workers_s = without_workers_s
        self._address = address
        self._run = _runner(version("jobcast"))

    @property
    def count(self) -> int:
        return max(self._thread_count(), _MIN_THREADS_ASSUMED)

    def results(self, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Only a few calls per thread are under way at a time, so that their data never piles up."""
        unsent, futures = enumerate(calls), deque[Any]()
        for _ in calls:
            with self._failures():
                for place, call in islice(unsent, max(_CALLS_AHEAD_PER_THREAD * self.count - len(futures), 0)):
                    futures.append(self._client.submit(self._run, pickle.dumps(call), pure=False, priority=-place))
                reply = self._await(futures.popleft())
            yield _unpacked(reply)

    def check_visible(self, folder: Path) -> None:
        self.on_every_worker(partial(_check_visible, folder))

    def on_every_worker(self, call: Callable[[], object]) -> None:
        with self._failures():
            replies = self._client.run(self._run, pickle.dumps(call), on_error="ignore")
        for reply in replies.values():
            _unpacked(reply)

    def _await(self, future: Any) -> Any:
        staffed_at = time.monotonic()
        while True:
            try:
                return future.result(timeout=_POLL_S)
            except TimeoutError:
                if future.done():
                    return future.result()
            if self._thread_count():
                staffed_at = time.monotonic()
            elif (idle_s := time.monotonic() - staffed_at) > self._without_workers_s:
                raise UnavailableError(f"the Dask scheduler at {self._address} has had no workers for {idle_s:.0f} s")

    def _thread_count(self) -> int:
        with self._failures():
            return int(sum(self._client.nthreads().values()))

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise UnavailableError(
                "several Dask workers died on the same piece of work; they may need more memory"
            ) from error
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise UnavailableError(f"lost the Dask scheduler at {self._address}, or it cancelled the work") from error


def _runner(wanted_version: str) -> Callable[[bytes], tuple[str, str, bytes]]:
    """A nested function travels by value, so the scheduler needs no jobcast, and a worker can say that it has none."""

    def jobcast(pickled_call: bytes) -> tuple[str, str, bytes]:
        import importlib.metadata
        import socket

        host = socket.gethostname()
        try:
            if (found := importlib.metadata.version("jobcast")) != wanted_version:
                return host, f"has jobcast {found}; install {wanted_version} there, as here", b""
            from jobcast.core.errors import JobcastError

            call = pickle.loads(pickled_call)
        except (ImportError, OSError) as error:
            cause = str(error).partition("\n")[0]
            return host, f"cannot load jobcast ({cause}); install jobcast {wanted_version} there", b""
        try:
            return host, "", pickle.dumps((call(), None))
        except JobcastError as error:
            return host, "", pickle.dumps((None, error))

    return jobcast


def _unpacked(reply: tuple[str, str, bytes]) -> Any:
    host, complaint, pickled_outcome = reply
    if complaint:
        raise UnavailableError(f"a Dask worker on {host} {complaint}")
    result, error = pickle.loads(pickled_outcome)
    if isinstance(error, UnavailableError):
        raise UnavailableError(f"a Dask worker on {host}: {error}")
    if error:
        raise error
    return result


def _check_visible(folder: Path) -> None:
    try:
        next(folder.iterdir(), None)
    except OSError as error:
        raise UnavailableError(
            f"cannot read {folder} ({error.strerror}); set TMPDIR to a folder that the workers share"
        ) from error


def _check_address(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_whole = bool(parts.hostname and parts.port) or parts.scheme == "inproc"
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError(f"a scheduler's address looks like tcp://HOST:8786, not {address!r}")


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each failure that is then raised, and those are told in one line."""
    logger = logging.getLogger("distributed")
    loggers = [logger, logger.getChild("client")]
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
