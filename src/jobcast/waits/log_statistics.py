"""Wait statistics of a job log."""

import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.jobs import JobLog
from jobcast.core.reading import ReadOptions
from jobcast.io.read import Paths, read_jobs
from jobcast.waits import statistics


def wait_statistics(log: Paths | JobLog, *, reading: ReadOptions | None = None) -> pl.DataFrame:
    """The waits of the jobs that started in the log's last 4 hours, day, week, 4 weeks and 8 weeks.

    There is a row per `cluster`, `queue` (null for all) and `window_s`, with the percentiles of the wait, and the
    shares and means of a sum of exponentials fitted to it.
    """
    job_log = log if isinstance(log, JobLog) else read_jobs(log, reading or ReadOptions())
    if job_log.jobs["start"].is_null().all():
        raise InputError(job_log.source, "no job in it has started, so there are no waits")
    jobs = job_log.jobs
    if jobs["cluster"].drop_nulls().n_unique() == 1:
        jobs = jobs.with_columns(pl.col("cluster").drop_nulls().first())
    return pl.concat(
        statistics.wait_statistics(part, statistics.end_of(part)).with_columns(cluster=pl.lit(cluster, pl.String))
        for (cluster,), part in jobs.partition_by("cluster", as_dict=True).items()
        if part["start"].count()
    )
