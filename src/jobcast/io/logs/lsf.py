"""LSF's lsb.acct: a line for each finished job, of values between spaces, in which lists shift the later fields."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.core.reading import SIZE_UNITS_BYTES
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

_RECORD = re.compile(r'\s*"([A-Z_0-9]+)" "[\d.]+" \d+ ')
_VALUE = re.compile(r'"(?:[^"]++|"")*+"|\S+')
_SCHEMA = pl.Schema({LINE: pl.Int64(), **JOB_SCHEMA})
_RESERVATION = re.compile(r"rusage\[([^\]]{0,4096})\]")
_AMOUNT = r"(?:^|[:,\s])(?:{})\s*=\s*\(?(\d{{1,15}}(?:\.\d+)?)\s?(?:([kmgt])b?)?(?:/(job|host|task|slot))?"
_MEMORY = re.compile(_AMOUNT.format("mem"), re.IGNORECASE)
_GPUS = re.compile(_AMOUNT.format("ngpus(?:_physical|_shared|_excl_[pt])?"), re.IGNORECASE)
_DONE_FLAG = 64
# By the TERM_ reasons of lsbatch.h. The others, such as a limit on memory or processes, are failures.
_END_STATES = {
    **dict.fromkeys((4, 10, 11, 31), JobState.REQUEUED),
    5: JobState.TIMEOUT,
    **dict.fromkeys((8, 9, 13, 14, 15, 23), JobState.CANCELLED),  # By its owner or an administrator.
    **dict.fromkeys((1, 2, 3, 6, 26, 27, 30), JobState.CANCELLED),  # By LSF, as after preemption or for an orphan.
}
_MAX_RECORD_CHARACTERS = 2**22


def is_lsf(source: Source) -> bool:
    return any(_RECORD.match(line) for line in source.head_lines) and '"JOB_FINISH"' in source.head


def lsf_jobs(source: Source) -> Iterator[pl.DataFrame]:
    for records in _records(source):
        jobs = []
        for line, text in records:
            kind = _RECORD.match(text)
            try:
                if kind is None or len(text) > _MAX_RECORD_CHARACTERS:
                    raise ValueError(line)
                if kind[1] == "JOB_FINISH":
                    jobs.append(_job(_VALUE.findall(text), source) | {LINE: line})
            except (ValueError, IndexError, OverflowError):
                source.report.reject("not a whole LSF accounting record", line)
        yield pl.DataFrame(jobs, _SCHEMA)


def _records(source: Source) -> Iterator[list[tuple[int, str]]]:
    """Join the lines of a record whose name or command holds line breaks."""
    first_line, parts, quotes = 0, list[str](), 0
    for lines in source.lines():
        records = []
        for line, text in lines.iter_rows():
            if parts and (quotes % 2 == 0 or _RECORD.match(text) or len(parts) > 10_000):
                records.append((first_line, "\n".join(parts)))
                parts, quotes = [], 0
            if parts or not text.startswith("#"):
                first_line, quotes = first_line if parts else line, quotes + text.count('"')
                parts.append(text)
        yield records
    yield [(first_line, "\n".join(parts))] if parts else []


def _job(values: list[str], source: Source) -> dict[str, Any]:
    def text(index: int) -> str:
        return values[index][1:-1].replace('""', '"')

    def count(index: int) -> int:
        if not 0 <= (number := int(values[index])) < 2**53:
            raise ValueError(number)
        return number

    hosts_at = 23 + count(22)
    status_at = hosts_at + 1 + count(hosts_at)
    project_at = status_at + 24
    hosts = {text(index).rpartition("*")[2] for index in range(hosts_at + 1, status_at)}
    start, begin, index = count(10), count(8), count(project_at + 5)
    end_code = limit_s = None
    with suppress(IndexError, ValueError):  # Later releases added these.
        end_code = count(project_at + 14)
        usages_at = project_at + 30 + 2 * count(project_at + 29)
        limit_s = count(usages_at + 1 + 6 * count(usages_at))
    # The requirement in effect comes late in the record, and adds the queue's defaults and `bsub -gpu` to the user's.
    requirements = [*(value for value in values[project_at + 1 :] if "rusage[" in value), values[13]]
    state = JobState.COMPLETED if count(status_at) & _DONE_FLAG else JobState.FAILED if start else JobState.CANCELLED
    return {
        "job": f"{count(3)}[{index}]" if index else str(count(3)),
        "submit": count(7) or None,
        "eligible": begin or None,
        "start": start or None,
        "end": count(2),
        "state": _END_STATES.get(end_code or 0, state).value,
        "user": text(11),
        "account": text(project_at),
        "queue": text(12),
        "name": text(status_at + 2),
        "cpus": count(6),
        "nodes": len(hosts),
        "limit_s": limit_s,
        **_reserved(requirements, count(6), len(hosts), source),
    }


def _reserved(requirements: list[str], tasks: int, hosts: int, source: Source) -> dict[str, float | None]:
    """Totals over the job. A compound requirement reserves differently on different hosts, and is left unknown."""
    totals: dict[str, float | None] = {"memory_mb": None, "gpus": None}
    if any("{" in text for text in requirements):
        return totals
    reservations = ":".join(found for text in requirements for found in _RESERVATION.findall(text))
    for column, pattern in (("memory_mb", _MEMORY), ("gpus", _GPUS)):
        if found := pattern.search(reservations):
            amount, prefix, per = float(found[1]), found[2], (found[3] or "host").lower()
            if column == "memory_mb":
                amount *= _memory_unit_mb(prefix, source)
            if not found[3] and tasks > 1:
                source.report.remark("amounts in rusage are taken to be for each host, unless they say /task or /job")
            copies = {"job": 1, "host": hosts or int(tasks == 1)}.get(per, tasks)
            totals[column] = amount * copies if copies else None
    return totals


def _memory_unit_mb(prefix: str | None, source: Source) -> float:
    unit = f"{prefix}b" if prefix else source.options.units.get("memory")
    if unit is None:
        source.report.remark("plain memory sizes are read as MB; if LSF_UNIT_FOR_LIMITS differs, give --unit memory=gb")
    elif unit.lower() not in SIZE_UNITS_BYTES:
        raise source.error(f"{unit} is not a unit of memory")
    return SIZE_UNITS_BYTES[(unit or "mb").lower()] / SIZE_UNITS_BYTES["mb"]
