"""The events of a Spark event log that jobcast uses, and the parts of them that it reads."""

import re

import msgspec
from msgspec import Struct, field

from jobcast.io.parsing.json_records import misfit


def _spaced(name: str) -> str:
    """Spark writes `Task ID` and `JVM GC Time`."""
    return " ".join(word.upper() if word in ("id", "cpu", "jvm", "gc") else word.title() for word in name.split("_"))


class _Part(Struct, rename=_spaced, gc=False):
    pass


class TaskInfo(_Part):
    task_id: int
    index: int
    launch_time: float
    attempt: float = 0
    executor_id: str = ""
    host: str | None = None
    locality: str = ""
    finish_time: float = 0
    killed: bool = False


class Input(_Part):
    bytes_read: float | None = None
    records_read: float | None = None


class Output(_Part):
    bytes_written: float | None = None


class ShuffleRead(_Part):
    local_bytes_read: float | None = None
    remote_bytes_read: float | None = None
    records_read: float | None = field(default=None, name="Total Records Read")
    fetch_wait_time: float | None = None


class ShuffleWrite(_Part):
    bytes_written: float | None = field(default=None, name="Shuffle Bytes Written")
    write_time: float | None = field(default=None, name="Shuffle Write Time")


class TaskMetrics(_Part):
    """The REST API has the same fields, under these attributes' names in camel case."""

    executor_deserialize_time: float | None = None
    executor_run_time: float | None = None
    executor_cpu_time: float | None = None
    jvm_gc_time: float | None = None
    peak_execution_memory: float | None = None
    memory_bytes_spilled: float | None = None
    disk_bytes_spilled: float | None = None
    input_metrics: Input = field(default_factory=Input)
    output_metrics: Output = field(default_factory=Output)
    shuffle_read_metrics: ShuffleRead = field(default_factory=ShuffleRead)
    shuffle_write_metrics: ShuffleWrite = field(default_factory=ShuffleWrite)


class EndReason(_Part):
    reason: str
    class_name: str | None = None
    description: str | None = None
    loss_reason: str | None = None


class ListenerTaskStart(_Part):
    stage_id: int
    task_info: TaskInfo
    stage_attempt_id: int = 0


class ListenerTaskEnd(ListenerTaskStart, kw_only=True):
    task_end_reason: EndReason
    task_metrics: TaskMetrics | None = None


class RddInfo(_Part):
    name: str = ""


class StageInfo(_Part):
    stage_id: int
    stage_attempt_id: int = 0
    stage_name: str = ""
    number_of_tasks: int | None = field(default=None, name="Number of Tasks")
    details: str = ""
    parent_ids: list[int] = field(default_factory=list, name="Parent IDs")
    rdds: list[RddInfo] = field(default_factory=list, name="RDD Info")
    submission_time: float | None = None
    completion_time: float | None = None
    failure_reason: str | None = None


class Properties(Struct):
    query: int | None = field(default=None, name="spark.sql.execution.id")
    description: str | None = field(default=None, name="spark.job.description")
    call_site: str | None = field(default=None, name="callSite.short")


class StageChange(_Part):
    stage_info: StageInfo
    properties: Properties | None = None


class LogStart(_Part):
    spark_version: str = ""


class ApplicationStart(_Part):
    app_id: str = ""
    timestamp: float | None = None


class ApplicationEnd(_Part):
    timestamp: float


class EnvironmentUpdate(_Part):
    spark_properties: dict[str, str] = field(default_factory=dict)


class ExecutorInfo(_Part):
    total_cores: int | None = None


class ExecutorAdded(_Part):
    executor_id: str
    executor_info: ExecutorInfo = field(default_factory=ExecutorInfo)
    timestamp: float | None = None


class ExecutorRemoved(_Part):
    executor_id: str
    timestamp: float | None = None
    removed_reason: str | None = None


class JobResult(_Part):
    result: str = ""


class JobEnd(_Part):
    job_result: JobResult = field(default_factory=JobResult)


class QueryStart(Struct, rename="camel"):
    execution_id: int
    description: str | None = None
    details: str | None = None
    modified_configs: dict[str, str] | None = None


Event = (
    ListenerTaskStart
    | StageChange
    | LogStart
    | ApplicationStart
    | ApplicationEnd
    | EnvironmentUpdate
    | ExecutorAdded
    | ExecutorRemoved
    | JobEnd
    | QueryStart
)
_DECODERS = {
    name: msgspec.json.Decoder(shape, strict=False)
    for name, shape in {
        "TaskStart": ListenerTaskStart,
        "TaskEnd": ListenerTaskEnd,
        "StageSubmitted": StageChange,
        "StageCompleted": StageChange,
        "LogStart": LogStart,
        "ApplicationStart": ApplicationStart,
        "ApplicationEnd": ApplicationEnd,
        "EnvironmentUpdate": EnvironmentUpdate,
        "ExecutorAdded": ExecutorAdded,
        "ExecutorRemoved": ExecutorRemoved,
        "JobEnd": JobEnd,
        "SQLExecutionStart": QueryStart,
    }.items()
}
_EVENT_NAME = re.compile(r'"Event"\s*:\s*"(?:[\w.$]*?SparkListener)?([^"]*)"')


def parse_event(line: str) -> Event | None:
    """Give None for an event of no use here, and raise ValueError for a line that is no whole event.

    Query plans, which can be huge and deeply nested, are skipped without being built.
    """
    if not (name := _EVENT_NAME.search(line)) or not line.rstrip().endswith("}"):
        raise ValueError("not a whole Spark event")
    if name[1] not in _DECODERS:
        return None
    try:
        event: Event = _DECODERS[name[1]].decode(line)
    except msgspec.ValidationError as error:
        raise ValueError(misfit(error)) from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError("not a whole Spark event") from error
    return event
