"""Compiling hot loops, and keeping the machine code.

A user's first call waits for the compiler. Sorting, or assigning one array to another, costs seconds of that, so
kernels leave those to NumPy or to a plain loop.
"""

import gc
import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import CodeType
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import overload

from jobcast.core.progress import COMPILER_LOG
from jobcast.runtime.libraries import hidden

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SITE_FOLDER = Path(__file__).parents[1] / "__pycache__" / "kernels"
_KERNELS: dict[object, tuple[Any, bytes]] = {}
"""Each one's function, and the checksum of its file as it was imported."""


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile at the first call, unless the machine code is in a cache."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _QuickCompiler}
    compiled = numba.njit(**options)(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return compiled(*arguments, **keywords)  # type: ignore[no-any-return]

    compiled._cache = _KernelCache(call)
    _KERNELS[call] = function, _file_checksum(inspect.getfile(function))
    # Called from another kernel, it needs no wrapper for Python, and no copy for each constant that it is passed.
    overload(call, jit_options=options, strict=False)(lambda *arguments, **keywords: function)
    return call


class _QuickLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: object) -> None:
        """Numba optimises each function alone and then again with its module. The second time is enough."""


class _QuickCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., object]) -> Any:
        self.state.library = _QuickLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # The compiler makes millions of objects, and little garbage.
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """Numba's own misses changes in other files, ignores a read-only folder, and fails on a cut file or a full disk."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def load_overload(self, signature: object, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would load its whole compiler, which takes a second.
        host = context.codegen().magic_tuple()
        any_processor = (host[0], "generic", "")  # What `jobcast compile` builds for.
        for path in (path for target in (host, any_processor) for path in self._paths(signature, target)):
            # The last two: a class among the arguments has moved.
            with suppress(OSError, ImportError, AttributeError):
                checksum, _, code = path.read_bytes().partition(b"\n")
                if checksum == _checksum(code):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        _announce()
        with hidden("scipy.linalg"):  # No kernel multiplies matrices, and its OpenBLAS can hang under a ulimit.
            context.refresh()
        return None

    def save_overload(self, signature: object, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Addresses that hold in this process only.
            return
        code = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.codegen.magic_tuple()):
            if _store(path, _checksum(code) + b"\n" + code):
                return

    def _paths(self, signature: object, target: object) -> list[Path]:
        inputs = [*_ingredients(self._function, signature), target, numba.__version__, sys.hexversion]
        name = f"{self._function.__module__}.{self._function.__name__}-{_checksum(repr(inputs).encode())[:20].decode()}"
        return [folder / name for folder in _folders()]


def _ingredients(*roots: object) -> Iterator[object]:
    """All that machine code depends on: the kernels, constants and named tuples that it names, in whatever file."""
    pending: list[Any] = list(roots)
    seen = set()
    while pending:
        value = pending.pop()
        if inspect.isfunction(value) and value in _KERNELS and value not in seen:
            seen.add(value)
            function, checksum = _KERNELS[value]
            yield checksum
            names = sorted(_names(function.__code__))
            modules = filter(inspect.ismodule, map(function.__globals__.get, names))
            pending += [scope.get(name) for scope in (function.__globals__, *map(vars, modules)) for name in names]
            pending.append(function.__defaults__)
        elif inspect.isclass(value):
            yield getattr(value, "_fields", None), getattr(value, "__members__", None)
        elif isinstance(value, tuple | numba.types.BaseTuple):
            yield len(value), getattr(value, "instance_class", None), getattr(value, "fields", None)
            pending += value
        elif isinstance(value, np.ndarray | np.generic):
            yield value.tolist(), value.dtype
        elif isinstance(value, int | float | str | numba.types.Type):
            yield value


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if inspect.iscode(inner)))


@cache
def _file_checksum(path: str) -> bytes:
    return _checksum(Path(path).read_bytes())


def _folders() -> list[Path]:
    """All are read, and the first that takes a file keeps it."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "jobcast"), SITE_FOLDER]
    own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (It never raises.)
    return [SITE_FOLDER, own / "jobcast" / "kernels"] if own.is_absolute() else [SITE_FOLDER]


def _announce() -> None:
    if COMPILER_LOG.disabled:
        return
    if any(map(has_room, _folders())):
        COMPILER_LOG.warning("Compiling, once after installing. This takes up to a minute.")
    else:
        COMPILER_LOG.warning(
            "Compiling, as on every call while there is nowhere to keep the result. Set NUMBA_CACHE_DIR to a folder "
            "with room, or ask whoever installed jobcast to run: jobcast compile"
        )
    COMPILER_LOG.disabled = True


def has_room(folder: Path) -> bool:
    probe = folder / f".{uuid.uuid4().hex}"
    if is_stored := _store(probe, bytes(500_000)):  # As large as a large kernel.
        probe.unlink()
    return is_stored


def _store(path: Path, content: bytes) -> bool:
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        if not path.is_relative_to(SITE_FOLDER):
            path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)  # The history is cached there too.
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
