"""Wait statistics of a job log."""

import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.jobs import JobLog
from jobcast.core.reading import ReadOptions
from jobcast.io.read import Paths, read_jobs
from jobcast.waits import statistics


def wait_statistics(log: Paths | JobLog, *, reading: ReadOptions | None = None) -> pl.DataFrame:
    """The waits of the jobs that started in the log's last 4 hours, day, week, 4 weeks and 8 weeks.

    There is a row per `queue` (null for the whole system) and `window_s`, with the percentiles of the wait, and the
    shares and means of a sum of exponentials fitted to it.
    """
    job_log = log if isinstance(log, JobLog) else read_jobs(log, reading or ReadOptions())
    if job_log.jobs["start"].is_null().all():
        raise InputError(job_log.source, "no job in it has started, so there are no waits")
    return statistics.wait_statistics(job_log.jobs, statistics.end_of(job_log.jobs))
