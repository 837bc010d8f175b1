"""The parts of the replies of Spark's REST API that jobcast reads."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, field

from jobcast.backends.spark import events as spark_events


class _Served(Struct, rename="camel", gc=False):
    pass


class ApplicationAttempt(_Served):
    start_time_epoch: float
    last_updated_epoch: float
    completed: bool
    attempt_id: str | None = None
    app_spark_version: str = ""


class ApplicationInfo(_Served):
    id: str
    attempts: list[ApplicationAttempt]
    """The latest first."""


class Environment(_Served):
    spark_properties: list[tuple[str, str]]


class Executor(_Served):
    id: str
    completed_tasks: int = 0
    total_cores: int | None = None


class Stage(_Served):
    status: str
    stage_id: int
    attempt_id: int
    num_tasks: int
    name: str = ""
    description: str | None = None
    submission_time: str | None = None
    completion_time: str | None = None


class Job(_Served):
    job_id: int
    stage_ids: list[int]


class PlanNode(_Served):
    node_name: str


class Query(_Served):
    id: int
    running_job_ids: list[int] = field(default_factory=list)
    nodes: list[PlanNode] = field(default_factory=list)
    modified_configs: dict[str, str] = field(default_factory=dict)
    """Only the newest releases tell what the session has changed."""


def _as_served(logged: Any) -> Any:
    """A part of an event log, with the names that the REST API gives its fields."""
    fields = []
    for each in msgspec.structs.fields(logged):
        if each.default is None:
            fields.append((each.name, each.type, None))
        else:
            fields.append((each.name, part := _as_served(each.type), field(default_factory=part)))
    return msgspec.defstruct(logged.__name__, fields, bases=(_Served,))


if TYPE_CHECKING:
    TaskMetrics = spark_events.TaskMetrics
else:
    TaskMetrics = _as_served(spark_events.TaskMetrics)


class Task(_Served):
    task_id: int
    index: int
    launch_time: str
    status: str
    attempt: int = 0
    duration: float = 0
    """In milliseconds. For a running task, up to when Spark last heard of it."""
    executor_id: str = ""
    host: str | None = None
    task_locality: str = ""
    speculative: bool = False
    error_message: str = ""
    task_metrics: TaskMetrics | None = None

    def __post_init__(self) -> None:
        timestamp(self.launch_time)

    @property
    def start(self) -> float:
        return timestamp(self.launch_time)

    @property
    def last_heard(self) -> float:
        return round(self.start + max(self.duration, 0) / 1000, 3)

    @property
    def is_running(self) -> bool:
        return self.status in ("RUNNING", "GET RESULT", "GET_RESULT")


def timestamp(text: str) -> float:
    """Spark writes `2026-03-01T09:30:00.123GMT`."""
    return datetime.fromisoformat(text.replace("GMT", "+00:00")).timestamp()
