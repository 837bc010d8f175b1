"""The queue, from squeue's text. Unlike its JSON, that is small, needs no plug-in, and is alike in every release."""

import math
import time
from collections.abc import Callable
from typing import Any

import polars as pl

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.attempts import real_times
from jobcast.backends.slurm.blockers import with_blockers
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.core.cluster import QUEUE_SCHEMA
from jobcast.core.columns import conform
from jobcast.core.jobs import JobState
from jobcast.io.parsing.job_states import parse_state
from jobcast.io.parsing.value_parsers import parse_duration_s

_PLANNED_TASKS = 20  # The default of bf_max_job_array_resv.
MAX_TASKS_PER_ARRAY = 100_000
SEPARATOR = "\x1f"

# The name comes last, as it may hold any character.
FIELDS = {
    "JobArrayID": "job",
    "JobID": "number",
    "ArrayJobID": "array",
    "ArrayTaskID": "tasks",
    "State": "state",
    "Reason": "reason",
    "SubmitTime": "submit",
    "EligibleTime": "eligible",
    "StartTime": "start",
    "EndTime": "end",
    "TimeLimit": "limit",
    "MinTime": "least_limit",
    "TimeUsed": "used",
    "Deadline": "deadline",
    "PriorityLong": "priority",
    "Partition": "partitions",
    "UserName": "user",
    "Account": "account",
    "QOS": "qos",
    "NumCPUs": "cpus",
    "NumNodes": "nodes",
    "NumTasks": "task_count",
    "tres-alloc": "tres",  # The request, until there is an allocation.
    "tres-per-job": "per_job",
    "tres-per-node": "per_node",
    "tres-per-task": "per_task",
    "sct": "threads",  # Sockets, cores and threads, as in *:*:1.
    "OverSubscribe": "exclusive",
    "Dependency": "dependency",
    "Reservation": "reservation",
    "NodeList": "machine",
    "Feature": "constraint",
    "Name": "name",
}
_TRES = pl.Struct({name: QUEUE_SCHEMA[name] for name in fields.Tres._fields})
_RANGES = pl.List(pl.Struct(dict.fromkeys(("first", "stop", "step"), pl.Int64)))


def squeue_command(terminator: str, version: str) -> list[str]:
    """`terminator` ends each job. If nobody can guess it, no job's name can pass for another job."""
    *first, last = (_exclusivity(version)[0] if name == "exclusive" else field for field, name in FIELDS.items())
    layout = ",".join([*(f"{field}:{SEPARATOR}" for field in first), f"{last}:{terminator}"])
    return ["squeue", "--all", "--noheader", "--states=all", f"--Format={layout}"]


def parse_squeue(text: str, terminator: str, version: str) -> tuple[pl.DataFrame, list[str]]:
    """The queue, with a row for each pending task of an array, and notes on what could not be read."""
    *records, rest = text.split(f"{terminator}\n")
    cells = (
        pl.Series(records, dtype=pl.String)
        .str.splitn(SEPARATOR, len(FIELDS))
        .struct.rename_fields(list(FIELDS.values()))
        .struct.unnest()
        .with_columns(pl.col("exclusive") == _exclusivity(version)[1])
    )
    return queue_of(cells, version, lost=int(bool(rest.strip()) and not rest.startswith("CLUSTER:")))


def queue_of(cells: pl.DataFrame, version: str, lost: int = 0) -> tuple[pl.DataFrame, list[str]]:
    """`cells` has the text of each of `FIELDS`, but `exclusive` is true or false. `lost` jobs could not be split."""
    unreadable: set[str] = set()
    coded = pl.exclude("name", "exclusive")
    cells = cells.with_columns(pl.when(~coded.is_in(["", "N/A", "(null)", "NOT_SET", "INVALID"])).then(coded))
    cells = cells.with_columns(
        pl.col("submit", "eligible", "start", "end", "deadline").cast(pl.Float64, strict=False).replace(0, None),
        pl.col("priority", "task_count").cast(pl.Float64, strict=False),
        pl.col("job").str.extract(r"(\S+)$"),  # With SLURM_CLUSTERS set, a heading comes before the first.
    )
    whole = cells.filter(pl.col("name").is_not_null(), pl.col("number").str.contains(r"^\d+$")).drop_nulls("submit")

    def read(column: str, parse: Callable[[str], object], dtype: pl.DataType) -> pl.Expr:
        return pl.lit(_read_distinct(whole[column], parse, dtype, unreadable))

    rows = whole.with_columns(
        *(read(name, _parse_gpus, _TRES).alias(name) for name in ("per_job", "per_node", "per_task")),
        *(read(name, fields.parse_count, pl.Float64()).alias(name) for name in ("cpus", "nodes")),
        state=read("state", lambda text: parse_state(text).value, pl.String()),
        suspended=pl.col("state") == "SUSPENDED",
        limit_s=read("limit", fields.parse_limit_s, pl.Float64()),
        least_limit_s=read("least_limit", fields.parse_limit_s, pl.Float64()).replace(0, None),
        used_s=read("used", lambda text: parse_duration_s(text, "s"), pl.Float64()),
        shards=read("per_node", fields.parse_shards, pl.Float64()),
        tres=read("tres", lambda text: fields.parse_tres(text)._asdict(), _TRES),
        hosts=read("machine", expand_hosts, pl.List(pl.String)),
        ranges=read("tasks", _parse_ranges, _RANGES),
    )
    notes = [f"Could not read these values from squeue: {', '.join(sorted(unreadable)[:3])}."] if unreadable else []
    if lost := lost + cells.height - whole.height:
        notes.append(f"Could not read {lost:,} of squeue's jobs, so they are left out.")
    jobs, cut = _unfold(_interpret(rows), version)
    if cut:
        notes.append(f"Only the first {MAX_TASKS_PER_ARRAY:,} pending tasks of an array are counted.")
    return with_blockers(conform(jobs, QUEUE_SCHEMA)), notes


def time_of(queue: pl.DataFrame) -> float:
    """The controller's clock may be ahead of this host's."""
    return float(max(time.time(), queue.select(pl.max_horizontal("submit", "start", "end").max()).item() or 0))


def _exclusivity(version: str) -> tuple[str, str]:
    """The field that tells of a job that takes its nodes whole, and its word for that."""
    return ("Exclusive", "NODE") if fields.release_of(version) >= (26, 5) else ("OverSubscribe", "NO")


def _interpret(rows: pl.DataFrame) -> pl.DataFrame:
    state, is_array = pl.col("state"), pl.col("tasks").is_not_null()
    pending, running = state == JobState.PENDING.value, state == JobState.RUNNING.value
    tres, per_job, per_node, per_task = (
        pl.col(name).struct.field for name in ("tres", "per_job", "per_node", "per_task")
    )
    # Sites that do not account for GPUs show them only in the three lists.
    asked_gpus = pl.max_horizontal(
        per_job("gpus"), per_node("gpus") * pl.col("nodes"), per_task("gpus") * pl.col("task_count"), 0
    )
    limit_s = pl.col("limit_s").replace(math.inf, None)
    # Slurm puts off the end of a job when it resumes it. Before that, only this host's clock tells.
    put_off_s = pl.when(~pl.col("suspended")).then(pl.col("end") - pl.col("start") - limit_s)
    idle_s = round(time.time()) - pl.col("start") - pl.col("used_s")
    return real_times(
        rows.with_columns(
            estimate=pl.when(pending).then("start"),
            end=pl.when(~pending & ~running).then("end"),
            held=pl.col("eligible").is_null() & (pending | pl.col("machine").is_null()),
            queue=pl.col("partitions").str.extract("^([^,]*)"),
            array=pl.when(is_array).then("array"),
            throttle=pl.col("tasks").str.extract(r"%(\d+)").cast(pl.Float64).max().over("array"),
            cpus=pl.coalesce("cpus", tres("cpus")),
            gpus=pl.when(tres("gpus") > 0).then(tres("gpus")).otherwise(asked_gpus),
            gpu_type=pl.coalesce(per_job("gpu_type"), per_node("gpu_type"), per_task("gpu_type")),
            memory_mb=tres("memory_mb"),
            shards=pl.col("shards").fill_null(0) * pl.col("nodes"),
            whole_cores=pl.col("threads").str.ends_with(":1").fill_null(False),
            leader=pl.col("job").str.extract(r"^(\d+)\+"),
            start_by=pl.when(pending).then(pl.col("deadline") - pl.coalesce("least_limit_s", limit_s, 0)),
            suspended_s=pl.when(running).then(pl.coalesce(put_off_s, idle_s).clip(lower_bound=0)),
            hosts=pl.when(running & ~pl.col("suspended")).then("hosts"),
            allocated=False,
        )
    )


def _unfold(jobs: pl.DataFrame, version: str) -> tuple[pl.DataFrame, bool]:
    """Gives the jobs in the order of their ids, and whether an array was cut short."""
    is_folded = (pl.col("state") == JobState.PENDING.value) & pl.col("ranges").is_not_null()
    bounds = [pl.col("ranges").struct.field(name) for name in ("first", "stop", "step")]
    tasks = jobs.filter(is_folded).explode("ranges").with_columns(task=pl.int_ranges(*bounds)).explode("task")
    cut = bool(tasks.select((pl.len().over("number") > MAX_TASKS_PER_ARRAY).any()).item())
    if cut:
        tasks = tasks.filter(pl.int_range(pl.len()).over("number") < MAX_TASKS_PER_ARRAY)
    # Slurm has one estimate for all the folded tasks. It is the first's, or in older releases the last planned one's.
    place = 1 if fields.release_of(version) >= (24, 11) else pl.len().clip(upper_bound=_PLANNED_TASKS)
    is_estimated = (pl.int_range(pl.len()) + 1 == place).over("number")
    tasks = tasks.with_columns(job=pl.format("{}_{}", "array", "task"), estimate=pl.when(is_estimated).then("estimate"))
    others = jobs.filter(~is_folded).with_columns(task=pl.col("tasks").cast(pl.Int64, strict=False))
    unfolded = pl.concat([others.drop("ranges"), tasks.drop("ranges")])
    return unfolded.sort(pl.coalesce("array", "number").cast(pl.Int64), "task"), cut


def _parse_gpus(text: str) -> dict[str, object]:
    return dict(zip(("gpus", "gpu_type"), fields.parse_gpus(text), strict=True))


def _parse_ranges(text: str) -> list[dict[str, int]]:
    ranges, room = [], MAX_TASKS_PER_ARRAY + 1
    for tasks in fields.parse_task_ranges(text.partition("%")[0]):
        if kept := tasks[:room]:
            ranges.append({"first": kept.start, "stop": kept[-1] + 1, "step": kept.step})
            room -= len(kept)
    return ranges


def _read_distinct(
    cells: pl.Series, parse: Callable[[str], object], dtype: pl.DataType, unreadable: set[str]
) -> pl.Series:
    def attempt(text: str) -> Any:
        try:
            return parse(text)
        except ValueError:
            unreadable.add(repr(text[:40]))
            return None

    texts = cells.drop_nulls().unique()
    table = pl.DataFrame({"text": texts, "value": pl.Series(list(map(attempt, texts)), dtype=dtype)})
    return cells.to_frame("text").join(table, on="text", how="left", maintain_order="left")["value"]
