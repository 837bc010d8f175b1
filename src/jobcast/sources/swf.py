"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line, with -1 for unknown."""

import re

import polars as pl

from jobcast.errors import InputError
from jobcast.records.jobs import JobState, job_table
from jobcast.records.reading import LeftOut, ReadingNotes, ReadOptions

_NUMBERS = {"submit": 1, "wait": 2, "run": 3, "given": 4, "asked": 7, "limit_s": 8, "memory": 9, "status": 10}
_LABELS = {"job": 0, "user": 11, "account": 12, "name": 13, "queue": 14, "partition": 15, "hosts": 18, "class": 19}
_CANCELLED = 5
_STATES = {0: JobState.FAILED, 1: JobState.COMPLETED, _CANCELLED: JobState.CANCELLED}


def parse_swf(text: str, source: str, options: ReadOptions, notes: ReadingNotes) -> pl.DataFrame:
    origin = re.search(r"^;\s*UnixStartTime:\s*(\d+)", text, re.MULTILINE)
    fields = pl.col("fields")
    rows = (
        pl.DataFrame({"text": text.split("\n")})
        .with_row_index("line", 1)
        .filter(pl.col("text").str.contains(r"^\s*[^;\s]"))
        .select("line", fields=pl.col("text").str.extract_all(r"\S+"))
        .select(
            "line",
            *(
                fields.list.get(i, null_on_oob=True).cast(pl.Float64, strict=False).alias(n)
                for n, i in _NUMBERS.items()
            ),
            *(fields.list.get(i, null_on_oob=True).replace("-1", None).alias(n) for n, i in _LABELS.items()),
            width=fields.list.len(),
        )
    )
    wait, run, given, asked, status = map(pl.col, ("wait", "run", "given", "asked", "status"))
    withdrawn = (status == _CANCELLED) & ((run < 0) | (run == 0) & (given <= 0))
    for reason, bad in {
        "not 18 numbers": (pl.col("width") < 18) | pl.any_horizontal(pl.col(*_NUMBERS).is_null()),
        "no number of processors": (pl.max_horizontal(given, asked) <= 0) & ~withdrawn,
        "it ran, but its wait is unknown": (wait < 0) & (run >= 0) & ~withdrawn,
    }.items():
        if lines := rows.filter(bad)["line"].to_list():
            if options.strict:
                raise InputError(source, reason, lines[0])
            notes.left_out.append(LeftOut(reason, len(lines), tuple(f"line {line}" for line in lines[:3])))
            rows = rows.filter(~bad)
    if rows.is_empty():
        raise InputError(source, "no jobs in the Standard Workload Format")
    submit = pl.col("submit") + (int(origin[1]) if origin else 0)
    cpus = pl.when(asked > 0).then(asked).when(given > 0).then(given)
    # The Alea simulator's logs add a list of hosts and a queue name, and count memory in bytes per job.
    alea = pl.col("hosts").str.starts_with("{")
    memory = pl.when(pl.col("memory") > 0).then("memory")
    return job_table(
        rows.with_columns(
            submit=submit,
            start=pl.when((wait >= 0) & ~withdrawn).then(submit + wait),
            end=pl.when((wait >= 0) & (withdrawn | (run >= 0))).then(submit + wait + run.clip(0)),
            state=pl.when((run < 0) & ~withdrawn)
            .then(pl.when(wait < 0).then(pl.lit(JobState.PENDING.value)).otherwise(pl.lit(JobState.RUNNING.value)))
            .otherwise(status.replace_strict({float(k): v.value for k, v in _STATES.items()}, default=None)),
            queue=pl.coalesce("queue", pl.when(alea).then("class"), "partition"),
            cpus=cpus,
            memory_mb=pl.when(alea).then(memory / 2**20).otherwise(memory * cpus / 2**10),
            limit_s=pl.when(pl.col("limit_s") > 0).then("limit_s"),
        )
    )
