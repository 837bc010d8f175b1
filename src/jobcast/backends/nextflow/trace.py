"""Nextflow's trace file, raw or human-readable, with any fields. Each process is a job."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import polars as pl

from jobcast.core.reading import ReadOptions
from jobcast.core.tasks import TaskSet, TaskState
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.checks import joined, with_final_samples, with_prefix
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import FREE_TEXT, ONE_LINE, Shape
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table, name_key
from jobcast.io.parsing.timestamps import read_timestamps

_SIZES = {
    "peak_memory_bytes": "peak_rss",
    "peak_virtual_memory_bytes": "peak_vmem",
    "read_bytes": "rchar",
    "written_bytes": "wchar",
    "disk_read_bytes": "read_bytes",
    "disk_written_bytes": "write_bytes",
}
_NUMBERS = {"cpu_pct": "%cpu", "memory_pct": "%mem", "forced_context_switches": "inv_ctxt"}
TOTALS = _SIZES | _NUMBERS
"""The metrics that come with a task's end, each with Nextflow's name for it."""
_FIELDS = (
    *("task_id", "hash", "process", "name", "status", "hostname", "attempt", "cpus", "memory"),
    *("submit", "start", "complete", "duration", "realtime", *TOTALS.values()),
)
_OWN_KEYS = {"realtime", "nativeid", "%cpu", "peakrss", "rchar", "hash"}
_STATES = {
    "completed": TaskState.SUCCEEDED.value,
    "failed": TaskState.FAILED.value,
    "aborted": TaskState.KILLED.value,
    "running": TaskState.RUNNING.value,
}
_DEFAULTS = ReadOptions()


def parse_nextflow(
    header: str, lines: Sequence[str], options: ReadOptions = _DEFAULTS, *, name: str = "Nextflow trace"
) -> TaskSet:
    """Read any whole lines of a trace, such as those that it has gained since the last look."""
    source = Source.of("\n".join(line.rstrip("\r\n") for line in (header, *lines)), name, options)
    if not is_nextflow(source):
        raise source.error("this is not the header of a Nextflow trace", 1)
    return joined(name, [batch for _, batch in _batches(source)], source.report)


def is_nextflow(source: Source) -> bool:
    return not source.options.map and _table(source) is not None


def nextflow_tasks(sources: Iterator[Source]) -> Iterator[TaskSet]:
    """Each trace is a run, unless it is a copy of another. With several, each job's name begins like `run-2/`."""
    runs: list[TaskSet] = []
    for source in sources:
        for line, batches in groupby(_batches(source), itemgetter(0)):
            name = f"{source.name} from line {line}" if line else source.name
            trace = joined(name, [batch for _, batch in batches], source.report)
            if (same := next((n for n, run in enumerate(runs) if _is_same_run(run, trace)), None)) is not None:
                runs[same] = joined(runs[same].source, [runs[same], trace], source.report)
            elif trace.tasks.height:
                runs.append(trace)
    if len(runs) == 1:
        yield runs[0]
        return
    for number, run in enumerate(runs, 1):
        source.report.remark(f"run-{number} is {run.source}")
        yield with_prefix(run, f"run-{number}/")


def _is_same_run(one: TaskSet, other: TaskSet) -> bool:
    """Every run numbers its tasks from 1, so two runs tell different things of the same ids."""
    shared = other.tasks.join(one.tasks, on=["job", "task"], how="semi")
    differing = shared.join(one.tasks, on=["job", "task", "start", "duration"], how="anti", nulls_equal=True)
    return not shared.is_empty() and differing.is_empty()


def _batches(source: Source) -> Iterator[tuple[int, TaskSet]]:
    """Traces may be joined end to end, so each batch comes with the line of its header, or 0 for the first."""
    table, conventions = _table(source), Conventions.of(source)
    assert table is not None
    keys = set(map(name_key, table.names))
    if "realtime" not in keys and not {"start", "complete"} <= keys:
        raise source.error("the Nextflow trace needs realtime, or start and complete, among its trace.fields")

    def choose(names: Sequence[str]) -> dict[str, str]:
        by_key = {name_key(name): name for name in names}
        return {field: by_key[name_key(field)] for field in _FIELDS if name_key(field) in by_key}

    def shape_of(name: str) -> Shape:
        return FREE_TEXT if name_key(name) in ("name", "tag", "script", "env") else ONE_LINE

    for rows in table.batches(choose, shape_of):
        header = source.report.header_lines(rows[LINE])
        for line in header.unique(maintain_order=True):
            yield line, _tasks(Cells(rows.filter(header == line), source, conventions))


def _table(source: Source) -> InputTable | None:
    def fits(names: Sequence[str]) -> bool:
        keys = set(map(name_key, names))
        is_own = _OWN_KEYS & keys or {"taskid", "status", "complete"} <= keys
        return bool(is_own and {"name", "process"} & keys and not {"job", "jobid"} & keys)

    return find_table(source, fits, quoted=False)


def _tasks(cells: Cells) -> TaskSet:
    report = cells.source.report
    cells.learn_decimal_mark(["realtime", *_NUMBERS.values()])
    realtime_s = cells.duration_s("realtime", "ms", essential=True)
    if "start" in cells or "complete" in cells:
        start, end = read_timestamps(cells, ["start", "complete"], realtime_s)
        # These are when Nextflow noticed, which can be minutes late. Only `realtime` was measured beside the task.
        start = pl.select(pl.min_horizontal(start, end - realtime_s)).to_series()
    else:
        # `duration` runs from the submission, and so includes the time in the queue.
        (submit,) = read_timestamps(cells, ["submit"])
        start, end = submit + (cells.duration_s("duration", "ms") - realtime_s).clip(0), cells.nulls()
        if start.count():
            report.remark("the trace has no start times, so they were worked out from submit, duration and realtime")
    final = {name: cells.size_bytes(field) for name, field in _SIZES.items() if field in cells}
    final |= {name: cells.number(field) for name, field in _NUMBERS.items() if field in cells}
    asked = {name: cells.number(name) for name in ("attempt", "cpus") if name in cells}
    asked |= {"requested_memory_bytes": cells.size_bytes("memory")} if "memory" in cells else {}
    names, hosts = cells.label("name"), cells.label("hostname")
    rows = cells.frame(
        job=cells.label("process").fill_null(names.str.replace(r"(?s)\s\(.*\)$", "")),
        task=cells.label("task_id").fill_null(names).fill_null(cells.label("hash")),
        start=start,
        end=(start + realtime_s).fill_null(end),
        duration=realtime_s.fill_null((end - start).round(3)),
        state=cells.text("status").str.normalize("NFKC").str.to_lowercase().str.strip_chars("."),
        machine=hosts.replace("-", None),
        **asked,
        **final,
    )
    state = pl.col("state")
    rows = report.without(rows, "the task was cached, so it did not run", state == "cached", is_fault=False)
    never_ran = state.is_in(["new", "submitted"]) | (
        pl.col("start").is_null() & pl.col("duration").is_null() & state.ne_missing("completed")
    )
    rows = report.without(rows, "the task did not start", never_ran, is_fault=False)
    rows = report.without(rows, "status is not one of Nextflow's", ~state.is_in(list(_STATES)))
    rows = report.without(rows, "the task has no run time", (state == "completed") & pl.col("duration").is_null())
    return with_final_samples(cells.source, rows.with_columns(state.replace(_STATES)), final)
