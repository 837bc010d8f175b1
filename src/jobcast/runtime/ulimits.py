"""Running under a login node's limits on memory and processes: take little, and say so in one line if it is too much.

Polars, LLVM, OpenMP and OpenBLAS do not raise when they run out, but print and abort. So under a limit, the command
runs in a child process, and its parent reads what they print.
"""

import ctypes
import os
import re
import resource
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from jobcast.core.errors import JobcastError

_GIB = 2**30
_THREADS_PER_CORE = 32
"""A process has up to 13, and the user's other programs count against the same limit."""
_AMPLE = {"-v": 16 * _GIB // 1024, "-d": 16 * _GIB // 1024, "-u": 512}
"""Above these, a command runs as it does without a limit."""
_TOO_LITTLE = {"-v": 1_000_000, "-d": 1_000_000, "-u": 0}
"""Below these, the libraries may not all load."""
_EXHAUSTED = re.compile(
    "MemoryError|annot allocate memory|Unable to allocate|emory allocation|failed to map segment|cannot map zero-fill|"
    "ut of memory|bad_alloc|terminate called|LLVM ERROR|Resource temporarily unavailable|can't start new thread|"
    "ran out of room"
)
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
_GRACE_S = 5
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def affordable_cores(wanted: int) -> int:
    shares = {"-v": 2 * _GIB // 1024, "-d": 2 * _GIB // 1024, "-u": _THREADS_PER_CORE}
    return max(min([wanted, *(limit // shares[flag] for flag, limit in _limits().items())]), 1)


@contextmanager
def within_limits() -> Iterator[None]:
    """For a whole command. Enter it before any thread starts."""
    if all(limit >= _AMPLE[flag] for flag, limit in _limits().items()):
        yield
        return
    try:
        _save_room()
        _fork_under_supervision()
        yield
    except BaseException as error:  # A panic of Polars is no Exception.
        # Libraries put words of their own over the loader's, or hide its failure and then stumble.
        is_tight = any(limit < _TOO_LITTLE[flag] for flag, limit in _limits().items())
        is_unexpected = isinstance(error, Exception) and not isinstance(error, JobcastError)
        if (is_tight and is_unexpected) or _EXHAUSTED.search(f"{error!r} {error.__cause__!r} {error.__context__!r}"):
            _give_up()
        raise


def _limits() -> dict[str, int]:
    """As ulimit spells them."""
    kinds = {"-v": (resource.RLIMIT_AS, 1024), "-d": (resource.RLIMIT_DATA, 1024), "-u": (resource.RLIMIT_NPROC, 1)}
    limits = {flag: (resource.getrlimit(kind)[0], unit) for flag, (kind, unit) in kinds.items()}
    return {flag: limit // unit for flag, (limit, unit) in limits.items() if limit != resource.RLIM_INFINITY}


def _save_room() -> None:
    """By default the allocators reserve 900 MB of addresses that they never use, and Polars' starts four threads."""
    os.environ["_RJEM_MALLOC_CONF"] = "background_thread:false,narenas:1,retain:false"
    warnings.filterwarnings("error", "Polars binary is missing")
    os.environ["MALLOC_ARENA_MAX"] = "1"  # For the processes that this one starts.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _fork_under_supervision() -> None:
    """Returns in the child. Python's own `sys.stderr` bypasses the parent, so that it stays a terminal."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        _supervise(child, reading)
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: end with the parent.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(writing, 2)
    os.close(reading)
    os.close(writing)


def _supervise(child: int, errors: int) -> NoReturn:
    def forward(number: int, frame: object) -> None:
        # Ctrl-C at a terminal reaches the child by itself.
        if not (number == signal.SIGINT and any(map(os.isatty, (0, 1, 2)))):
            os.kill(child, signal.SIGKILL if number == signal.SIGALRM else number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, forward)
    is_exhausted = False
    while text := os.read(errors, 65536):
        if not is_exhausted and _EXHAUSTED.search(text.decode(errors="replace")):
            is_exhausted = True
            signal.alarm(_GRACE_S)  # It may wait for ever for a thread that never started.
        if not is_exhausted:
            os.write(2, text)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status and (is_exhausted or -status in _CRASHES):
        _give_up()
    os._exit(status if status >= 0 else 128 - status)


def _give_up() -> NoReturn:
    limits = " ".join(f"{flag} {limit}" for flag, limit in _limits().items() if limit < _AMPLE[flag])
    remedy = "raise the limit, end other programs of yours, or run it in a batch job"
    os.write(2, f"jobcast: it ran out of room under ulimit {limits}; {remedy}\n".encode())
    os._exit(1)
