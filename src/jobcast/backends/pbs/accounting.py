"""The accounting logs of PBS Professional, OpenPBS and Torque: one line for each event in a job's life."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.timestamps import read_timestamps
from jobcast.io.parsing.value_parsers import parse_size_bytes

_RECORD = r"^(?P<stamp>\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);(?P<kind>[A-Za-z]);(?P<job>[^;]+);"
_QUEUED, _STARTED, _REQUEUED, _ENDED, _DELETED, _ABORTED = "QSREDA"
_ATTRIBUTES = (
    "user",
    "account",
    "project",
    "jobname",
    "queue",
    "ctime",
    "qtime",
    "etime",
    "start",
    "end",
    "Exit_status",
)
_RESOURCES = ("walltime", "ncpus", "procs", "nodect", "nodes", "select", "ngpus", "gpus", "mem", "pmem")
_CHUNKS = pl.Struct(dict.fromkeys(("nodes", "cpus", "gpus", "memory_mb"), pl.Float64))
_TIMEOUT_CODES = (-11.0, -29.0)  # Torque's and PBS's.
_KILLED_CODES = (265.0, 271.0)  # 256 plus SIGKILL or SIGTERM.
_CLOSES = pl.col("kind").is_in([_ENDED, _REQUEUED])
_QUARTER_HOUR_S = 900
_DESCRIPTION = ("submit", "user", "account", "queue", "name", "cpus", "nodes", "gpus", "memory_mb", "limit_s")


def is_pbs(source: Source) -> bool:
    return any(re.match(_RECORD, line.lstrip()) for line in source.head_lines)


def pbs_jobs(sources: Iterator[Source]) -> Iterator[pl.DataFrame]:
    """An attempt is given out at the record that ends it. Those still open follow the last file, as logs are daily."""
    waiting, offset_s, source = None, None, None
    arrays = pl.Series(dtype=pl.String)
    for source in sources:
        for lines in source.lines(comment="#"):
            records, offset_s = _with_stamps_in_utc(_records(lines, source), offset_s)
            records = _with_requeues_queued(records)
            records = records if waiting is None else pl.concat([waiting, records])
            arrays = arrays.append(_begun_arrays(records)).unique()
            records = records.filter(~pl.col("job").is_in(arrays.implode()))
            is_open = records.select(_CLOSES.cum_sum(reverse=True).over("job") == 0).to_series()
            waiting = records.filter(is_open)
            yield _attempts(records.filter(~is_open))
    if waiting is not None and source is not None:
        if offset_s is None and source.options.timezone is None and waiting["submit"].has_nulls():
            source.report.note_local_times(None)
        rest = _attempts(waiting)
        source.report.count("deletions of jobs that the log says nothing else about", rest["submit"].null_count())
        yield rest.drop_nulls("submit")


def _begun_arrays(records: pl.DataFrame) -> pl.Series:
    """An array's parent, `7[]`, holds nothing. It stands for its subjobs only until they have records of their own."""
    is_subjob, is_parent = (pl.col("job").str.contains(pattern) for pattern in (r"\[\d", r"\[\]"))
    begun = records.filter(is_subjob | is_parent & pl.col("start").is_not_null())
    return begun["job"].str.replace(r"\[\d+\]", "[]")


def _records(lines: pl.DataFrame, source: Source) -> pl.DataFrame:
    text = pl.col("text")
    rows = lines.with_columns(text.str.extract_groups(_RECORD).struct.unnest())
    rows = source.report.without(rows, "not a PBS accounting record", pl.col("kind").is_null())
    rows = rows.filter(pl.col("kind").is_in(list("QSREDA")))
    keys = {name: name for name in _ATTRIBUTES} | {name: rf"Resource_List\.{name}" for name in _RESOURCES}
    rows = rows.with_columns(text.str.replace(r"^[^;]*;[^;]*;[^;]*;", " ")).with_columns(
        text.str.extract(rf""" {key}=("[^"]*"|'[^']*'|\S+)""").str.strip_chars("\"'").alias(name)
        for name, key in keys.items()
    )
    is_cut = (pl.col("kind") == _ENDED) & pl.col("end").is_null()
    rows = source.report.without(rows, "the end record has no end time", is_cut)
    cells = Cells(rows, source, Conventions("mdy", ".", {}))
    times = {name: cells.number(name, essential=True) for name in ("ctime", "qtime", "etime", "start", "end")}
    stamp = rows["stamp"].str.to_datetime("%m/%d/%Y %H:%M:%S", strict=False).dt.epoch("s").cast(pl.Float64)
    if source.options.timezone:
        (stamp,) = read_timestamps(cells, ["stamp"])
    records = cells.frame(
        **times,
        **{name: cells.text(name) for name in ("job", "kind", "user", "queue", "account", "project")},
        **{name: cells.number(name) for name in ("ncpus", "procs", "ngpus", "gpus", "Exit_status")},
        **{name: cells.size_bytes(name) / 2**20 for name in ("mem", "pmem")},
        **{name: cells.parsed(name, _chunks, _CHUNKS, "a request") for name in ("nodes", "select")},
        nodect=cells.plain_numbers("nodect"),
        stamp=stamp,
        name=cells.text("jobname"),
        limit_s=cells.duration_s("walltime", "s"),
    )
    selected, listed, epoch = pl.col("select").struct.field, pl.col("nodes").struct.field, pl.col(*times)
    cpus = pl.coalesce(selected("cpus"), pl.max_horizontal(listed("cpus"), "ncpus", "procs"))
    return records.with_columns(pl.when(epoch > 0).then(epoch)).select(
        LINE, "job", "kind", "stamp", "start", "end", "user", "queue", "name", "limit_s",
        submit=pl.coalesce("ctime", "qtime"),
        eligible="etime",
        held=pl.col("ctime").is_not_null() & pl.col("etime").is_null(),
        account=pl.coalesce("account", pl.col("project").replace("_pbs_project_default", None)),
        cpus=cpus,
        nodes=pl.coalesce("nodect", selected("nodes"), listed("nodes")),
        gpus=pl.coalesce("ngpus", "gpus", selected("gpus"), listed("gpus")),
        memory_mb=pl.coalesce("mem", selected("memory_mb"), pl.col("pmem") * cpus),
        exit_code="Exit_status",
    )  # fmt: skip


def _chunks(text: str) -> dict[str, Any]:
    """Add up a request such as `2:ncpus=8:mem=4gb+1:ngpus=1`, or Torque's `4:ppn=8:gpus=1`."""
    totals = dict.fromkeys(("nodes", "cpus", "gpus", "memory_mb"), 0.0)
    for chunk in text.partition("#")[0].split("+"):
        first, *_ = parts = chunk.split(":")
        copies = float(first) if first.isdecimal() else 1.0
        asked = {key: value for key, _, value in (part.partition("=") for part in parts) if value}
        totals["nodes"] += copies
        totals["cpus"] += copies * int(asked.get("ncpus") or asked.get("ppn") or 1)
        totals["gpus"] += copies * int(asked.get("ngpus") or asked.get("gpus") or 0)
        totals["memory_mb"] += copies * (parse_size_bytes(asked.get("mem", "")) or 0) / 2**20
    return totals | {"memory_mb": totals["memory_mb"] or None}


def _with_stamps_in_utc(records: pl.DataFrame, offset_s: float | None) -> tuple[pl.DataFrame, float | None]:
    """A line's stamp is local time. Start and end records also give that moment in epoch seconds, and so the zone."""
    kind, stamp = pl.col("kind"), pl.col("stamp")
    moment = pl.when(kind == _STARTED).then("start").when(kind == _ENDED).then("end")
    nearest = ((stamp - moment) / _QUARTER_HOUR_S).round() * _QUARTER_HOUR_S
    is_telling = ((stamp - moment - nearest).abs() < 120) & (nearest.abs() <= 14 * 3600)
    offsets = records.select(pl.when(is_telling).then(nearest).forward_fill().backward_fill()).to_series()
    offset_s = offsets[-1] if offsets.count() else offset_s
    return records.with_columns(stamp - offsets.fill_null(offset_s or 0.0)), offset_s


def _with_requeues_queued(records: pl.DataFrame) -> pl.DataFrame:
    """Follow each requeue with a record that queues the job again, from that moment."""
    records = records.with_row_index("order")
    again = records.filter(pl.col("kind") == _REQUEUED).with_columns(
        *(pl.lit(None, pl.Float64).alias(name) for name in ("start", "end", "exit_code")),
        kind=pl.lit(_QUEUED),
        eligible=pl.coalesce("end", "stamp"),
        held=False,
    )
    return pl.concat([records, again]).sort("order", maintain_order=True).drop("order")


def _attempts(records: pl.DataFrame) -> pl.DataFrame:
    kind, code, start, end = map(pl.col, ("kind", "exit_code", "start", "end"))
    attempts = (
        records.with_row_index("order")
        .with_columns(attempt=(_CLOSES.cum_sum() - _CLOSES).over("job"))
        .group_by("job", "attempt")
        .agg(
            pl.col(*_DESCRIPTION).drop_nulls().last(),
            pl.col("start", "end", "exit_code").drop_nulls().last(),
            pl.col(LINE, "order", "kind", "stamp", "held").last(),
            pl.col("eligible").max(),
            queued=pl.col("stamp").filter(kind == _QUEUED).first(),
            was_deleted=kind.is_in([_DELETED, _ABORTED]).any(),
        )
        .sort("order")
    )
    overran = code.is_in(_KILLED_CODES) & (end - start >= pl.col("limit_s"))
    states = {
        JobState.REQUEUED: kind == _REQUEUED,
        JobState.TIMEOUT: code.is_in(_TIMEOUT_CODES) | overran,
        JobState.CANCELLED: pl.col("was_deleted") | code.is_in(_KILLED_CODES) | (kind == _ENDED) & start.is_null(),
        JobState.COMPLETED: code == 0,
        JobState.FAILED: code != 0,
        JobState.UNKNOWN: kind == _ENDED,
        JobState.RUNNING: start.is_not_null(),
    }
    state = pl.coalesce(*(pl.when(holds).then(pl.lit(name.value)) for name, holds in states.items()), pl.lit("pending"))
    submit = pl.coalesce("submit", "queued")
    return attempts.with_columns(
        state=state,
        submit=submit,
        end=pl.coalesce(end, pl.max_horizontal("stamp", start, submit)),
    ).select(LINE, "job", "eligible", "start", "end", "state", "held", *_DESCRIPTION)
