"""A cluster at one moment: its hardware, its rules and its queue."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import TypedDict

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA


class Blocker(StrEnum):
    """What a pending job is waiting for."""

    QUEUED = "queued"  # Its turn.
    BEGIN_TIME = "begin time"
    DEPENDENCY = "dependency"
    HELD = "held"  # Somebody to release it.
    STALLED = "stalled"  # An administrator, to bring back nodes, a partition or a budget.
    NEVER = "never"  # Nothing: it cannot start as it is.
    NODE_COUNT = "node count"  # Too few nodes. Their states will tell whether that is `STALLED` or `NEVER`.


class DependencyKind(StrEnum):
    START = "start"
    END = "end"
    SUCCESS = "success"
    SAME_TASK = "same task"  # The success of that array's task with the same index.
    NAMESAKES = "namesakes"  # The end of the user's earlier jobs with the same name.
    OTHER = "other"  # What cannot be forecast, such as a failure.


class Dependency(TypedDict):
    kind: DependencyKind
    job: str | None  # A `job`, `number` or `array` in the queue.
    delay_s: float


_LIVE_SCHEMA = pl.Schema(
    {
        "number": pl.String(),  # The scheduler's plain id, which pending tasks of an array share.
        "array": pl.String(),  # The id of the array that this is a task of.
        "task": pl.Float64(),  # Its index there.
        "throttle": pl.Float64(),  # How many tasks of that array may run at once.
        "partitions": pl.String(),  # Joined by commas.
        "priority": pl.Float64(),  # Higher starts first.
        "blocker": pl.String(),  # A `Blocker`. Null leaves it to `held`.
        "explanation": pl.String(),  # Of the blocker, in plain words that name nobody. Null if there are none.
        "reason": pl.String(),  # The scheduler's own code for the blocker, only to be shown.
        "estimate": pl.Float64(),  # When the scheduler expects it to start.
        "dependencies": pl.List(pl.Struct({"kind": pl.String, "job": pl.String, "delay_s": pl.Float64})),  # Unmet.
        "any_dependency": pl.Boolean(),  # One of them is enough.
        "dependency": pl.String(),  # As the scheduler spells them.
        "reservation": pl.String(),
        "constraint": pl.String(),  # On the nodes' features, as `Request.constraint`.
        "chunks": pl.String(),  # `Request.chunks` and `Request.arrangement`, as a JSON list of the two.
        "exclusive": pl.Boolean(),
        "whole_cores": pl.Boolean(),  # Each of its `cpus` takes a core to itself.
        "shards": pl.Float64(),  # Parts of shared GPUs, in all.
        "leader": pl.String(),  # The id of the job that this is a part of. All its parts start together.
        "start_by": pl.Float64(),  # The scheduler drops it if it has not started by then.
        "suspended": pl.Boolean(),
        "suspended_s": pl.Float64(),  # How much of the time since its start it has not run.
        "hosts": pl.List(pl.String),  # The nodes that a running job holds.
    }
)
QUEUE_SCHEMA = pl.Schema([*JOB_SCHEMA.items(), *_LIVE_SCHEMA.items()])
"""One row per job or array task, oldest first. `queue` is the first of `partitions`. `eligible` may lie ahead."""

Amounts = Mapping[str, float]
"""By resource: `jobs`, `cpus`, `nodes`, `memory_mb`, `gpus`, or GPUs of one type, as in `gpus:a100`.

`jobs` are those that run. `submitted` also counts the pending ones, and a job beyond that limit is refused.
"""


@dataclass(frozen=True, slots=True)
class Hardware:
    cpus: float
    memory_mb: float
    gpus: tuple[tuple[str, float], ...] = ()  # Type and count. The type is empty where the site gives none.
    features: frozenset[str] = frozenset()
    guessed: bool = False  # The node is hidden, and this is the mean of its partition.
    cpus_per_core: float = 1  # Jobs do not share a core.
    shards: float = 0  # The parts in which its GPUs can be shared.

    def gpus_of(self, gpu_type: str | None) -> float:
        return sum(count for name, count in self.gpus if self.guessed or gpu_type in (None, name))


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    hardware: Hardware
    partitions: frozenset[str]
    up: bool = True  # It takes new jobs.
    busy_cpus: float = 0
    busy_memory_mb: float = 0
    busy_gpus: float = 0
    planned: bool = False  # The scheduler keeps it for a pending job.


@dataclass(frozen=True)
class Access:
    allowed: frozenset[str] | None = None  # None allows all but the denied.
    denied: frozenset[str] = frozenset()

    def admits(self, *names: str) -> bool:
        return self.denied.isdisjoint(names) if self.allowed is None else not self.allowed.isdisjoint(names)


@dataclass(frozen=True, slots=True)
class Limits:
    longest_s: float | None = None
    per_job: Amounts = field(default_factory=dict)  # This and the next may also hold `seconds` and `array_tasks`.
    least_per_job: Amounts = field(default_factory=dict)
    per_user: Amounts = field(default_factory=dict)  # This and the rest are over the jobs that run at once.
    per_account: Amounts = field(default_factory=dict)
    in_all: Amounts = field(default_factory=dict)
    of_users: Mapping[str, Amounts] = field(default_factory=dict)  # By name, in place of `per_user`.


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool = False
    hidden: bool | None = False  # None where the scheduler does not tell.
    takes_jobs: bool = True
    starts_jobs: bool = True
    preempts: bool = False
    tier: float | None = None  # Where only the jobs of a higher tier preempt.
    needs_reservation: bool = False
    whole_nodes: bool = False
    jobs_per_cpu: int = 1
    longest_s: float = math.inf
    default_limit_s: float | None = None
    least_nodes: float = 0
    most_nodes: float = math.inf
    most_cpus: float = math.inf  # For a job in all. It counts only where no nodes are known.
    most_cpus_per_node: float = math.inf
    most_memory_per_node_mb: float = math.inf
    most_memory_per_cpu_mb: float = math.inf  # A job that wants more is given more CPUs.
    default_memory_per_cpu_mb: float | None = None
    default_memory_per_node_mb: float | None = None
    default_memory_per_gpu_mb: float | None = None
    default_cpus_per_gpu: float | None = None
    qos: str | None = None  # Its limits hold for every job in the partition.
    accounts: Access = Access()
    groups: Access = Access()
    job_qos: Access = Access()
    users: Access = Access()
    limits: Limits = field(default_factory=Limits, hash=False)  # Its own, beside those of its QOS.
    default_cpus_per_chunk: float = 1  # A chunk's default memory is that per node.
    routes: tuple[str, ...] = ()  # It runs no jobs, and passes each on to the first of these that takes it.
    by_route_only: bool = False
    reservation: str | None = None  # That all its jobs run in.
    most_ever_run: Amounts | None = field(default=None, hash=False)  # By one job. It stands in for unknown limits.


@dataclass(frozen=True)
class Reservation:
    name: str
    start: float
    end: float
    hosts: frozenset[str]
    cpus: float | None = None  # None if it takes its nodes whole.


@dataclass(frozen=True)
class Qos:
    limits: Limits = field(default_factory=Limits)
    overrides_partition_qos: bool = False
    lifts_partition_time: bool = False
    lifts_partition_nodes: bool = False
    preemptible: bool = True  # In a partition that preempts.
    refuses_misfits: bool = False  # At once, even if the job names another QOS that it fits.


@dataclass(frozen=True, slots=True)
class Association:
    """An account, or a user's place in one."""

    limits: Limits = field(default_factory=Limits)
    parent: str | None = None
    qos: frozenset[str] = frozenset()
    default_qos: str | None = None


@dataclass(frozen=True)
class Policies:
    qos: Mapping[str, Qos] = field(default_factory=dict)
    # By account, user and partition. The last two are empty where they do not apply.
    associations: Mapping[tuple[str, str, str], Association] = field(default_factory=dict)
    default_accounts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    name: str
    version: str = ""
    has_accounting: bool = True
    enforced: frozenset[str] = frozenset()  # Of `associations`, `limits` and `qos`.
    private: frozenset[str] = frozenset()  # What ordinary users cannot see of others, such as `jobs`.
    counts_memory: bool = True
    backfills: bool = True
    whole_nodes: bool = False
    total_cpus: float | None = None  # Where no nodes are known.
    default_memory_per_cpu_mb: float | None = None
    default_memory_per_node_mb: float | None = None
    max_task_index: float = math.inf  # In an array.
    takes_qos_lists: bool = False
    spreads_shards: bool = True  # Those of a job may come from several GPUs of a node.
    own: Mapping[str, str] = field(default_factory=dict)  # What only its back end reads, in the scheduler's words.
    scheduler: str = "scheduler"  # Its name, as its users write it.
    privacy_setting: str = "a setting of the scheduler"  # What makes things `private`, for messages.
    terms: tuple[tuple[str, str], ...] = ()  # jobcast's words, each with the scheduler's own: partition, queue.
    limits: Limits = field(default_factory=Limits)  # Over all partitions.
    history_max_age_s: float = 60  # History that was fetched this recently is not asked for again.
    history_lasts_s: float = math.inf  # Then the scheduler forgets a job.
    history_remark: str | None = None  # What the scheduler's history lacks, and what would help.

    def worded(self, text: str) -> str:
        """One of jobcast's sentences, in the terms of this scheduler."""
        return _worded(text, self.terms)


@lru_cache(maxsize=4096)  # The jobs of a large queue share few sentences.
def _worded(text: str, terms: tuple[tuple[str, str], ...]) -> str:
    for ours, theirs in terms:
        text = re.sub(rf"(?<![\w'=-]){re.escape(ours)}(?=s?\b)", theirs.replace("\\", ""), text)
    return text


@dataclass(frozen=True)
class Cluster:
    now: float
    settings: Settings
    nodes: tuple[Node, ...]
    partitions: Mapping[str, Partition]
    queue: pl.DataFrame  # Pending and running jobs, and those that ended in the last few minutes.
    reservations: tuple[Reservation, ...] = ()
    policies: Policies = field(default_factory=Policies)
    hides_jobs: bool = False  # The queue lacks other people's jobs.
    notes: tuple[str, ...] = ()  # What could not be read.
    unseen: Mapping[str, str] = field(default_factory=dict)  # Those on `nodes`, `partitions` and `reservations`.
