"""Any table of jobs, with the usual column names or those that the user maps."""

from collections.abc import Iterator, Sequence

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.core.reading import TIME_UNITS_S
from jobcast.io.logs.overlaps import EXPORT
from jobcast.io.parsing.cells import Cells, Conventions
from jobcast.io.parsing.job_states import STEP_ID, parse_state
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import FREE_TEXT, ONE_LINE, QUANTITY, Shape
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table, name_key
from jobcast.io.parsing.timestamps import TIME_UNIT, read_timestamps
from jobcast.io.parsing.value_parsers import UNKNOWN_WORDS, plain
from jobcast.io.parsing.vocabulary import Vocabulary, listed

_TIMES = ("submit", "eligible", "start", "end")
_LABELS = ("user", "account", "queue", "qos", "name", "gpu_type", "cluster")
_COUNTS = ("cpus", "nodes", "gpus", "allocated_cpus", "allocated_gpus")
JOB_VOCABULARY = Vocabulary(
    {
        "job": "job jobid idjob jobnumber jobnum jobno localjobid jobidraw cobaltjobid jid id",
        "submit": "submit submittime submitted submittedat submittedtime submission submissiontime timesubmit "
        "submitdate subtime queued queuedat queuedtime arrival arrivaltime ctime qtime created createdat createtime "
        "creationtime",
        "eligible": "eligible eligibletime timeeligible eligibleat etime",
        "start": "start starttime started startedat timestart startdate begin begintime dispatchtime",
        "end": "end endtime ended endedat timeend enddate finish finishtime finished finishedat completed completedat "
        "completiontime stop stoptime",
        "wait": "wait waittime waitingtime queuewait queuewaittime queuetime waitduration",
        "run": "run runtime elapsed elapsedtime elapsedraw duration runduration executiontime walltimeused "
        "wallclockused usedwalltime",
        "state": "state jobstate status jobstatus finalstate newstatus st",
        "held": "held",
        "user": "user username owner userid iduser uid login",
        "account": "account accountname project projectname projectid allocation group groupname groupid",
        "queue": "queue partition queuename partitionname class",
        "qos": "qos",
        "cluster": "cluster clustername",
        "name": "name jobname",
        "cpus": "cpus reqcpus cpusreq requestedcpus cpusrequested processorsreq coresreq reqcores requestedcores "
        "coresrequested ncpus numcpus cpunum cpucount cpu cores ncores numcores numcoresreq processors procs nprocs "
        "numprocs slots",
        "allocated_cpus": "allocatedcpus alloccpus cpusalloc cpusallocated",
        "allocated_gpus": "allocatedgpus allocgpus gpusalloc gpusallocated",
        "nodes": "nodes reqnodes nodesreq requestednodes nodesrequested nnodes numnodes numnodesreq nodenum nodecount "
        "nodect allocnodes",
        "gpus": "gpus reqgpus gpusreq requestedgpus gpusrequested ngpus numgpus numgpusreq gpunum gpucount gpu",
        "gpu_type": "gputype gpumodel",
        "memory": "memory mem reqmem memreq memoryreq requestedmemory memoryrequested",
        "limit": "limit timelimit timelimitraw wallclockreq walltimereq reqwalltime requestedwalltime "
        "walltimerequested reqtime requestedtime timerequested walltimelimit walllimit runlimit walltime wallclock",
    },
    measured=(*_TIMES, "wait", "run", "memory", "limit"),
)
_STATES = {
    word: state
    for state, words in {
        JobState.PENDING: "queued q waiting held h submitted pend qw",
        JobState.RUNNING: "run started active",
        JobState.COMPLETED: "complete done finished success succeeded successful ok pass passed c",
        JobState.FAILED: "fail failure error exit",
        JobState.TIMEOUT: "timedout timelimit",
        JobState.CANCELLED: "canceled killed aborted deleted removed terminated",
    }.items()
    for word in words.split()
}
_YES, _NO = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_EPOCH_TIMES_FROM_S = 1e8


def is_job_table(source: Source) -> bool:
    return _table(source) is not None


def table_jobs(source: Source) -> Iterator[pl.DataFrame]:
    table = _table(source)
    assert table is not None
    JOB_VOCABULARY.check_options(source, table.names, [TIME_UNIT])
    conventions = Conventions.of(source)

    def choose(names: Sequence[str]) -> dict[str, str]:
        found = JOB_VOCABULARY.candidates(names, source.options.map)
        columns = {field: choices[0] for field, choices in found.items()}
        conventions.units |= JOB_VOCABULARY.units(columns, source.options.units)
        if name_key(columns.get("limit", "")) == "timelimitraw":
            conventions.units.setdefault("limit", "min")
        if renamed := [f"{field}={name}" for field, name in columns.items() if JOB_VOCABULARY.field(name) != field]:
            source.report.remark(f"columns were taken as {', '.join(renamed)}; --map changes that")
        # A column called `state` often holds exit codes, with the words in another.
        return columns | ({"other_state": found["state"][1]} if len(found.get("state", ())) > 1 else {})

    fields = {name: field for field, name in choose(table.names).items()}

    def shape_of(name: str) -> Shape:
        is_quantity = fields.get(name) in (*JOB_VOCABULARY.measured, *_COUNTS)
        return FREE_TEXT if fields.get(name) == "name" else QUANTITY if is_quantity else ONE_LINE

    for rows in table.batches(choose, shape_of):
        jobs = _jobs(Cells(rows, source, conventions))
        header = source.report.header_lines(jobs[LINE]) if source.report.repeated_headers else pl.lit(0, pl.Int64)
        yield jobs.with_columns((header + (source.report.file_number << 32)).alias(EXPORT))


def _table(source: Source) -> InputTable | None:
    def fits(names: Sequence[str]) -> bool:
        fields = JOB_VOCABULARY.columns(names, source.options.map).keys()
        return "submit" in fields and bool({"start", "wait"} & fields or {"end", "run"} <= fields)

    return find_table(source, fits)


def _jobs(cells: Cells) -> pl.DataFrame:
    cells.learn_decimal_mark([*JOB_VOCABULARY.measured, *_COUNTS])
    wait_s = _span_s(cells, "wait", essential=True) if "start" not in cells else cells.nulls()
    run_s = _span_s(cells, "run")
    submit, eligible, start, end = _without_placeholders(read_timestamps(cells, _TIMES, run_s))
    if "start" not in cells:
        start = submit + wait_s if "wait" in cells else end - run_s
    if "end" not in cells:
        end = start + run_s
    _settle_units(cells, end - start)
    rows = cells.frame(
        job=cells.label("job") if "job" in cells else cells.line_numbers(),
        submit=submit,
        eligible=eligible,
        start=start,
        end=end,
        state=_states(cells),
        held=cells.parsed("held", _yes_or_no, pl.Boolean, "true or false"),
        memory_mb=cells.size_bytes("memory", "mb") / 2**20,
        limit_s=cells.duration_s("limit"),
        **{name: cells.number(name) for name in _COUNTS},
        **{name: cells.label(name) for name in _LABELS if name in cells},
    )
    if "cpus" not in cells:
        rows = rows.with_columns(cpus="allocated_cpus")
    if "cluster" in cells:  # A number is no name of a site: HTCondor calls each submission a cluster.
        rows = rows.with_columns(pl.when(~pl.col("cluster").str.contains(r"^\d+$")).then("cluster"))
    if "held" in cells:  # Only jobcast's own tables have this column, and their starts are all real.
        return rows
    # Only beside Slurm's named steps is 12.3 a step, and not a task of Grid Engine's.
    if (rows["job"].str.ends_with(".batch") | rows["job"].str.ends_with(".extern")).any():
        is_step = pl.col("job").str.contains(rf"{STEP_ID}|\.(?:batch|extern)$")
        rows = cells.source.report.without(rows, "a step of a job", is_step, is_fault=False)
    withdrawn = pl.col("state").is_in([JobState.CANCELLED, JobState.DEADLINE]) & (pl.col("start") == pl.col("end"))
    return rows.with_columns(start=pl.when(~withdrawn.fill_null(False)).then("start"))


def _span_s(cells: Cells, name: str, *, essential: bool = False) -> pl.Series:
    """Many tables write -1 for unknown."""
    spans_s = cells.duration_s(name, essential=essential)
    return spans_s.set(((cells.plain_numbers(name) == -1) | spans_s.is_infinite()).fill_null(False), None)


def _without_placeholders(columns: list[pl.Series]) -> list[pl.Series]:
    """-1 stands for unknown, and so does 1970 among dates."""
    if not any((column <= TIME_UNITS_S["d"]).any() for column in columns):
        return columns
    submits = columns[0].filter(columns[0] > 0)
    are_dates = len(submits) > 0 and not submits.is_between(1, _EPOCH_TIMES_FROM_S).any()
    return [c.set(((c <= TIME_UNITS_S["d"]) if are_dates else (c == -1)).fill_null(False), None) for c in columns]


def _settle_units(cells: Cells, run_s: pl.Series) -> None:
    """Give plain limits the smallest unit in which most jobs keep to them, and say so."""
    units, report = cells.conventions.units, cells.source.report
    if "memory" not in units and (cells.plain_numbers("memory") > 0).any():
        units["memory"] = "mb"
        report.remark("plain numbers for memory were read as MB; --unit memory=gb changes that")
    if "limit" not in units and ((limits := cells.plain_numbers("limit")) > 0).any():
        shares = (run_s / limits).filter((limits > 0) & (run_s > 0))
        fitting = (unit for unit in ("s", "min", "h") if (shares > 1.5 * TIME_UNITS_S[unit]).sum() <= len(shares) / 5)
        units["limit"] = unit = next(fitting, "s")
        name, other = {"s": ("seconds", "min"), "min": ("minutes", "s"), "h": ("hours", "s")}[unit]
        report.remark(f"plain numbers for the time limit were read as {name}; --unit limit={other} changes that")


def _states(cells: Cells) -> pl.Series:
    """A word that is not understood could stand for a waiting job, whose start is a projection."""
    state, other = (cells.parsed(name, _state, pl.String, "a state") for name in ("state", "other_state"))
    name, state = ("other_state", other.fill_null(state)) if other.count() > state.count() else ("state", state)
    if "state" in cells and state.has_nulls():
        words = cells.text(name).filter(state.is_null()).drop_nulls().unique(maintain_order=True)
        if strange := [word for word in words.head(20) if word.lower() not in UNKNOWN_WORDS]:
            cells.source.report.remark(f"states that jobcast does not know were taken as unknown: {listed(strange)}")
    return state


def _state(text: str) -> str | None:
    state = _STATES.get(name_key(text)) or parse_state(text)
    return None if state == JobState.UNKNOWN else state.value


def _yes_or_no(text: str) -> bool | None:
    if (word := plain(text)) not in (*_YES, *_NO, *UNKNOWN_WORDS):
        raise ValueError(text)
    return word in _YES
