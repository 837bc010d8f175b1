"""One folder for each scheduler or engine, with all that knows it, and the one table through which they are found.

Another package adds a back end with an entry point in the group `jobcast.backends` that names its `Backend`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from jobcast.core.errors import UnavailableError

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format

# The first that recognises a file reads it.
_BUILT_IN = {
    "spark": "jobcast.backends.spark:BACKEND",
    "slurm": "jobcast.backends.slurm:BACKEND",
    "pbs": "jobcast.backends.pbs:BACKEND",
    "nextflow": "jobcast.backends.nextflow:BACKEND",
    "dask": "jobcast.backends.dask:BACKEND",
    "glue2": "jobcast.karnak.glue2:BACKEND",
}


@dataclass(frozen=True, kw_only=True)
class Backend:
    """What one system offers. Each function imports what it needs when it is called, so that commands start at once."""

    watch: "Callable[[str, FeedOptions], tuple[TaskFeed, Remedies | None]] | None" = None
    """Opens the task feed of `jobcast watch NAME:TARGET`, given the target."""
    watch_targets: tuple[str, ...] = ()
    """What a target looks like, for messages: `JOBID`."""
    formats: "Callable[[], Sequence[Format]] | None" = None


def backends() -> Iterator[tuple[str, Backend]]:
    """Each with its name, the built-in ones first. Installed packages are searched only once those are used up."""
    for name, place in _BUILT_IN.items():
        yield name, resolve_name(place)

    from importlib.metadata import entry_points

    for entry in entry_points(group="jobcast.backends"):
        if entry.name not in _BUILT_IN:
            try:
                backend = entry.load()
            except Exception as error:
                raise UnavailableError(f"the back end {entry.name} ({entry.value}) cannot load: {error}") from error
            yield entry.name, backend


def backend_named(name: str) -> Backend | None:
    return next((backend for known, backend in backends() if known == name), None)
