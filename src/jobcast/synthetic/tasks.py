"""Synthetic parallel jobs from a seed: healthy ones, and ones with a planted cause of straggling.

Each trouble also shows in metrics that are not its cause, as on real machines: any waiting lowers CPU use, and a large
input takes more memory.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.flags import Cause
from jobcast.core.tasks import EXPECTED_SCHEMA, TaskSet, sample_table, task_table

Floats = NDArray[np.float64]
_SLOWDOWNS = (2.0, 4.5)


@dataclass(frozen=True)
class JobPlan:
    name: str
    trouble: Cause | None = None
    tasks: int = 200
    slots: int = 64
    """How many tasks run at once."""
    machines: int = 16
    median_s: float = 300.0
    noise: float = 0.08
    """The standard deviation of log run time that no metric explains."""
    input_spread: float = 0.08
    """The standard deviation of log input size among healthy tasks."""
    troubled_share: float = 0.07
    samples_per_task: int = 8
    """In a task of median length. With 0, the only metric is the input size."""


@dataclass(frozen=True)
class SyntheticTasks:
    task_set: TaskSet
    planted: pl.DataFrame  # `job`, `task` and `cause` of each task that was slowed on purpose.


DEMO_JOBS = (
    JobPlan("align-reads", Cause.DATA_SKEW, tasks=240, median_s=900, input_spread=0.2),
    JobPlan("render-frames", Cause.SLOW_MACHINE, tasks=320, median_s=420),
    JobPlan("join-tables", Cause.MEMORY, tasks=200, slots=200, median_s=240),
    JobPlan("export-tiles", Cause.IO, tasks=160, median_s=180),
    JobPlan("score-batches", None, tasks=200),
)


def synthetic_tasks(plans: Sequence[JobPlan] = DEMO_JOBS, *, seed: int = 0) -> SyntheticTasks:
    jobs = [_job(plan, np.random.default_rng([seed, place])) for place, plan in enumerate(plans)]
    tasks, samples, planted = (pl.concat(tables) for tables in zip(*jobs, strict=True))
    expected = pl.DataFrame([(plan.name, plan.tasks) for plan in plans], schema=EXPECTED_SCHEMA, orient="row")
    task_set = TaskSet(f"synthetic tasks (seed {seed})", task_table(tasks), sample_table(samples), expected)
    return SyntheticTasks(task_set, planted)


def _job(plan: JobPlan, random: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    size = random.lognormal(0, plan.input_spread, plan.tasks)
    healthy_s = plan.median_s * size * random.lognormal(0, plan.noise, plan.tasks)
    slowdown, machine_slowdown = np.ones(plan.tasks), np.ones(plan.machines)
    if plan.trouble is Cause.SLOW_MACHINE:
        machine_slowdown[random.integers(plan.machines)] = random.uniform(*_SLOWDOWNS)
    elif plan.trouble is not None:
        troubled = random.choice(plan.tasks, max(round(plan.troubled_share * plan.tasks), 1), replace=False)
        slowdown[troubled] = random.uniform(*_SLOWDOWNS, len(troubled))
    start, machine = _schedule(plan, healthy_s * slowdown, machine_slowdown, random)
    slowdown *= machine_slowdown[machine]
    if plan.trouble is Cause.DATA_SKEW:
        size *= slowdown
    tasks = pl.DataFrame(
        {
            "task": np.arange(plan.tasks).astype(str),
            "start": start,
            "end": start + healthy_s * slowdown,
            "machine": [f"node{number + 1:02}" for number in machine],
            "input_bytes": (2e9 * size).round(),
        }
    ).with_columns(job=pl.lit(plan.name))
    planted = tasks.filter(slowdown > 1).select(
        "job", "task", cause=pl.lit(plan.trouble and plan.trouble.value, pl.String)
    )
    return tasks, _samples(plan, tasks, size, slowdown, random), planted


def _schedule(
    plan: JobPlan, duration_s: Floats, machine_slowdown: Floats, random: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    """Each task takes the slot that is free first."""
    free = [(random.uniform(0, 0.03 * plan.median_s), slot % plan.machines) for slot in range(plan.slots)]
    heapq.heapify(free)
    starts, machines = np.empty(plan.tasks), np.empty(plan.tasks, np.int64)
    for task, seconds in enumerate(duration_s.tolist()):
        starts[task], machines[task] = start, machine = free[0]
        heapq.heapreplace(free, (start + seconds * machine_slowdown[machine] + 0.002 * plan.median_s, machine))
    return starts, machines


def _samples(
    plan: JobPlan, tasks: pl.DataFrame, size: Floats, slowdown: Floats, random: np.random.Generator
) -> pl.DataFrame:
    start, end = tasks["start"].to_numpy(), tasks["end"].to_numpy()
    counts = ((end - start) * plan.samples_per_task / plan.median_s).astype(np.int64)
    task = np.repeat(np.arange(plan.tasks), counts)
    age_s = (
        (np.arange(len(task)) - (counts.cumsum() - counts)[task] + 1) * plan.median_s / max(plan.samples_per_task, 1)
    )

    def factor(*troubles: Cause) -> Floats:
        return slowdown[task] if plan.trouble in troubles else np.ones(len(task))

    def noise(between_tasks: float, between_samples: float) -> Floats:
        return random.lognormal(0, between_tasks, plan.tasks)[task] * random.lognormal(0, between_samples, len(task))

    waiting = factor(Cause.PROCESSOR, Cause.IO, Cause.SCHEDULING) * factor(Cause.MEMORY, Cause.SLOW_MACHINE) ** 0.5
    warmed_up = 1 - 0.7 * np.exp(-5 * age_s / plan.median_s)
    evicted = (factor(Cause.SCHEDULING) > 1) | (random.random(plan.tasks) < 0.01)[task]
    return pl.DataFrame(
        {
            "job": pl.repeat(plan.name, len(task), eager=True),
            "task": tasks["task"].gather(task),
            "time": start[task] + age_s,
            "cpu_pct": 90 / waiting * noise(0.04, 0.1),
            "memory_bytes": 3e9 * warmed_up * (size[task] * factor(Cause.MEMORY)) ** 0.5 * noise(0.08, 0.03),
            "gc_time_s": age_s * (0.03 * noise(0.25, 0) + 0.4 * (1 - 1 / factor(Cause.MEMORY))),
            "io_wait_pct": (5 + 70 * (1 - 1 / factor(Cause.IO))) * noise(0.2, 0.3),
            "cpi": 1.1 * factor(Cause.CACHE) * noise(0.07, 0.1),
            "evictions": evicted * np.ceil(2 * age_s / plan.median_s),
        }
    )
