"""Loading job logs into a store."""

from dataclasses import dataclass

import polars as pl

from jobcast.records.reading import ReadingNotes, ReadOptions
from jobcast.records.systems import check_system_name
from jobcast.runtime.progress import Progress, silent
from jobcast.sources.read import Paths, Reading
from jobcast.store.store import Store


@dataclass(frozen=True)
class Imported:
    read: int
    added: int  # The others share their id and time of submission with a stored job, and brought that up to date.
    stored: int
    notes: ReadingNotes


def import_jobs(store: Store, system: str, paths: Paths, options: ReadOptions, progress: Progress = silent) -> Imported:
    """Batch by batch, but in one transaction."""
    reading, read = Reading(paths, options, progress), 0
    with store.changing(check_system_name(system)) as change:
        before = change.job_count()
        for jobs in reading.job_batches():
            change.add_jobs(_attempts_apart(jobs))
            read += jobs.height
        stored = change.job_count()
    return Imported(read, stored - before, stored, reading.notes())


def _attempts_apart(jobs: pl.DataFrame) -> pl.DataFrame:
    """PBS and GLUE2 keep a requeued job's time of submission. As in Slurm, a later attempt gets that of its requeue."""
    began = pl.coalesce("eligible", "submit")
    is_later = began > began.min().over("job", "submit")
    follows_an_end = began >= pl.col("end").min().over("job", "submit")
    return jobs.with_columns(submit=pl.when(is_later & follows_an_end).then(began).otherwise("submit"))
