"""A file of the task events that `jobcast watch -` reads, as a task set."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import polars as pl

from jobcast.core.task_events import SUSPENDED, Event, JobSize, Metrics, TaskEnd, TaskSample, TaskStart
from jobcast.core.tasks import EXPECTED_SCHEMA, SAMPLE_SCHEMA, TASK_SCHEMA, TaskSet, TaskState, task_table
from jobcast.io.events.event_lines import events_of
from jobcast.io.parsing import limits
from jobcast.io.parsing.json_records import json_records, looks_like_json
from jobcast.io.parsing.source import Source
from jobcast.io.traces.task_tables import TASK_VOCABULARY

_EVENT = re.compile(r'"event"\s*:\s*"(?i:start|sample|end|job)"')
_Row = dict[str, object]


def is_event_log(source: Source) -> bool:
    return looks_like_json(source) and _EVENT.search(source.head) is not None and '"job"' in source.head


def event_log_tasks(sources: Iterator[Source]) -> Iterator[TaskSet]:
    tables, name = _Tables(), ""
    for source in sources:
        name = source.name
        for line, record in json_records(source):
            try:
                for event in events_of(record):
                    tables.add(event)
            except ValueError as error:
                source.report.reject(re.sub(", not .*", "", str(error)), line)
            else:
                source.report.accept(1)
            if tables.is_full:
                yield tables.take(name)
    yield tables.take(name, with_running=True)


def task_set_of(name: str, events: Iterable[Event]) -> TaskSet:
    """For events in order of time, of which a monitor has already counted those that fit no task."""
    tables = _Tables()
    for event in events:
        with suppress(ValueError):
            tables.add(event)
    return tables.take(name, with_running=True)


class _Tables:
    def __init__(self) -> None:
        self._running: dict[tuple[str, str], TaskStart] = {}
        self._pauses: dict[tuple[str, str], tuple[float, float | None]] = {}
        """The seconds of a running task's past suspensions, and when the present one began."""
        self._tasks: list[_Row] = []
        self._samples: list[_Row] = []
        self._sizes: dict[str, int] = {}

    @property
    def is_full(self) -> bool:
        return len(self._tasks) + len(self._samples) >= limits.BATCH_RECORDS

    def add(self, event: Event) -> None:
        if isinstance(event, JobSize):
            self._sizes[event.job] = event.tasks
        elif isinstance(event, TaskSample):
            self._samples.append({"job": event.job, "task": event.task, "time": event.time} | _columns(event.metrics))
            if (state := event.metrics.get(SUSPENDED)) in (0, 1) and (key := (event.job, event.task)) in self._running:
                self._pauses[key] = self._paused_s(key, event.time), event.time if state else None
        elif isinstance(event, TaskEnd):
            start = self._running.get((event.job, event.task))
            if start is None or event.time < start.time:
                raise ValueError("it ends a task that is not running")
            self._close(start, event.time, event.state)
        else:
            if (earlier := self._running.get((event.job, event.task))) and event.time <= earlier.time:
                raise ValueError("it starts a task that is already running")
            if earlier:
                self._close(earlier, event.time, TaskState.KILLED)
            self._running[event.job, event.task] = event

    def take(self, name: str, *, with_running: bool = False) -> TaskSet:
        for start in list(self._running.values()) if with_running else ():
            self._close(start, None, TaskState.RUNNING)
        tasks, samples = task_table(_frame(self._tasks, TASK_SCHEMA)), _frame(self._samples, SAMPLE_SCHEMA)
        sizes = pl.DataFrame(list(self._sizes.items()), EXPECTED_SCHEMA, orient="row")
        self._tasks, self._samples, self._sizes = [], [], {}
        return TaskSet(name, tasks, samples, sizes)

    def _paused_s(self, key: tuple[str, str], now: float) -> float:
        paused_s, since = self._pauses.get(key, (0.0, None))
        return paused_s if since is None else paused_s + now - since

    def _close(self, start: TaskStart, end: float | None, state: TaskState) -> None:
        del self._running[start.job, start.task]
        row = {"job": start.job, "task": start.task, "start": start.time, "end": end, "machine": start.machine}
        if (key := (start.job, start.task)) in self._pauses:
            row["duration"] = None if end is None else end - start.time - self._paused_s(key, end)
            del self._pauses[key]
        self._tasks.append(row | {"state": state.value} | _columns(start.metrics))


def _frame(rows: list[_Row], schema: pl.Schema) -> pl.DataFrame:
    metrics = dict.fromkeys(name for row in rows for name in row if name not in schema)
    return pl.DataFrame(rows, pl.Schema(schema | dict.fromkeys(list(metrics)[: limits.COLUMNS // 2], pl.Float64())))


def _columns(metrics: Metrics) -> _Row:
    return {_column(name): value for name, value in metrics.items()}


@lru_cache(maxsize=4096)
def _column(metric: str) -> str:
    """A metric that is named like one of a table's own columns would be taken for it."""
    is_taken = TASK_VOCABULARY.candidates([metric], {}) or metric.startswith(("^", "*", "#"))
    return f"metric_{metric}" if is_taken else metric
