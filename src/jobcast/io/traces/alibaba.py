"""The batch_instance files of Alibaba's cluster traces of 2017 and 2018.

As in the Agatha paper, what Alibaba calls a task is a job here, and its instances are the tasks. Metrics keep the
names of the paper's table 2.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

import polars as pl

from jobcast.core.tasks import TaskSet, TaskState
from jobcast.io.parsing.buckets import Buckets
from jobcast.io.parsing.cells import Cells
from jobcast.io.parsing.checks import with_final_samples
from jobcast.io.parsing.delimited import split_rows
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import find_headerless
from jobcast.io.traces.google import large_jobs

_METRICS = ("ACPU", "MCPU", "AMEM", "MMEM")
_STATES = {
    "terminated": TaskState.SUCCEEDED.value,
    "running": TaskState.RUNNING.value,
    "failed": TaskState.FAILED.value,
    "cancelled": TaskState.KILLED.value,
    "interrupted": TaskState.KILLED.value,
}
_STATUS = "(?i:Terminated|Running|Failed|Cancelled|Interrupted|Ready|Waiting)"
# What a row of each release looks like, and its columns.
_RELEASES = {
    re.compile(rf"(?:-?[\d.]*,){{5}}{_STATUS}(?:,[-+\d.eE]*){{6}},?"): (
        "start,end,job,stage,machine,status,,,MCPU,ACPU,MMEM,AMEM"
    ),
    re.compile(rf"(?:[^,]*,){{4}}{_STATUS},-?[\d.]*,-?[\d.]*,[^,]*(?:,[-+\d.eE]*){{6}},?"): (
        "task,stage,job,,status,start,end,machine,,,ACPU,MCPU,AMEM,MMEM"
    ),
}


def is_alibaba(source: Source) -> bool:
    return any(find_headerless(source, row) for row in _RELEASES)


def alibaba_tasks(sources: Iterator[Source]) -> Iterator[TaskSet]:
    first = next(sources)
    with closing(Buckets(first.options)) as finished:
        for source in chain([first], sources):
            for tasks in _batches(source):
                if source.options.paper_subset:
                    tasks = tasks.filter(pl.col("state") == TaskState.SUCCEEDED.value)
                    finished.add("tasks", with_final_samples(source, tasks, ()).tasks)
                else:
                    yield with_final_samples(source, tasks, _METRICS)
        for tables in filter(None, finished.groups()):
            source.report.remark(
                "as in the paper, each task's lifetime metrics count as known at its start, which is hindsight"
            )
            yield TaskSet(source.name, large_jobs(tables["tasks"]))


def _batches(source: Source) -> Iterator[pl.DataFrame]:
    names, layout = next((names, found) for row, names in _RELEASES.items() if (found := find_headerless(source, row)))
    for rows in split_rows(source, layout, {name: index for index, name in enumerate(names.split(",")) if name}):
        yield _tasks(Cells(rows, source))


def _state(status: str) -> str | None:
    if not re.fullmatch(_STATUS, status):
        raise ValueError(status)
    return _STATES.get(status.lower())


def _tasks(cells: Cells) -> pl.DataFrame:
    report, start, end, state = cells.source.report, pl.col("start"), pl.col("end"), pl.col("state")
    rows = cells.frame(
        job=cells.label("job") + "/" + cells.label("stage"),
        # In 2017 instances have no names.
        task=cells.text("task") if "task" in cells else cells.line_numbers(),
        state=cells.parsed("status", _state, pl.String, "one of Alibaba's", essential=True),
        machine=cells.label("machine"),
        **{name: cells.number(name, essential=True) for name in ("start", "end")},
        **{name: cells.number(name) for name in _METRICS},
    )
    is_unmeasured = state.is_null() | start.is_null() | (start <= 0)
    rows = report.without(rows, "the instance did not start within the trace", is_unmeasured, is_fault=False)
    metrics = pl.col(*_METRICS)
    rows = rows.with_columns(
        pl.when(metrics >= 0).then(metrics), end=pl.when((end > 0) & (state != TaskState.RUNNING.value)).then(end)
    )
    is_endless = end.is_null() & (state != TaskState.RUNNING.value)
    return report.without(rows, "the trace gives no end for the instance", is_endless, is_fault=False)
