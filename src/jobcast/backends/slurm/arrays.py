"""Asking a running Slurm about the tasks of one job array."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.commands import Runner, SlurmError
from jobcast.core.durations import DAY_S
from jobcast.core.errors import UsageError
from jobcast.core.jobs import JobState
from jobcast.io.parsing.job_states import parse_state
from jobcast.io.parsing.value_parsers import parse_duration_s, parse_size_bytes

_USAGE_FIELDS = "JobID,NTasks,AveCPU,MaxRSS,MaxDiskRead,MaxDiskWrite"
_METRICS = ("cpu_time_s", "peak_memory_bytes", "read_bytes", "written_bytes")


class ArrayAttempt(NamedTuple):
    task: int
    raw_id: str
    state: JobState
    start: float
    end: float | None
    """A task that is still cleaning up has its end, but counts as running until Slurm tells how it ended."""
    nodes: str


class Listing(NamedTuple):
    attempts: list[ArrayAttempt]
    pending: list[range]


def queued_tasks(run: Runner, array: str) -> Listing:
    """From the controller, which remembers ended tasks for a few minutes."""
    try:
        output = run(["squeue", "--noheader", "--states=all", f"--jobs={array}", "--format=%F|%K|%A|%T|%S|%e|%N"])
    except SlurmError as error:
        if "Invalid job id" not in str(error):
            raise
        output = ""
    rows = list(_rows(output, 7, "squeue"))
    if rows and all(owner != array or tasks == "N/A" for owner, tasks, *_ in rows):
        raise _no_array(array, rows[0][0])
    return _listing(row[1:] for row in rows)


def accounted_tasks(run: Runner, array: str, *, is_array: bool) -> Listing:
    """From the accounting database: every attempt, however long ago.

    `is_array` says that the controller knows it as one. For its first seconds, the database lists it as a plain job.
    """
    output = run(
        [
            *("sacct", "--noheader", "--allocations", "--duplicates", "--parsable2", f"--jobs={array}"),
            "--format=JobID,JobIDRaw,State,Start,End,NodeList,Submit",
        ]
    )
    rows = list(_rows(output, 7, "sacct"))
    own = [[row[0].partition("_")[2].strip("[]"), *row[1:]] for row in rows if row[0].startswith(f"{array}_")]
    if rows and not (own or is_array):
        raise _no_array(array, rows[-1][0].partition("_")[0])
    # An id that was used again lists the older array too. That had ended before any task of this one was submitted.
    first, busy_until = 0, 0.0
    own.sort(key=lambda row: _seconds(row[6]))
    for place, row in enumerate(own):
        first = place if _seconds(row[6]) > busy_until + DAY_S else first
        busy_until = max(busy_until, _seconds(row[4]))
    return _listing(row[:6] for row in own[first:])


def usage(run: Runner, raw_ids: Collection[str]) -> dict[str, dict[str, float]]:
    """What running tasks have used so far, over the steps that still run. Slurm tells only their owner."""
    output = run(
        [
            *("sstat", "--allsteps", "--noheader", "--parsable2", "--noconvert"),
            *(f"--jobs={','.join(raw_ids)}", f"--format={_USAGE_FIELDS}"),
        ]
    )
    used: dict[str, dict[str, float]] = {}
    for step, tasks, cpu, *sizes in _rows(output, 6, "sstat"):
        # A step that has yet to be measured shows nonsense, such as 213503982334-14:25:51.
        with suppress(ValueError):
            values = [(fields.parse_count(tasks) or 1) * (parse_duration_s(cpu, "s") or 0.0)]
            values += [parse_size_bytes(size, "b") or 0.0 for size in sizes]
            if values[1] and max(values) < 2**60 and values[0] < 2**40:
                totals = used.setdefault(step.partition(".")[0], {})
                for name, value in zip(_METRICS, values, strict=True):
                    totals[name] = totals.get(name, 0.0) + value
    return used


def _seconds(text: str) -> float:
    return float(text) if text.isdecimal() else math.inf


def _rows(output: str, width: int, program: str) -> Iterator[list[str]]:
    for line in filter(None, map(str.strip, output.splitlines())):
        if len(row := line.split("|")) != width:
            raise SlurmError(f"cannot read the output of {program}: {line[:100]!r}")
        yield row


def _listing(rows: Iterator[list[str]]) -> Listing:
    listing = Listing([], [])
    for tasks, raw_id, word, start, end, nodes in rows:
        state = parse_state(word)
        if state is JobState.PENDING:
            with suppress(ValueError):  # Slurm cuts long lists of tasks short.
                listing.pending.extend(fields.parse_task_ranges(tasks.partition("%")[0]))
        elif tasks.isdecimal() and start.isdecimal() and re.fullmatch(r"[\w.,\[\]-]+", nodes):
            has_ended = end.isdecimal() and (state is not JobState.RUNNING or word == "COMPLETING")
            listing.attempts.append(
                ArrayAttempt(int(tasks), raw_id, state, float(start), float(end) if has_ended else None, nodes)
            )
    return listing


def _no_array(job: str, owner: str) -> UsageError:
    if owner != job:
        return UsageError(f"job {job} is a task of the array {owner}; watch slurm:{owner}")
    return UsageError(f"job {job} is no array, so it has no tasks to compare; jobcast finish {job} forecasts its end")
