"""What an earlier run of a job can tell about the next one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.core.tasks import TASK_SCHEMA, TaskSet, TaskState
from jobcast.stragglers.rows import MAX_MAGNITUDE, SHORTEST_S, Floats

_KEPT = 256


@dataclass(frozen=True)
class EarlierRun:
    duration_by_task_s: dict[str, float]
    duration_s: Floats  # Of a sample of the tasks.
    at_start: dict[str, Floats]  # The metrics that the same tasks started with.


def earlier_runs(task_set: TaskSet) -> dict[str, EarlierRun]:
    """By job name. A task that ran several times counts with its median."""
    usable = (pl.col("state") == TaskState.SUCCEEDED.value) & pl.col("duration").is_between(SHORTEST_S, MAX_MAGNITUDE)
    runs = {}
    of_any_run = task_set.tasks.with_columns(pl.col("job").str.replace(r"^run-\d+/", ""))
    for (job,), tasks in of_any_run.filter(usable).partition_by("job", as_dict=True).items():
        kept = tasks.sort("duration", "task").gather_every(len(tasks) // _KEPT + 1)
        metrics = {column.name: column.to_numpy() for column in kept if column.name not in TASK_SCHEMA}
        runs[job] = EarlierRun(
            dict(tasks.group_by("task").agg(pl.col("duration").median()).iter_rows()),
            kept["duration"].to_numpy(),
            {name: np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan) for name, values in metrics.items()},
        )
    return runs
