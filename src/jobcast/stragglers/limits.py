"""Warning of a task that is about to hit its time or memory limit, while the request can still be changed."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from jobcast.core.alerts import Alert, Topic
from jobcast.core.durations import format_duration
from jobcast.core.failures import AT_LIMIT, WHY_KILLED, Failure
from jobcast.core.task_events import MEMORY_LIMIT, TIME_LIMIT, TaskEnd, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.run_times import tails
from jobcast.stragglers.run_times.forecast import RunTimeForecast

_MEMORY_USED = ("peak_memory_bytes", "memory_bytes", "worker_memory_bytes")
_LIKELY, _POSSIBLE = 0.7, 0.2
_NEAR_TIME, _NEAR_MEMORY, _GROWING_FROM = 0.8, 0.9, 0.6
"""Shares of a limit."""
_SAFE_MARGIN = 1.03
"""A task may use this much more memory than one that succeeded, before its use means anything."""
_HEADROOM = 2.0


@dataclass(slots=True)
class _Limited:
    machine: str | None
    limits: dict[Failure, float] = field(default_factory=dict)
    warned: set[Failure] = field(default_factory=set)
    peaks: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=3))
    """The age and the memory in use, the last times that it rose."""


class LimitWatcher:
    """Follows the running tasks of one job that have a limit. Each is warned of once for each."""

    def __init__(self, job: JobTasks) -> None:
        self._job = job
        self._tasks: dict[str, _Limited] = {}
        self._hits: Counter[tuple[Failure, float]] = Counter()
        self._safe_bytes = 0.0

    @property
    def shortest_s(self) -> float:
        """Of the time limits that may yet need a warning."""
        return min(map(_open_limit_s, self._tasks.values()), default=math.inf)

    def observe(self, event: TaskStart | TaskSample) -> Alert | None:
        if isinstance(event, TaskStart):
            self._tasks.pop(event.task, None)
        for name, kind in ((TIME_LIMIT, Failure.TIME_LIMIT), (MEMORY_LIMIT, Failure.MEMORY)):
            if 0 < (limit := event.metrics.get(name) or 0) < math.inf and self._job.is_active(event.task):
                task = self._tasks.setdefault(event.task, _Limited(self._job.machine_of(event.task)))
                if task.limits.get(kind) != limit:
                    task.limits[kind] = limit
                    task.warned.discard(kind)
        if event.task in self._tasks and (used := next(filter(None, map(event.metrics.get, _MEMORY_USED)), 0)) > 0:
            return self._check_memory(event, used)
        return None

    def end(self, event: TaskEnd, age_s: float) -> tuple[Failure | None, float | None]:
        """The kind of failure, and the limit that the task hit, if it hit one that is known."""
        if (task := self._tasks.pop(event.task, None)) is None:
            return event.kind, None
        kind, peak_bytes = event.kind, task.peaks[-1][1] if task.peaks else 0.0
        if event.state is TaskState.SUCCEEDED:
            self._safe_bytes = max(self._safe_bytes, peak_bytes)
        if kind is Failure.KILLED:
            used = {Failure.TIME_LIMIT: age_s, Failure.MEMORY: peak_bytes}
            kind = next((one for one in used if used[one] >= AT_LIMIT[one] * task.limits.get(one, math.inf)), kind)
        if kind not in task.limits:
            return kind, None
        self._hits[kind, task.limits[kind]] += 1
        return kind, task.limits[kind]

    def check_times(self, forecast: RunTimeForecast, now: float) -> list[Alert]:
        ids = self._job.running.ids
        limits_s = np.array([_open_limit_s(self._tasks[task]) if task in self._tasks else math.inf for task in ids])
        ages_s, chances = self._job.ages_s(now), np.full(len(ids), _POSSIBLE)
        for limit_s in set(limits_s[np.isfinite(limits_s)]) if forecast.model.timed else ():
            beyond = tails.chances_beyond(math.log(limit_s), forecast.log_age, forecast.sober_location, forecast.scale)
            chances = np.where(limits_s == limit_s, beyond, chances)
        is_due = (chances >= _LIKELY) | ((chances >= _POSSIBLE) & (ages_s >= _NEAR_TIME * limits_s))
        rows = np.flatnonzero(is_due)
        if not len(rows):
            return []
        for row in rows:
            self._tasks[ids[row]].warned.add(Failure.TIME_LIMIT)
        alerts = []
        for row, run_s in zip(rows, forecast.duration_s(0.5, rows).tolist(), strict=True):
            evidence = f"has run {format_duration(ages_s[row])} of its limit of {format_duration(limits_s[row])}"
            is_known = forecast.model.timed and run_s > float(limits_s[row])
            evidence += f", and is expected to need {format_duration(run_s)}" * is_known
            alerts.append(self._warning(ids[row], now, Failure.TIME_LIMIT, evidence, run_s * is_known))
        return alerts

    def outlook(self, kind: Failure, limit: float) -> int | None:
        """How many waiting tasks will hit this limit, going by those whose fate is known or foreseen."""
        job = self._job
        if not job.expected:
            return None
        hits = self._hits[kind, limit] + sum(kind in task.warned for task in self._tasks.values())
        return round((job.size - job.seen) * hits / max(hits + job.succeeded, 1))

    def _check_memory(self, event: TaskStart | TaskSample, used: float) -> Alert | None:
        task, job = self._tasks[event.task], self._job
        if (age_s := job.age_s(event.task, event.time)) is None or (task.peaks and used <= task.peaks[-1][1]):
            return None
        task.peaks.append((age_s, used))
        limit = task.limits.get(Failure.MEMORY, math.inf)
        if Failure.MEMORY in task.warned or not max(_GROWING_FROM * limit, _SAFE_MARGIN * self._safe_bytes) < used:
            return None
        evidence = f"has used {used / 2**20:,.0f} MiB of its limit of {limit / 2**20:,.0f} MiB"
        if used < _NEAR_MEMORY * limit:
            spans = np.diff(np.array(task.peaks), axis=0)
            # The slower of two rises, since one step up is no trend.
            left_s = float((spans[:, 0] / spans[:, 1]).max()) * (limit - used) if len(spans) > 1 else math.inf
            if left_s > age_s / 2:
                return None
            evidence += f", and at this pace hits it in {format_duration(left_s)}"
        task.warned.add(Failure.MEMORY)
        return self._warning(event.task, event.time, Failure.MEMORY, evidence, 0.0)

    def _warning(self, name: str, time: float, kind: Failure, evidence: str, expected: float) -> Alert:
        task = self._tasks[name]
        return Alert(
            event=Topic.LIMIT,
            job=self._job.name,
            task=name,
            time=time,
            machine=task.machine,
            kind=kind,
            evidence=evidence,
            advice=ADVICE[kind],
            limit=task.limits[kind],
            needed=needed(task.limits[kind], expected),
            waiting=self.outlook(kind, task.limits[kind]),
        )


ADVICE = {Failure.TIME_LIMIT: "ask for more time", Failure.MEMORY: "ask for more memory", Failure.KILLED: WHY_KILLED}


def needed(limit: float, expected: float = 0.0) -> float:
    return max(_HEADROOM * limit, 1.25 * expected)


def _open_limit_s(task: _Limited) -> float:
    return math.inf if Failure.TIME_LIMIT in task.warned else task.limits.get(Failure.TIME_LIMIT, math.inf)
