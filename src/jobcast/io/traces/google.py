"""The Google cluster trace of 2011, from its original task_events and task_usage files.

Metrics keep the names of table 1 in the Agatha paper. Their values are normalised, and so have no unit.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain

import polars as pl

from jobcast.core.tasks import TaskSet, TaskState, sample_table
from jobcast.io.parsing.buckets import Buckets
from jobcast.io.parsing.cells import Cells, scaled
from jobcast.io.parsing.checks import checked_tasks
from jobcast.io.parsing.delimited import TextLayout, split_rows
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import QUANTITY
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import find_headerless

_EVENT_ROW = re.compile(r"\d+,[012]?,\d+,\d+,\d*,[0-8],[^,]*,\d?,\d\d?(?:,[-+\d.eE]*){4},?")
_USAGE_ROW = re.compile(r"\d{9,},\d{9,},\d+,\d+,\d+(?:,[-+\d.eE]*){14,15},?")
_EVENT_FIELDS = {"time": 0, "job": 2, "task": 3, "machine": 4, "event": 5, "priority": 8}
_USAGE_FIELDS = {"time": 1, "job": 2, "task": 3}
_METRICS = {
    "MCU": 5, "MAXCPU": 13, "SCPU": 19, "CMU": 6, "AMU": 7, "MAXMU": 10, "UPC": 8, "TPC": 9, "MIO": 11, "MAXIO": 14,
    "MDK": 12, "CPI": 15, "MAI": 16,
}  # fmt: skip
_SCHEDULE, _EVICT, _FAIL, _FINISH, _KILL, _LOST = range(1, 7)
_STATES = {
    _EVICT: TaskState.KILLED.value,
    _FAIL: TaskState.FAILED.value,
    _FINISH: TaskState.SUCCEEDED.value,
    _KILL: TaskState.KILLED.value,
    _LOST: TaskState.FAILED.value,
}
_PRODUCTION_PRIORITY = 9
_MIN_PAPER_TASKS = 100
_AFTER_THE_TRACE_S = 9e12
_IDS = ("job", "task")


def is_google(source: Source) -> bool:
    return any(find_headerless(source, row) for row in (_EVENT_ROW, _USAGE_ROW))


def google_tasks(sources: Iterator[Source]) -> Iterator[TaskSet]:
    first = next(sources)
    with closing(Buckets(first.options)) as buckets:
        has_events, wanted_jobs = False, None
        for source in chain([first], sources):
            is_subset = source.options.paper_subset
            if layout := find_headerless(source, _USAGE_ROW):
                # The events come first in a folder, so the far larger usage files can be thinned as they are read.
                if is_subset and has_events and wanted_jobs is None:
                    jobs = [large_jobs(tables["events"])["job"].unique() for tables in buckets.groups()]
                    wanted_jobs = pl.concat(jobs).implode()
                for rows in _numbers(source, layout, _USAGE_FIELDS, _METRICS):
                    buckets.add("usage", rows if wanted_jobs is None else rows.filter(pl.col("job").is_in(wanted_jobs)))
                continue
            wanted_jobs, layout = None, find_headerless(source, _EVENT_ROW)
            assert layout is not None
            for rows in _numbers(source, layout, _EVENT_FIELDS, {}):
                rows = rows.filter(pl.col("event").is_between(_SCHEDULE, _LOST), pl.col("time") < _AFTER_THE_TRACE_S)
                buckets.add("events", rows.filter(pl.col("priority") >= _PRODUCTION_PRIORITY) if is_subset else rows)
                has_events = True
        if not has_events:
            raise source.error("the usage files of Google's trace need its task_events files beside them")
        for tables in buckets.groups():
            yield _task_set(tables["events"], tables.get("usage"), source)


def large_jobs(rows: pl.DataFrame) -> pl.DataFrame:
    """Those that section 4.2 of the Agatha paper uses."""
    return rows.filter(pl.col("task").n_unique().over("job") >= _MIN_PAPER_TASKS)


def _task_set(events: pl.DataFrame, usage: pl.DataFrame | None, source: Source) -> TaskSet:
    events = events.unique([*_IDS, "time", "event"], keep="first", maintain_order=True)  # A file may be given twice.
    tasks, samples = _attempts(events, source), pl.DataFrame()
    tasks = large_jobs(tasks) if source.options.paper_subset else tasks
    labels = pl.col(*_IDS).cast(pl.Int64).cast(pl.String)
    if usage is not None:
        samples, tasks = _samples(usage, tasks).with_columns(labels), tasks.drop("EV", "FL")
    tasks = tasks.with_columns(labels, pl.col("machine").cast(pl.Int64, strict=False))
    return TaskSet(source.name, checked_tasks(tasks, source.report), sample_table(samples))


def _numbers(
    source: Source, layout: TextLayout, needed: Mapping[str, int], others: Mapping[str, int]
) -> Iterator[pl.DataFrame]:
    fields = {name: index for name, index in {**needed, **others}.items() if index < len(layout.names)}
    for rows in split_rows(source, layout, fields, [QUANTITY] * len(layout.names)):
        cells = Cells(rows, source)
        numbers = cells.frame(**{name: cells.number(name, essential=name in needed) for name in fields})
        is_whole = pl.all_horizontal(pl.col("time").is_not_null(), pl.col(*_IDS).is_between(0, 2**53))
        numbers = source.report.without(numbers, "the row has no time, job or task", ~is_whole.fill_null(False))
        source.report.accept(numbers.height)
        yield numbers.with_columns(scaled(numbers["time"], 1e-6))


def _attempts(events: pl.DataFrame, source: Source) -> pl.DataFrame:
    """An attempt runs from a SCHEDULE event to the task's next event."""
    event, start, outcome = pl.col("event"), pl.col("start"), pl.col("outcome")
    is_same_task = pl.all_horizontal(pl.col(*_IDS) == pl.col(*_IDS).shift(-1))
    attempts = (
        events.sort(*_IDS, "time", maintain_order=True)
        .with_columns(
            start="time",
            end=pl.when(is_same_task).then(pl.col("time").shift(-1)),
            outcome=pl.when(is_same_task).then(event.shift(-1)).cast(pl.Int8),
            EV=(event == _EVICT).cum_sum().over(_IDS),
            FL=(event == _FAIL).cum_sum().over(_IDS),
        )
        .filter(event == _SCHEDULE)
    )
    # Time 0 stands for any time before the trace, so the length of such a run is unknown.
    source.report.count(
        "tasks that began before the trace, whose start and state are unknown", int((attempts["start"] == 0).sum())
    )
    state = outcome.replace_strict(_STATES, default=TaskState.UNKNOWN.value, return_dtype=pl.String)
    return attempts.select(
        LINE,
        *_IDS,
        "end",
        "machine",
        "EV",
        "FL",
        start=pl.when(start > 0).then(start),
        duration=pl.when(start > 0).then(pl.col("end") - start).round(6),
        state=pl.when(start == 0).then(pl.lit(TaskState.UNKNOWN.value)).when(outcome.is_not_null()).then(state),
    )


def _samples(usage: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """A measurement is known at the end of its period. Each carries the evictions and failures before its attempt."""
    starts = tasks.drop_nulls("start").select(*_IDS, "start", "EV", "FL").sort("start")
    samples = usage.sort("time", maintain_order=True).join_asof(
        starts, left_on="time", right_on="start", by=_IDS, allow_exact_matches=False, check_sortedness=False
    )
    return samples.drop_nulls("start").drop(LINE, "start")
