"""Playing a task set through the monitor, job by job. This supplies only the events and the clock."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from jobcast.core.flags import FLAG_SCHEMA, Flag, JobStatus, flag_row
from jobcast.core.progress import Progress, silent
from jobcast.core.task_events import JobSize, TaskEnd
from jobcast.core.tasks import TASK_SCHEMA, TaskState
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.predictors.base import FinishedJob
from jobcast.stragglers.predictors.registry import StragglerModel, find_model
from jobcast.stragglers.recording import SUCCEEDED, RecordedJob, Recording, events_of
from jobcast.stragglers.rows import MAX_MAGNITUDE, SHORTEST_S
from jobcast.stragglers.run_times.earlier import EarlierRun
from jobcast.stragglers.settings import MonitorSettings, Threshold

FORECASTS_PER_JOB = 10
FINISH_SCHEMA = pl.Schema(
    {"job": pl.String} | dict.fromkeys(("time", "share_done", "low", "finish", "high"), pl.Float64)
)
_EXPLAINING = ("evidence", "action", "advice")


@dataclass(frozen=True)
class Played:
    flags: pl.DataFrame
    finishes: pl.DataFrame  # Forecasts made as each further tenth of a job's tasks had ended, where its size is known.
    statuses: list[JobStatus]  # Of each job at the end.
    ignored: Counter[str]


def play(
    recording: Recording,
    settings: MonitorSettings,
    *,
    earlier: Mapping[str, EarlierRun] | None = None,
    model: StragglerModel | None = None,
    finishes: bool = False,
    progress: Progress = silent,
) -> Played:
    """A percentile as the threshold is hindsight. It is taken from the finished job, and so is the job's size."""
    if settings.threshold.percentile is not None:
        recording = recording.with_known_sizes()
    flags, forecasts, statuses, ignored = [FLAG_SCHEMA.to_frame()], [], [], Counter[str]()
    total, done = sum(len(job.tasks) for job in recording.jobs), 0
    for job in recording.jobs:
        if (monitor := _monitor_for(job, settings, model or find_model(settings), earlier)) is None:
            ignored["jobs with no finished task to take hindsight from"] += 1
        else:
            raised: list[Flag] = []
            for ended in _feed(monitor, job, raised):
                progress(settings.model, done + ended, total)
                if finishes and job.expected and ended < job.expected and (end := monitor.status(job.name).finish):
                    forecasts.append((job.name, monitor.clock, ended / job.expected, *end))
            raised += monitor.advance(_just_after(recording.horizon))
            flags.append(pl.DataFrame(list(map(flag_row, raised)), schema=FLAG_SCHEMA))
            statuses.append(monitor.status(job.name))
            ignored += monitor.ignored
        done += len(job.tasks)
        progress(settings.model, done, total)
    first_flags = pl.concat(flags).unique(["job", "task"], keep="first", maintain_order=True)
    if not settings.explain:
        first_flags = first_flags.with_columns(pl.lit(None, pl.String).alias(name) for name in _EXPLAINING)
    return Played(first_flags, pl.DataFrame(forecasts, schema=FINISH_SCHEMA, orient="row"), statuses, ignored)


def _feed(monitor: Monitor, job: RecordedJob, flags: list[Flag]) -> Iterator[int]:
    """Add the flags to `flags`, and pause with the number of tasks done as each further tenth of them ends."""
    if job.expected:
        monitor.observe(JobSize(job.name, job.expected))
    size = job.expected or len(job.tasks)
    succeeded, paused_at, last_time = 0, 0, -math.inf
    for event in events_of(job):
        if event.time > last_time:
            if (tenths := succeeded * FORECASTS_PER_JOB // size) > paused_at:
                flags += monitor.advance(_just_after(last_time))
                yield succeeded
                paused_at = tenths
            flags += monitor.advance(event.time)
            last_time = event.time
        monitor.observe(event)
        succeeded += isinstance(event, TaskEnd) and event.state is TaskState.SUCCEEDED


def _just_after(time: float) -> float:
    return math.nextafter(time, math.inf)


def _monitor_for(
    job: RecordedJob, settings: MonitorSettings, model: StragglerModel, earlier: Mapping[str, EarlierRun] | None
) -> Monitor | None:
    needs_hindsight, percentile = model.needs_hindsight, settings.threshold.percentile
    if (needs_hindsight or percentile) and job.durations_s.is_empty():
        return None
    if percentile:
        threshold = Threshold(max(job.percentile_s(percentile) or 0, SHORTEST_S), percentile)
        settings = replace(settings, threshold=threshold)
    hindsight = {job.name: finished_job(job)} if needs_hindsight else None
    return Monitor(settings, earlier=earlier, model=model, hindsight=hindsight)


def finished_job(job: RecordedJob) -> FinishedJob:
    """Each task that succeeded, with the mean of each metric over its life, or else the value at its start."""
    tasks = job.tasks.filter(SUCCEEDED)
    at_start = {column.name: column.to_numpy() for column in tasks if column.name not in TASK_SCHEMA}
    means = job.samples.drop("job", "time").group_by("task").mean()
    features = at_start
    for column in tasks.select("task").join(means, on="task", how="left", maintain_order="left").drop("task"):
        sampled = column.to_numpy()
        features[column.name] = np.where(np.isfinite(sampled), sampled, at_start.get(column.name, np.nan))
    table = np.array(list(features.values())).reshape(len(features), len(tasks)).T
    usable = np.where(np.abs(table) < MAX_MAGNITUDE, table, np.nan)
    return FinishedJob(tasks["task"].to_list(), list(features), usable, tasks["duration"].to_numpy())
