"""The controller's state from slurmrestd's JSON. Each record is respelled as the commands print it, and so read."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import polars as pl

from jobcast.backends.slurm import scontrol
from jobcast.backends.slurm.fields import parse_state
from jobcast.backends.slurm.json_values import at, number
from jobcast.backends.slurm.squeue import FIELDS, SEPARATOR, parse_squeue
from jobcast.core.cluster import Node, Partition, Reservation, Settings
from jobcast.core.jobs import JobState

Record = Mapping[str, Any]

_END_OF_JOB = "\x1e"
_JOB_TEXTS = {
    "reason": "state_reason",
    "partitions": "partition",
    "per_job": "tres_per_job",
    "per_node": "tres_per_node",
    "per_task": "tres_per_task",
    "reservation": "resv_name",
    "machine": "nodes",
    "constraint": "features",
    **{name: name for name in ("account", "qos", "dependency", "name")},
}
_JOB_NUMBERS = {
    "number": "job_id",
    "nodes": "node_count",
    "task_count": "tasks",
    **{name: f"{name}_time" for name in ("submit", "start", "end")},
    **{name: name for name in ("priority", "cpus")},
}


def parse_queue(jobs: Iterable[Record]) -> tuple[pl.DataFrame, list[str]]:
    rows = (_squeue_cells(job) for job in jobs)
    lines = (SEPARATOR.join(_plain(row[name]) for name in FIELDS.values()) for row in rows)
    return parse_squeue("".join(f"{line}{_END_OF_JOB}\n" for line in lines), _END_OF_JOB)


def parse_nodes(nodes: Iterable[Record]) -> list[Node]:
    return scontrol.parse_nodes(
        _lines(
            {
                "NodeName": node["name"],
                "State": _joined([node.get("state"), node.get("state_flags")]).upper(),
                "CPUTot": _whole(node.get("effective_cpus")) or _whole(node.get("cpus")),
                "RealMemory": _whole(node.get("real_memory")),
                "MemSpecLimit": _whole(node.get("specialized_memory")),
                "Gres": node.get("gres"),
                "AvailableFeatures": node.get("features"),
                "Partitions": node.get("partitions"),
                "CPUAlloc": _whole(node.get("alloc_cpus")),
                "AllocMem": _whole(node.get("alloc_memory")),
                "AllocTRES": node.get("tres_used"),
            }
            for node in nodes
        )
    )


def parse_partitions(partitions: Iterable[Record]) -> dict[str, Partition]:
    """The default memory is often the cluster's, which slurmrestd does not give, so a job is taken to need little."""
    return scontrol.parse_partitions(_lines(map(_partition, partitions)), Settings("", default_memory_per_cpu_mb=1))


def parse_reservations(reservations: Iterable[Record]) -> list[Reservation]:
    return scontrol.parse_reservations(
        _lines(
            {
                "ReservationName": one["name"],
                "StartTime": _whole(one.get("start_time")),
                "EndTime": _whole(one.get("end_time")),
                "Nodes": one.get("node_list"),
                "TRES": one.get("tres"),
            }
            for one in reservations
        )
    )


def _squeue_cells(job: Record) -> dict[str, str]:
    cells = {name: _joined(job.get(key)) for name, key in _JOB_TEXTS.items()}
    cells |= {name: _whole(job.get(key)) for name, key in _JOB_NUMBERS.items()}
    array, leader, throttle, eligible = (
        _whole(job.get(key)).lstrip("0") for key in ("array_job_id", "het_job_id", "array_max_tasks", "eligible_time")
    )
    name, tasks = cells["number"], ""
    if array:
        folded = _joined(job.get("array_task_string"))
        tasks = folded or _whole(job.get("array_task_id"))
        tasks += f"%{throttle}" if throttle and folded and "%" not in folded else ""
        name = f"{array}_{tasks}"
    elif leader:
        name = f"{leader}+{_whole(job.get('het_job_offset'))}"
    states = _joined(job.get("job_state")).split(",")
    sharing = _joined([job.get("shared"), job.get("exclusive")]).split(",")
    return cells | {
        "job": name,
        "eligible": eligible,
        "array": array,
        "tasks": tasks,
        "state": next((state for state in states if parse_state(state) != JobState.UNKNOWN), states[0]),
        "limit": _minutes(job.get("time_limit")),
        "user": job.get("user_name") or _whole(job.get("user_id")),
        "tres": job.get("tres_alloc_str") or job.get("tres_req_str") or "",
        "sharing": "NO" if {"none", "true"} & set(sharing) else "OK",
    }


def _partition(one: Record) -> dict[str, object]:
    """Flat until v0.0.38, and nested since."""
    first = partial(at, one)
    flags = _joined(first("flags", "partition.flags")).lower().split(",")
    qos = first("qos.assigned", "qos")
    return {
        "PartitionName": one["name"],
        "State": _joined(first("partition.state", "state")).upper() or "UP",
        "Default": "YES" * ("default" in flags),
        "Hidden": "YES" * ("hidden" in flags),
        "MaxTime": _minutes(first("maximums.time", "max_time_limit")),
        "DefaultTime": _minutes(first("defaults.time", "default_time_limit")),
        "MinNodes": _whole(first("minimums.nodes", "min nodes per job", "min_nodes_per_job")),
        "MaxNodes": _whole(first("maximums.nodes", "maximum_nodes_per_job")),
        "MaxCPUsPerNode": _whole(first("maximums.cpus_per_node", "maximum_cpus_per_node")),
        "DefMemPerCPU": _whole(first("defaults.partition_memory_per_cpu")),
        "DefMemPerNode": _whole(first("defaults.partition_memory_per_node")),
        "MaxMemPerNode": _whole(first("maximums.partition_memory_per_node")),
        "OverSubscribe": _oversubscription(first("maximums.oversubscribe")),
        "QoS": qos if isinstance(qos, str) else "",
        "AllowAccounts": first("accounts.allowed", "allowed_accounts"),
        "DenyAccounts": first("accounts.deny", "denied_accounts"),
        "AllowQos": first("qos.allowed", "allowed_qos"),
        "DenyQos": first("qos.deny", "denied_qos"),
        "AllowGroups": first("groups.allowed", "allowed_groups"),
    }


def _oversubscription(setting: object) -> str:
    jobs = _whole(at(setting, "jobs"))
    return "EXCLUSIVE" if jobs == "0" else f"FORCE:{jobs}" if "force" in _joined(at(setting, "flags")).lower() else "NO"


def _lines(records: Iterable[Mapping[str, object]]) -> str:
    pairs = ((f"{key}={'_'.join(_joined(value).split())}" for key, value in one.items()) for one in records)
    return "\n".join(" ".join(line) for line in pairs)


def _joined(value: object) -> str:
    if isinstance(value, list):
        return ",".join(filter(None, map(_joined, value)))
    return "" if value is None else str(value)


def _whole(value: object) -> str:
    amount = number(value)
    return str(int(amount)) if amount is not None and 0 <= amount < math.inf else ""


def _minutes(value: object) -> str:
    if number(value) in (math.inf, -1):
        return "UNLIMITED"
    return f"{minutes}:00" if (minutes := _whole(value)) else ""


def _plain(text: str) -> str:
    return text.replace(SEPARATOR, " ").replace(_END_OF_JOB, " ")
