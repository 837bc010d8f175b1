"""Loading the heavy libraries: quickly, and with an error that names the remedy where a host cannot."""

import atexit
import gc
import os
import re
import shlex
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobcast.core.errors import UnavailableError

IS_COMMAND = threading.Event()
"""The process is jobcast's own, so short cuts may be taken that would harm a user's program."""

_POLARS_WARNING = "Missing required CPU features"


@contextmanager
def explained_load_failures() -> Iterator[None]:
    # Polars only warns, and then dies of an illegal instruction.
    warnings.filterwarnings("error", _POLARS_WARNING, RuntimeWarning)
    try:
        yield
    except (ImportError, OSError, RuntimeError, RuntimeWarning) as error:
        if remedy := _remedy(f"{error} {error.__cause__}"):
            raise UnavailableError(remedy) from error
        raise


def _remedy(failure: str) -> str | None:
    if re.search(r"lib(gomp|omp)\b", failure):
        return (
            "LightGBM needs the OpenMP library, which is missing; load a compiler module (module load gcc), or install "
            "libgomp1 (Debian), libgomp (Red Hat, conda) or libomp (Homebrew)"
        )
    if re.search(r"(GLIBCXX|CXXABI)_[\d.]+' not found", failure):
        return "this host's C++ library is too old; load a newer compiler module (module load gcc)"
    if _POLARS_WARNING in failure:
        return f"this processor is too old for the usual build of Polars; {_how_to_install('polars[rtcompat]')}"
    if "NumPy was built with baseline optimizations" in failure:
        return f"this processor is too old for this build of NumPy; {_how_to_install('numpy<2.4')}"
    return None


def missing_extra(extra: str, purpose: str) -> UnavailableError:
    """The remedy names the extra's packages and not jobcast, which is on no index.

    So it needs neither the clone, wheel or URL that jobcast came from, nor that URL's password.
    """
    from importlib.metadata import requires

    wanted = [line.partition(";")[0] for line in requires("jobcast") or () if re.search(f"extra == .{extra}.$", line)]
    return UnavailableError(f"{purpose} needs the {extra} extra; {_how_to_install(*wanted)}")


def _how_to_install(*requirements: str) -> str:
    from importlib.metadata import distribution

    installed = distribution("jobcast")
    if Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "inject", Path(sys.prefix).name]
    elif (installed.read_text("INSTALLER") or "").strip() == "uv":  # Its environments and tools have no pip.
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    who = "run" if os.access(str(installed.locate_file("")), os.W_OK) else "ask whoever installed jobcast to run"
    return f"{who}: {shlex.join([*command, *requirements])}"


def hurry() -> None:
    """For commands that live a second or two, much of which would go on searching the libraries' objects for cycles."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Keep a library from importing what it can do without. A user's own program may need it to, and is left alone."""
    if module in sys.modules or not IS_COMMAND.is_set():
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
