"""Spreading independent pieces of work over this machine's cores, or over a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from jobcast.core.errors import UsageError
from jobcast.core.progress import COMPILER_LOG
from jobcast.runtime.libraries import missing_extra
from jobcast.runtime.threads import DEFAULT_CORES, THREAD_VARIABLES, thread_count, threads_allowed, usable_cores

Result = TypeVar("Result")


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many calls are worth making side by side."""

    def results(self, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """In the order of the calls, which must survive pickling and may be made twice. An error comes in its turn."""

    def check_visible(self, folder: Path) -> None:
        """Refuse a folder that the calls would not be able to read."""


class LocalWorkers:
    """joblib's processes, which neither fork from a process with threads nor import the user's script.

    The pool is our own and not that of `joblib.Parallel`, which the user's program shares and which outlives its work.
    It takes seconds to start, so this process works alone until it has been busy for `alone_s`.
    """

    def __init__(self, count: int, alone_s: float = 1.0) -> None:
        self.count = count
        self._alone_s = alone_s
        self._pool: Any = None

    def results(self, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """If the processes cannot start, or one dies, this one does what is left."""
        futures: dict[int, Future[Result]] = {}
        for place, call in enumerate(calls):
            if self.count > 1 and len(calls) > 1 and self._alone_s <= 0:
                self._submit(calls, range(place + len(futures), len(calls)), futures)
            if (future := futures.pop(place, None)) and not isinstance(future.exception(), BrokenExecutor):
                yield future.result()
                continue
            # Should this call prove long, the other cores get one each meanwhile.
            others = range(place + 1 + len(futures), min(place + self.count, len(calls)))
            with self._after_alone(partial(self._submit, calls, others, futures)) if others else nullcontext():
                result = call()
            yield result

    def check_visible(self, folder: Path) -> None:
        """They see what this process sees."""

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)

    def _submit(self, calls: Sequence[Callable[[], Result]], places: range, futures: dict[int, Future[Result]]) -> None:
        with suppress(OSError, RuntimeError):  # No room for a process or thread, no semaphores, or a broken pool.
            for place in places:
                self._pool = self._pool or _start_pool(self.count)
                futures[place] = self._pool.submit(calls[place])

    @contextmanager
    def _after_alone(self, action: Callable[[], None]) -> Iterator[None]:
        timer, began = threading.Timer(self._alone_s, action), time.monotonic()
        timer.start()
        try:
            with threads_allowed(1):
                yield
        finally:
            timer.cancel()
            timer.join()
            self._alone_s -= time.monotonic() - began


ONE_CORE: Workers = LocalWorkers(1)


@contextmanager
def open_workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """No worker is left running afterwards. With a scheduler, `jobs` limits only the threads of this process."""
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise UsageError(f"jobs must be a number of cores, 1 or more, not {jobs!r}")
    cores = min(jobs or min(thread_count(), DEFAULT_CORES), usable_cores())
    with threads_allowed(cores):
        if scheduler is None:
            # A daemon, such as a worker of the user's own pool, may have no children.
            with closing(LocalWorkers(1 if multiprocessing.current_process().daemon else cores)) as workers:
                yield workers
            return
        try:
            from jobcast.runtime.dask_workers import connected
        except ModuleNotFoundError as error:
            raise missing_extra("dask", "a scheduler") from error
        with connected(scheduler) as cluster:
            yield cluster


def _start_pool(count: int) -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    warnings.filterwarnings("ignore", "A worker stopped while some jobs")  # joblib replaces one that has grown.
    environment = dict.fromkeys(THREAD_VARIABLES, "1")
    return ProcessPoolExecutor(count, initializer=_prepare_worker, initargs=(os.getpid(),), env=environment)


def _prepare_worker(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    COMPILER_LOG.disabled = True  # The parent began the same work, and has said so.
    threading.Thread(target=end_with_parent, daemon=True).start()
