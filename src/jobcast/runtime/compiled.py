"""Compiling hot loops.

Numba's cache misses a change to a function that is called from another file, so a kernel calls only kernels of its own
file, and takes no constants from other files. A user's first call waits for the compiler, and sorting or assigning one
array to another costs seconds of that, so kernels leave those to NumPy or to a plain loop.
"""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
from numba.core import event

from jobcast.core.progress import COMPILER_PROGRESS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Announcer(event.Listener):  # type: ignore[misc]
    depth = 0

    def on_start(self, _: object) -> None:
        self._announce(1)

    def on_end(self, _: object) -> None:
        self._announce(-1)

    def _announce(self, change: int) -> None:
        self.depth += change
        COMPILER_PROGRESS.get()("Compiling, once after installing", int(self.depth == 0), 1)


event.register("numba:compile", _Announcer())


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile at the first call, and cache beside the source or else in the user's cache folder."""
    try:
        compiled = numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # Neither place is writable.
        compiled = numba.njit(nogil=True, error_model="numpy")(function)
    return cast("Callable[Arguments, Result]", compiled)
