"""What is known of one job, in memory that does not grow with the number of tasks that have ended."""

import random
from collections import Counter, OrderedDict
from typing import NamedTuple

import numpy as np

from jobcast.core.task_events import CIRCUMSTANCES, SUSPENDED, Metrics, TaskEnd, TaskEvent, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.metrics import EARLIER_DURATION, Glossary, Meaning
from jobcast.stragglers.rows import MAX_MAGNITUDE, SHORTEST_S, UNKNOWN_MACHINE, Floats, TaskRows
from jobcast.stragglers.run_times.earlier import EarlierRun

KEPT_FINISHED = 4096
REMEMBERED_ENDS = 20_000
MAX_METRICS = 64
MAX_MACHINES = 20_000
MIN_TO_COMPARE = 5


class _Ended(NamedTuple):
    start: float
    end: float
    flagged: bool
    succeeded: bool


class JobTasks:
    def __init__(
        self, name: str, glossary: Glossary, ignored: Counter[str], seed: int, earlier: EarlierRun | None
    ) -> None:
        self.name = name
        self.earlier = earlier
        self.expected: int | None = None
        self.running = TaskRows()
        self.suspended = TaskRows()
        """Each with the time that it has run as its duration."""
        self.finished = TaskRows()
        """A uniform sample of the tasks that succeeded: all of them, up to `KEPT_FINISHED`."""
        self.succeeded = 0
        self.repeated = 0
        """The successes of tasks that have since been started again."""
        self.failed = 0
        self.flagged = 0
        self.first_start = np.inf
        self.last_end = -np.inf
        self.metrics: list[str] = []
        self.meanings: list[Meaning] = []
        self.machines: list[str] = []
        self._glossary = glossary
        self._ignored = ignored
        self._random = random.Random(seed)
        self._rows: dict[str, int] = {}
        self._suspended_rows: dict[str, int] = {}
        self._columns: dict[str, int] = {}
        self._machine_codes: dict[str, int] = {}
        self._ended: OrderedDict[str, _Ended] = OrderedDict()
        self._samples_before_start: list[TaskSample] = []

    @property
    def seen(self) -> int:
        return self.succeeded - self.repeated + self.failed + len(self.running) + len(self.suspended)

    @property
    def is_idle(self) -> bool:
        return not (self._rows or self._suspended_rows)

    @property
    def size(self) -> int:
        """The number of tasks expected, or else the number seen so far."""
        return max(self.expected or 0, self.seen)

    @property
    def too_small(self) -> bool:
        return self.succeeded + len(self.running) + len(self.suspended) < MIN_TO_COMPARE and not self.earlier

    @property
    def finished_weight(self) -> float:
        """How many tasks each row of `finished` stands for."""
        return self.succeeded / len(self.finished) if self.succeeded else 1.0

    def ages_s(self, now: float) -> Floats:
        return np.maximum(now - self.running.start, 0.0)

    def machine_name(self, code: int) -> str | None:
        return None if code == UNKNOWN_MACHINE else self.machines[code]

    def is_active(self, task: str) -> bool:
        return task in self._rows or task in self._suspended_rows

    def row_of(self, task: str) -> int | None:
        return self._rows.get(task)

    def age_s(self, task: str, now: float) -> float | None:
        """None unless it runs."""
        if (row := self._rows.get(task)) is None or now < (start := self.running.start_of(row)):
            return None
        return now - start

    def machine_of(self, task: str) -> str | None:
        """Of one that runs or is suspended."""
        if task in self._rows:
            return self.machine_name(self.running.machine_of(self._rows[task]))
        return self.machine_name(self.suspended.machine_of(self._suspended_rows[task]))

    def is_retry(self, event: TaskEvent) -> bool:
        if not isinstance(event, TaskStart):
            return False
        if (row := self._rows.get(event.task)) is not None:
            return event.time > self.running.start_of(row)
        return (last := self._ended.get(event.task)) is not None and last.start < event.time >= last.end

    def apply(self, event: TaskEvent) -> None:
        if event.task in self._suspended_rows:
            if isinstance(event, TaskSample) and event.metrics.get(SUSPENDED) != 0:
                return
            row = self._suspended_rows[event.task]
            self._rows[event.task] = self.running.resume(self.suspended, row, event.time)
            _remove(self.suspended, self._suspended_rows, event.task)
        if isinstance(event, TaskSample):
            self._sample(event)
        elif isinstance(event, TaskStart):
            self._start(event)
        else:
            self._end(event)

    def _start(self, event: TaskStart) -> None:
        if (row := self._rows.get(event.task)) is not None and event.time > self.running.start_of(row):
            self._end(TaskEnd(event.job, event.task, event.time, TaskState.KILLED))
        last = self._ended.get(event.task)
        if event.task in self._rows or (last and (event.time < last.end or event.time == last.start)):
            self._ignored["repeated starts"] += 1
            return
        if last:
            del self._ended[event.task]
            self.failed -= not last.succeeded
            self.repeated += last.succeeded
        flagged = bool(last and last.flagged)
        row = self.running.append(event.task, event.time, self._machine_code(event.machine), flagged)
        self._rows[event.task] = row
        self.first_start = min(self.first_start, event.time)
        metrics = event.metrics
        if self.earlier:
            metrics = {EARLIER_DURATION: self.earlier.duration_by_task_s.get(event.task), **metrics}
        for column, value in self._usable(metrics):
            self.running.set_at_start(row, column, value)
        waiting, self._samples_before_start = self._samples_before_start, []
        for sample in waiting:
            if (sample.task, sample.time) == (event.task, event.time):
                self.apply(sample)

    def _sample(self, event: TaskSample) -> None:
        if (row := self._rows.get(event.task)) is not None:
            if (age_s := event.time - self.running.start_of(row)) >= 0:
                for column, value in self._usable(event.metrics):
                    self.running.add_sample(row, column, age_s, value)
                if event.metrics.get(SUSPENDED) == 1:
                    self._suspended_rows[event.task] = len(self.suspended)
                    self.suspended.put_finished(len(self.suspended), self.running, row, age_s)
                    _remove(self.running, self._rows, event.task)
            return
        # Within one instant a task's samples come first, so its start may be the next event.
        waiting = self._samples_before_start
        if waiting and ((waiting[0].task, waiting[0].time) != (event.task, event.time) or len(waiting) > MAX_METRICS):
            self._ignored["samples of tasks that were not running"] += len(waiting)
            waiting.clear()
        waiting.append(event)

    def _end(self, event: TaskEnd) -> None:
        row = self._rows.get(event.task)
        if row is None or event.time < (start := self.running.start_of(row)):
            self._ignored["ends of tasks that were not running"] += 1
            return
        succeeded = event.state == TaskState.SUCCEEDED
        if succeeded:
            self.succeeded += 1
            place = len(self.finished) if self.succeeded <= KEPT_FINISHED else self._random.randrange(self.succeeded)
            if place < KEPT_FINISHED:
                self.finished.put_finished(place, self.running, row, max(event.time - start, SHORTEST_S))
        else:
            self.failed += 1
        self.last_end = max(self.last_end, event.time)
        self._ended[event.task] = _Ended(start, event.time, self.running.is_flagged(row), succeeded)
        if len(self._ended) > REMEMBERED_ENDS:
            self._ended.popitem(last=False)
        _remove(self.running, self._rows, event.task)

    def _usable(self, metrics: Metrics) -> list[tuple[int, float]]:
        usable = []
        for name, value in sorted(metrics.items()):
            if value is None or name in CIRCUMSTANCES:
                continue
            if not abs(value) < MAX_MAGNITUDE:
                self._ignored["metric values that are not finite"] += 1
            elif name in self._columns or self._add_metric(name):
                usable.append((self._columns[name], value if abs(value) > 1 / MAX_MAGNITUDE else 0.0))
        return usable

    def _add_metric(self, name: str) -> bool:
        if len(self.metrics) == MAX_METRICS:
            self._ignored[f"values of metrics beyond a job's first {MAX_METRICS}"] += 1
            return False
        self._columns[name] = len(self.metrics)
        self.metrics.append(name)
        self.meanings.append(self._glossary[name])
        self.running.add_metric()
        self.suspended.add_metric()
        self.finished.add_metric()
        return True

    def _machine_code(self, machine: str | None) -> int:
        if machine and machine not in self._machine_codes and len(self.machines) < MAX_MACHINES:
            self._machine_codes[machine] = len(self.machines)
            self.machines.append(machine)
        return self._machine_codes.get(machine or "", UNKNOWN_MACHINE)


def _remove(table: TaskRows, rows: dict[str, int], task: str) -> None:
    row = rows.pop(task)
    if (moved := table.remove(row)) is not None:
        rows[moved] = row
