"""The table of file formats, and telling from a file's content which it is in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import polars as pl

from jobcast.backends import backends
from jobcast.core.runs import Run
from jobcast.core.tasks import TaskSet
from jobcast.io.logs import gridengine, job_tables, lsf, swf
from jobcast.io.parsing.source import Source
from jobcast.io.traces import alibaba, google, task_tables
from jobcast.io.traces.event_logs import event_log_tasks, is_event_log

Batch = TypeVar("Batch")
Reader = Callable[[Iterator[Source]], Iterator[Batch]]
"""Takes a run of files in one format, because a job or task may begin in one file and end in the next."""


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Source], bool]
    jobs: Reader[pl.DataFrame] | None = None
    tasks: Reader[TaskSet | Run] | None = None
    whole_run: Reader[Run] | None = None
    """Where a run holds more than the jobs that have tasks to compare."""


def each_file(read: Callable[[Source], Iterator[Batch]]) -> Reader[Batch]:
    return lambda sources: (batch for source in sources for batch in read(source))


# Those of no back end. The first that recognises a file reads it, so the general come last.
_FORMATS = (
    Format("a log of task events", is_event_log, tasks=event_log_tasks),
    Format("an LSF accounting log", lsf.is_lsf, each_file(lsf.lsf_jobs)),
    Format("a Grid Engine accounting log", gridengine.is_gridengine, each_file(gridengine.gridengine_jobs)),
    Format("a table of jobs", job_tables.is_job_table, each_file(job_tables.table_jobs)),
    Format("a table of tasks", task_tables.is_task_table, tasks=each_file(task_tables.table_tasks)),
    Format("Google's 2011 trace", google.is_google, tasks=google.google_tasks),
    Format("Alibaba's batch instances", alibaba.is_alibaba, tasks=alibaba.alibaba_tasks),
    Format("the Standard Workload Format", swf.is_swf, each_file(swf.swf_jobs)),
)


@cache
def _all_formats() -> list[Format]:
    return [*(each for _, backend in backends() if backend.formats for each in backend.formats()), *_FORMATS]


def formats_of(source: Source) -> Iterator[Format]:
    return (each for each in _all_formats() if each.recognises(source))
