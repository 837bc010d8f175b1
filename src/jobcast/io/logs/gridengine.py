"""The accounting file of Grid Engine and its descendants: a line a run, as fields between colons or as JSON."""

import re
from collections.abc import Iterator

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.io.parsing.cells import Cells
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table
from jobcast.io.parsing.timestamps import read_timestamps
from jobcast.io.parsing.value_parsers import parse_duration_s, parse_size_bytes

_ROW = re.compile(r"(?:[^:]*:){5}\d+:[^:]*:-?\d+:(?:\d+:){3}(?:[^:]*:){31}")
_FIELDS = {
    "qname": 0, "group": 2, "owner": 3, "job_name": 4, "job_number": 5, "submission_time": 8, "start_time": 9,
    "end_time": 10, "failed": 11, "exit_status": 12, "project": 31, "slots": 34, "task_number": 35, "rest": 39,
}  # fmt: skip
_TIMES = {"submit": "submission_time", "start": "start_time", "end": "end_time"}
# The category lists the job's requests, and may itself hold colons. The I/O wait and the parallel task's id follow it.
_REST = r"^(?P<category>.*?):[\d.]+:(?P<pe_taskid>NONE|\d+\.[^:]*[^:\d][^:]*):"
_REQUEST = pl.Struct(dict.fromkeys(("limit_s", "slot_memory_mb", "gpus"), pl.Float64))
_MEMORY_RESOURCES = ("m_mem_free", "mem_free", "h_vmem", "virtual_free", "h_rss", "h_data")
_RESCHEDULED_CODES = (24.0, 25.0)
_OVER_LIMIT_CODES = (37.0, 44.0)  # Enforced by the master, and by Univa's execution daemon.
_KILLED_CODES = (17.0, 100.0)


def is_gridengine(source: Source) -> bool:
    return any(_ROW.match(line) for line in source.head_lines) or _table(source) is not None


def gridengine_jobs(source: Source) -> Iterator[pl.DataFrame]:
    table, fields = _table(source), {*_FIELDS, "category", "pe_taskid"}
    batches = table.batches(lambda names: {name: name for name in fields & {*names}}) if table else _split(source)
    for rows in batches:
        is_part = Cells(rows, source).text("pe_taskid").fill_null("NONE") != "NONE"
        source.report.count("rows of single tasks of parallel jobs, which are not jobs", int(is_part.sum()))
        yield _jobs(Cells(rows.filter(~is_part), source))


def _table(source: Source) -> InputTable | None:
    """Open Cluster Scheduler writes JSON Lines, with the names that the manual gives the fields."""
    return find_table(source, lambda names: {"job_number", "qname", "failed", *_TIMES.values()} <= {*names})


def _split(source: Source) -> Iterator[pl.DataFrame]:
    for lines in source.lines(comment="#", ends_lines=False):  # A cut before the unused last fields fails to match.
        field = pl.col("text").struct.field
        rows = lines.with_columns(pl.col("text").str.splitn(":", _FIELDS["rest"] + 1))
        rows = rows.select(LINE, **{name: field(f"field_{index}") for name, index in _FIELDS.items()})
        rows = rows.with_columns(pl.col("rest").str.extract_groups(_REST).struct.unnest())
        yield source.report.without(rows, "not a Grid Engine accounting record", pl.col("category").is_null())


def _jobs(cells: Cells) -> pl.DataFrame:
    failed, request = pl.col("failed"), pl.col("request").struct.field
    was_killed, overran = failed.is_in(_KILLED_CODES), pl.col("end") - pl.col("start") >= request("limit_s")
    states = {
        JobState.REQUEUED: failed.is_in(_RESCHEDULED_CODES),
        JobState.TIMEOUT: failed.is_in(_OVER_LIMIT_CODES) | was_killed & overran,
        JobState.CANCELLED: was_killed,
        JobState.COMPLETED: (failed == 0) & (pl.col("exit_status") == 0),
        JobState.FAILED: pl.lit(True),
    }
    jobs = cells.frame(
        **dict(zip(_TIMES, read_timestamps(cells, list(_TIMES.values())), strict=True)),
        **{name: cells.label(name) for name in ("qname", "group", "owner", "job_name", "job_number", "project")},
        **{name: cells.number(name) for name in ("failed", "exit_status", "slots")},
        task=cells.label("task_number").replace(["0", "-1"], None),
        request=cells.parsed("category", _request, _REQUEST, "a list of requests"),
    )
    return jobs.with_columns(pl.when(pl.col(*_TIMES) > 0).then(pl.col(*_TIMES))).select(
        LINE,
        *_TIMES,
        job=pl.concat_str("job_number", "task", separator=".", ignore_nulls=True),
        state=pl.coalesce(pl.when(holds).then(pl.lit(state.value)) for state, holds in states.items()),
        user="owner",
        account=pl.coalesce(pl.col("project").replace("NONE", None), "group"),
        queue="qname",
        name="job_name",
        cpus="slots",
        gpus=request("gpus"),
        memory_mb=request("slot_memory_mb") * pl.col("slots"),
        limit_s=request("limit_s"),
    )


def _request(category: str) -> dict[str, float | None]:
    """Read the hard requests in `-l h_rt=3600,mem_free=5G -pe smp 24`."""
    lists = re.findall(r"(?:^| )-l (\S+)", category.partition("-soft")[0])
    asked = {name: value for name, _, value in (part.partition("=") for part in ",".join(lists).split(","))}
    memory = parse_size_bytes(next((asked[name] for name in _MEMORY_RESOURCES if name in asked), ""))
    gpus = next((asked[name] for name in ("gpu", "gpus", "ngpus") if name in asked), "")
    return {
        "limit_s": parse_duration_s(asked.get("h_rt") or asked.get("s_rt") or "", "s"),
        "slot_memory_mb": memory and memory / 2**20,
        "gpus": float(gpus) if gpus.isdecimal() else None,
    }
