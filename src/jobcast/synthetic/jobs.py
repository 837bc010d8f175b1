"""A synthetic cluster: users with habits, who work by day and submit in bursts, under a fair-share scheduler.

The scheduler here shares no code with the forecasts' own simulations, so that they cannot be right by construction.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.core.durations import DAY_S, HOUR_S, WEEK_S
from jobcast.core.jobs import JobLog, JobState, job_table

FIRST_MONDAY = 1_767_571_200.0  # 2026-01-05, 00:00 UTC.
_USERS = 40
_ACCOUNTS = 8
_SESSIONS_PER_DAY = 70
_LOAD = 0.82
_CANCELLED_SHARE = 0.03
_CPUS_PER_GPU = 8
_BACKFILL_DEPTH = 100


@dataclass
class _SyntheticJob:
    submit: float
    user: int
    habit: int
    queue: str
    units: int  # CPUs, or GPUs in the gpu partition.
    limit_s: float
    run_s: float
    patience_s: float
    start: float | None = None


def synthetic_jobs(*, days: float = 28, seed: int = 0, begins_at: float = FIRST_MONDAY) -> JobLog:
    """Every job submitted in that many days, followed to its end."""
    random = np.random.default_rng(seed)
    jobs = sorted(_submissions(days, begins_at, random), key=lambda job: job.submit)
    for queue in ("cpu", "gpu"):
        in_queue = [job for job in jobs if job.queue == queue]
        mean_units = sum(job.units * job.run_s for job in in_queue) / (days * DAY_S)
        _schedule(in_queue, max([round(mean_units / _LOAD), *(job.units for job in in_queue)]))
    table = pl.DataFrame([_row(number, job) for number, job in enumerate(jobs, 1000)], infer_schema_length=None)
    return JobLog(f"synthetic jobs (seed {seed})", job_table(table))


def _submissions(days: float, begins_at: float, random: np.random.Generator) -> Iterator[_SyntheticJob]:
    habits = [[_habit(random) for _ in range(3)] for _ in range(_USERS)]
    activity = random.dirichlet(np.full(_USERS, 1.5))
    for time in begins_at + random.uniform(0, days * DAY_S, round(2 * _SESSIONS_PER_DAY * days)):
        by_day = 0.6 + 0.4 * math.cos(2 * math.pi * (time % DAY_S / DAY_S - 0.58))
        if random.random() > by_day * (0.45 if (time - FIRST_MONDAY) % WEEK_S > 5 * DAY_S else 1):
            continue
        user, habit = int(random.choice(_USERS, p=activity)), int(random.integers(3))
        queue, units, limit_s, typical_s, burst = habits[user][habit]
        session_s = typical_s * random.lognormal(0, 0.3)
        for turn in range(random.geometric(1 / burst)):
            run_s = random.uniform(2, 90) if random.random() < 0.08 else session_s * random.lognormal(0, 0.2)
            patience_s = random.exponential(2 * HOUR_S) + 1 if random.random() < _CANCELLED_SHARE else math.inf
            yield _SyntheticJob(
                round(time) + turn, user, habit, queue, units, limit_s, round(min(run_s, limit_s)), patience_s
            )


def _habit(random: np.random.Generator) -> tuple[str, int, float, float, float]:
    limit_s = HOUR_S * float(random.choice([0.5, 1, 2, 4, 8, 12, 24]))
    queue, sizes = ("gpu", [1, 1, 2, 4]) if random.random() < 0.25 else ("cpu", [1, 4, 8, 16, 32, 64, 128])
    units = int(random.choice(sizes))
    burst = 1.2 if units > 16 else float(random.choice([1.2, 2, 6]))
    return queue, units, limit_s, limit_s * random.uniform(0.1, 0.85), burst


def _schedule(jobs: list[_SyntheticJob], size: int) -> None:
    """Priority by age and fair-share, with backfill around the first job that does not fit."""
    arrivals = jobs[::-1]
    pending: list[_SyntheticJob] = []
    running: list[tuple[float, float, int]] = []  # A heap of: end, limit's end, units.
    usage: defaultdict[int, float] = defaultdict(float)
    now, free = jobs[0].submit if jobs else 0.0, size
    while arrivals or running:
        before, now = now, min(arrivals[-1].submit if arrivals else math.inf, running[0][0] if running else math.inf)
        for account in usage:
            usage[account] *= 0.5 ** ((now - before) / (3 * DAY_S))
        while running and running[0][0] <= now:
            free += heapq.heappop(running)[2]
        while arrivals and arrivals[-1].submit <= now:
            pending.append(arrivals.pop())
        total = sum(usage.values()) + 1
        pending = [job for job in pending if job.start is None and now < job.submit + job.patience_s]
        pending.sort(key=lambda job: usage[job.user % _ACCOUNTS] / total - (now - job.submit) / (2 * DAY_S))
        reserved_at = math.inf
        for job in pending[:_BACKFILL_DEPTH]:
            if job.units <= free and now + job.limit_s <= reserved_at:
                job.start, free = now, free - job.units
                usage[job.user % _ACCOUNTS] += job.units * job.run_s
                heapq.heappush(running, (now + job.run_s, now + job.limit_s, job.units))
            elif reserved_at == math.inf:
                reserved_at = _when_free(job.units - free, running)


def _when_free(lacking: int, running: list[tuple[float, float, int]]) -> float:
    for _, due, units in sorted(running, key=lambda entry: entry[1]):
        if (lacking := lacking - units) <= 0:
            return due
    return math.inf


def _row(number: int, job: _SyntheticJob) -> dict[str, object]:
    if job.start is None:
        end, state = job.submit + math.ceil(job.patience_s), JobState.CANCELLED
    else:
        end, state = job.start + job.run_s, JobState.TIMEOUT if job.run_s >= job.limit_s else JobState.COMPLETED
    gpus = job.units if job.queue == "gpu" else 0
    return {
        "job": str(number),
        "submit": job.submit,
        "start": job.start,
        "end": end,
        "state": state.value,
        "user": f"user{job.user:02}",
        "account": f"account{job.user % _ACCOUNTS}",
        "queue": job.queue,
        "name": ("simulate", "analyse", "train")[job.habit],
        "cpus": gpus * _CPUS_PER_GPU or job.units,
        "gpus": gpus,
        "limit_s": job.limit_s,
    }
