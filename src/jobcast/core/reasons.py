"""Why a job waits or does not fit: typed values, which are put into words for the job's owner or for the public.

Sites name QOSs, features and reservations after projects and people, so the public's words leave such names out.
"""

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from jobcast.core.durations import format_duration

_RESOURCES = {"jobs": "running jobs", "cpus": "CPUs", "nodes": "nodes", "memory_mb": "memory", "gpus": "GPUs"}
_RESOURCES |= {"array_tasks": "array tasks", "shards": "GPU shards"}


def resource_name(resource: str) -> str:
    kind, _, gpu_type = resource.partition(":")
    return f"{gpu_type} {_RESOURCES[kind]}".lstrip()


class Amount(NamedTuple):
    """Of a resource, as in `Amounts`, or of `seconds`."""

    size: float
    resource: str

    def __str__(self) -> str:
        """`1 node`, `4 a100 GPUs`, `15.6 GB of memory`."""
        size = self.size
        if self.resource == "seconds":
            return format_duration(size)
        if self.resource == "memory_mb":
            return f"{round(size / 1024, 1):,g} GB of memory" if size >= 1024 else f"{size:,.0f} MB of memory"
        name = resource_name(self.resource)
        return f"{size:,.0f} {name.removesuffix('s') if size == 1 else name}"


class ReasonKind(Enum):
    """Each has its words for the owner and, where they differ, for the public. Calling one gives a `Reason`."""

    # What holds a queued job back.
    UNKNOWN_CODE = "{} says: {}", "the scheduler gives a reason of its own"
    HELD = "it is held"
    BEGIN_TIME = "its begin time has not come"
    JUST_ELIGIBLE = "its begin time has just come"
    FITS_SOME_PARTITIONS = "it waits its turn in those of its partitions that it fits"
    IN_PARTITION = "{} ({})"

    # What a forecast rests on.
    RESERVATION = "a reservation keeps it out for the next {}"
    AT_A_LIMIT = "a limit on the user, account, QOS or array holds it until earlier jobs end"
    NO_JOB_AHEAD = "no job is ahead in this partition"
    ONE_JOB_AHEAD = "1 job is ahead in this partition"
    JOBS_AHEAD = "{:,.0f} jobs are ahead in this partition"
    OWN_JOBS_RUNNING = "{}, and you already have {:,.0f} running", "{}, and its owner already has {:,.0f} running"
    OWN_JOBS_AHEAD = "you have {:,.0f} waiting from earlier", "its owner has {:,.0f} waiting from earlier"
    ROOM_NOW = "there seems to be room for it now, without delaying them"
    ROOM_LATER = "running jobs should free enough {} in about {}"
    ROOM_CONTESTED = "{}, though jobs ahead may take them"
    LAST_WAIT = "the last job of this size to start had waited {}"
    AFTER_DEPENDENCIES = "after the jobs that it depends on, it is taken to wait as long as it would now"
    AFTER_BEGIN_TIME = "after its begin time, it is taken to wait as long as it would now"
    DEPENDENCIES_SUCCEED = "those jobs are taken to succeed"
    NO_RELEASE = "there is no forecast for what it waits for, such as a failure or a held job"
    DEADLINE = "there is a {:.0%} chance that {} drops it: to meet its deadline, it must start within {}"
    ROUTED = "the routing queue {} would send it to {}"

    # What to know before choosing a partition.
    PREEMPTS = "jobs in this partition may be preempted"
    HAS_GPUS = "this partition has GPUs, which the job does not need"
    RESTRICTED = "only some users, accounts or groups may use this partition"

    # Why a job does not fit a partition.
    QOS = "QOS {}", "its QOS"
    PARTITION_DOWN = "the partition is down"
    NODES_DOWN = "too many of the nodes that it needs are down or drained"
    PARTITION_CLOSED = "the partition takes no new jobs"
    NEEDS_RESERVATION = "the partition takes only jobs with a reservation"
    OTHER_GROUPS = "the partition is for other groups of users"
    OTHER_USERS = "the partition is for other users"
    BY_ROUTE_ONLY = "the partition takes jobs only from a routing queue"
    NO_ROUTE = "no partition that it routes to takes the job: {}"
    CHUNKS_DO_NOT_FIT = "its chunks do not fit on the partition's nodes all at once"
    AND = "{}; {}"
    UNKNOWN_HARDWARE = "its nodes are not listed, and no job that ran there is known to have had {}"
    ON_A_NODE = "{} on a node"
    NEVER_RAN = "no job is known to have run there"
    BEYOND_HISTORY = "its limits are unknown, and no job that ran there asked for more than {}"
    OTHER_ACCOUNTS = "the partition is for other accounts"
    OTHER_QOS = "the partition does not take QOS {}", "the partition does not take its QOS"
    ONLY_QOS = "the partition does not take QOS {}; it takes {}", "the partition does not take its QOS"
    NO_ACCOUNT = "the user has no account to run jobs under; an administrator can add one"
    NO_ASSOCIATION = "the user may not use the account in this partition"
    QOS_DENIED = "the account may not use QOS {}", "the account may not use its QOS"
    TOO_LONG = "{} allows at most {}"
    TOO_SHORT = "{} is for jobs of over {}"
    DEFAULT_TOO_LONG = "it needs a time limit: it would be given {}, and {} allows at most {}"
    TOO_LARGE = "{} allows a job at most {}"
    TOO_SMALL = "{} is for jobs of at least {}"
    OVER_QUOTA = "{} allows {} at most {}"
    QUEUE_FULL = (
        "it would be refused: {} allows {} at most {:,.0f} jobs in the queue, and this would make {:,.0f}",
        "it would be refused: {} allows {} at most {:,.0f} jobs in the queue",
    )
    TASK_INDEX = "an array's indices go up to {:,.0f} at most"
    IN_PART = "part {} does not fit: {} ({})"
    NO_NODES = "it has no nodes to use"
    NO_MATCH = "no node there matches {}", "no node there matches its constraint"
    NO_RESOURCE = "no node there has {}"
    NO_KNOWN_RESOURCE = "no node there is known to have {}"
    SMALL_NODES = "a node there has at most {}"
    TOO_FEW = "it has only {} for such a job"
    TOO_FEW_ON_NODES = "it has only {} on {} for such a job"

    def __init__(self, for_owner: str, for_public: str | None = None) -> None:
        self.for_owner, self.for_public = for_owner, for_public or for_owner

    def __call__(self, *values: "float | str | Amount | Reason") -> "Reason":
        return Reason(self, values)


class Reason(NamedTuple):
    kind: ReasonKind
    values: "tuple[float | str | Amount | Reason, ...]" = ()

    def words(self, *, public: bool) -> str:
        return _words(self, public)

    def __str__(self) -> str:
        return _words(self, False)


@lru_cache(maxsize=4096)  # The jobs of a large queue share few reasons.
def _words(reason: Reason, public: bool) -> str:
    values = (_words(value, public) if isinstance(value, Reason) else value for value in reason.values)
    return (reason.kind.for_public if public else reason.kind.for_owner).format(*values)
