"""Opening the live source that a user names."""

import re
from pathlib import Path

from jobcast.backends import backend_named, backends, local_scheduler
from jobcast.core.errors import UsageError
from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed


def full_source(source: str) -> str:
    """A job id alone is one of this host's scheduler, and a folder may be a training job's."""
    if Path(source).is_dir() and any(any(Path(source).glob(f"{above}rank-*-of-*.csv")) for above in ("", "*/")):
        return f"ranks:{source}"
    is_job_id = re.fullmatch(r"[0-9]+(\[\])?(\.[\w.-]+)?", source)
    return f"{local_scheduler().name.lower()}:{source}" if is_job_id else source


def open_engine(source: str, options: FeedOptions) -> tuple[TaskFeed, Remedies | None]:
    if source == "-":
        from jobcast.io.events.standard_input import StandardInputFeed

        return StandardInputFeed(source, options), None
    name, _, target = source.partition(":")
    if target and (backend := backend_named(name.lower())) and backend.watch:
        return backend.watch(target, options)
    if Path(source).exists():
        raise UsageError(f"{source} is no live source; look into a finished run with jobcast explain {source}")
    forms = sorted(f"{name}:{target}" for name, backend in backends() for target in backend.watch_targets)
    raise UsageError(f"the source must be a job id, {', '.join(forms)} or -")
