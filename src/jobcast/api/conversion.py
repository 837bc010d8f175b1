"""Turning any file that jobcast reads into its plain tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from jobcast.records.reading import ReadOptions
from jobcast.records.tasks import TaskSet
from jobcast.runtime.progress import Progress, silent
from jobcast.sources.anonymize import Anonymizer
from jobcast.sources.read import Paths, Reading


@dataclass
class Conversion:
    """Take `tasks` if it is set, and otherwise `job_batches`. Then `summary` tells what was understood."""

    reading: Reading
    anonymizer: Anonymizer | None
    tasks: TaskSet | None = None
    _counts: list[int] = field(default_factory=lambda: [0, 0])

    def job_batches(self) -> Iterator[pl.DataFrame]:
        for jobs in self.reading.job_batches(keep_timeless=True):
            self._counts = [self._counts[0] + jobs.height, self._counts[1] + jobs["start"].count()]
            yield self.anonymizer.table(jobs) if self.anonymizer else jobs

    def summary(self) -> list[str]:
        if self.tasks:
            tasks, samples = self.tasks.tasks, self.tasks.samples
            counts = {"jobs": tasks["job"].n_unique(), "task attempts": tasks.height, "samples": samples.height}
        else:
            counts = dict(zip(("jobs", "started"), self._counts, strict=True))
        found = ", ".join(f"{what}: {number:,}" for what, number in counts.items())
        return [f"read {' and '.join(self.reading.format_names)} ({found})", *self.reading.notes().lines()]


def convert(
    paths: Paths, options: ReadOptions, *, as_tasks: bool, anonymize: bool, progress: Progress = silent
) -> Conversion:
    conversion = Conversion(Reading(paths, options, progress), Anonymizer() if anonymize else None)
    if as_tasks or conversion.reading.holds_tasks():
        tasks = conversion.reading.tasks()
        conversion.tasks = conversion.anonymizer.task_set(tasks) if conversion.anonymizer else tasks
    return conversion
