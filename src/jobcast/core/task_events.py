"""What happens to the tasks of a job, as a live source or a recording tells it. Times are seconds on any one clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jobcast.core.failures import Failure, failure_of
from jobcast.core.tasks import TaskState

_MESSAGE_CHARACTERS = 160

Metrics = Mapping[str, float | None]
"""Any names, which may first appear at any time. A value that is None or not finite counts as not reported."""

# These metrics tell of a task's circumstances. No model learns from them.
TIME_LIMIT, MEMORY_LIMIT = "time_limit_s", "memory_limit_bytes"
SUSPENDED = "suspended"
"""Sampled: 1 when a task is stopped, and 0 when it goes on. The time between is not run time."""
UPSTREAM_RATIO = "upstream_ratio"
"""Given at the start: how many times the median its item took in an earlier job, where it was flagged for skew."""
CIRCUMSTANCES = frozenset((TIME_LIMIT, MEMORY_LIMIT, SUSPENDED, UPSTREAM_RATIO))


@dataclass(frozen=True, slots=True)
class JobSize:
    """The number of tasks that a job is expected to have. A later one replaces it."""

    job: str
    tasks: int


@dataclass(frozen=True, slots=True)
class TaskStart:
    """A start of a task that is already running ends the earlier attempt, as a retry does."""

    job: str
    task: str
    time: float
    machine: str | None = None
    metrics: Metrics = field(default_factory=dict)
    item: str | None = None
    """The sample or partition that it works on, under the same name in every job of a pipeline."""


@dataclass(frozen=True, slots=True)
class TaskSample:
    job: str
    task: str
    time: float
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TaskEnd:
    """Totals that come with a task's end are sent as a sample at the same time."""

    job: str
    task: str
    time: float
    state: TaskState = TaskState.SUCCEEDED
    failure: Failure | None = None
    """None also for a task that was cancelled."""
    message: str = ""

    @property
    def kind(self) -> Failure | None:
        return self.failure or (Failure.ERROR if self.state is TaskState.FAILED else None)

    @classmethod
    def failed(cls, job: str, task: str, time: float, message: str) -> "TaskEnd":
        """`message` is what the engine says of it."""
        failure = failure_of(message)
        state = TaskState.KILLED if failure is Failure.PREEMPTED else TaskState.FAILED
        return cls(job, task, time, state, failure, message[:_MESSAGE_CHARACTERS])


TaskEvent = TaskStart | TaskSample | TaskEnd
Event = JobSize | TaskEvent
