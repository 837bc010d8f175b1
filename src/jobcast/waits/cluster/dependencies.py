"""When the jobs that a job depends on will let it go.

Everything here is a row of quantiles of the seconds from now, or a row of NaN where no forecast is meaningful.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.cluster import Dependency, DependencyKind
from jobcast.core.forecasts import LEVELS, Floats

UNKNOWN: Floats = np.full(len(LEVELS), np.nan)
AT_ONCE: Floats = np.zeros(len(LEVELS))
LAST_TASKS = 100
"""The end of a large array is taken from this many of its last tasks."""


class Dependencies:
    """`unfinished` holds the running and then the pending jobs of a queue."""

    def __init__(self, unfinished: pl.DataFrame) -> None:
        self._named: dict[str, list[str]] = defaultdict(list)
        self._tasks: dict[tuple[str | None, float], str] = {}
        self._namesakes: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
        columns = "job", "number", "leader", "array", "task", "user", "name"
        for job, number, leader, array, task, user, name in unfinished.select(columns).rows():
            for alias in {job, number, leader, array} - {None}:
                self._named[alias].append(job)
            self._tasks[array, task] = job
            self._namesakes[user, name].append((job, array or job))

    def awaited(self, job: Mapping[str, Any], dependency: Dependency) -> list[str] | None:
        """None if they cannot be known."""
        kind, target = dependency["kind"], dependency["job"]
        if kind == DependencyKind.NAMESAKES:
            namesakes, own = self._namesakes[job["user"], job["name"]], job["array"] or job["job"]
            earlier = namesakes[: namesakes.index((job["job"], own))]
            return [other for other, submission in earlier if submission != own][-LAST_TASKS:]
        if kind == DependencyKind.SAME_TASK and (task := self._tasks.get((target, job["task"]))):
            return [task]
        return self._named[target][-LAST_TASKS:] if kind != DependencyKind.OTHER and target in self._named else None

    def release(self, job: Mapping[str, Any], starts: Mapping[str, Floats], ends: Mapping[str, Floats]) -> Floats:
        """Jobs in one queue are late or early together, so the last of them is taken quantile by quantile."""
        met = []
        for dependency in job["dependencies"] or ():
            jobs, known = self.awaited(job, dependency), starts if dependency["kind"] == DependencyKind.START else ends
            times = [UNKNOWN] if jobs is None else [known.get(one, UNKNOWN) for one in jobs]
            met.append(np.max([AT_ONCE, *(time + dependency["delay_s"] for time in times)], axis=0))
        release: Floats = np.fmin.reduce(met) if met and job["any_dependency"] else np.max([AT_ONCE, *met], axis=0)
        return release
