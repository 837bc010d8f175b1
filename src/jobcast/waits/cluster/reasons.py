"""Slurm's reasons for a pending job, in plain words."""

import re
from enum import StrEnum
from typing import NamedTuple


class Standing(StrEnum):
    """What a pending job is waiting for."""

    QUEUED = "queued"  # Its turn.
    BEGIN_TIME = "begin time"
    DEPENDENCY = "dependency"
    HELD = "held"  # Somebody to release it.
    STALLED = "stalled"  # An administrator, to bring back nodes, a partition or a budget.
    NEVER = "never"  # Nothing: it cannot start as it is.


class Explanation(NamedTuple):
    standing: Standing
    words: str


_WORDS: dict[Standing, dict[str, str]] = {
    Standing.QUEUED: {
        "None|WaitingForScheduling": "Slurm has not looked at it yet",
        "Priority": "jobs with a higher priority are ahead of it",
        "Resources": "it is next in line, and waits for running jobs to end",
        "JobArrayTaskLimit": "as many tasks of its array are running as its throttle allows",
        "Licenses": "it waits for a software licence, which the forecast does not allow for",
        "Reservation": "it waits for its reservation to begin or to have room",
        "ReqNodeNotAvail.*(maintenance|reserved).*": "it would run into maintenance or a reservation",
        "ReqNodeNotAvail.*|NodeDown|NodeDrain": "a node that it needs is busy, reserved or down",
        "Nodes required for job are.*": "its nodes are down, drained, or kept for a partition of higher priority",
        "Cleaning": "it was requeued, and its last run is being cleaned up",
        "Prolog": "its nodes are being prepared",
        "BurstBuffer(Resources|StageIn)": "it waits for its burst buffer",
        "(Association|QOS)(Job|Resource|Time)Limit|AccountingPolicy": "its account or QOS is at one of its limits",
    },
    Standing.BEGIN_TIME: {"BeginTime": "its begin time has not come"},
    Standing.DEPENDENCY: {"Dependency": "it depends on other jobs"},
    Standing.HELD: {
        "JobHeldUser": "its owner holds it; `scontrol release` lets it go",
        "JobHeldAdmin": "an administrator holds it",
        "JobHoldMaxRequeue": "it is held after too many requeues",
        "ReservationDeleted": "it is held because its reservation was deleted",
        ".*requeue.*held.*|SpecialExit|JobLaunchFailure": "it was requeued and held; `scontrol release` lets it go",
    },
    Standing.STALLED: {
        "PartitionDown|PartitionInactive": "its partition is down",
        "QOSUsageThreshold": "its account has used more than its QOS allows",
        "FrontEndDown": "the cluster's front end is down",
    },
    Standing.NEVER: {
        "DependencyNeverSatisfied": "a job that it depends on did not end the way it needs",
        "PartitionTimeLimit": "it asks for more time than its partition allows",
        "PartitionNodeLimit": "its partition does not allow or have that number of nodes",
        "PartitionConfig": "it asks for more than its partition has",
        "BadConstraints": "no nodes match what it asks for",
        "MaxMemPerLimit": "it asks for more memory than its partition allows",
        "InvalidAccount": "its account is not valid",
        "InvalidQOS": "its QOS is not valid",
        "AccountNotAllowed": "its partition does not take its account",
        "QOSNotAllowed": "its partition does not take its QOS",
        "DeadLine": "it cannot end before its deadline",
    },
}
_LIMIT = re.compile(r"(?P<setter>QOS|Assoc|)(?P<kind>Max|Grp|Min)(?P<rest>\w+)", re.IGNORECASE)
_RESOURCES = {"cpu": "CPUs", "node": "nodes", "mem": "memory", "gres": "GPUs", "wall": "time", "jobs": "running jobs"}


def explain(reason: str | None) -> Explanation:
    reason = (reason or "None").strip()
    for standing, sentences in _WORDS.items():
        for pattern, words in sentences.items():
            if re.fullmatch(pattern, reason, re.IGNORECASE):
                return Explanation(standing, words)
    if limit := _LIMIT.fullmatch(reason):
        return _explain_limit(*(part.lower() for part in limit.groups()))
    return Explanation(Standing.QUEUED, f"Slurm says: {reason}")


def _explain_limit(setter: str, kind: str, rest: str) -> Explanation:
    """Slurm has over a hundred of these, such as `QOSMaxCpuPerUserLimit` and `AssocGrpGRESMinutes`."""
    whose = "its account" if setter == "assoc" else "its QOS"
    resource = next((words for prefix, words in _RESOURCES.items() if rest.startswith(prefix)), "resources")
    if kind == "min":
        return Explanation(Standing.NEVER, f"it asks for too little for {whose}, which sets a minimum of {resource}")
    if "perjob" in rest or "pernode" in rest:
        amount = f"{resource} for longer" if "minutes" in rest else resource
        return Explanation(Standing.NEVER, f"it asks for more {amount} than {whose} allows one job")
    if kind == "grp" and "runmin" not in rest and ("minutes" in rest or resource == "time"):
        return Explanation(Standing.STALLED, f"{whose} has too little of its budget left")
    if "peruser" in rest or (setter, kind) == ("assoc", "max"):
        return Explanation(Standing.QUEUED, f"its owner is at the limit on {resource} that {whose} sets for one user")
    if "peraccount" in rest:
        return Explanation(Standing.QUEUED, f"its account is at the limit on {resource} that its QOS sets")
    return Explanation(Standing.QUEUED, f"{whose} is at its limit on {resource} in use at once")
