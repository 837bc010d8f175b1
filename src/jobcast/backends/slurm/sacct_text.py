"""The text that sacct prints: any fields in any order, parsable or aligned, with or without steps and a header."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import polars as pl

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.attempts import real_times
from jobcast.core.jobs import JOB_SCHEMA, JobLog, JobState
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.checks import checked_log
from jobcast.io.parsing.job_states import STEP_ID, parse_state
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import FREE_TEXT, ONE_LINE, Shape
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table, name_key
from jobcast.io.parsing.timestamps import read_timestamps

# Each name is followed by those that stand in for it.
_JOB_FIELDS = (
    "JobID JobIDRaw", "Submit", "Eligible", "Start", "End", "State", "User UID", "Account", "Partition", "QOS",
    "JobName", "ReqCPUS NCPUS AllocCPUS", "ReqNodes", "NNodes AllocNodes", "ReqMem", "ReqTRES", "AllocTRES",
    "ReqGRES AllocGRES", "Timelimit TimelimitRaw", "NodeList", "ElapsedRaw Elapsed", "Suspended", "AllocCPUS NCPUS",
    "Cluster",
)  # fmt: skip
_USAGE_FIELDS = ("TotalCPU", "MaxRSS", "MaxDiskRead", "MaxDiskWrite", "ExitCode", "NTasks", "WorkDir", "TRESUsageInAve")
_LABELS = {
    "User": "user", "Account": "account", "Partition": "queue", "QOS": "qos", "JobName": "name", "Cluster": "cluster",
}  # fmt: skip
_FREE_FIELDS = re.compile("jobname|.*comment|constraints|submitline|workdir|extra|std(in|out|err)|container|wckey")
_VALUE_PATTERNS = {
    "jobid(raw)?": r"\d[\w.+\[\]%:,-]*",
    "submit|eligible|start|end": r"\d{4}-\d\d-\d\d.*|\d{9,}|\d+[/.]\d+[/.].*|Unknown|None|",
    "state": r"[A-Za-z_+]+(?: by \d+)?",
    "elapsed|timelimit|(total|user|system)cpu|cputime": r"[\d:.-]*|UNLIMITED|Partition_Limit|INVALID",
    ".*exitcode": r"\d+:\d+|",
    "(n|req|alloc)(cpus|nodes)|ntasks|[ug]id|priority|.*raw|associd|reqmem": r"\d\S*|UNLIMITED|Partition_Limit|",
    "user|group|account|qos|cluster|partition": r"\S*",
}
_LIST_PATTERNS = {"(req|alloc)tres|tresusage.*": r"[\w/:.-]+=\S*|", "nodelist": r"[\w.\[\],-]*|None assigned"}
_OTHER_FIELDS = re.compile(
    "(?:ave|max|min|req|alloc|consumed|resv|reserv|planned).*|reason|flags|suspended|layout|licenses|restarts|qosreq"
    "|failednode|segmentsize|(?:original)?sluid|dbindex|mcslabel"
)
_TRES = pl.Struct({name: JOB_SCHEMA[name] for name in fields.Tres._fields})
_MEMORY = pl.Struct({"mb": pl.Float64, "per": pl.String})


def parse_sacct(content: str | bytes, options: ReadOptions | None = None) -> JobLog:
    """Read sacct's output, which may hold no jobs."""
    source = Source.of(content, "sacct", options or ReadOptions())
    return checked_log(source, sacct_jobs(source) if source.head.strip() else ())


def is_sacct(source: Source) -> bool:
    return not source.options.map and _table(source) is not None


def sacct_jobs(source: Source) -> Iterator[pl.DataFrame]:
    for cells in _batches(source, ["Submit", "Start"]):
        ids = cells.text("JobID").fill_null("")
        is_step = ids.str.contains(".", literal=True)
        is_step = ids.str.contains(STEP_ID) if is_step.any() else is_step
        source.report.count("rows of job steps, which are not jobs", int(is_step.sum()))
        jobs = Cells(cells.rows.filter(~is_step) if is_step.any() else cells.rows, source, cells.conventions)
        yield _attempts(jobs).drop("machine")


def sacct_attempts_and_steps(source: Source) -> Iterator[pl.DataFrame]:
    """Jobs and their steps, each with the nodes that it ran on and what it used there."""
    for cells in _batches(source, ["Start"], _USAGE_FIELDS):
        usage = cells.frame(
            cpu_time_s=cells.duration_s("TotalCPU", "s"),
            peak_memory_bytes=cells.size_bytes("MaxRSS"),
            read_bytes=cells.size_bytes("MaxDiskRead"),
            written_bytes=cells.size_bytes("MaxDiskWrite"),
            gpu_pct=cells.text("TRESUsageInAve").str.extract(r"gres/gpuutil=([\d.]+)").cast(float, strict=False),
            processes=cells.parsed("NTasks", fields.parse_count, pl.Float64, "a number"),
            elapsed_s=cells.duration_s("ElapsedRaw", "s"),
            suspended_s=cells.duration_s("Suspended", "s"),
            message=cells.text("State"),
            exit_code=cells.text("ExitCode"),
            folder=cells.text("WorkDir"),
        )
        yield _attempts(cells).join(usage, on=LINE, maintain_order="left")


def _table(source: Source) -> InputTable | None:
    def fits(names: Sequence[str]) -> bool:
        keys = [name_key(name) for name in names if name]
        known = sum(_shape(name) is not ONE_LINE or bool(_OTHER_FIELDS.fullmatch(name)) for name in keys)
        # Slurm has no underscores in its names, and a table with `job_id` follows other conventions.
        has_id = any(name.lower().replace(" ", "") in ("jobid", "jobidraw") for name in names)
        return has_id and known > 0.7 * len(keys) and not {"submittime", "starttime", "task", "taskid"} & set(keys)

    return find_table(source, fits, quoted=False)


@lru_cache(maxsize=4096)
def _shape(name: str) -> Shape:
    key = name_key(name)
    for names, pattern in (_VALUE_PATTERNS | _LIST_PATTERNS).items():
        if re.fullmatch(names, key):
            return Shape(re.compile(pattern), holds_commas=names in _LIST_PATTERNS, is_quantity="submit" in names)
    return FREE_TEXT if _FREE_FIELDS.fullmatch(key) else ONE_LINE


def _batches(source: Source, needed: Sequence[str], more: Sequence[str] = ()) -> Iterator[Cells]:
    if (table := _table(source)) is None:
        raise source.error("this is not sacct output with a header; without one, --columns names the fields")
    keys = set(map(name_key, table.names))
    if missing := [name for name in needed if name_key(name) not in keys]:
        wanted = "JobID,Submit,Eligible,Start,End,State,User,Account,Partition,Timelimit,ReqTRES,AllocTRES,NodeList"
        raise source.error(f"sacct output needs {' and '.join(missing)}; run sacct -aDP --format={wanted}")
    extra = [] if "eligible" in keys else ["Reason"]

    def choose(names: Sequence[str]) -> dict[str, str]:
        by_key = {name_key(name): name for name in names}
        found = (
            (choices.split()[0], by_key[key])
            for choices in (*_JOB_FIELDS, *extra, *more)
            for key in map(name_key, reversed(choices.split()))
            if key in by_key
        )
        return dict(found)

    conventions = Conventions.of(source)
    batches = _with_integer_ids(_with_whole_ids(rows, source) for rows in table.batches(choose, _shape))
    return (Cells(rows, source, conventions) for rows in batches)


def _with_integer_ids(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A spreadsheet may save job 12 as `12.0`, the id of its first step. But sacct prints no step before its job."""
    job, are_floats = pl.col("JobID").cast(pl.String), None
    for rows in batches:
        if are_floats is None and rows.height:
            are_floats = rows.select(job.first().str.ends_with(".0") & ~job.str.contains(r"^\d+$").any()).item()
        number = job.str.extract(r"^(\d+)\.0$")
        is_step = job.shift().is_in(pl.concat_list(number + ".batch", number + ".extern")).fill_null(False)
        yield rows.with_columns(JobID=pl.when(~is_step).then(number).fill_null(job)) if are_floats else rows


def _with_whole_ids(rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    """An aligned column ends what it cannot hold with a plus. A step taken for a job would be one that never waited."""
    if rows.schema.get("JobID") != pl.String or not rows["JobID"].str.ends_with("+").any():
        return rows
    reason = "the id is cut short, so this may be a job or a step; run sacct with -P"
    return source.report.without(rows, reason, pl.col("JobID").str.contains(r"^[\d_]+\+$"))


def _attempts(cells: Cells) -> pl.DataFrame:
    elapsed_s = cells.duration_s("ElapsedRaw", "s") + cells.duration_s("Suspended", "s").fill_null(0)
    submit, eligible, start, end = read_timestamps(cells, ["Submit", "Eligible", "Start", "End"], elapsed_s)
    state = cells.parsed("State", lambda text: parse_state(text).value, pl.String, "a state")
    on_hold = cells.parsed("Reason", lambda text: text.lower() in fields.HOLD_REASONS, pl.Boolean, "a reason")
    if (start.is_not_null() & end.is_null() & state.ne_missing(JobState.RUNNING.value)).any() and (
        "State" in cells or "End" not in cells
    ):
        end = end.fill_null(start + elapsed_s)
    rows = cells.frame(
        job=cells.text("JobID"),
        submit=submit,
        eligible=eligible,
        start=start,
        end=end,
        state=state,
        limit_s=cells.parsed("Timelimit", fields.parse_limit_s, pl.Float64, "a time limit"),
        machine=cells.text("NodeList"),
        allocated=cells.text("AllocTRES").is_not_null() & ("NodeList" not in cells),
        held=eligible.is_null() if "Eligible" in cells else on_hold & (state == JobState.PENDING.value),
        **_resources(cells),
        **{column: cells.text(name) for name, column in _LABELS.items()},
    )
    if "State" not in cells and "End" in cells:
        is_open = pl.col("end").is_null()
        waiting = pl.when(is_open & pl.col("start").is_null()).then(pl.lit(JobState.PENDING.value))
        rows = rows.with_columns(state=waiting.when(is_open).then(pl.lit(JobState.RUNNING.value)))
    return real_times(rows)


def _resources(cells: Cells) -> dict[str, pl.Series]:
    """What was asked for, and what was allocated. The allocation also stands in for a request that is unknown."""

    def tres(name: str) -> pl.Series:
        return cells.parsed(name, lambda text: fields.parse_tres(text)._asdict(), _TRES, "a TRES list")

    def memory(text: str) -> dict[str, object] | None:
        return (found := fields.parse_memory(text)) and found._asdict()

    def gres(text: str) -> dict[str, object]:
        return dict(zip(("gpus", "gpu_type"), fields.parse_gpus(text), strict=True))

    found = pl.DataFrame(
        {
            "asked": tres("ReqTRES"),
            "given": tres("AllocTRES"),
            "gres": cells.parsed("ReqGRES", gres, _TRES, "a GRES list"),
            "memory": cells.parsed("ReqMem", memory, _MEMORY, "a size"),
            **{
                n: cells.parsed(n, fields.parse_count, pl.Float64, "a number")
                for n in ("ReqCPUS", "AllocCPUS", "ReqNodes", "NNodes")
            },
        }
    )
    asked, given, listed, size = (pl.col(name).struct.field for name in ("asked", "given", "gres", "memory"))

    def first(*choices: pl.Expr) -> pl.Expr:
        return pl.coalesce(pl.when(choice > 0).then(choice) for choice in choices)

    def assumed(name: str) -> pl.Expr:
        return pl.when(cells.text("ReqTRES").is_null()).then(given(name))

    found = found.with_columns(
        cpus=first(asked("cpus"), pl.col("ReqCPUS"), given("cpus")),
        nodes=first(asked("nodes"), pl.col("ReqNodes"), pl.col("NNodes"), given("nodes")),
    )
    copies = pl.when(size("per") == "cpu").then("cpus").when(size("per") == "node").then("nodes").otherwise(1.0)
    return found.select(
        "cpus",
        "nodes",
        memory_mb=first(asked("memory_mb"), size("mb") * copies, assumed("memory_mb")),
        gpus=pl.coalesce(first(asked("gpus"), listed("gpus") * pl.col("nodes")), asked("gpus"), given("gpus")),
        gpu_type=pl.coalesce(asked("gpu_type"), listed("gpu_type"), assumed("gpu_type")),
        allocated_cpus=first(given("cpus"), pl.col("AllocCPUS")),
        allocated_gpus=given("gpus"),
    ).to_dict()
