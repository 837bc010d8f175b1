"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for unknown."""

import re
from collections.abc import Iterator

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.io.parsing.delimited import split_words
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

_FIELDS = 18
_NUMBERS = {"submit": 1, "wait": 2, "run": 3, "given": 4, "asked": 7, "limit_s": 8, "memory": 9, "status": 10}
_LABELS = {"job": 0, "user": 11, "account": 12, "name": 13, "queue": 14, "partition": 15, "last": 17}
# The Alea simulator's logs add a list of hosts and a queue name, and count memory in bytes per job.
_ALEA_LABELS = {"hosts": 18, "queue_name": 19}
_CANCELLED = 5.0
_STATES = {0.0: JobState.FAILED.value, 1.0: JobState.COMPLETED.value, _CANCELLED: JobState.CANCELLED.value}
_ROW = re.compile(r"\s*\S+(?:\s+-?\d[\d.e+]*){10}(?:\s+\S+){7}")
_HEADER = re.compile(r"\s*;\s*(?:Version|UnixStartTime|MaxJobs|MaxNodes|MaxProcs|Computer):")


def is_swf(source: Source) -> bool:
    rows = (line for line in source.head_lines if "," not in line[:40])
    return any(_ROW.match(line) or _HEADER.match(line) for line in rows)


def swf_jobs(source: Source) -> Iterator[pl.DataFrame]:
    origin = re.search(r"^\s*;\s*UnixStartTime:\s*(\d{1,10})\b", source.head, re.MULTILINE | re.IGNORECASE)
    labels = _LABELS | (_ALEA_LABELS if "{" in source.head else {})
    wait, run, given, asked, status, memory = map(pl.col, ("wait", "run", "given", "asked", "status", "memory"))
    submit = pl.col("submit") + (int(origin[1]) if origin else 0)
    withdrawn = (status == _CANCELLED) & ((run < 0) | (run == 0) & (given <= 0))
    unfinished = pl.when(wait < 0).then(pl.lit(JobState.PENDING.value)).otherwise(pl.lit(JobState.RUNNING.value))
    cpus = pl.when(asked > 0).then(asked).otherwise(given)
    is_alea = pl.col("hosts").str.starts_with("{") if "hosts" in labels else pl.lit(False)
    faults = {
        f"not a row of {_FIELDS} numbers": pl.col("last").is_null()
        | ~pl.all_horizontal(pl.col(*_NUMBERS).is_finite().fill_null(False)),
        "the job has no submit time": pl.col("submit") < 0,
        "the job has no number of processors": (cpus <= 0) & ~withdrawn,
        "the job ran, but its wait is unknown": (wait < 0) & (run >= 0) & ~withdrawn,
    }
    for block in source.blocks(ends_lines="hosts" in labels):
        rows = split_words(block, labels, _NUMBERS, comment=";")
        for reason, is_bad in faults.items():
            rows = source.report.without(rows, reason, is_bad)
        rows = rows.with_columns(pl.when(pl.col(*labels) != "-1").then(pl.col(*labels)))
        yield rows.select(
            LINE,
            "job",
            "user",
            "account",
            "name",
            "limit_s",
            submit=submit,
            start=pl.when((wait >= 0) & ~withdrawn).then(submit + wait),
            end=pl.when((wait >= 0) & (withdrawn | (run >= 0))).then(submit + wait + run.clip(0)),
            state=pl.when((run < 0) & ~withdrawn)
            .then(unfinished)
            .otherwise(status.replace_strict(_STATES, default=None)),
            queue=pl.coalesce("queue", pl.when(is_alea).then("queue_name" if "hosts" in labels else None), "partition"),
            cpus=cpus,
            memory_mb=pl.when(is_alea).then(memory / 2**20).when(memory > 0).then(memory * cpus / 2**10),
        )
