"""Turning any file that jobcast reads into its plain tables."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from jobcast.core.tasks import SAMPLE_SCHEMA, TaskSet
from jobcast.io.anonymize import Anonymizer
from jobcast.io.parsing.buckets import Buckets
from jobcast.io.parsing.read_report import quoted
from jobcast.io.read import Reading, add_task_set, task_set_of
from jobcast.io.traces.metric_names import is_total


class Conversion:
    """Take `one_table`, or `gather_tasks` and the batches of each table; then the `summary`, and `close` it."""

    def __init__(self, reading: Reading, *, as_tasks: bool, anonymize: bool) -> None:
        self.holds_tasks = as_tasks or reading.holds_tasks()
        self._reading = reading
        self._anonymizer = Anonymizer() if anonymize else None
        self._counts = Counter[str]()
        self._buckets = Buckets(reading.options)

    def one_table(self) -> Iterator[pl.DataFrame]:
        """The jobs, or the tasks with their totals."""
        if not self.holds_tasks:
            for jobs in self._reading.job_batches(keep_timeless=True):
                self._counts.update(jobs=jobs.height, started=jobs["start"].count())
                yield self._shown(jobs)
            return
        self.gather_tasks()
        for task_set in self._task_sets(count=True):
            tasks, is_whole = _with_totals(task_set)
            if not is_whole:
                self._reading.report.remark("not all samples are in this table; name a folder, such as out/, for them")
            yield self._shown(tasks)

    def gather_tasks(self) -> set[str]:
        """A trace's columns are known only at its end, so it is read first. Gives the tables that have rows."""
        rows = Counter[str]()
        for batch in self._reading.task_batches():
            add_task_set(self._buckets, batch)
            rows.update(tasks=batch.tasks.height, samples=batch.samples.height, expected=batch.expected.height)
        return set(+rows)

    def task_batches(self, table: str) -> Iterator[pl.DataFrame]:
        """`table` is a field of `TaskSet`."""
        return (self._shown(getattr(task_set, table)) for task_set in self._task_sets(count=table == "tasks"))

    def summary(self) -> list[str]:
        if self._anonymizer and (unknown := list(self._anonymizer.left_out)):
            names = ", ".join(map(quoted, unknown))
            self._reading.report.remark(f"left out the columns that are not known to be times or metrics: {names}")
        found = ", ".join(f"{what}: {number:,}" for what, number in self._counts.items())
        return [f"read {' and '.join(self._reading.format_names)} ({found})", *self._reading.notes().lines()]

    def close(self) -> None:
        self._buckets.close()

    def _task_sets(self, *, count: bool) -> Iterator[TaskSet]:
        for tables in self._buckets.groups():
            found = task_set_of("", tables, self._reading.report if count else None)
            if count:
                self._counts.update(jobs=found.tasks["job"].n_unique())
                self._counts.update({"task attempts": found.tasks.height, "samples": found.samples.height})
            yield found

    def _shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._anonymizer.table(rows) if self._anonymizer else rows


def _with_totals(task_set: TaskSet) -> tuple[pl.DataFrame, bool]:
    """The tasks with those final samples that their names mark as such, and whether that is all of the samples."""
    tasks, samples = task_set.tasks, task_set.samples
    totals = [name for name in samples.columns if is_total(name) and name not in tasks.columns]
    if not totals:
        return tasks, samples.is_empty()
    tasks = tasks.with_columns(time=pl.coalesce("end", "duration"))
    final = samples.select(*SAMPLE_SCHEMA, *totals).join(tasks, on=list(SAMPLE_SCHEMA), how="semi")
    final = final.unique(list(SAMPLE_SCHEMA), keep="last")
    tasks = tasks.join(final, on=list(SAMPLE_SCHEMA), how="left", maintain_order="left").drop("time")
    return tasks, final.shape == samples.shape
