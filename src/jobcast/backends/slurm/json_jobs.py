"""The JSON of sacct, squeue and slurmrestd, from release 21.08 on.

There are two shapes: the accounting database's, with times under `time`, and the controller's, which is flat.
In both, later releases wrap numbers in objects and turn states into lists.
"""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import polars as pl

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.attempts import real_times
from jobcast.backends.slurm.json_values import at, number, states, tres_counts
from jobcast.core.jobs import JOB_SCHEMA, JobLog, JobState
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing import limits
from jobcast.io.parsing.checks import checked_log
from jobcast.io.parsing.json_records import Record, json_records, looks_like_json
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

_SCHEMA = pl.Schema(
    {LINE: pl.Int64(), **JOB_SCHEMA, "machine": pl.String(), "message": pl.String(), "allocated": pl.Boolean()}
)
_PER_CPU_FLAG = 2**63


def parse_slurm_json(content: str | bytes) -> JobLog:
    """Read one reply of slurmrestd, which may hold no jobs."""
    source = Source.of(content, "slurmrestd", ReadOptions())
    if not looks_like_json(source):
        raise source.error("the reply is not JSON")
    return checked_log(source, slurm_json_jobs(source))


def is_slurm_json(source: Source) -> bool:
    marks = r'"(?:submission|derived_exit_code|tres_req_str|array_task_string|[Ss]lurm"\s*:\s*\{\s*"\w+)"\s*:'
    is_queue = all(f'"{key}"' in source.head for key in ("jobs", "job_id", "job_state", "submit_time"))
    return looks_like_json(source) and (is_queue or re.search(marks, source.head) is not None)


def slurm_json_jobs(source: Source) -> Iterator[pl.DataFrame]:
    """Batches of jobs, with the nodes that each ran on as `machine`."""
    rows = _rows(source)
    while batch := list(islice(rows, limits.BATCH_RECORDS)):
        yield real_times(pl.DataFrame(batch, _SCHEMA))


def _rows(source: Source) -> Iterator[dict[str, Any]]:
    for line, record in json_records(source, ["jobs"]):
        if "job_id" not in record and (errors := record.get("errors")) and isinstance(errors, list):
            cause = _text(at(errors[0], "description")) or _text(at(errors[0], "error"))
            raise source.error(f"Slurm answered with an error: {cause or 'it gave no cause'}")
        if record.get("jobs") == []:
            continue
        try:
            row = _accounted(record) if isinstance(record.get("time"), dict) else _queued(record)
        except (ValueError, OverflowError):
            source.report.reject("not a job as Slurm describes them", line)
        else:
            told = at(record, "state.current") or record.get("job_state")
            yield row | {LINE: line, "message": _text(told[0] if told and isinstance(told, list) else told)}


def _accounted(job: Record) -> dict[str, Any]:
    asked, given = _tres(at(job, "tres.requested")), _tres(at(job, "tres.allocated"))
    tres = asked if asked.cpus else given
    cpus = asked.cpus or number(at(job, "required.CPUs")) or given.cpus
    nodes = tres.nodes or number(job.get("allocation_nodes"))
    per_node = at(job, "required.memory_per_node") or at(job, "required.memory")
    paths = ("array.job_id", "array.task_id", "array.task", "het.job_id", "het.job_offset")
    times, (state, *flags) = job["time"], states(at(job, "state.current"))
    # An attempt that was requeued, resized or revoked is kept with only that flag, which reads as PENDING and the flag.
    if state == JobState.PENDING and flags and number(times.get("end")):
        state = flags[0]
    return _common(job, at(job, "state.reason"), times, "eligible") | {
        "job": _job_id(job, *(at(job, path) for path in paths)),
        "submit": number(times.get("submission")),
        "start": number(times.get("start")),
        "end": number(times.get("end")),
        "state": state.value,
        "user": _text(job.get("user")) or _text(at(job, "association.user")),
        "limit_s": fields.limit_from_minutes(number(times.get("limit")) or 0),
        **_request(tres, cpus, nodes, at(job, "required.memory_per_cpu"), per_node),
        **_allocation(given),
    }


def _queued(job: Record) -> dict[str, Any]:
    tres = fields.parse_tres(_text(job.get("tres_req_str")) or _text(job.get("tres_alloc_str")) or "")
    cpus, nodes = tres.cpus or number(job.get("cpus")), tres.nodes or number(job.get("node_count"))
    # Sites that do not account for GPUs have them only in these lists.
    for key, copies in (("tres_per_job", 1), ("tres_per_node", nodes or 1)):
        gpus, gpu_type = fields.parse_gpus(_text(job.get(key)) or "")
        if gpus:
            tres = tres._replace(gpus=tres.gpus or gpus * copies, gpu_type=tres.gpu_type or gpu_type)
    keys = ("array_job_id", "array_task_id", "array_task_string", "het_job_id", "het_job_offset")
    return _common(job, job.get("state_reason"), job, "eligible_time") | {
        "job": _job_id(job, *map(job.get, keys)),
        **{name: number(job.get(f"{name}_time")) for name in ("submit", "start", "end")},
        "state": states(job.get("job_state"))[0].value,
        "user": _text(job.get("user_name")) or _text(job.get("user_id")),
        "limit_s": fields.limit_from_minutes(number(job.get("time_limit")) or 0),
        **_request(tres, cpus, nodes, job.get("memory_per_cpu"), job.get("memory_per_node")),
        **_allocation(fields.parse_tres(_text(job.get("tres_alloc_str")) or "")),
    }


def _common(job: Record, reason: object, times: Mapping[str, object], eligible_key: str) -> dict[str, Any]:
    eligible = number(times.get(eligible_key))
    on_hold = str(reason).lower() in fields.HOLD_REASONS
    return {
        "eligible": eligible,
        "held": not 0 < (eligible or 0) < fields.NO_VALUE if eligible_key in times else on_hold,
        "allocated": False,
        "machine": _text(job.get("nodes")),
        "queue": _text(job.get("partition")),
        **{key: _text(job.get(key)) for key in ("account", "qos", "name", "cluster")},
    }


def _request(
    tres: fields.Tres, cpus: float | None, nodes: float | None, per_cpu: object, per_node: object
) -> dict[str, Any]:
    if isinstance(per_node, int) and (per_node >= _PER_CPU_FLAG or per_node < 0):
        per_cpu, per_node = per_node % _PER_CPU_FLAG, None
    memory_mb = tres.memory_mb or (number(per_cpu) or 0) * (cpus or 0) or (number(per_node) or 0) * (nodes or 1)
    sizes = {"cpus": cpus, "nodes": nodes, "memory_mb": memory_mb}
    return tres._asdict() | {name: size if size and math.isfinite(size) else None for name, size in sizes.items()}


def _allocation(tres: fields.Tres) -> dict[str, float | None]:
    return {"allocated_cpus": tres.cpus, "allocated_gpus": tres.gpus}


def _job_id(job: Record, array: object, task: object, tasks: object, leader: object, offset: object) -> str:
    """The id as squeue and sacct print it."""
    if array_id := number(array):
        if folded := _text(tasks):
            if folded.startswith("0x"):
                runs = fields.parse_task_ranges(folded)
                folded = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
            return f"{int(array_id)}_[{folded}]"
        if (index := number(task)) is not None:
            return f"{int(array_id)}_{int(index)}"
    if leader_id := number(leader):
        return f"{int(leader_id)}+{int(number(offset) or 0)}"
    if (job_id := number(job.get("job_id"))) is None:
        raise ValueError("job_id")
    return str(int(job_id))


def _tres(entries: object) -> fields.Tres:
    return fields.parse_tres(",".join(f"{name}={count}" for name, count in tres_counts(entries)))


def _text(value: object) -> str | None:
    return str(value) or None if isinstance(value, str | int) else None
