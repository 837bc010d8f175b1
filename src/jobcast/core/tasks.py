"""Task sets: the tasks of parallel jobs, and the metrics sampled while they ran. Times are seconds on any one clock."""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.reading import ReadingNotes


class TaskState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    KILLED = "killed"
    UNKNOWN = "unknown"  # The source lacks its start or its outcome, so it tells nothing about run times.


TASK_SCHEMA = pl.Schema(
    {
        "job": pl.String,
        "task": pl.String,  # A retried task has one row per attempt.
        "start": pl.Float64,  # Null if the source gives only a duration.
        "end": pl.Float64,  # Null while it runs.
        "duration": pl.Float64,  # The time spent running. Null while it runs.
        "state": pl.String,
        "machine": pl.String,
    }
)
SAMPLE_SCHEMA = pl.Schema({"job": pl.String, "task": pl.String, "time": pl.Float64})
EXPECTED_SCHEMA = pl.Schema({"job": pl.String, "tasks": pl.Int64})


@dataclass(frozen=True)
class TaskSet:
    """The tasks read from a trace, and their metrics.

    Any further columns of `tasks` and `samples` are Float64 metrics, null where unknown.

    A metric in `tasks` is known when the task starts, and one in `samples` from the row's `time` on. So a total
    that an engine reports with a task's end is a sample at that time.
    """

    source: str
    tasks: pl.DataFrame
    samples: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=SAMPLE_SCHEMA))
    expected: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=EXPECTED_SCHEMA))
    notes: ReadingNotes = field(default_factory=ReadingNotes)


def task_table(columns: pl.DataFrame) -> pl.DataFrame:
    """Give `columns` the task schema, with its other columns as metrics, and fill in durations and states."""
    tasks = _with_metrics(columns, TASK_SCHEMA).with_columns(
        pl.col("duration").fill_null(pl.col("end") - pl.col("start")),
        pl.col("end").fill_null(pl.col("start") + pl.col("duration")),
    )
    running, succeeded = pl.lit(TaskState.RUNNING.value), pl.lit(TaskState.SUCCEEDED.value)
    return tasks.with_columns(
        pl.col("state").fill_null(pl.when(pl.col("duration").is_null()).then(running).otherwise(succeeded))
    )


def sample_table(columns: pl.DataFrame) -> pl.DataFrame:
    return _with_metrics(columns, SAMPLE_SCHEMA)


def with_totals_as_samples(source: str, tasks: pl.DataFrame, totals: Collection[str]) -> TaskSet:
    """`totals` are reported as a task ends, and so become a sample at that time."""
    if not totals:
        return TaskSet(source, tasks)
    samples = tasks.select("job", "task", pl.coalesce("end", "duration").alias("time"), *totals)
    samples = samples.filter(pl.col("time").is_not_null(), pl.any_horizontal(pl.col(*totals).is_not_null()))
    return TaskSet(source, tasks.drop(totals), samples)


def _with_metrics(columns: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    others = [column for column in columns if column.name not in schema]
    return conform(columns, schema).hstack([each if each.dtype == pl.String else each.cast(float) for each in others])
