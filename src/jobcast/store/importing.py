"""Loading job logs into a store."""

from dataclasses import dataclass

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadingNotes, ReadOptions
from jobcast.core.systems import check_system_name
from jobcast.io.read import Paths, Reading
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
        before, latest_submit = change.job_count(), change.latest_submit()
        for jobs in reading.job_batches():
            # Only these can have another attempt in the store. In a log in order of time they are few.
            doubtful = jobs.filter(pl.col("submit") <= latest_submit, pl.col("eligible").is_not_null().any())
            change.add_jobs(_attempts_apart(jobs, change.attempts_of(doubtful["job"].unique().to_list())))
            latest_submit = jobs.select(pl.max_horizontal(pl.col("submit").max(), latest_submit)).item()
            read += jobs.height
        stored = change.job_count()
    return Imported(read, stored - before, stored, reading.notes())


def _attempts_apart(jobs: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """PBS and GLUE2 keep a requeued job's time of submission. As in Slurm, a later attempt gets that of its requeue.

    If a later attempt was `stored` first, it is given again under its own time, and the earlier one takes its place.
    """
    both = pl.concat([stored.with_columns(is_new=False), jobs.select(*JOB_SCHEMA, is_new=True)])
    began, first_end = pl.coalesce("eligible", "submit"), pl.col("end").min().over("job", "submit")
    is_later = began > began.min().over("job", "submit")
    moves = (is_later & (began >= first_end) & pl.col("end").ne_missing(first_end)).fill_null(False)
    both = both.with_columns(submit=pl.when(moves).then(began).otherwise("submit"), is_new=pl.col("is_new") | moves)
    return both.filter("is_new").drop("is_new")
