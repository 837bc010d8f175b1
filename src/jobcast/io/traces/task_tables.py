"""The plain tables of a task set: tasks, samples of their metrics, and the number of tasks that each job has."""

from collections.abc import Iterator, Sequence
from typing import Literal

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.tasks import EXPECTED_SCHEMA, TASK_SCHEMA, TaskSet, TaskState, sample_table
from jobcast.io.parsing.cells import Cells, Conventions, unguarded
from jobcast.io.parsing.checks import clean_label, clean_labels, with_final_samples
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import ONE_LINE, QUANTITY
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table, name_key
from jobcast.io.parsing.timestamps import read_timestamps
from jobcast.io.parsing.value_parsers import UNKNOWN_WORDS, plain
from jobcast.io.parsing.vocabulary import Vocabulary, listed
from jobcast.io.traces.metric_names import is_total
from jobcast.io.traces.task_states import STATE_WORDS

TASK_VOCABULARY = Vocabulary(
    {
        "job": "job jobid jobname stage stageid process",
        "task": "task taskid taskindex taskname instance instanceid instancename",
        "start": "start starttime started startedat launchtime begin begintime",
        "end": "end endtime ended endedat finish finishtime finished finishedat complete completed completedat stop",
        "duration": "duration runtime elapsed elapsedtime latency",
        "state": "state status",
        "machine": "machine machineid host hostname node nodename worker executor executorid",
        "time": "time timestamp sampletime",
        "tasks": "tasks ntasks numtasks taskcount expectedtasks",
    },
    measured=("start", "end", "duration", "time"),
)
_NOT_RUNS = ("cached", "pending", "queued", "waiting", "submitted", "skipped")
_FIELDS = {
    "tasks": ("job", "task", "start", "end", "duration", "state", "machine"),
    "samples": ("job", "task", "time"),
    "expected": ("job", "tasks"),
}
_METRIC = "metric "
_ONLY_JOB = "job"


def is_task_table(source: Source) -> bool:
    return _table(source) is not None


def table_tasks(source: Source) -> Iterator[TaskSet]:
    table = _table(source)
    assert table is not None
    TASK_VOCABULARY.check_options(source, table.names)
    kind, conventions, no_tasks = _kind(source, table.names), Conventions.of(source), pl.DataFrame(schema=TASK_SCHEMA)
    assert kind is not None

    def choose(names: Sequence[str]) -> dict[str, str]:
        found = TASK_VOCABULARY.candidates(names, source.options.map)
        columns = {field: found[field][0] for field in _FIELDS[kind] if field in found}
        conventions.units |= TASK_VOCABULARY.units(columns, source.options.units)
        # A second name for the end or the duration would give the answer away as a metric.
        taken = {
            name for field in ("start", "end", "duration", "state", *_FIELDS[kind]) for name in found.get(field, ())
        }
        others = [name for name in names if name not in taken and name_key(name) not in ("", "unnamed0", *TASK_SCHEMA)]
        return columns | {_METRIC + str(clean_label(name)): name for name in others if kind != "expected"}

    labels = [name for field, name in choose(table.names).items() if field in ("job", "task", "state", "machine")]
    for rows in table.batches(choose, lambda name: ONE_LINE if name in labels else QUANTITY):
        cells = Cells(rows, source, conventions)
        cells.learn_decimal_mark(name for name in rows.columns if name not in (LINE, "job", "task", "machine"))
        job = cells.label("job") if "job" in cells else cells.nulls(pl.String).fill_null(_ONLY_JOB)
        if kind == "tasks":
            yield _tasks(cells, job)
        elif kind == "samples":
            (time,) = read_timestamps(cells, ["time"])
            samples = _whole(cells, cells.frame(job=job, task=cells.label("task"), time=time, **_metrics(cells)), kind)
            yield TaskSet(source.name, no_tasks, samples=sample_table(samples))
        else:
            counts = cells.frame(job=job, tasks=cells.number("tasks", essential=True))
            counts = source.report.without(counts, "tasks is not a count", ~pl.col("tasks").is_between(0, 2**53))
            yield TaskSet(source.name, no_tasks, expected=conform(_whole(cells, counts, kind), EXPECTED_SCHEMA))


def _kind(source: Source, names: Sequence[str]) -> Literal["tasks", "samples", "expected"] | None:
    fields = TASK_VOCABULARY.columns(names, source.options.map).keys()
    if {"task", "time"} <= fields and not {"start", "end"} & fields:
        return "samples"
    if "task" in fields and ("duration" in fields or {"start", "end"} <= fields):
        return "tasks"
    return "expected" if {"job", "tasks"} <= fields and not {"task", "start"} & fields else None


def _table(source: Source) -> InputTable | None:
    return find_table(source, lambda names: _kind(source, names) is not None)


def _tasks(cells: Cells, job: pl.Series) -> TaskSet:
    report, duration_s = cells.source.report, cells.duration_s("duration", essential=True)
    start, end = read_timestamps(cells, ["start", "end"], duration_s)
    metrics = _metrics(cells)
    if totals := list(filter(is_total, metrics)):
        report.remark(f"taken as totals, known when each task ends: {listed(totals)}")
    if (others := [name for name in metrics if name not in totals]) and cells.source.was_named:
        advice = "what is known only later belongs in a table of samples"
        report.remark(f"taken as known when each task starts: {listed(others)}; {advice}")
    tasks = cells.frame(
        job=job,
        task=cells.label("task"),
        start=start.fill_null(end - duration_s),
        end=end,
        duration=duration_s,
        state=cells.parsed("state", _state, pl.String, "a known state", essential=True),
        machine=cells.label("machine"),
        **metrics,
    )
    state = pl.col("state")
    tasks = report.without(tasks, "the task was cached, or has not run", state.is_in(_NOT_RUNS), is_fault=False)
    if name_key(last_job := job[-1] or "") in ("total", "totals", "grandtotal") and (job == last_job).sum() == 1:
        tasks = report.without(tasks, "a row of totals", pl.col("job") == last_job, is_fault=False)
    is_timeless = pl.col("start").is_null() & pl.col("duration").is_null()
    tasks = report.without(tasks, "the task has no start", is_timeless & state.is_null())
    tasks = report.without(tasks, "duration is not a duration", pl.col("duration").is_infinite())
    so_far = pl.col("end", "duration")
    tasks = tasks.with_columns(pl.when(state.ne_missing(TaskState.RUNNING.value)).then(so_far))
    return with_final_samples(cells.source, tasks, totals)


def _state(text: str) -> str | None:
    if (key := name_key(text)) in STATE_WORDS or key in _NOT_RUNS:
        return str(STATE_WORDS.get(key, key))
    if plain(text) not in UNKNOWN_WORDS:
        raise ValueError(text)
    return None


def _metrics(cells: Cells) -> dict[str, pl.Series]:
    """Every other column in which most values are numbers."""
    metrics, texts = {}, []
    for column in (name for name in cells.rows.columns if name.startswith(_METRIC)):
        name = unguarded(pl.Series([column.removeprefix(_METRIC)]))[0]
        values = Cells(cells.rows.select(column).drop_nulls().head(1000), cells.source).text(column)
        values = values.filter(~values.str.to_lowercase().is_in(UNKNOWN_WORDS))
        is_number = values.str.contains(r"^[-+−]?[\d.,][\d.,\s]*(?:[eE][-+]?\d+)?%?$|^(?i:true|false|inf)$")  # noqa: RUF001
        if is_number.sum() < len(values) / 2 or cells.rows[column].dtype.is_temporal():
            texts.append(name)
        elif name not in (LINE, "time", *TASK_SCHEMA):
            metrics[name] = cells.number(column)
    if texts:
        cells.source.report.remark(f"columns that do not hold numbers are not used as metrics: {listed(texts)}")
    return metrics


def _whole(cells: Cells, rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    fields, report = _FIELDS[kind], cells.source.report
    lacks_one = pl.any_horizontal(pl.col(*fields).is_null())
    rows = report.without(clean_labels(rows), f"the row needs all of {', '.join(fields)}", lacks_one)
    report.accept(rows.height)
    return rows.drop(LINE)
