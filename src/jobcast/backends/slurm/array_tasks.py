"""Job arrays as task sets: each array is a job, and each of its elements a task."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import polars as pl

from jobcast.backends.slurm.fields import parse_array_id
from jobcast.core.jobs import JobState
from jobcast.core.tasks import EXPECTED_SCHEMA, TaskSet, TaskState
from jobcast.io.parsing.checks import of_cluster, with_final_samples
from jobcast.io.parsing.job_states import STEP_ID
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

_USAGE = ("cpu_time_s", "peak_memory_bytes", "read_bytes", "written_bytes")
TASK_STATES = {
    JobState.RUNNING.value: TaskState.RUNNING.value,
    JobState.COMPLETED.value: TaskState.SUCCEEDED.value,
    JobState.FAILED.value: TaskState.FAILED.value,
    JobState.TIMEOUT.value: TaskState.FAILED.value,
    JobState.CANCELLED.value: TaskState.KILLED.value,
    JobState.REQUEUED.value: TaskState.KILLED.value,
}


def array_tasks(source: Source, batches: Iterable[pl.DataFrame]) -> Iterator[TaskSet]:
    """Take jobs with a `machine` column, each followed by its steps if there are any."""
    job, state, report = pl.col("job"), pl.col("state"), source.report
    parts = []
    for rows in (of_cluster(batch, source.options.cluster, report) for batch in batches):
        parts.append(
            report.without(rows, "the job is not part of an array", ~job.str.contains(r"^\d+_"), is_fault=False)
        )
        report.accept(rows.height)
    if not parts:
        return
    rows = pl.concat(parts).with_columns(is_step=job.str.contains(STEP_ID), element=job.str.extract(r"^([^.]*)"))
    # Each cluster numbers its own jobs.
    has_several = rows["cluster"].drop_nulls().n_unique() > 1
    prefix = (pl.col("cluster").forward_fill() + "/").fill_null("") if has_several else pl.lit("")
    rows = rows.with_columns(prefix=prefix, element=prefix + pl.col("element"))
    usage = [name for name in _USAGE if name in rows.columns and rows[name].count()]
    # Only steps carry the peaks, and a job's own row already has the CPU time of all of them.
    attempt = (~pl.col("is_step")).cum_sum().over("element")
    rows = rows.with_columns(attempt=attempt).with_columns(pl.col(usage).max().over("element", "attempt"))
    rows = rows.filter(~pl.col("is_step"))
    expected = _expected(rows.filter(pl.col("start").is_not_null() | (state == JobState.PENDING.value)))
    rows = report.without(rows, "the task did not start", pl.col("start").is_null(), is_fault=False)
    tasks = rows.select(
        LINE,
        "start",
        "machine",
        *usage,
        job=pl.col("prefix") + job.str.extract(r"^(\d+)_"),
        task=job.str.extract(r"_(.*)"),
        end=pl.when(state.ne_missing(JobState.RUNNING.value)).then("end"),
        state=state.replace_strict(TASK_STATES, default=None, return_dtype=pl.String),
    )
    found = with_final_samples(source, tasks, usage)
    yield TaskSet(source.name, found.tasks, found.samples, expected)


def _expected(rows: pl.DataFrame) -> pl.DataFrame:
    sizes = Counter[str]()
    for prefix, text in rows.select("prefix", "job").unique(maintain_order=True).iter_rows():
        with suppress(ValueError):  # Slurm cuts long lists of tasks short.
            if found := parse_array_id(text):
                sizes[prefix + found[0]] += found[1]
    return pl.DataFrame(list(sizes.items()), EXPECTED_SCHEMA, orient="row")
