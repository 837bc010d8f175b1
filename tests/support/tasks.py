"""Small jobs for the straggler tests."""

import polars as pl

from jobcast.core.task_events import TaskEnd, TaskStart
from jobcast.core.tasks import TaskSet, task_table
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks


def seeded(trouble=None, seed=0, **plan):
    return synthetic_tasks([JobPlan("job", trouble, **plan)], seed=seed).task_set


def from_durations(durations_s, start=0.0, **columns):
    names = [f"t{number}" for number in range(len(durations_s))]
    table = pl.DataFrame({"job": "job", "task": names, "start": start, "duration": durations_s, **columns})
    return TaskSet("test", task_table(table.cast({"start": float, "duration": float})))


def healthy_events(tasks=20, duration_s=100.0, job="job"):
    starts = [TaskStart(job, f"t{number}", 0.0) for number in range(tasks)]
    return starts + [TaskEnd(job, f"t{number}", duration_s + number / 4) for number in range(tasks)]


def run(monitor, events, until):
    for event in events:
        monitor.observe(event)
    return monitor.advance(until)


def write_task_set(task_set, folder):
    folder.mkdir()
    task_set.tasks.write_parquet(folder / "tasks.parquet")
    task_set.samples.write_parquet(folder / "samples.parquet")
    task_set.expected.write_parquet(folder / "jobs.parquet")
    return folder
