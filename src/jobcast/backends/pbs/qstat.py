"""The jobs that `qstat -f -t -F json` lists, as a table."""

import calendar
import math
import re
import statistics
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import msgspec
import polars as pl

from jobcast.backends.pbs import fields
from jobcast.core.cluster import QUEUE_SCHEMA, Blocker, DependencyKind, Node
from jobcast.core.jobs import IN_RESERVATION, JobState

_SCHEMA = pl.Schema(
    {**QUEUE_SCHEMA}
    | dict.fromkeys(("cpu_time_s", "peak_memory_bytes", "ran_s"), pl.Float64())
    | dict.fromkeys(("machine", "message"), pl.String())
)
_RUNNING, _SUSPENDED, _ENDED = {*"RESU"}, {*"SU"}, {*"FX"}
_HALF_HOUR_S, _UPDATES_S = 1800, 300
_DEPENDENCY_KINDS = {
    "after": DependencyKind.START,
    "afterany": DependencyKind.END,
    "afterok": DependencyKind.SUCCESS,
    "afternotok": DependencyKind.OTHER,
}
# The first match decides. "Can Never Run" is not believed: PBS says so of jobs that later run.
_COMMENTS = {
    "^$": "PBS has not looked at it yet",
    "Array Began": "its array has begun, and its subjobs start in turn",
    "limit": "its user, group, project or queue is at one of its limits",
    "reservation|top job": "it would delay a reservation or a job ahead of it",
    "dedicated": "it would run into dedicated time, which the forecast does not allow for",
    "strict|starving|Draining": "jobs with a higher priority are ahead of it",
    "resource: (ncpus|mem|ngpus|Qlist)|free nodes|No available|Can Never": "it waits for nodes to be free",
}
_ATTRIBUTES = (
    "Job_Name Job_Owner Account_Name project job_state substate queue ctime etime stime mtime obittime Execution_Time "
    "history_timestamp eligible_time run_count Hold_Types depend comment exec_vnode Exit_status reserve_ID "
    "max_run_subjobs array_indices_remaining"
)
Job: Any = msgspec.defstruct(
    "Job",
    [(name, Any, "") for name in _ATTRIBUTES.split()]
    + [(name, dict[str, Any], {}) for name in ("Resource_List", "resources_used", "estimated")],
    gc=False,
)
"""What is read of a job. All else, such as its environment, is skipped in the decoding and never held."""


class QstatReply(msgspec.Struct, rename={"jobs": "Jobs"}):
    timestamp: float
    jobs: dict[str, Job] = {}


@lru_cache(maxsize=2**16)
def written_time(text: Any) -> float:
    """`Tue Dec 29 03:01:48 2026`, taken as UTC."""
    _, month, day, clock, year = str(text).split()
    number = "JanFebMarAprMayJunJulAugSepOctNovDec".index(month) // 3 + 1
    return float(calendar.timegm((int(year), number, int(day), *map(int, clock.split(":")))))


def zone_offset_s(listing: QstatReply) -> float | None:
    """PBS is asked for UTC, but a cache in front of it answers in its own zone. Its jobs give that away."""
    with suppress(ValueError, TypeError):
        jobs = listing.jobs.values()
        ends = [
            written_time(job.obittime or job.mtime) - job.history_timestamp for job in jobs if job.history_timestamp
        ]
        updates = [written_time(job.mtime) - listing.timestamp for job in jobs if job.job_state == "R"]
        ahead_s = statistics.median(ends) if ends else max(updates)
        offset_s = round(ahead_s / _HALF_HOUR_S) * _HALF_HOUR_S
        if abs(ahead_s - offset_s) <= _UPDATES_S and abs(offset_s) <= 28 * _HALF_HOUR_S:
            return float(offset_s)
    return None


@dataclass
class JobReader:
    listing: QstatReply
    offset_s: float
    hosts: Mapping[str, Node] = field(default_factory=dict)  # By the names of their vnodes.
    reservations: Mapping[str, float] = field(default_factory=dict)  # Their starts, by their queues.
    unshared: Collection[str] = ()  # The queues whose jobs get whole nodes.

    def __post_init__(self) -> None:
        self._largest_cpus = max([1, *(node.hardware.cpus for node in self.hosts.values())])
        self._request = cache(self._read_request)
        self.notes: list[str] = []

    def table(self) -> pl.DataFrame:
        """With `QUEUE_SCHEMA`, and what each job has used. An array is its subjobs."""
        jobs, rows, faults = self.listing.jobs, [], []
        parents = {name: re.sub(r"\[\d+\]", "[]", name) for name in jobs if "[" in name and "[]" not in name}
        arrays, planned = set(parents.values()), set()
        for name, job in jobs.items():
            if name in arrays or job.job_state == "M":  # The latter has moved to another server.
                continue
            try:
                row = self._row(name, job, jobs.get(parents.get(name, ""), job))
            except (ValueError, TypeError) as error:
                faults.append(f"{name}, for which jobcast expected {error}")
                continue
            if array := parents.get(name):
                row |= {"array": array, "task": float(name[name.index("[") + 1 : name.index("]")])}
                if row.get("estimate") and array in planned:  # The parent's is that of the next subjob.
                    row["estimate"] = None
                planned |= {array} if row.get("estimate") else set()
            rows.append(msgspec.json.encode(row))
        if faults:
            self.notes.append(
                f"Left out {len(faults):,} of qstat's jobs that cannot be read, such as {faults[0][:200]}."
            )
        table = pl.read_ndjson(b"\n".join(rows), schema=_SCHEMA) if rows else _SCHEMA.to_frame()
        return table.sort("submit", maintain_order=True)

    def _time(self, text: Any) -> float | None:
        if isinstance(text, int):
            return float(text)
        try:
            return written_time(text) - self.offset_s if text else None
        except ValueError:
            raise ValueError(f"a time, not {text!r}") from None

    def _row(self, name: str, job: Any, parent: Any) -> dict[str, Any]:
        asked, reservation = job.Resource_List, job.queue if job.reserve_ID or job.queue in self.reservations else None
        if not (job.ctime and job.job_state):
            raise ValueError("a state and a time of submission")
        row = {
            "job": name,
            "number": re.split(r"\D", name, maxsplit=1)[0],
            "submit": self._time(job.ctime),
            "eligible": self._time(job.etime),
            "held": not (job.etime or job.exec_vnode),
            "user": str(job.Job_Owner).partition("@")[0] or None,
            "account": str(job.Account_Name or job.project).replace("_pbs_project_default", "") or None,
            "queue": str(job.queue),
            "partitions": str(job.queue),
            "name": str(job.Job_Name),
            "throttle": fields.parse_count(parent.max_run_subjobs or 0) or None,
            "reservation": reservation,
            "qos": reservation and IN_RESERVATION,
            **self._request(*map(asked.get, ("select", "place", "ncpus", "ngpus", "mem", "nodect", "walltime"))),
        }
        if job.job_state in _RUNNING or (job.job_state in _ENDED and job.exec_vnode):
            row |= self._run(job, row)
        if job.job_state in _ENDED:  # A subjob that never ran has its parent's start and exit status.
            end = self._time(job.obittime or job.history_timestamp or job.mtime) or self.listing.timestamp
            row |= {"end": end, **_outcome(job)}
            if row.get("ran_s") and (idle_s := end - row["start"] - row["ran_s"]) > fields.SETTING_UP_S:
                row["suspended_s"] = idle_s
        elif job.job_state not in _RUNNING:
            row |= self._wait(job, parent, row)
        return row

    def _read_request(self, select: Any, place: Any, cpus: Any, gpus: Any, memory: Any, nodes: Any, limit: Any) -> Any:
        chunks = fields.parse_select(str(select)) if select else ()
        arrangement, exclusive = fields.parse_place(place or "free")
        cpus, nodes = fields.parse_count(cpus or 1), fields.parse_count(nodes or 1)
        if exclusive and arrangement != "scatter":  # Its chunks share nodes with each other.
            nodes = min(nodes, math.ceil(cpus / self._largest_cpus))
        return {
            "cpus": cpus,
            "nodes": nodes,
            "gpus": fields.parse_count(gpus or 0),
            "memory_mb": fields.parse_size_mb(memory) or None if memory else None,
            "limit_s": fields.parse_walltime_s(limit) or None if limit else None,
            "exclusive": exclusive,
            "constraint": fields.any_constraint(chunks),
            "chunks": msgspec.json.encode([chunks, arrangement]).decode() if chunks else None,
        }

    def _run(self, job: Any, row: dict[str, Any]) -> dict[str, Any]:
        now, used, vnodes = self.listing.timestamp, job.resources_used, fields.vnodes_of(job.exec_vnode)
        hosts = {self.hosts[vnode].name: self.hosts[vnode] for vnode in vnodes if vnode in self.hosts}
        start, eligible = self._time(job.stime or job.mtime) or now, row["eligible"]
        if row["reservation"]:  # Once that has gone, how long the job waited within it is unknown.
            eligible = max(eligible or 0, self.reservations.get(job.queue, start))
        elif fields.parse_count(job.run_count or 1) > 1 and job.eligible_time:
            eligible = max(eligible or 0, start - fields.parse_walltime_s(job.eligible_time))
        whole = (host.hardware.cpus for host in hosts.values() if row["exclusive"] or job.queue in self.unshared)
        is_suspended, ran_s = job.job_state in _SUSPENDED, fields.parse_walltime_s(used.get("walltime", 0))
        return {
            "state": JobState.RUNNING,
            "start": start,
            "eligible": eligible and min(eligible, start),
            "hosts": list(hosts) if job.job_state in _RUNNING and not is_suspended else None,
            "allocated_cpus": max(row["cpus"], sum(whole)),
            "allocated_gpus": row["gpus"],
            "suspended": is_suspended,
            "suspended_s": is_suspended * max(now - start - ran_s, 0),
            "ran_s": ran_s,
            "machine": vnodes[0].partition("[")[0] if vnodes else None,
            "cpu_time_s": fields.parse_walltime_s(used["cput"]) if "cput" in used else None,
            "peak_memory_bytes": fields.parse_size_mb(used["mem"]) * 2**20 if "mem" in used else None,
        }

    def _wait(self, job: Any, parent: Any, row: dict[str, Any]) -> dict[str, Any]:
        now, holds = self.listing.timestamp, set(job.Hold_Types or parent.Hold_Types) - {"n"}
        dependencies, begin = (
            _dependencies(str(parent.depend)) if "s" in holds else [],
            self._time(parent.Execution_Time) or 0,
        )
        opening, estimate = self.reservations.get(job.queue, 0), self._time(parent.estimated.get("start_time"))
        if "u" in holds:
            blocker, words = Blocker.HELD, "its owner holds it; `qrls` lets it go"
        elif holds == {"s"} and dependencies:
            blocker, words = Blocker.DEPENDENCY, "it depends on other jobs"
        elif holds or job.job_state == "H":
            blocker, words = Blocker.HELD, "PBS or an administrator holds it"
        elif max(begin, opening) > now:
            blocker = Blocker.BEGIN_TIME
            words = "its begin time has not come" if begin > opening else "its reservation has not begun"
        else:
            blocker, words = Blocker.QUEUED, _explain(str(job.comment))
        is_queued = blocker is Blocker.QUEUED
        return {
            "state": JobState.PENDING,
            "held": not is_queued,
            "eligible": max(begin, opening, row["eligible"] or 0 if is_queued else 0) or None,
            "blocker": blocker,
            "explanation": words,
            "reason": str(job.comment) or None,
            "estimate": estimate if is_queued and estimate and estimate >= now else None,
            "dependencies": dependencies or None,
            "dependency": str(parent.depend) if dependencies else None,
        }


@lru_cache(maxsize=4096)
def _explain(comment: str) -> Any:
    return next((words for sign, words in _COMMENTS.items() if re.search(sign, comment)), None)


def _dependencies(text: str) -> list[dict[str, Any]]:
    """Of `afterok:6.pbs1@pbs1:7.pbs1@pbs1,beforeany:9.pbs1`. `on:2` waits for jobs that it does not name."""
    found: list[dict[str, Any]] = []
    for kind, _, jobs in (part.partition(":") for part in text.split(",")):
        if kind in _DEPENDENCY_KINDS or kind == "on":
            numbers = re.findall(r"(?:^|:)(\d+)(?:\[\])?\.", jobs) or [None]
            known = _DEPENDENCY_KINDS.get(kind, DependencyKind.OTHER)
            found += [{"kind": known, "job": number, "delay_s": 0.0} for number in numbers]
    return found


def _outcome(job: Any) -> dict[str, Any]:
    status = int(job.Exit_status) if job.Exit_status != "" else None
    if status == fields.WALLTIME_STATUS:
        return {"state": JobState.TIMEOUT}
    if not job.exec_vnode or job.substate == 91 or status in fields.KILLED_STATUSES:  # 91 is "terminated".
        return {"state": JobState.CANCELLED}
    if not status:
        return {"state": JobState.COMPLETED if status == 0 else JobState.UNKNOWN}
    return {"state": JobState.FAILED, "message": fields.FAILURES.get(status, f"exit code {status}")}
