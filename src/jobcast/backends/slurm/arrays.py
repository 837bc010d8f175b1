"""Asking a running Slurm about the tasks of one job array."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from jobcast.backends.arrays import ArrayAttempt, Listing, task_ranges
from jobcast.backends.slurm import fields
from jobcast.backends.slurm.commands import Runner, SlurmError, run_command
from jobcast.core.durations import DAY_S
from jobcast.core.errors import UsageError
from jobcast.core.jobs import JobState
from jobcast.core.task_events import Metrics
from jobcast.core.tasks import TaskState
from jobcast.io.parsing.job_states import parse_state
from jobcast.io.parsing.value_parsers import parse_duration_s, parse_size_bytes

# A name may hold the delimiter, so it comes last.
_QUEUE_FIELDS = (
    "ArrayJobID ArrayTaskID JobID State StartTime EndTime NodeList TimeUsed TimeLimit tres-alloc exit_code Name"
)
_ACCOUNT_FIELDS = "JobID,JobIDRaw,State,Start,End,NodeList,Elapsed,Timelimit,ReqTRES,ExitCode,Submit,JobName"
_STATES = {
    JobState.RUNNING: TaskState.RUNNING,
    JobState.COMPLETED: TaskState.SUCCEEDED,
    JobState.FAILED: TaskState.FAILED,
    JobState.TIMEOUT: TaskState.FAILED,
    JobState.UNKNOWN: TaskState.UNKNOWN,
}
_MIN_TELLING_CPU_S = 5.0
# Slurm's own measuring counts as a task's reading, so a task that only runs longer would seem to have more input.
_MIN_TELLING_BYTES = 16.0 * 2**20
_USAGE_FIELDS = "JobID,NTasks,AveCPU,MaxRSS,MaxDiskRead,MaxDiskWrite"
_METRICS = ("cpu_time_s", "peak_memory_bytes", "read_bytes", "written_bytes")


class SlurmArray:
    scheduler, queue_command, history_command, usage_command = "Slurm", "squeue", "sacct", "sstat"
    usage_needs = "the job's owner, and a JobAcctGatherType"

    def __init__(self, target: str, run: Runner = run_command) -> None:
        if not re.fullmatch(r"[0-9]{1,10}", target):
            raise UsageError(f"slurm: takes the number of a job array, as in slurm:4711, not {target!r}")
        self.id, self.run = str(int(target)), run

    def queued(self) -> Listing:
        """From the controller, which remembers ended tasks for a few minutes."""
        columns = ",".join(f"{name}:|" for name in _QUEUE_FIELDS.split())
        try:
            output = self.run(["squeue", "--noheader", "--states=all", f"--jobs={self.id}", f"--Format={columns}"])
        except SlurmError as error:
            if "Invalid job id" not in str(error):
                raise
            output = ""
        rows = list(_rows(output, 12, "squeue"))
        if rows and all(owner != self.id or tasks == "N/A" for owner, tasks, *_ in rows):
            raise _no_array(self.id, rows[0][0])
        return _listing((row[1:-1] for row in rows), rows[0][-1].removesuffix("|") if rows else None)

    def accounted(self, *, is_array: bool) -> Listing:
        """For its first seconds, the database lists an array as a plain job."""
        options = ("--noheader", "--allocations", "--duplicates", "--parsable2", f"--jobs={self.id}")
        rows = list(_rows(self.run(["sacct", *options, f"--format={_ACCOUNT_FIELDS}"]), 12, "sacct"))
        own = [[row[0].partition("_")[2].strip("[]"), *row[1:]] for row in rows if row[0].startswith(f"{self.id}_")]
        if rows and not (own or is_array):
            raise _no_array(self.id, rows[-1][0].partition("_")[0])
        # An id that was used again lists the older array too. That had ended before any task of this one was submitted.
        first, busy_until = 0, 0.0
        own.sort(key=lambda row: _seconds(row[10]))
        for place, row in enumerate(own):
            first = place if _seconds(row[10]) > busy_until + DAY_S else first
            busy_until = max(busy_until, _seconds(row[4]))
        return _listing((row[:10] for row in own[first:]), own[-1][-1] if own else None)

    def usage(self, raw_ids: Collection[str]) -> dict[str, Metrics]:
        """Over the steps that still run. Slurm tells only their owner."""
        options = ("--allsteps", "--noheader", "--parsable2", "--noconvert", f"--jobs={','.join(raw_ids)}")
        # The last task's raw id is also the array's, for which sstat lists every task once more.
        steps = {row[0]: row for row in _rows(self.run(["sstat", *options, f"--format={_USAGE_FIELDS}"]), 6, "sstat")}
        used: dict[str, dict[str, float]] = {}
        for step, tasks, cpu, *sizes in steps.values():
            # A step that has yet to be measured shows nonsense, such as 213503982334-14:25:51.
            with suppress(ValueError):
                values = [(fields.parse_count(tasks) or 1) * (parse_duration_s(cpu, "s") or 0.0)]
                values += [parse_size_bytes(size, "b") or 0.0 for size in sizes]
                if values[1] and max(values) < 2**60 and values[0] < 2**40:
                    totals = used.setdefault(step.partition(".")[0], {})
                    for name, value in zip(_METRICS, values, strict=True):
                        totals[name] = totals.get(name, 0.0) + value
        # CPU time comes in whole seconds, so the first few would make noise look like a difference.
        tells_cpu = any(totals["cpu_time_s"] >= _MIN_TELLING_CPU_S for totals in used.values())
        return {
            raw_id: {name: max(value, _MIN_TELLING_BYTES) for name, value in totals.items()}
            | {"cpu_time_s": totals["cpu_time_s"] + 0.5 if tells_cpu else None}
            for raw_id, totals in used.items()
        }

    def resubmit_option(self, tasks: Sequence[int]) -> str:
        return f"--array={task_ranges(tasks)}"


def job_nodes(ids: Collection[str], name_prefix: str, run: Runner = run_command) -> dict[str, str]:
    """Of the jobs that the controller still knows. The name guards against ids that are no jobs of this Slurm."""
    if not (wanted := [each for each in ids if re.fullmatch(r"[0-9]{1,9}(_[0-9]{1,7})?", each)]):
        return {}
    output = run(["squeue", "--noheader", "--states=all", "--array", f"--jobs={','.join(wanted)}", "--format=%i|%N|%j"])
    return {job: nodes for job, nodes, name in _rows(output, 3, "squeue") if nodes and name.startswith(name_prefix)}


def _seconds(text: str) -> float:
    return float(text) if text.isdecimal() else math.inf


def _rows(output: str, width: int, program: str) -> Iterator[list[str]]:
    lines = list(filter(None, map(str.strip, output.splitlines())))
    # A short line after a whole one is the rest of a name with a line break.
    if lines and lines[0].count("|") < width - 1:
        raise SlurmError(f"cannot read the output of {program}: {lines[0][:100]!r}")
    return (row for line in lines if len(row := line.split("|", width - 1)) == width)


def _listing(rows: Iterable[list[str]], name: str | None) -> Listing:
    listing = Listing([], [], [], name)
    for tasks, raw_id, word, start, end, nodes, elapsed, limit, tres, exit_code in rows:
        state = parse_state(word)
        has_run = tasks.isdecimal() and start.isdecimal() and re.fullmatch(r"[\w.,\[\]-]+", nodes)
        if state is JobState.PENDING or not has_run:
            with suppress(ValueError):  # Slurm cuts long lists of tasks short.
                ranges = fields.parse_task_ranges(tasks.partition("%")[0])
                (listing.pending if state in (JobState.PENDING, JobState.RUNNING) else listing.dropped).extend(ranges)
            continue
        has_ended = end.isdecimal() and (state is not JobState.RUNNING or word == "COMPLETING")
        ran_s = limit_s = memory_bytes = None
        with suppress(ValueError):
            limit_s, given = fields.parse_limit_s(limit), fields.parse_tres(tres)
            memory_bytes = given.memory_mb and given.memory_mb * 2**20 / (given.nodes or 1)
            ran_s = parse_duration_s(elapsed, "s")
        attempt = ArrayAttempt(
            task=int(tasks),
            raw_id=raw_id,
            state=_STATES.get(state, TaskState.KILLED),
            start=float(start),
            end=float(end) if has_ended else None,
            nodes=nodes,
            message=_failure_message(word, exit_code),
            is_suspended=word in ("SUSPENDED", "STOPPED"),
            ran_s=None if word == "STOPPED" else ran_s,
            limit_s=limit_s,
            memory_limit_bytes=memory_bytes,
        )
        listing.attempts.append(attempt)
    return listing


def _failure_message(state: str, exit_code: str) -> str:
    """sacct gives `CODE:SIGNAL`, and so does squeue in later releases. Earlier ones give the status from wait()."""
    if state != "FAILED":
        return "" if state.startswith(("CANCELLED", "COMPLET")) else state
    if not (parts := re.fullmatch(r"(\d+)(?::(\d+))?", exit_code)):
        return state
    code, signal = (int(parts[1]), int(parts[2])) if parts[2] else divmod(int(parts[1]), 256)
    return f"exit code {128 + signal % 128 if signal else code}"


def _no_array(job: str, owner: str) -> UsageError:
    if owner != job:
        return UsageError(f"job {job} is a task of the array {owner}; watch slurm:{owner}")
    return UsageError(f"job {job} is no array, so it has no tasks to compare; jobcast finish {job} forecasts its end")
