"""One folder for each scheduler or engine, with all that knows it, and the one table through which they are found.

Another package adds a back end with an entry point in the group `jobcast.backends` that names its `Backend`.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from jobcast.backends.scripts import script_text
from jobcast.core.errors import InputError, UnavailableError, UsageError
from jobcast.core.requests import ParsedRequest
from jobcast.core.scheduler import Scheduler, SchedulerOptions

if TYPE_CHECKING:
    from jobcast.core.runs import Run
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format

# The first that recognises a file reads it.
_BUILT_IN = {
    "spark": "jobcast.backends.spark:BACKEND",
    "slurm": "jobcast.backends.slurm:BACKEND",
    "pbs": "jobcast.backends.pbs:BACKEND",
    "nextflow": "jobcast.backends.nextflow:BACKEND",
    "dask": "jobcast.backends.dask:BACKEND",
    "ranks": "jobcast.backends.ranks:BACKEND",
    "glue2": "jobcast.karnak.glue2:BACKEND",
}
_OTHER_DIRECTIVE = re.compile(r"^(#(?:BSUB|COBALT|FLUX|MSUB|OAR|PJM)\b|#\$(?= +-)|# ?@(?= *\w+ *=))", re.MULTILINE)


@dataclass(frozen=True, eq=False, kw_only=True)
class Backend:
    """What one system offers. Each function imports what it needs when it is called, so that commands start at once."""

    watch: "Callable[[str, FeedOptions], tuple[TaskFeed, Remedies | None]] | None" = None
    """Opens the task feed of `jobcast watch NAME:TARGET`, given the target."""
    watch_targets: tuple[str, ...] = ()
    """What a target looks like, for messages: `JOBID`."""
    schedulers: Mapping[str, Callable[[SchedulerOptions], Scheduler]] = field(default_factory=dict)
    """Each way to ask a batch scheduler, by its name as a service's `feed`. A login node uses the first."""
    run: "Callable[[str], Run] | None" = None
    """Asks this host's scheduler for the run of `jobcast explain NAME:TARGET`, given the target."""
    directive: str | None = None
    """What begins the lines of a batch script that its scheduler reads: `#SBATCH`."""
    job_nodes: Callable[[Collection[str], str], dict[str, str]] | None = None
    """Asks where these jobs run, of those whose names begin as given. A workflow engine knows only their ids."""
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


def schedulers() -> dict[str, Callable[[SchedulerOptions], Scheduler]]:
    return {feed: make for _, backend in backends() for feed, make in backend.schedulers.items()}


def local_scheduler(cluster: str | None = None) -> Scheduler:
    """The one that `JOBCAST_SCHEDULER` names, or the first that is installed, or else the first, which will say so."""
    chosen, others = os.environ.get("JOBCAST_SCHEDULER"), {}
    for name, backend in backends():
        if make := next(iter(backend.schedulers.values()), None):
            others[name] = scheduler = make(SchedulerOptions(cluster=cluster))
            if name == chosen if chosen else scheduler.is_installed():
                return scheduler
    if chosen:
        raise UsageError(f"JOBCAST_SCHEDULER must be one of {', '.join(others)}, not {chosen!r}")
    return next(iter(others.values()))


def read_request(script: str | os.PathLike[str] | None, options: Mapping[str, str | int | None]) -> ParsedRequest:
    """`options` are named as Python's keywords. The question is which partition to name, so only they narrow it."""
    path = None if script is None else Path(script)
    given = {name.replace("_", "-"): str(value) for name, value in options.items() if value is not None}
    parsed = script_reader(path, local_scheduler()).parse_request(path, given)
    return parsed._replace(keeps_partitions=parsed.keeps_partitions or "partition" in given)


def script_reader(script: Path | None, local: Scheduler) -> Scheduler:
    """The scheduler whose directives a script has. If it has those of several or of none, that of this host."""
    text = script_text(script) if script and script.is_file() else ""  # A pipe can be read only once.
    readers = [
        next(iter(backend.schedulers.values()))(SchedulerOptions())
        for _, backend in (backends() if text else ())
        if backend.directive and re.search(rf"^[ \t]*{backend.directive}", text, re.MULTILINE)
    ]
    if not readers and (found := _OTHER_DIRECTIVE.search(text)):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(str(script), f"jobcast cannot read {found[1]} directives; give the request as options", line)
    return readers[0] if readers and local.name not in [reader.name for reader in readers] else local
