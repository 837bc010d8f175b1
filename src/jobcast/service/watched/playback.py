"""Playing a watched job's stored events through the monitor.

What comes out depends only on the stored events and the clock, so every web process shows the same, and so does one
that has just started. Each process keeps its place in the events only to save time.
"""

import copy
import heapq
import json
import math
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from jobcast.core.alerts import Alert
from jobcast.core.errors import UnavailableError
from jobcast.core.flags import Flag, Interval, JobStatus
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.io.events.event_lines import events_of
from jobcast.store.watched_jobs import EventLine
from jobcast.stragglers.monitor import Monitor

_OPEN_S, _MAX_OPEN = 60, 2000
"""The latest events are played on a copy, so that one that comes a little late does not mean starting again."""
_FORECASTS_PER_JOB = 20


class Attempt(NamedTuple):
    task: str
    machine: str | None
    start: float
    end: float | None = None
    state: TaskState = TaskState.RUNNING


class PastForecast(NamedTuple):
    time: float
    finish: Interval


@dataclass(frozen=True)
class Picture:
    """A job at one moment of its events' clock."""

    status: JobStatus
    attempts: list[Attempt]
    flags: list[Flag]  # As they were raised.
    current_flags: list[Flag]  # Of the tasks that still run, as they stand.
    alerts: list[Alert]
    forecasts: list[PastForecast]
    ignored: dict[str, int]


class CatchingUpError(UnavailableError):
    """This process has not yet played all of a job's events. The work so far is kept for the next call."""


@dataclass
class _Player:
    job: str
    monitor: Monitor = field(default_factory=Monitor)
    running: dict[str, Attempt] = field(default_factory=dict)
    ended: list[Attempt] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    forecasts: list[PastForecast] = field(default_factory=list)
    expected: int = 0
    forecast_step: int = 0

    def fork(self) -> Self:
        lists = {name: copy.copy(getattr(self, name)) for name in ("running", "ended", "flags", "alerts", "forecasts")}
        return replace(self, monitor=copy.deepcopy(self.monitor), **lists)

    def play(self, at: float, text: str) -> None:
        if at > self.monitor.clock:
            self.flags += self.monitor.advance(at)
            self.alerts += self.monitor.take_alerts()
            self._keep_forecast()
        for event in events_of(json.loads(text)):
            self.monitor.observe(event)
            self._note(event, at)

    def picture(self, clock: float) -> Picture:
        self.flags += self.monitor.advance(math.nextafter(clock, math.inf))
        if self.job not in self.monitor.jobs:
            self.monitor.observe(JobSize(self.job, 0))
        status = self.monitor.status(self.job)
        status = replace(status, time=clock, expected=status.expected or None)
        attempts, current = [*self.ended, *self.running.values()], self.monitor.current_flags(self.job)
        self.alerts += self.monitor.take_alerts()
        return Picture(status, attempts, self.flags, current, self.alerts, self.forecasts, dict(self.monitor.ignored))

    def _note(self, event: Event, at: float) -> None:
        if isinstance(event, JobSize):
            self.expected = event.tasks
        elif isinstance(event, TaskEnd) and event.task in self.running:
            self.ended.append(self.running.pop(event.task)._replace(end=at, state=event.state))
        elif isinstance(event, TaskStart):
            if (earlier := self.running.get(event.task)) and earlier.start < at:
                self.ended.append(self.running.pop(event.task)._replace(end=at, state=TaskState.KILLED))
            self.running.setdefault(event.task, Attempt(event.task, event.machine, at))

    def _keep_forecast(self) -> None:
        step = len(self.ended) * _FORECASTS_PER_JOB // self.expected if self.expected else 0
        if self.forecast_step < step < _FORECASTS_PER_JOB:
            self.forecast_step = step
            if finish := self.monitor.status(self.job).finish:
                self.forecasts.append(PastForecast(self.monitor.clock, finish))


class Playback:
    def __init__(self, job: str) -> None:
        self.lines = 0
        """How many of the job's lines it has been given."""
        self._settled = _Player(job)
        self._unplayed: list[tuple[float, int, str]] = []
        self._latest = -math.inf
        self._last: tuple[int, Picture] | None = None

    def can_take(self, lines: list[EventLine], clock: float) -> bool:
        return min([clock, *(line.time for line in lines)]) >= self._settled.monitor.clock

    def take(self, lines: list[EventLine]) -> None:
        for line in lines:
            heapq.heappush(self._unplayed, (line.time, self.lines, line.text))
            self.lines, self._latest = self.lines + 1, max(self._latest, line.time)

    def picture(self, clock: float, deadline: float) -> Picture:
        """`deadline` is in this thread's CPU time. After it, it raises `CatchingUpError`."""
        if self._last and self._last[0] == self.lines:
            status = self._last[1].status
            if status.time == clock or (not status.running and status.time == self._latest < clock):
                return self._last[1]
        unplayed, open_since = self._unplayed, min(clock, self._latest) - _OPEN_S
        while unplayed and unplayed[0][0] <= clock and (unplayed[0][0] < open_since or len(unplayed) > _MAX_OPEN):
            self._settled.play(*heapq.heappop(unplayed)[::2])
            if time.thread_time() > deadline:
                raise CatchingUpError("this job's events are still being read; try again in a moment")
        player = self._settled.fork()
        for at, _, text in sorted(line for line in unplayed if line[0] <= clock):
            player.play(at, text)
        stands_still = not player.running and self.lines > 0
        self._last = (self.lines, player.picture(min(clock, self._latest) if stands_still else clock))
        return self._last[1]
