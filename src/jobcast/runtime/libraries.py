"""Loading the heavy libraries: quickly, and with an error that names the remedy where a host cannot."""

import atexit
import gc
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from jobcast.core.errors import UnavailableError

_POLARS_WARNING = "Missing required CPU features"
_REMEDIES = {
    r"lib(gomp|omp)\b": (
        "LightGBM needs the OpenMP library, which is missing; load a compiler module (module load gcc), or install "
        "libgomp1 (Debian), libgomp (Red Hat, conda) or libomp (Homebrew)"
    ),
    _POLARS_WARNING: "this processor is too old for the usual build of Polars; run pip install 'polars[rtcompat]'",
    "NumPy was built with baseline optimizations": (
        "this processor is too old for this build of NumPy; run pip install 'numpy<2.4'"
    ),
    r"(GLIBCXX|CXXABI)_[\d.]+' not found": (
        "this host's C++ library is too old for jobcast's dependencies; load a newer compiler module (module load gcc)"
    ),
}


@contextmanager
def explained_load_failures() -> Iterator[None]:
    # Polars only warns, and then dies of an illegal instruction.
    warnings.filterwarnings("error", _POLARS_WARNING, RuntimeWarning)
    try:
        yield
    except (ImportError, OSError, RuntimeError, RuntimeWarning) as error:
        for sign, remedy in _REMEDIES.items():
            if re.search(sign, f"{error} {error.__cause__}"):
                raise UnavailableError(remedy) from error
        raise


def hurry() -> None:
    """For commands that live a second or two, much of which would go on searching the libraries' objects for cycles."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def import_lightgbm_alone() -> None:
    """LightGBM imports scikit-learn if it can, for wrappers that jobcast does not use. That takes most of a second."""
    if "sklearn" in sys.modules:
        return
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        import lightgbm  # noqa: F401
    finally:
        del sys.modules["sklearn"]
