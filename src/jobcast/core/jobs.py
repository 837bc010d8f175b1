"""The table of batch jobs: one row per attempt, times in UTC epoch seconds, and null for whatever is unknown."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.reading import ReadingNotes


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    DEADLINE = "deadline"  # Dropped, as it could not end by its deadline.
    REQUEUED = "requeued"
    UNKNOWN = "unknown"


JOB_SCHEMA = pl.Schema(
    {
        "job": pl.String,  # As users write it. Requeued jobs and reused ids repeat it, with another `submit`.
        "submit": pl.Float64,
        "eligible": pl.Float64,  # When holds and dependencies ended. Null means at submission, unless `held`.
        "start": pl.Float64,  # Only if it really got nodes: never a projection, nor the time of a cancellation.
        "end": pl.Float64,  # When it stopped running or, if it never started, left the queue.
        "state": pl.String,
        "held": pl.Boolean,  # True if it has not been eligible at any time, and so never competed for nodes.
        "user": pl.String,
        "account": pl.String,
        "queue": pl.String,  # Slurm's partition.
        "qos": pl.String,
        "name": pl.String,
        "cpus": pl.Float64,  # This and the next four are totals over the job, as requested where that is known.
        "nodes": pl.Float64,
        "gpus": pl.Float64,
        "gpu_type": pl.String,
        "memory_mb": pl.Float64,
        "limit_s": pl.Float64,  # Infinite if unlimited.
        "allocated_cpus": pl.Float64,  # What it held, which on whole nodes exceeds the request. Known from `start` on.
        "allocated_gpus": pl.Float64,
        "cluster": pl.String,  # Only if the source names it. Ids and queues of different clusters are unrelated.
    }
)

QUEUED_AT = pl.max_horizontal("submit", "eligible")
"""When a job began to compete for nodes. Its wait counts from here."""

SUBMISSION = pl.coalesce(pl.col("job").str.extract(r"^(\d+)"), "job")
"""What the tasks of an array and the parts of one job share: in every scheduler, the number that leads their ids."""

IN_RESERVATION = "(reservation)"
"""The `qos` of a job whose queue is that of a reservation, and lasts only as long."""


def short_id(job: pl.Expr) -> pl.Expr:
    """Without the server that PBS adds: `8` for `8.pbs1`, `9[2]` for `9[2].pbs1`, and `9` for the array `9[].pbs1`."""
    return job.str.replace(r"(\[\])?([.@]\D.*)?$", "")


def server_of(job: pl.Expr) -> pl.Expr:
    """`pbs1` for `8.pbs1.example.org`."""
    return job.str.extract(r"[.@]([A-Za-z][\w-]*)")


def task_indices(job: str) -> set[int]:
    """Those in an id such as `700_3`, or `700_[5-40:5,50%4]` for tasks that were cancelled together."""
    ranges = re.findall(r"[_+\[,](\d{1,7})(?:-(\d{1,7}))?(?::([1-9]\d{0,6}))?", job)
    return set().union(*(range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges))


def job_table(columns: pl.DataFrame) -> pl.DataFrame:
    """Give `columns` exactly the job schema, with nulls for the columns that it lacks."""
    return conform(columns, JOB_SCHEMA).with_columns(
        pl.col("state").fill_null(JobState.UNKNOWN.value), pl.col("held").fill_null(False)
    )


@dataclass(frozen=True)
class JobLog:
    """The jobs read from a source, in its order."""

    source: str
    jobs: pl.DataFrame
    notes: ReadingNotes = field(default_factory=ReadingNotes)
