"""Records from slurmrestd's JSON, which is flat until v0.0.38 and nested since."""

import math
import time
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import polars as pl

from jobcast.backends.slurm import fields, sacctmgr, scontrol, squeue
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.backends.slurm.json_values import at, number, tres_counts
from jobcast.core.cluster import (
    Access,
    Association,
    Hardware,
    Limits,
    Node,
    Partition,
    Policies,
    Qos,
    Reservation,
    Settings,
)
from jobcast.core.durations import MINUTE_S
from jobcast.core.jobs import JobState
from jobcast.io.parsing.job_states import parse_state

Record = Mapping[str, Any]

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
    **{name: f"{name}_time" for name in ("submit", "eligible", "start", "end")},
    **{name: name for name in ("priority", "cpus", "deadline")},
    "least_limit": "time_minimum",
}
_PARTITION_RULES = {
    "DefMemPerCPU": ("defaults.partition_memory_per_cpu", "default_memory_per_cpu"),
    "DefMemPerNode": ("defaults.partition_memory_per_node", "default_memory_per_node"),
    "MaxMemPerCPU": ("maximums.partition_memory_per_cpu", "maximum_memory_per_cpu"),
    "MaxMemPerNode": ("maximums.partition_memory_per_node", "maximum_memory_per_node"),
    "PriorityTier": ("priority.tier", "priority_tier"),
    "PreemptMode": ("preempt_mode", "preemption_mode"),
    "JobDefaults": ("defaults.job",),
    "Exclusive": ("partition.exclusive",),
    "OverSubscribe": ("partition.oversubscribe",),
}


def parse_settings(reply: Record) -> Settings:
    return scontrol.settings_of(
        {key: _text(one) for key, one in (reply["slurm_conf"] | reply["slurm_conf_meta"]).items()}
    )


def parse_queue(jobs: Iterable[Record], version: str) -> tuple[pl.DataFrame, list[str]]:
    """Even in JSON, a job's resources, hosts and tasks are strings in Slurm's own notation."""
    schema = dict.fromkeys(squeue.FIELDS.values(), pl.String) | {"exclusive": pl.Boolean}
    return squeue.queue_of(pl.DataFrame([_job_fields(job) for job in jobs], schema=schema), version)


def parse_node(node: Record) -> Node:
    hardware = Hardware(
        cpus=_count(node.get("effective_cpus")) or _count(node.get("cpus")) or 0,
        memory_mb=(_count(node.get("real_memory")) or 0) - (_count(node.get("specialized_memory")) or 0),
        gpus=scontrol.gpus_by_type(node.get("gres") or ""),
        features=_names(node.get("features")),
        cpus_per_core=scontrol.cpus_per_core(*(node.get(key) or 0 for key in ("cpus", "sockets", "cores", "threads"))),
        shards=fields.parse_shards(node.get("gres") or ""),
    )
    return Node(
        node["name"],
        hardware,
        _names(node.get("partitions")),
        up=scontrol.is_up(state := _joined([node.get("state"), node.get("state_flags")]).upper()),
        planned="PLANNED" in state,
        busy_cpus=_count(node.get("alloc_cpus")) or 0,
        busy_memory_mb=_count(node.get("alloc_memory")) or 0,
        busy_gpus=fields.parse_gpus(node.get("tres_used") or "")[0],
    )


def parse_partition(partition: Record, settings: Settings) -> Partition:
    first = partial(at, partition)

    def access(allowed: object, denied: object) -> Access:
        return Access(_names(allowed) - {"ALL"} or None, _names(denied))

    flags = _joined(first("flags", "partition.flags")).lower().split(",")
    state, qos = _joined(first("partition.state", "state")).upper() or "UP", first("qos.assigned", "qos")
    own = {key: _text(first(*paths)).replace("CLUSTER_GLOBAL", "") or None for key, paths in _PARTITION_RULES.items()}
    own["PreemptMode"] = own["PreemptMode"] and own["PreemptMode"].upper()
    if not own["OverSubscribe"]:  # Before v0.0.45, from which on this count is always 0.
        jobs, is_forced = first("maximums.oversubscribe.jobs"), first("maximums.oversubscribe.flags") == ["force"]
        own["OverSubscribe"] = "EXCLUSIVE" if jobs == 0 else f"FORCE:{jobs}" if is_forced else None
    if not (settings.own or own["DefMemPerCPU"] or own["DefMemPerNode"] not in (None, "0")):
        own["DefMemPerCPU"] = "1"  # The cluster's default cannot be seen, so a job is taken to need little.
    return Partition(
        partition["name"],
        is_default="default" in flags,
        hidden=None if first("flags", "partition.flags") is None else "hidden" in flags,
        takes_jobs=state in ("UP", "DOWN"),
        starts_jobs=state in ("UP", "DRAIN"),
        needs_reservation="reservation_required" in flags,
        longest_s=_seconds(first("maximums.time", "max_time_limit")) or math.inf,
        default_limit_s=_seconds(first("defaults.time", "default_time_limit")),
        least_nodes=_count(first("minimums.nodes", "min nodes per job", "min_nodes_per_job")) or 0,
        most_nodes=_count(first("maximums.nodes", "maximum_nodes_per_job")) or math.inf,
        most_cpus_per_node=_count(first("maximums.cpus_per_node", "maximum_cpus_per_node")) or math.inf,
        qos=qos if qos and isinstance(qos, str) else None,
        accounts=access(first("accounts.allowed", "allowed_accounts"), first("accounts.deny", "denied_accounts")),
        groups=access(first("groups.allowed", "allowed_groups"), None),
        job_qos=access(first("qos.allowed", "allowed_qos"), first("qos.deny", "denied_qos")),
        **scontrol.partition_rules(own.get, settings),
    )


def parse_reservation(reservation: Record) -> Reservation:
    return Reservation(
        reservation["name"],
        _count(reservation.get("start_time")) or 0,
        _count(reservation.get("end_time")) or math.inf,
        frozenset(expand_hosts(reservation.get("node_list") or "")),
        fields.parse_tres(reservation.get("tres") or "").cpus,
    )


def parse_policies(qos: list[Record], associations: list[Record], users: list[Record], settings: Settings) -> Policies:
    names = {str(one["id"]): one["name"] for one in qos if "id" in one}
    preempted = {names.get(name, name) for one in qos for name in _names(at(one, "preempt.list"))}
    return Policies(
        qos={one["name"]: _qos(one, sacctmgr.is_preemptible(one["name"], preempted, settings)) for one in qos},
        associations={
            (one.get("account") or "", one.get("user") or "", one.get("partition") or ""): _association(one, names)
            for one in associations
        },
        default_accounts={user["name"]: account for user in users if (account := at(user, "default.account"))},
    )


def _qos(qos: Record, preemptible: bool) -> Qos:
    most, flags = partial(at, at(qos, "limits.max")), qos.get("flags") or ()
    limits = Limits(
        longest_s=_seconds(most("wall_clock.per.job")),
        per_job=_amounts(most("tres.per.job")),
        least_per_job=_amounts(at(qos, "limits.min.tres.per.job")),
        per_user=_amounts(most("tres.per.user"), most("jobs.active_jobs.per.user"), most("jobs.per.user")),
        per_account=_amounts(most("tres.per.account"), most("jobs.active_jobs.per.account"), most("jobs.per.account")),
        in_all=_amounts(most("tres.total"), most("active_jobs.count"), most("jobs.count")),
    )
    return Qos(
        Limits(limits.longest_s) if "RELATIVE" in flags else limits,  # Its amounts are percentages of the cluster.
        overrides_partition_qos="OVERRIDE_PARTITION_QOS" in flags,
        lifts_partition_time="PARTITION_TIME_LIMIT" in flags,
        lifts_partition_nodes="PARTITION_MAXIMUM_NODE" in flags,
        preemptible=preemptible,
        refuses_misfits="DENY_LIMIT" in flags,
    )


def _association(association: Record, qos_names: Mapping[str, str]) -> Association:
    """Older releases name a QOS by its number."""
    most, default_qos = partial(at, association.get("max")), _joined(at(association, "default.qos"))
    limits = Limits(
        longest_s=_seconds(most("jobs.per.wall_clock")),
        per_job=_amounts(most("tres.per.job")),
        per_user=_amounts(None, most("jobs.active"), most("jobs.total")),
        in_all=_amounts(most("tres.total"), most("jobs.per.count"), most("jobs.per.submitted")),
    )
    qos = frozenset(qos_names.get(name, name) for name in _names(at(association, "qos", "QOS")))
    parent = association.get("parent_account") or None
    return Association(limits, parent, qos, qos_names.get(default_qos, default_qos) or None)


def _job_fields(job: Record) -> dict[str, object]:
    cells = {name: _joined(job.get(key)) for name, key in _JOB_TEXTS.items()}
    cells |= {name: _digits(job.get(key)) for name, key in _JOB_NUMBERS.items()}
    array, leader, throttle = (
        _digits(job.get(key)).lstrip("0") for key in ("array_job_id", "het_job_id", "array_max_tasks")
    )
    name, tasks = cells["number"], ""
    if array:
        folded = _joined(job.get("array_task_string"))
        tasks = folded or _digits(job.get("array_task_id"))
        tasks += f"%{throttle}" if throttle and folded and "%" not in folded else ""
        name = f"{array}_[{tasks}]" if folded else f"{array}_{tasks}"
    elif leader:
        name = f"{leader}+{_digits(job.get('het_job_offset'))}"
    states = _joined(job.get("job_state")).split(",")
    used_s = _count(job.get("pre_sus_time")) or 0
    if "SUSPENDED" not in states:
        used_s += time.time() - (_count(job.get("suspend_time")) or _count(job.get("start_time")) or time.time())
    return {
        **cells,
        "used": f"{max(used_s, 0):.0f}",
        "threads": f"*:*:{_digits(job.get('threads_per_core'))}",
        "job": name,
        "array": array,
        "tasks": tasks,
        "state": next((state for state in states if parse_state(state) != JobState.UNKNOWN), states[0]),
        "limit": "UNLIMITED" if number(job.get("time_limit")) in (math.inf, -1) else _digits(job.get("time_limit")),
        "user": job.get("user_name") or _digits(job.get("user_id")),
        "tres": job.get("tres_alloc_str") or job.get("tres_req_str") or "",
        "exclusive": bool(
            {"none", "true", "node"} & _names(_joined([job.get("shared"), job.get("exclusive")]).lower())
        ),
    }


def _amounts(tres: object, jobs: object = None, submitted: object = None) -> dict[str, float]:
    counts = [(sacctmgr.resource_of(name), count) for name, count in tres_counts(tres)]
    counts += [("jobs", jobs), ("submitted", submitted)]
    return {resource: amount for resource, count in counts if resource and (amount := _count(count)) is not None}


def _count(value: object) -> float | None:
    """None if it is unset or unlimited."""
    amount = number(value)
    return amount if amount is not None and 0 <= amount < math.inf else None


def _seconds(minutes: object) -> float | None:
    return None if (count := _count(minutes)) is None else count * MINUTE_S


def _digits(value: object) -> str:
    return "" if (count := _count(value)) is None else f"{count:.0f}"


def _text(value: object) -> str:
    """A setting as scontrol prints it."""
    return (
        _digits(value) if isinstance(value, int) or (isinstance(value, dict) and "number" in value) else _joined(value)
    )


def _joined(value: object) -> str:
    if isinstance(value, list):
        return ",".join(filter(None, map(_joined, value)))
    return "" if value is None else str(value)


def _names(value: object) -> frozenset[str]:
    return frozenset(filter(None, _joined(value).split(",")))
