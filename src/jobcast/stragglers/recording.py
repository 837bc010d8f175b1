"""A task set made ready to be played again or reviewed, job by job."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.task_events import TaskEnd, TaskEvent, TaskSample, TaskStart
from jobcast.core.tasks import SAMPLE_SCHEMA, TASK_SCHEMA, TaskSet, TaskState

SUCCEEDED = pl.col("state") == TaskState.SUCCEEDED.value
NO_TASK_STARTED = "it holds no task that started"
_UNPLACED, _UNTIMED, _COPIES = _REMARKS = (
    "tasks that have no start time, and are replayed as starting with their job",
    "tasks left out because they never started, or end before they start",
    "attempts left out because they ran beside an earlier attempt of the same task",
)
_SAMPLE, _END_OF_EARLIER, _START, _END_AT_ONCE = range(4)
_CHUNK_ROWS = 20_000
_END_STATES = {state.value: state for state in (TaskState.SUCCEEDED, TaskState.KILLED)}


@dataclass(frozen=True)
class RecordedJob:
    name: str
    tasks: pl.DataFrame
    samples: pl.DataFrame
    expected: int | None

    @property
    def durations_s(self) -> pl.Series:
        """Of the attempts that succeeded."""
        return self.tasks.filter(SUCCEEDED)["duration"]

    def percentile_s(self, percentile: float) -> float | None:
        return float(np.quantile(self.durations_s.to_numpy(), percentile / 100)) if len(self.durations_s) else None


@dataclass(frozen=True)
class Recording:
    """`duration` is end minus start, and a task has one attempt at a time."""

    source: str
    jobs: list[RecordedJob]
    horizon: float  # The last moment that the set says anything about.
    mended: Counter[str]

    @property
    def remarks(self) -> list[str]:
        return remarks_on(self.mended)

    @classmethod
    def of(cls, task_set: TaskSet) -> "Recording":
        recording = cls.of_part(task_set)
        if not recording.jobs:
            raise InputError(task_set.source, NO_TASK_STARTED)
        return recording

    @classmethod
    def of_part(cls, task_set: TaskSet) -> "Recording":
        """It may have no jobs."""
        tasks, mended = _playable(task_set.tasks)
        samples = task_set.samples.filter(pl.col("time").is_finite())
        by_job, no_samples = samples.rechunk().partition_by("job", as_dict=True), samples.clear()
        expected = dict(task_set.expected.iter_rows())
        jobs = [
            RecordedJob(name, rows, by_job.get((name,), no_samples), expected.get(name))
            for (name,), rows in tasks.rechunk().partition_by("job", as_dict=True).items()
        ]
        times = pl.concat([tasks["start"], tasks["end"], samples["time"]]).drop_nulls().to_numpy()
        return cls(task_set.source, jobs, float(times.max(initial=-np.inf)), mended)

    def sample(self, jobs: int, seed: int = 0) -> "Recording":
        """At most this many of the jobs, drawn at random."""
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.jobs))[:jobs])
        return replace(self, jobs=[self.jobs[place] for place in chosen])

    def with_known_sizes(self) -> "Recording":
        """As if each job had announced its number of tasks, as Spark stages and Slurm arrays do."""
        jobs = [replace(job, expected=job.expected or job.tasks["task"].n_unique()) for job in self.jobs]
        return replace(self, jobs=jobs)


def remarks_on(mended: Counter[str]) -> list[str]:
    return [f"{remark}: {mended[remark]:,}" for remark in _REMARKS if mended[remark]]


def events_of(job: RecordedJob) -> Iterator[TaskEvent]:
    """A job's events in time order."""
    ended = job.tasks.filter(pl.col("end").is_not_null())
    at_once = pl.when(pl.col("end") == pl.col("start")).then(_END_AT_ONCE).otherwise(_END_OF_EARLIER)
    parts = [
        _event_rows(job.samples, SAMPLE_SCHEMA, pl.lit(_SAMPLE), "time", pl.lit(None, pl.String)),
        _event_rows(job.tasks, TASK_SCHEMA, pl.lit(_START), "start", pl.col("machine")),
        ended.select("task", kind=at_once, time="end", text="state"),
    ]
    for chunk in (
        pl.concat(parts, how="diagonal_relaxed").sort("time", "kind", maintain_order=True).iter_slices(_CHUNK_ROWS)
    ):
        names = [name.removeprefix("metric ") for name in chunk.columns[4:]]
        for task, kind, time, text, *values in chunk.iter_rows():
            if kind == _SAMPLE:
                yield TaskSample(job.name, task, time, dict(zip(names, values, strict=True)))
            elif kind == _START:
                yield TaskStart(job.name, task, time, text, dict(zip(names, values, strict=True)))
            else:
                yield TaskEnd(job.name, task, time, _END_STATES.get(text, TaskState.FAILED))


def _event_rows(table: pl.DataFrame, schema: pl.Schema, kind: pl.Expr, time: str, text: pl.Expr) -> pl.DataFrame:
    metrics = [column.alias(f"metric {column.name}") for column in table if column.name not in schema]
    return table.select("task", kind=kind, time=time, text=text).hstack(metrics)


def _playable(tasks: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    start, end, mended = pl.col("start"), pl.col("end"), Counter[str]()
    unplaced = start.is_null() & pl.col("duration").is_not_null()
    if count := tasks.select(unplaced.sum()).item():
        mended[_UNPLACED] = count
        first = start.min().over("job").fill_null(0.0)
        tasks = tasks.with_columns(
            start=pl.when(unplaced).then(first).otherwise(start),
            end=pl.when(unplaced).then(first + pl.col("duration")).otherwise(end),
        )
    timed = tasks.filter(start.is_finite() & (end.is_null() | (end.is_finite() & (end >= start))))
    mended[_UNTIMED] = len(tasks) - len(timed)
    # An attempt with no end was lost if another follows it. One that overlaps an earlier attempt is a copy.
    timed = timed.sort("job", "start", "task", "end", nulls_last=True, maintain_order=True)
    busy_until, last_start = (column.shift().over("job", "task") for column in (end.fill_null(start).cum_max(), start))
    single = timed.filter(((start >= busy_until) & (start > last_start)).fill_null(True))
    mended[_COPIES] = len(timed) - len(single)
    state = pl.when(end.is_null()).then(pl.lit(TaskState.RUNNING.value)).otherwise("state")
    return single.with_columns(duration=end - start, state=state), mended
