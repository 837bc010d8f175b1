"""The accounting logs of PBS Professional, OpenPBS and Torque: one line for each event in a job's life."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from jobcast.backends.pbs import fields
from jobcast.core.durations import DAY_S, HOUR_S
from jobcast.core.jobs import IN_RESERVATION, JOB_SCHEMA, JobLog, JobState
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.checks import checked_jobs
from jobcast.io.parsing.files import open_sources
from jobcast.io.parsing.read_report import LINE, ReadReport
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.timestamps import read_timestamps

_RECORD = r"^(?P<stamp>\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);(?P<kind>[A-Za-z]);(?P<job>[^;]+);"
_QUEUED, _STARTED, _REQUEUED, _ENDED, _DELETED, _ABORTED, _RESERVATION_BEGAN = _KINDS = "QSREDAB"
# PBS puts quotes around an account, and does not escape those in it.
_ACCOUNT = r""" account=(?:"(.*?)"( (?:project|jobname)=)|"([^"]*)"|'([^']*)'|(\S+))"""
_TIMES = ("ctime", "qtime", "etime", "start", "end")
_ATTRIBUTES = ("user", "project", "jobname", "queue", "resvID", "array_indices", "Exit_status", *_TIMES)
_USAGE = {
    "machine": "exec_host",
    **{f"used_{name}": rf"resources_used\.{name}" for name in ("cput", "mem", "walltime")},
}
_RESOURCES = ("walltime", "ncpus", "procs", "nodect", "nodes", "select", "ngpus", "gpus", "mem", "pmem")
_CHUNKS = pl.Struct(dict.fromkeys(("nodes", "cpus", "gpus", "memory_mb"), pl.Float64))
_TIMEOUT_STATUSES = (-11, fields.WALLTIME_STATUS)  # The first is Torque's.
_CLOSES = pl.col("kind").is_in([_ENDED, _REQUEUED])
_QUARTER_HOUR_S = 900
_DESCRIPTION = ("submit", "user", "account", "queue", "qos", "name", "cpus", "nodes", "gpus", "memory_mb", "limit_s")
_USED = ("machine", "cpu_time_s", "peak_memory_bytes", "ran_s")


def is_pbs(source: Source) -> bool:
    return any(re.match(_RECORD, line.lstrip()) for line in source.head_lines)


def logs_between(files: Sequence[Path], since: float, until: float) -> tuple[list[Path], bool]:
    """The daily logs that may tell of that time, and whether they reach over it. Their names are local dates."""
    first, last = (f"{datetime.fromtimestamp(max(time, 0), UTC):%Y%m%d}" for time in (since - DAY_S, until + DAY_S))
    try:
        written = {file: file.stat().st_mtime for file in files if first <= file.name[:8] <= last}
    except OSError:  # They are being rotated.
        written = {}
    is_covered = bool(written) and files[0].name[:8] <= first and max(written.values()) > until - HOUR_S
    return [file for file, time in written.items() if time >= since], is_covered


def logged_jobs(files: Sequence[Path]) -> JobLog:
    """Unlike a log that a user names, these may hold no jobs."""
    report, jobs = ReadReport(), [JOB_SCHEMA.to_frame()]
    if files:
        batches = pbs_jobs(open_sources(files, ReadOptions(), report))
        jobs += [checked_jobs(rows, report).select(*JOB_SCHEMA) for rows in batches]
    return JobLog("the accounting logs", pl.concat(jobs), report.notes())


def pbs_jobs(sources: Iterator[Source], *, with_usage: bool = False) -> Iterator[pl.DataFrame]:
    """An attempt is given out at the record that ends it. Those still open follow the last file, as logs are daily."""
    waiting, offset_s, source = None, None, None
    arrays, queues = _Arrays(), _LoggedQueues()
    for source in sources:
        for lines in source.lines(comment="#"):
            records, offset_s = _with_stamps_in_utc(_records(lines, source, with_usage=with_usage), offset_s)
            records = arrays.with_subjobs(_with_requeues_queued(queues.with_reservations(records)))
            records = records if waiting is None else pl.concat([waiting, records])
            records = arrays.without_parents(records)
            queues.learn_routes(records)
            is_open = records.select(_CLOSES.cum_sum(reverse=True).over("job") == 0).to_series()
            waiting = records.filter(is_open)
            yield _attempts(records.filter(~is_open))
    if waiting is not None and source is not None:
        if offset_s is None and source.options.timezone is None and waiting["submit"].has_nulls():
            source.report.note_local_times(None)
        rest = _attempts(arrays.with_deletions(waiting))
        # The log has no record of a refusal, so a refused job looks like one that is held there.
        is_unrouted = (pl.col("state") == JobState.PENDING.value) & pl.col("queue").is_in(queues.routing())
        routed = rest.filter(~is_unrouted.fill_null(False))
        source.report.count(
            "jobs left out, as a routing queue refused or still holds them", rest.height - routed.height
        )
        source.report.count("deletions of jobs that the log says nothing else about", routed["submit"].null_count())
        yield routed.drop_nulls("submit")


class _Arrays:
    """An array's parent, `7[]`, holds nothing. But until a subjob starts, only the parent's records tell of it."""

    _PARENT, _IS_PARENT = pl.col("job").str.replace(r"\[\d+\]", "[]"), pl.col("job").str.contains("[]", literal=True)

    def __init__(self) -> None:
        self._listed: set[str] = set()
        self._replaced = pl.Series(dtype=pl.String)
        self._ends: list[pl.DataFrame] = []

    def with_subjobs(self, records: pl.DataFrame) -> pl.DataFrame:
        """Follow a parent's record with one that queues each subjob. Older releases list them only at its start."""
        records, subjobs = records.with_row_index("order"), []
        for parent in records.filter(self._IS_PARENT).drop_nulls("indices").iter_rows(named=True):
            if parent["kind"] == _QUEUED or (parent["kind"] == _STARTED and parent["job"] not in self._listed):
                self._listed.add(parent["job"])
                subjobs.append((parent["order"], *parent["indices"]))
        spans = pl.DataFrame(subjobs, dict.fromkeys(("order", "first", "stop", "step"), pl.UInt32), orient="row")
        indices = spans.select("order", index=pl.int_ranges("first", "stop", "step")).explode("index")
        queued = records.join(indices, on="order", maintain_order="right").with_columns(
            job=pl.format(
                "{}[{}]{}", pl.col("job").str.extract(r"^(\d*)"), "index", pl.col("job").str.extract(r"\](.*)")
            ),
            kind=pl.lit(_QUEUED),
            start=pl.lit(None, pl.Float64),
        )
        return pl.concat([records, queued.drop("index")]).sort("order", maintain_order=True).drop("order")

    def without_parents(self, records: pl.DataFrame) -> pl.DataFrame:
        """A parent whose subjobs are not known stands for them."""
        begun = records.filter(pl.col("job").str.contains(r"\[\d") | self._IS_PARENT & pl.col("start").is_not_null())
        self._replaced = self._replaced.append(begun.select(self._PARENT).to_series()).unique()
        is_replaced = pl.col("job").is_in(self._replaced.implode())
        ends = records.filter(is_replaced, pl.col("kind").is_in([_ENDED, _DELETED, _ABORTED]))
        self._ends.append(ends.select(parent="job", gone="stamp"))
        return records.filter(~is_replaced)

    def with_deletions(self, waiting: pl.DataFrame) -> pl.DataFrame:
        """The subjobs that were still queued went with their array."""
        last = waiting.unique("job", keep="last", maintain_order=True).filter(kind=_QUEUED)
        ends = pl.concat(self._ends).unique("parent", keep="first", maintain_order=True)
        gone = last.with_columns(parent=self._PARENT).join(ends, on="parent", maintain_order="left")
        return pl.concat([waiting, gone.with_columns(kind=pl.lit(_DELETED), stamp="gone").drop("parent", "gone")])


class _LoggedQueues:
    """What the log shows of its queues: which only route, and when those of reservations opened."""

    def __init__(self) -> None:
        self._left: set[str] = set()
        self._executing: set[str] = set()
        self._openings = pl.DataFrame(schema={"queue": pl.String, "opened": pl.Float64})

    def with_reservations(self, records: pl.DataFrame) -> pl.DataFrame:
        """A job in a reservation is eligible once that has begun, or else at its own start."""
        is_opening, is_reserved = pl.col("kind") == _RESERVATION_BEGAN, pl.col("qos").is_not_null()
        self._openings = pl.concat([self._openings, records.filter(is_opening).select("queue", opened="start")])
        records = records.filter(~is_opening).with_row_index("order")
        starts = records.filter(is_reserved).select("order", "queue", "start").join(self._openings, on="queue")
        opened = starts.filter(pl.col("opened") <= pl.col("start")).group_by("order").agg(pl.col("opened").max())
        since = pl.when(pl.col("start").is_not_null()).then(
            pl.max_horizontal("eligible", pl.coalesce("opened", "start"))
        )
        return (
            records.join(opened, on="order", how="left", maintain_order="left")
            .with_columns(
                eligible=pl.when(is_reserved).then(since).otherwise("eligible"), held=pl.col("held") | is_reserved
            )
            .drop("order", "opened")
        )

    def learn_routes(self, records: pl.DataFrame) -> None:
        queue, entries = pl.col("queue"), records.filter(kind=_QUEUED)
        self._left.update(entries.filter("held", queue != queue.shift(-1).over("job"))["queue"].unique())
        self._executing.update(records.filter(pl.coalesce("start", "eligible").is_not_null())["queue"].unique())

    def routing(self) -> list[str]:
        return list(self._left - self._executing)


def _records(lines: pl.DataFrame, source: Source, *, with_usage: bool) -> pl.DataFrame:
    text = pl.col("text")
    rows = lines.with_columns(text.str.extract_groups(_RECORD).struct.unnest())
    rows = source.report.without(rows, "not a PBS accounting record", pl.col("kind").is_null())
    rows = rows.filter(pl.col("kind").is_in(list(_KINDS))).with_columns(text.str.replace(r"^[^;]*;[^;]*;[^;]*;", " "))
    # An account is its user's free text, so nothing else is looked for in it.
    account = pl.coalesce(text.str.extract_groups(_ACCOUNT).struct.field("1", "3", "4", "5"))
    rows = rows.with_columns(text.str.replace(_ACCOUNT, "${2}"), account=account)
    keys = {name: name for name in _ATTRIBUTES} | {name: rf"Resource_List\.{name}" for name in _RESOURCES}
    rows = rows.with_columns(
        text.str.extract(rf""" {key}=("[^"]*"|'[^']*'|\S+)""").str.strip_chars("\"'").alias(name)
        for name, key in (keys | _USAGE if with_usage else keys).items()
    )
    is_cut = (pl.col("kind") == _ENDED) & pl.col("end").is_null()
    rows = source.report.without(rows, "the end record has no end time", is_cut)
    cells = Cells(rows, source, Conventions("mdy", ".", {}))
    times = {name: cells.number(name, essential=True) for name in _TIMES}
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
        indices=cells.parsed("array_indices", _indices, pl.List(pl.UInt32), "a range of indices"),
        reservation=cells.text("resvID"),
        machine=cells.text("machine").str.extract(r"^([^/+]+)"),
        cpu_time_s=cells.duration_s("used_cput", "s"),
        peak_memory_bytes=cells.size_bytes("used_mem"),
        ran_s=cells.duration_s("used_walltime", "s"),
        name=cells.text("jobname"),
        limit_s=cells.duration_s("walltime", "s"),
    )
    selected, listed, epoch = pl.col("select").struct.field, pl.col("nodes").struct.field, pl.col(*times)
    cpus = pl.coalesce(selected("cpus"), pl.max_horizontal(listed("cpus"), "ncpus", "procs"))
    return records.with_columns(pl.when(epoch > 0).then(epoch)).select(
        LINE, "job", "kind", "stamp", "start", "end", "user", "queue", "name", "limit_s", "indices", *_USED,
        qos=pl.when(pl.col("reservation").is_not_null()).then(pl.lit(IN_RESERVATION)),
        submit=pl.coalesce("ctime", "qtime"),
        eligible="etime",
        held=pl.when(pl.col("ctime").is_not_null()).then(pl.col("etime").is_null()),
        account=pl.coalesce("account", pl.col("project").replace("_pbs_project_default", None)),
        cpus=cpus,
        nodes=pl.coalesce("nodect", selected("nodes"), listed("nodes")),
        gpus=pl.coalesce("ngpus", "gpus", selected("gpus"), listed("gpus")),
        memory_mb=pl.coalesce("mem", selected("memory_mb"), pl.col("pmem") * cpus),
        exit_code="Exit_status",
    )  # fmt: skip


def _indices(text: str) -> list[int]:
    indices = fields.parse_indices(text.partition("%")[0])
    return [indices.start, indices.stop, indices.step]


def _chunks(text: str) -> dict[str, Any]:
    chunks = fields.parse_select(text)
    return {
        "nodes": float(sum(one.count for one in chunks)),
        "cpus": float(sum(one.count * (one.cpus or 1) for one in chunks)),
        "gpus": float(sum(one.count * one.gpus for one in chunks)),
        "memory_mb": float(sum(one.count * (one.memory_mb or 0) for one in chunks)) or None,
    }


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
        *(pl.lit(None, records.schema[name]).alias(name) for name in _USED),
        kind=pl.lit(_QUEUED),
        eligible=pl.coalesce("end", "stamp"),
        held=False,
    )
    return pl.concat([records, again]).sort("order", maintain_order=True).drop("order")


def _attempts(records: pl.DataFrame) -> pl.DataFrame:
    kind, start, end = map(pl.col, ("kind", "start", "end"))
    code = pl.col("exit_code").cast(pl.Int64, strict=False)
    attempts = (
        records.with_row_index("order")
        .with_columns(attempt=(_CLOSES.cum_sum() - _CLOSES).over("job"))
        .group_by("job", "attempt")
        .agg(
            pl.col(*_DESCRIPTION).drop_nulls().last(),
            pl.col("start", "end", "exit_code", *_USED).drop_nulls().last(),
            pl.col(LINE, "order", "kind", "stamp").last(),
            pl.col("held").drop_nulls().last(),
            pl.col("eligible").max(),
            queued=pl.col("stamp").filter(kind == _QUEUED).first(),
            was_deleted=kind.is_in([_DELETED, _ABORTED]).any(),
        )
        .sort("order")
    )
    overran = code.is_in(fields.KILLED_STATUSES) & (end - start >= pl.col("limit_s"))
    states = {
        JobState.REQUEUED: kind == _REQUEUED,
        JobState.TIMEOUT: code.is_in(_TIMEOUT_STATUSES) | overran,
        JobState.CANCELLED: pl.col("was_deleted")
        | code.is_in(fields.KILLED_STATUSES)
        | (kind == _ENDED) & start.is_null(),
        JobState.COMPLETED: code == 0,
        JobState.FAILED: code != 0,
        JobState.UNKNOWN: kind == _ENDED,
        JobState.RUNNING: start.is_not_null(),
    }
    state = pl.coalesce(*(pl.when(holds).then(pl.lit(name.value)) for name, holds in states.items()), pl.lit("pending"))
    submit, idle_s = pl.coalesce("submit", "queued"), end - start - pl.col("ran_s")
    return attempts.with_columns(
        state=state,
        submit=submit,
        message=pl.when(state == JobState.FAILED.value).then(
            code.replace_strict(fields.FAILURES, default=pl.format("exit code {}", code), return_dtype=pl.String)
        ),
        suspended_s=pl.when(idle_s > fields.SETTING_UP_S).then(idle_s),
        end=pl.coalesce(end, pl.max_horizontal("stamp", start, submit)),
    ).select(LINE, "job", "eligible", "start", "end", "state", "held", "message", "suspended_s", *_DESCRIPTION, *_USED)
