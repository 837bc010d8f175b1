"""What happens to the tasks of a job, as a live source or a recording tells it. Times are seconds on any one clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jobcast.core.tasks import TaskState

Metrics = Mapping[str, float | None]
"""Any names, which may first appear at any time. A value that is None or not finite counts as not reported."""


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


TaskEvent = TaskStart | TaskSample | TaskEnd
Event = JobSize | TaskEvent
