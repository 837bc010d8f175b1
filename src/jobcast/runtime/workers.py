"""Spreading independent pieces of work over this machine's cores, or over a Dask cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from jobcast.core.errors import UnavailableError, UsageError
from jobcast.runtime.processes import Processes
from jobcast.runtime.threads import DEFAULT_CORES, thread_count, threads_allowed

Result = TypeVar("Result")


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many calls are worth making side by side."""

    def results(self, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """In the order of the calls, which must survive pickling and may be made twice. An error comes in its turn."""

    def check_visible(self, folder: Path) -> None:
        """Refuse a folder that the calls would not be able to read."""


ONE_CORE: Workers = Processes(1)


@contextmanager
def open_workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """Nothing is left running afterwards. With a scheduler, `jobs` limits only the threads of this process."""
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise UsageError(f"jobs must be a number of cores, 1 or more, not {jobs!r}")
    cores = min(jobs or min(thread_count(), DEFAULT_CORES), _usable_cores())
    with threads_allowed(cores):
        if scheduler is None:
            with closing(Processes(cores)) as processes:
                yield processes
            return
        try:
            from jobcast.runtime.dask_workers import connected
        except ModuleNotFoundError as error:
            raise UnavailableError("a scheduler needs Dask; run pip install 'jobcast[dask]'") from error
        with connected(scheduler) as workers:
            yield workers


def _usable_cores() -> int:
    """Inside a batch job, these are the cores that it was given."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
