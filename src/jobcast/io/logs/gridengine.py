"""The accounting file of Grid Engine and its descendants: 45 or more fields with colons between, a line a run."""

import re
from collections.abc import Iterator

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.io.parsing.cells import Cells
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.timestamps import read_timestamps
from jobcast.io.parsing.value_parsers import parse_duration_s, parse_size_bytes

_ROW = re.compile(r"(?:[^:]*:){5}\d+:[^:]*:-?\d+:(?:\d+:){3}(?:[^:]*:){31}")
_FIELDS = {
    "queue": 0, "group": 2, "user": 3, "name": 4, "number": 5, "submit": 8, "start": 9, "end": 10, "failed": 11,
    "exit_status": 12, "project": 31, "slots": 34, "task": 35, "rest": 39,
}  # fmt: skip
# The category lists the job's requests, and may itself hold colons. The I/O wait and the parallel task's id follow it.
_REST = r"^(?P<category>.*?):[\d.]+:(?P<parallel_task>NONE|\d+\.[^:]*[^:\d][^:]*):"
_REQUEST = pl.Struct(dict.fromkeys(("limit_s", "slot_memory_mb", "gpus"), pl.Float64))
_MEMORY_RESOURCES = ("m_mem_free", "mem_free", "h_vmem", "virtual_free", "h_rss", "h_data")
_RESCHEDULED_CODES = (24.0, 25.0)
_OVER_LIMIT_CODE = 37
_KILLED_CODE = 100


def is_gridengine(source: Source) -> bool:
    return any(_ROW.match(line) for line in source.head_lines)


def gridengine_jobs(source: Source) -> Iterator[pl.DataFrame]:
    report, failed, start, end = source.report, pl.col("failed"), pl.col("start"), pl.col("end")
    request = pl.col("request").struct.field
    states = {
        JobState.REQUEUED: failed.is_in(_RESCHEDULED_CODES),
        JobState.TIMEOUT: (failed == _OVER_LIMIT_CODE) | (failed == _KILLED_CODE) & (end - start >= request("limit_s")),
        JobState.CANCELLED: failed == _KILLED_CODE,
        JobState.COMPLETED: (failed == 0) & (pl.col("exit_status") == 0),
        JobState.FAILED: pl.lit(True),
    }
    for lines in source.lines(comment="#"):
        field = pl.col("text").struct.field
        rows = lines.with_columns(pl.col("text").str.splitn(":", _FIELDS["rest"] + 1))
        rows = rows.select(LINE, **{name: field(f"field_{index}") for name, index in _FIELDS.items()})
        rows = rows.with_columns(pl.col("rest").str.extract_groups(_REST).struct.unnest())
        rows = report.without(rows, "not a Grid Engine accounting record", pl.col("category").is_null())
        is_part = rows["parallel_task"] != "NONE"
        report.count("rows of single tasks of parallel jobs, which are not jobs", int(is_part.sum()))
        cells = Cells(rows.filter(~is_part), source)
        times = dict(zip(("submit", "start", "end"), read_timestamps(cells, ["submit", "start", "end"]), strict=True))
        jobs = cells.frame(
            **times,
            **{name: cells.text(name) for name in ("queue", "group", "user", "name", "number", "project", "task")},
            **{name: cells.number(name) for name in ("failed", "exit_status", "slots")},
            request=cells.parsed("category", _request, _REQUEST, "a list of requests"),
        )
        jobs = jobs.with_columns(pl.when(pl.col(*times) > 0).then(pl.col(*times)))
        yield jobs.select(
            LINE,
            *times,
            "user",
            "queue",
            "name",
            job=pl.concat_str("number", pl.col("task").replace("0", None), separator=".", ignore_nulls=True),
            state=pl.coalesce(pl.when(holds).then(pl.lit(state.value)) for state, holds in states.items()),
            account=pl.coalesce(pl.col("project").replace("NONE", None), "group"),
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
