"""The limits on QOSs, accounts and users, from sacctmgr."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from jobcast.backends.slurm import fields
from jobcast.core.cluster import Association, Limits, Policies, Qos, Settings

_FORMATS = {
    "qos": "Name,Preempt,Flags,MaxWall,MaxTRESPerJob,MinTRESPerJob,MaxTRESPerUser,MaxJobsPerUser,MaxSubmitJobsPerUser,"
    "MaxTRESPerAccount,MaxJobsPerAccount,MaxSubmitJobsPerAccount,GrpTRES,GrpJobs,GrpSubmitJobs",
    "association": "Account,User,Partition,ParentName,QOS,DefaultQOS,MaxWall,MaxTRESPerJob,MaxJobs,MaxSubmitJobs,"
    "GrpTRES,GrpJobs,GrpSubmitJobs",
    "user": "User,DefaultAccount",
}
_RESOURCES = {"cpu": "cpus", "node": "nodes", "mem": "memory_mb"}


def sacctmgr_commands(cluster: str) -> dict[str, list[str]]:
    """`parse_policies` takes the output of each under the same key."""
    return {
        table: ["sacctmgr", "--noheader", "--parsable2", "show", table, f"format={columns}"]
        + [f"cluster={cluster}"] * (table != "qos")
        for table, columns in _FORMATS.items()
    }


def parse_policies(replies: Mapping[str, str], settings: Settings) -> Policies:
    qos = list(_rows(replies, "qos", 2))
    preempted = {name for _, names, _ in qos for name in names.split(",")}
    return Policies(
        qos={name: _qos(rest, is_preemptible(name, preempted, settings)) for name, _, rest in qos},
        associations={(a, b, c): _association(rest) for a, b, c, rest in _rows(replies, "association", 3)},
        default_accounts={user: account for user, account in _rows(replies, "user", 1) if account},
    )


def is_preemptible(qos: str, preempted: Collection[str], settings: Settings) -> bool:
    """`preempted` are the QOSs that some QOS may preempt."""
    return qos in preempted or settings.own.get("PreemptType") != "preempt/qos"


def resource_of(tres: str) -> str | None:
    """The name in `Amounts` of one of Slurm's resources, if forecasts allow for it."""
    return tres.replace("gres/gpu", "gpus") if re.fullmatch("gres/gpu(:.+)?", tres) else _RESOURCES.get(tres)


def _rows(replies: Mapping[str, str], table: str, keys: int) -> Iterator[list[str]]:
    """The keys of each row, and the rest of it in one piece: most of a large site's rows differ only in their keys."""
    return (line.split("|", keys) for line in replies[table].splitlines() if "|" in line)


def _qos(text: str, preemptible: bool) -> Qos:
    flags, longest, per_job, least, *shared = text.split("|")
    per_user, per_account, in_all = (_amounts(*shared[first : first + 3]) for first in (0, 3, 6))
    limits = Limits(_longest_s(longest), _amounts(per_job), _amounts(least), per_user, per_account, in_all)
    if "Relative" in flags:  # Its amounts are percentages of the cluster.
        limits = Limits(limits.longest_s)
    lifts = "OverPartQOS" in flags, "PartitionTimeLimit" in flags, "PartitionMaxNodes" in flags
    return Qos(limits, *lifts, preemptible, "DenyOnLimit" in flags)


@lru_cache(maxsize=4096)
def _association(text: str) -> Association:
    parent, qos, default_qos, longest, per_job, jobs, submitted, *total = text.split("|")
    per_user = _amounts("", jobs, submitted)
    limits = Limits(_longest_s(longest), _amounts(per_job), per_user=per_user, in_all=_amounts(*total))
    return Association(limits, parent or None, frozenset(filter(None, qos.split(","))), default_qos or None)


def _longest_s(text: str) -> float | None:
    return fields.parse_limit_s(text) if text else None


def _amounts(tres: str, jobs: str = "", submitted: str = "") -> dict[str, float]:
    """Unlike in a job's TRES, zero here is a limit: none at all."""
    amounts = {name: float(count) for name, count in (("jobs", jobs), ("submitted", submitted)) if count}
    for name, _, amount in (part.partition("=") for part in tres.split(",")):
        if name == "mem":
            amounts["memory_mb"] = memory.mb if (memory := fields.parse_memory(amount)) else 0
        elif resource := resource_of(name):
            amounts[resource] = fields.parse_count(amount) or 0
    return amounts
