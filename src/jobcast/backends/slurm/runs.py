"""Slurm's accounting as a run."""

import re
from collections.abc import Iterator

import polars as pl

from jobcast.backends.slurm.commands import SlurmError, run_command
from jobcast.backends.slurm.engine import SACCT_FIELDS, SlurmEngine
from jobcast.backends.slurm.fields import parse_array_id
from jobcast.backends.slurm.json_jobs import slurm_json_jobs
from jobcast.backends.slurm.sacct_text import sacct_attempts_and_steps
from jobcast.backends.slurm.squeue import SEPARATOR
from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions
from jobcast.core.runs import Run
from jobcast.io.formats import each_file
from jobcast.io.parsing.job_states import STEP_ID
from jobcast.io.parsing.source import Source
from jobcast.io.traces.job_runs import JobRuns

_IS_STEP = pl.col("job").str.contains(STEP_ID)
_PEAKS, _SUMS = ("cpu_time_s", "peak_memory_bytes", "gpu_pct", "processes"), ("read_bytes", "written_bytes")


def accounted_run(target: str) -> Run:
    """The jobs or arrays of this cluster that `target` names, with commas between them."""
    if not re.fullmatch(r"\d+(_\d+)?(,\d+(_\d+)?)*", target, re.ASCII):
        raise UsageError(f"{target!r} is not a job id; write it like slurm:1234, or slurm:1234,1235 for several")
    options = ("--duplicates", "--parsable2", "--noconvert", f"--delimiter={SEPARATOR}", f"--format={SACCT_FIELDS}")
    output = run_command(["sacct", f"--jobs={target}", *options])
    source = Source.of(output, f"slurm:{target}", ReadOptions(delimiter=SEPARATOR))
    run = next(SACCT_RUNS.whole(iter([source])), None)
    if run is None or run.attempts.is_empty():
        raise SlurmError(f"Slurm's accounting knows no job {target} that has started")
    return run


def _sacct_attempts(source: Source) -> Iterator[pl.DataFrame]:
    """A batch may end amid a job's steps, so its last job waits for the next."""
    held: list[pl.DataFrame] = []
    for batch in sacct_attempts_and_steps(source):
        rows = pl.concat([*held, batch])
        last = rows.select((~_IS_STEP).arg_true().max()).item() or 0
        held = [rows[last:]]
        yield _with_steps(rows[:last])
    yield from map(_with_steps, held)


def _with_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """Only steps carry the peaks, and a job's own row already has the CPU time of all of them."""
    outcome, attempt = pl.col("message"), ("element", "attempt")
    rows = rows.with_columns(element=pl.col("job").str.extract(r"^([^.]*)"))
    rows = rows.with_columns(attempt=(~_IS_STEP).cum_sum().over("element"))
    step_had_no_memory = outcome.str.starts_with("OUT_OF_ME").any().over(attempt) & (outcome == "FAILED")
    exited = pl.when(outcome == "FAILED").then("exit code " + pl.col("exit_code").str.extract(r"^([1-9]\d*):"))
    suspended_s = pl.max_horizontal("suspended_s", pl.col("end") - pl.col("start") - pl.col("elapsed_s"))
    return rows.with_columns(
        pl.col(_PEAKS).max().over(attempt),
        pl.when(pl.col(_SUMS).count() > 0).then(pl.col(_SUMS).sum()).over(attempt),
        message=pl.coalesce(pl.when(step_had_no_memory).then(pl.lit("OUT_OF_MEMORY")), exited, outcome),
        suspended_s=pl.when(outcome == "SUSPENDED").then(float("inf")).otherwise(suspended_s),
    ).filter(~_IS_STEP)


def _tasks_in(job: str) -> int:
    try:
        return found[1] if (found := parse_array_id(job)) else 1
    except ValueError:  # Slurm cuts long lists of tasks short.
        return 0


SACCT_RUNS = JobRuns(each_file(_sacct_attempts), SlurmEngine(), _tasks_in)
JSON_RUNS = JobRuns(each_file(slurm_json_jobs), SlurmEngine(), _tasks_in)
