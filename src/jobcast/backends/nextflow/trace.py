"""Nextflow's trace file, raw or human-readable, with any fields. Each process is a job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import polars as pl

from jobcast.backends.nextflow.engine import NextflowEngine
from jobcast.core.reading import ReadingNotes, ReadOptions
from jobcast.core.runs import Run
from jobcast.core.tasks import TaskState
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.checks import checked_tasks, run_of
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
    *("task_id", "hash", "process", "name", "status", "hostname", "attempt", "cpus", "memory", "time"),
    *("exit", "workdir", "queue"),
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
) -> tuple[Run, ReadingNotes]:
    """Read any whole lines of a trace, such as those that it has gained since the last look."""
    source = Source.of("\n".join(line.rstrip("\r\n") for line in (header, *lines)), name, options)
    if not is_nextflow(source):
        raise source.error("this is not the header of a Nextflow trace", 1)
    run = run_of(name, [batch for _, batch in _batches(source)], TOTALS, source.report)
    return run, source.report.notes()


def is_nextflow(source: Source) -> bool:
    return not source.options.map and _table(source) is not None


def nextflow_runs(sources: Iterator[Source]) -> Iterator[Run]:
    """Each trace is a run, unless it is a copy of another. With several, each job's name begins like `run-2/`."""
    traces: list[tuple[str, pl.DataFrame]] = []
    for source in sources:
        for line, batches in groupby(_batches(source), itemgetter(0)):
            rows = pl.concat([batch for _, batch in batches], how="diagonal")
            if (same := next((n for n, each in enumerate(traces) if _is_same_run(each[1], rows)), None)) is not None:
                traces[same] = traces[same][0], pl.concat([traces[same][1], rows], how="diagonal")
            elif rows.height:
                traces.append((f"{source.name} from line {line}" if line else source.name, rows))
    for number, (name, rows) in enumerate(traces, 1):
        run = replace(run_of(name, [rows], TOTALS, source.report), engine=NextflowEngine())
        if len(traces) > 1:
            source.report.remark(f"run-{number} is {name}")
        yield run.with_prefix(f"run-{number}/") if len(traces) > 1 else run


def _is_same_run(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """Every run numbers its tasks from 1, so two runs tell different things of the same ids."""
    shared = other.join(one, on=["job", "task"], how="semi")
    differing = shared.join(one, on=["job", "task", "start", "duration"], how="anti", nulls_equal=True)
    return not shared.is_empty() and differing.is_empty()


def _batches(source: Source) -> Iterator[tuple[int, pl.DataFrame]]:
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
            yield line, _attempts(Cells(rows.filter(header == line), source, conventions))


def _table(source: Source) -> InputTable | None:
    def fits(names: Sequence[str]) -> bool:
        keys = set(map(name_key, names))
        is_own = _OWN_KEYS & keys or {"taskid", "status", "complete"} <= keys
        return bool(is_own and {"name", "process"} & keys and not {"job", "jobid"} & keys)

    return find_table(source, fits, quoted=False)


def _attempts(cells: Cells) -> pl.DataFrame:
    report = cells.source.report
    cells.learn_decimal_mark(["realtime", *_NUMBERS.values()])
    realtime_s = cells.duration_s("realtime", "ms", essential=True)
    total_s = cells.duration_s("duration", "ms")  # From the submission, and so with the time in the queue.
    if "start" in cells or "complete" in cells:
        launched, end, submit = read_timestamps(cells, ["start", "complete", "submit"], realtime_s)
        # These are when Nextflow noticed, which can be minutes late. Only `realtime` was measured beside the task.
        start = pl.select(pl.min_horizontal(launched, end - realtime_s)).to_series()
    else:
        (submit,) = read_timestamps(cells, ["submit"])
        start, end = submit + (total_s - realtime_s).clip(0), cells.nulls()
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
        name=names,
        submit=submit.fill_null(end - total_s),
        released=end,
        message="exit code " + cells.text("exit").replace(["-", "2147483647"], [None, None]),
        folder=cells.label("workdir").fill_null(cells.label("hash")),
        queue=cells.label("queue").replace("-", None),
        cores=asked.get("cpus", cells.nulls()),
        memory_limit_bytes=asked.get("requested_memory_bytes", cells.nulls()),
        limit_s=cells.duration_s("time", "ms"),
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
    return checked_tasks(rows.with_columns(state.replace(_STATES)), report)
