"""How many cores jobcast takes. Login nodes are shared, so the default is two."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jobcast.runtime.ulimits import affordable_cores

DEFAULT_CORES = 2
_LIMITS = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
# Our matrices are too small to gain from threads, and idle BLAS threads spin.
_BLAS_LIMITS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
THREAD_VARIABLES = (*_LIMITS, *_BLAS_LIMITS)
_ALLOWED: ContextVar[int | None] = ContextVar("threads", default=None)


def limit_threads(cores: int | None = None) -> None:
    """Call this before Polars, NumPy or LightGBM is imported. With no number given, lower limits already set stay."""
    for variable in _LIMITS:
        os.environ[variable] = str(affordable_cores(cores or min(_limit(variable), DEFAULT_CORES)))
    for variable in _BLAS_LIMITS:
        os.environ[variable] = "1"
    # On a busy host, a thread that spins while it waits takes the core that its partner needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def thread_count() -> int:
    """The number of threads to give a library that asks."""
    return _ALLOWED.get() or min(_limit("OMP_NUM_THREADS"), os.cpu_count() or 1)


def usable_cores() -> int:
    """Inside a batch job, these are the cores that it was given."""
    return affordable_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextmanager
def threads_allowed(count: int) -> Iterator[None]:
    """Overrule `thread_count` within a block."""
    token = _ALLOWED.set(count)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def _limit(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and int(value) > 0 else DEFAULT_CORES
