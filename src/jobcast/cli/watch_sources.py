"""Opening the live source that a user names."""

from pathlib import Path

from jobcast.backends import backend_named, backends
from jobcast.core.errors import UsageError
from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed


def open_engine(source: str, options: FeedOptions) -> tuple[TaskFeed, Remedies | None]:
    if source == "-":
        from jobcast.io.events.standard_input import StandardInputFeed

        return StandardInputFeed(source, options), None
    name, _, target = source.partition(":")
    if target and (backend := backend_named(name.lower())) and backend.watch:
        return backend.watch(target, options)
    if Path(source).exists():
        raise UsageError(f"{source} is no live source; look into a finished run with jobcast replay {source}")
    forms = sorted(f"{name}:{target}" for name, backend in backends() for target in backend.watch_targets)
    raise UsageError(f"the source must be {', '.join(forms)} or -")
