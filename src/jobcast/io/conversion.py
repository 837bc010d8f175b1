"""Turning any file that jobcast reads into its plain tables."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from jobcast.io.anonymize import Anonymizer
from jobcast.io.parsing.buckets import Buckets
from jobcast.io.read import Reading, add_task_set, task_set_of


class Conversion:
    """Take the batches of each table that is wanted, then the `summary`, and `close` it."""

    def __init__(self, reading: Reading, *, as_tasks: bool, anonymize: bool) -> None:
        self.holds_tasks = as_tasks or reading.holds_tasks()
        self._reading = reading
        self._shown = Anonymizer().table if anonymize else lambda rows: rows
        self._counts = Counter[str]()
        self._buckets = Buckets(reading.options)

    def job_batches(self) -> Iterator[pl.DataFrame]:
        for jobs in self._reading.job_batches(keep_timeless=True):
            self._counts.update(jobs=jobs.height, started=jobs["start"].count())
            yield self._shown(jobs)

    def gather_tasks(self) -> set[str]:
        """A trace's columns are known only at its end, so it is read first. Gives the tables that have rows."""
        rows = Counter[str]()
        for batch in self._reading.task_batches():
            add_task_set(self._buckets, batch)
            rows.update(tasks=batch.tasks.height, samples=batch.samples.height, expected=batch.expected.height)
        self._counts.update({"jobs": 0, "task attempts": rows["tasks"], "samples": rows["samples"]})
        return set(+rows)

    def task_batches(self, table: str) -> Iterator[pl.DataFrame]:
        """`table` is a field of `TaskSet`."""
        for tables in self._buckets.groups():
            rows = getattr(task_set_of("", tables), table)
            if table == "tasks":
                self._counts.update(jobs=rows["job"].n_unique())
            yield self._shown(rows)

    def summary(self) -> list[str]:
        found = ", ".join(f"{what}: {number:,}" for what, number in self._counts.items())
        return [f"read {' and '.join(self._reading.format_names)} ({found})", *self._reading.notes().lines()]

    def close(self) -> None:
        self._buckets.close()
