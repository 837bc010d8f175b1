"""Reading job logs and task traces from files, folders, archives and standard input, in any known format."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.errors import InputError
from jobcast.core.jobs import JOB_SCHEMA, JobLog
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadingNotes, ReadOptions
from jobcast.core.runs import Run
from jobcast.core.tasks import TASK_SCHEMA, TaskSet
from jobcast.core.text import counted
from jobcast.io.formats import Format, formats_of
from jobcast.io.logs.overlaps import EXPORT, without_overlaps
from jobcast.io.parsing.buckets import Buckets
from jobcast.io.parsing.checks import checked_jobs, joined, of_cluster
from jobcast.io.parsing.files import Paths, describe, open_sources
from jobcast.io.parsing.read_report import ReadReport
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.vocabulary import listed
from jobcast.io.traces.job_runs import JobRuns
from jobcast.io.unrecognised import refusal

__all__ = ["Paths", "Reading", "add_task_set", "check_one_cluster", "read_jobs", "read_tasks", "task_set_of"]


def read_jobs(paths: Paths, reading: ReadOptions | None = None, *, progress: Progress = silent) -> JobLog:
    """Read one or more job logs into one table, in the order of the files."""
    files = Reading(paths, reading, progress)
    return JobLog(files.name, pl.concat(files.job_batches()), files.notes())


def check_one_cluster(source: str, clusters: Iterable[str | None]) -> None:
    if len(names := [name for name in clusters if name]) > 1:
        raise InputError(source, f"it holds the separate queues of {listed(names)}; choose one with --cluster")


def read_tasks(paths: Paths, reading: ReadOptions | None = None, *, progress: Progress = silent) -> TaskSet:
    """Read one or more task traces into one task set."""
    return Reading(paths, reading, progress).tasks()


def add_task_set(buckets: Buckets, task_set: TaskSet) -> None:
    for table in ("tasks", "samples", "expected"):
        buckets.add(table, getattr(task_set, table))


def task_set_of(source: str, tables: Mapping[str, pl.DataFrame], report: ReadReport | None = None) -> TaskSet:
    """From the tables that `add_task_set` filled."""
    blank = TaskSet(source, pl.DataFrame(schema=TASK_SCHEMA))
    return joined(source, [replace(blank, **tables)], report or ReadReport())  # type: ignore[arg-type]


class Reading:
    """One pass over some files. Take either its jobs or its tasks, once, and then its notes."""

    def __init__(self, paths: Paths, options: ReadOptions | None = None, progress: Progress = silent) -> None:
        self.options = options = options or ReadOptions()
        self.name = describe(paths)
        self.format_names: list[str] = []
        self.clusters: dict[str, None] = {}  # Those that the jobs name. All are known by the first batch.
        self._cluster = options.cluster
        self.report = ReadReport(strict=options.strict)
        self._sources: Iterator[Source] = open_sources(paths, options, self.report, progress)
        self._passed_over: list[InputError] = []

    def holds_tasks(self) -> bool:
        """Whether the first file that is recognised is a task trace and no job log."""
        for format_, source in self._recognised(wants_tasks=None):
            self._sources = chain([source], self._sources)
            return format_.jobs is None
        raise self._nothing("jobs or tasks")

    def job_batches(self, *, keep_timeless: bool = False) -> Iterator[pl.DataFrame]:
        """Yield jobs a few hundred thousand at a time, so that a log of any length fits in memory.

        Every job has a submit time, unless `keep_timeless` also lets through failures that were given none.
        """
        jobs = 0
        for batch in without_overlaps(self._checked_jobs(keep_timeless), self.report):
            jobs += batch.height
            if batch.height:
                yield batch
        if not jobs:
            raise self._nothing("jobs")

    def task_batches(self) -> Iterator[TaskSet]:
        """Yield a trace in pieces. The rows of one job may be spread over any of them."""
        return (each.task_set() if isinstance(each, Run) else each for each in self.traces())

    def traces(self, *, whole_runs: bool = False) -> Iterator[TaskSet | Run]:
        """Yield the runs of engines whole, and any other trace in pieces. Any log of jobs makes a whole run."""
        tasks = 0
        for format_, group in groupby(self._recognised(wants_tasks=True, or_jobs=whole_runs), itemgetter(0)):
            read = (whole_runs and format_.whole_run) or format_.tasks or JobRuns(format_.jobs).whole
            for batch in read(map(itemgetter(1), group)):
                tasks += len(batch.attempts if isinstance(batch, Run) else batch.tasks)
                yield batch
        self.report.accept(0)
        if not tasks:
            raise self._nothing("tasks")

    def tasks(self) -> TaskSet:
        return replace(joined(self.name, list(self.task_batches()), self.report), notes=self.notes())

    def notes(self) -> ReadingNotes:
        notes = self.report.notes()
        if self._passed_over:
            more = f", and {counted(len(self._passed_over) - 1, 'more file')}" if len(self._passed_over) > 1 else ""
            notes.remarks.append(f"passed over {self._passed_over[0]}{more}")
        return notes

    def _checked_jobs(self, keep_timeless: bool) -> Iterator[pl.DataFrame]:
        for format_, group in groupby(self._recognised(wants_tasks=False), itemgetter(0)):
            for rows in format_.jobs(map(itemgetter(1), group)):
                jobs = checked_jobs(rows, self.report, keep_timeless=keep_timeless)
                jobs = conform(jobs, pl.Schema({**JOB_SCHEMA, EXPORT: pl.Int64()}))
                self.clusters |= dict.fromkeys(jobs["cluster"].drop_nulls().unique(maintain_order=True))
                yield of_cluster(jobs, self._cluster, self.report)
        self.report.accept(0)
        if self._cluster and self.clusters and self._cluster not in self.clusters:
            raise InputError(self.name, f"it has no cluster {self._cluster!r}, only {listed(list(self.clusters))}")

    def _recognised(self, wants_tasks: bool | None, or_jobs: bool = False) -> Iterator[tuple[Format, Source]]:
        """A folder or archive may hold other files too, but each file that the user names must be of use."""
        for source in self._sources:
            usable = (f for f in formats_of(source) if wants_tasks is None or (f.tasks if wants_tasks else f.jobs))
            if format_ := next(chain(usable, formats_of(source) if or_jobs and source.was_named else ()), None):
                if format_.name not in self.format_names:
                    self.format_names.append(format_.name)
                yield format_, source
            elif source.was_named:
                raise refusal(source, wants_tasks=bool(wants_tasks))
            elif source.parquet or source.head.strip():
                self._passed_over.append(refusal(source, wants_tasks=bool(wants_tasks)))

    def _nothing(self, what: str) -> InputError:
        if self._passed_over and not self.format_names:
            return self._passed_over[0]
        notes = self.report.notes()
        causes = [*map(str, sorted(notes.left_out, key=lambda left: -left.rows)), *notes.remarks[-1:]]
        return InputError(self.name, "; ".join([f"it holds no {what}", *causes[:1]]))
