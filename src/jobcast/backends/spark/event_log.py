"""Spark event logs. Each attempt of a stage is a job, named like `stage-3.0`, and a task is known by its index."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from jobcast.backends.spark import events
from jobcast.backends.spark.engine import SparkEngine
from jobcast.core.runs import WORKER_SCHEMA, Run
from jobcast.core.tasks import EXPECTED_SCHEMA, TaskState
from jobcast.io.parsing import limits
from jobcast.io.parsing.checks import checked_tasks, clean_label, run_of
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

WARM_UP_S = 10.0
"""What a new executor may spend on loading classes, compiling and starting Python workers."""
_LOCALITY_LEVELS = {"PROCESS_LOCAL": 0.0, "NO_PREF": 0.0, "NODE_LOCAL": 1.0, "RACK_LOCAL": 2.0, "ANY": 3.0}
_HANDOVER_S = 0.1
_KILLED_REASONS = ("TaskKilled", "TaskCommitDenied")
_SECRET = re.compile(r"secret|password|token|credential|access[._]?key", re.IGNORECASE)
_TASK_COLUMNS = {LINE: pl.Int64, **dict.fromkeys(("job", "task", "state", "machine", "message"), pl.String)}
_MESSAGE_CHARACTERS = 200
_ORDERLY_REMOVAL = re.compile("killed by driver|idle|shutdown|exited with code 0", re.IGNORECASE)


@dataclass
class SparkStage:
    name: str
    tasks: int | None
    call_site: str
    """The stack of calls that made the stage."""
    joins: bool
    """Whether it joins shuffled inputs, which is where adaptive execution can split a large partition."""
    parents: list[int]
    description: str | None = None
    query: int | None = None
    """The key of its SQL query in the application's `queries`."""
    submitted: float | None = None
    completed: float | None = None
    has_failed: bool = False


@dataclass(frozen=True)
class SparkQuery:
    description: str
    call_site: str
    settings: dict[str, str]
    """The settings that the session had changed when the query ran."""


@dataclass(frozen=True)
class SparkAttempt:
    """One attempt of a task, as of its start or its end."""

    job: str
    task: str
    task_id: int
    machine: str | None
    start: float
    end: float | None
    state: TaskState
    known_at_start: dict[str, float | None]
    totals: dict[str, float | None]
    message: str | None


@dataclass
class SparkExecutor:
    cores: int | None
    added: float | None
    removed: float | None = None


class WarmUps:
    """An executor is cold until a task has succeeded on it."""

    def __init__(self) -> None:
        self._warm_from: dict[str, float] = {}

    def ended(self, executor: str, time: float) -> None:
        self._warm_from[executor] = min(time, self._warm_from.get(executor, math.inf))

    def is_cold(self, executor: str, time: float) -> bool:
        # The driver hands a slot on just before it notes the end of the task that held it.
        return time < self._warm_from.get(executor, math.inf) - _HANDOVER_S


@dataclass
class SparkApplication:
    """What a log has told so far, apart from its tasks. It takes the events in order."""

    id: str = ""
    version: str = ""
    start: float | None = None
    end: float | None = None
    settings: dict[str, str] = field(default_factory=dict)
    stages: dict[str, SparkStage] = field(default_factory=dict)
    queries: dict[int, SparkQuery] = field(default_factory=dict)
    executors: dict[str, SparkExecutor] = field(default_factory=dict)
    lost_executors: int = 0
    lost_outputs: int = 0
    failed_jobs: int = 0
    hosts: set[str | None] = field(default_factory=set)
    """Those that ran tasks."""
    latest: float = 0.0
    """The last time at which a task started or ended."""
    warm_ups: WarmUps = field(default_factory=WarmUps, repr=False, compare=False)

    def take(self, event: events.Event | None) -> SparkAttempt | None:
        """Return the attempt that this event starts or ends, if any."""
        match event:
            case events.ListenerTaskStart():
                return self._attempt(event)
            case events.StageChange():
                self._note_stage(event)
            case events.LogStart():
                self.version = event.spark_version
            case events.ApplicationStart():
                self.id, self.start = event.app_id, _seconds(event.timestamp)
            case events.ApplicationEnd():
                self.end = _seconds(event.timestamp)
            case events.EnvironmentUpdate():
                self.settings |= without_secrets(event.spark_properties)
            case events.ExecutorAdded():
                executor = SparkExecutor(event.executor_info.total_cores, _seconds(event.timestamp))
                self.executors[event.executor_id] = executor
            case events.ExecutorRemoved() if event.executor_id in self.executors:
                self.executors[event.executor_id].removed = _seconds(event.timestamp)
                self.lost_executors += not _ORDERLY_REMOVAL.search(event.removed_reason or "")
            case events.JobEnd():
                self.failed_jobs += event.job_result.result == "JobFailed"
            case events.QueryStart():
                settings = without_secrets(event.modified_configs or {})
                self.queries[event.execution_id] = SparkQuery(event.description or "", event.details or "", settings)
        return None

    def _note_stage(self, event: events.StageChange) -> None:
        info = event.stage_info
        joins = any(rdd.name.startswith("ZippedPartitionsRDD") for rdd in info.rdds)
        stage = SparkStage(info.stage_name, info.number_of_tasks, info.details, joins, info.parent_ids)
        stage = self.stages.setdefault(stage_job(info.stage_id, info.stage_attempt_id), stage)
        stage.submitted, stage.completed = _seconds(info.submission_time), _seconds(info.completion_time)
        stage.has_failed = info.failure_reason is not None
        if event.properties:
            stage.query, stage.description = event.properties.query, event.properties.description
            stage.call_site = stage.call_site or event.properties.call_site or ""

    def _attempt(self, event: events.ListenerTaskStart) -> SparkAttempt | None:
        info, state, end, totals, message = event.task_info, TaskState.RUNNING, None, {}, None
        if isinstance(event, events.ListenerTaskEnd):
            reason = event.task_end_reason.reason
            if reason == "Resubmitted":  # The task had succeeded, and its output was lost later.
                self.lost_outputs += 1
                return None
            failure = TaskState.KILLED if info.killed or reason in _KILLED_REASONS else TaskState.FAILED
            state, end = TaskState.SUCCEEDED if reason.lower() == "success" else failure, info.finish_time / 1000
            totals = task_totals(event.task_metrics)
            message = _message(event.task_end_reason) if state is TaskState.FAILED else None
        start = info.launch_time / 1000
        known = metrics_at_start(info.attempt, info.locality, is_cold=self.warm_ups.is_cold(info.executor_id, start))
        self.hosts.add(info.host)
        self.latest = max(self.latest, end or start)
        if state is TaskState.SUCCEEDED:
            self.warm_ups.ended(info.executor_id, info.finish_time / 1000)
        job = stage_job(event.stage_id, event.stage_attempt_id)
        return SparkAttempt(job, str(info.index), info.task_id, info.host, start, end, state, known, totals, message)


def _message(reason: events.EndReason) -> str:
    """A Python traceback has its error on the last line."""
    lines = (reason.description or reason.loss_reason or "").strip().splitlines() or [""]
    errors = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
    if errors and "Python" in (reason.class_name or ""):
        return errors[-1][:_MESSAGE_CHARACTERS]
    return f"{(reason.class_name or reason.reason).rpartition('.')[2]}: {lines[0]}"[:_MESSAGE_CHARACTERS].rstrip(": ")


def stage_job(stage: int, attempt: int) -> str:
    return f"stage-{stage}.{attempt}"


def metrics_at_start(attempt: float, locality: str, *, is_cold: bool) -> dict[str, float | None]:
    return {"attempt": attempt, "locality_level": _LOCALITY_LEVELS.get(locality), "warm_up_s": WARM_UP_S * is_cold}


def is_spark(source: Source) -> bool:
    return re.search(r'"Event"\s*:\s*"[\w.$]*(?:Spark|DBC)', source.head) is not None


def spark_runs(sources: Iterator[Source]) -> Iterator[Run]:
    """With several applications, each job's name begins with its application's id."""
    fullest: dict[object, tuple[SparkApplication, Run]] = {}
    for number, run in enumerate(_runs(sources)):
        # A log may be given twice, or beside a copy that was made while it ran.
        key = (run[0].id, run[0].start) if run[0].start else number
        fullest[key] = max(fullest.get(key, run), run, key=lambda each: each[0].latest)
    runs = list(fullest.values())
    ids = [application.id for application, _ in runs]
    for number, (application, found) in enumerate(runs, 1):
        name = clean_label(application.id if ids.count(application.id) == 1 else f"{application.id}#{number}")
        prefix = f"{name}/" if len(runs) > 1 else ""
        application.stages = {prefix + job: stage for job, stage in application.stages.items()}
        yield found.with_prefix(prefix)


def _runs(sources: Iterator[Source]) -> Iterator[tuple[SparkApplication, Run]]:
    """A rolling log goes on from file to file, and a new application begins where a log does."""
    run = None
    for source in sources:
        for block in source.blocks(limits.JSON_RECORD_BYTES):
            for number, line in enumerate(block.data.decode().split("\n"), block.first_line):
                try:
                    event = events.parse_event(line) if line.strip() else None
                except ValueError as error:
                    source.report.reject(str(error), number)
                    continue
                if run and run.is_over_at(event):
                    yield run.finish(source)
                    run = None
                run = run or _Log()
                run.take(event, number)
            if run:
                run.flush(source)
    if run:
        yield run.finish(source)


@dataclass
class _Log:
    application: SparkApplication = field(default_factory=SparkApplication)
    running: dict[int, tuple[int, SparkAttempt]] = field(default_factory=dict)
    ended: list[tuple[int, SparkAttempt]] = field(default_factory=list)
    ended_ids: set[int] = field(default_factory=set)
    parts: list[pl.DataFrame] = field(default_factory=list)

    def is_over_at(self, event: events.Event | None) -> bool:
        if isinstance(event, events.ApplicationStart):
            return self.application.start is not None
        return isinstance(event, events.LogStart) and bool(self.application.stages or self.application.start)

    def take(self, event: events.Event | None, line: int) -> None:
        attempt = self.application.take(event)
        if attempt is None or attempt.task_id in self.ended_ids:
            return
        if attempt.end is None:
            self.running[attempt.task_id] = (line, attempt)
        else:
            self.running.pop(attempt.task_id, None)
            self.ended_ids.add(attempt.task_id)
            self.ended.append((line, attempt))

    def flush(self, source: Source) -> None:
        rows = [
            {LINE: line, "job": each.job, "task": each.task, "start": each.start, "end": each.end}
            | {"state": each.state.value, "machine": each.machine, "message": each.message}
            | each.known_at_start
            | each.totals
            for line, each in self.ended
        ]
        if rows:
            names = dict.fromkeys(name for row in (rows[0], max(rows, key=len)) for name in row)
            tasks = pl.DataFrame(rows, {name: _TASK_COLUMNS.get(name, pl.Float64) for name in names})
            tasks = tasks.with_columns(duration=(pl.col("end") - pl.col("start")).round(3))
            self.parts.append(checked_tasks(tasks, source.report))
        self.ended = []
        source.report.accept(0)

    def finish(self, source: Source) -> tuple[SparkApplication, Run]:
        application, lost = self.application, self._close_running(source)
        self.flush(source)
        counts = ((job, (stage.tasks or 0) - lost[job]) for job, stage in application.stages.items())
        sizes = [(job, count) for job, count in counts if 0 < count < 2**31]
        submitted = {job: stage.submitted for job, stage in application.stages.items()}
        engine = SparkEngine(application)
        facts = {"submit": pl.col("job").replace_strict(submitted, default=None, return_dtype=pl.Float64)}
        parts = [pl.concat(self.parts, how="diagonal").sort("start", maintain_order=True)] if self.parts else []
        parts = [part.with_columns(**facts, cores=engine.task_cpus) for part in parts]
        incidents = {"executors were lost": application.lost_executors}
        incidents["tasks had to run again, as their output was lost"] = application.lost_outputs
        return application, replace(
            run_of(source.name, parts, task_totals(events.TaskMetrics()), source.report),
            expected=pl.DataFrame(sizes, EXPECTED_SCHEMA, orient="row"),
            stages=engine.stage_table(),
            workers=pl.DataFrame(list(map(vars, application.executors.values())), WORKER_SCHEMA),
            engine=engine,
            start=application.start,
            end=application.end,
            failed_jobs=application.failed_jobs,
            incidents=[f"{count:,} {what}" for what, count in incidents.items() if count],
        )

    def _close_running(self, source: Source) -> Counter[str]:
        """No task outlasts its stage, but a busy driver drops events. Gives each stage's number of lost tasks."""
        if not self.running:
            return Counter()
        self.flush(source)
        succeeded = pl.col("state") == TaskState.SUCCEEDED.value
        done = {row for part in self.parts for row in part.filter(succeeded).select("job", "task").iter_rows()}
        lost = set()
        for line, attempt in self.running.values():
            stage = self.application.stages.get(attempt.job)
            if not (stage and stage.completed):
                self.ended.append((line, attempt))
            elif stage.has_failed or (attempt.job, attempt.task) in done:
                end = max(stage.completed, attempt.start)
                self.ended.append((line, replace(attempt, end=end, state=TaskState.KILLED)))
            else:
                lost.add((attempt.job, attempt.task))
                source.report.leave_out("Spark lost the task's end, as it does when its event queue is full", line)
        return Counter(job for job, _ in lost)


def task_totals(metrics: events.TaskMetrics | None) -> dict[str, float | None]:
    if metrics is None:
        return {}
    read, written = metrics.shuffle_read_metrics, metrics.shuffle_write_metrics
    shuffled = [size for size in (read.local_bytes_read, read.remote_bytes_read) if size is not None]
    # Spark gives a CPU time of zero for a task that still runs, or was killed.
    cpu_time_s, run_time_s = _seconds(metrics.executor_cpu_time or None, 1e9), _seconds(metrics.executor_run_time)
    return {
        "input_bytes": metrics.input_metrics.bytes_read,
        "input_records": metrics.input_metrics.records_read,
        "output_bytes": metrics.output_metrics.bytes_written,
        "shuffle_read_bytes": sum(shuffled) if shuffled else None,
        "shuffle_remote_bytes": read.remote_bytes_read,
        "shuffle_read_records": read.records_read,
        "shuffle_fetch_wait_s": _seconds(read.fetch_wait_time),
        "shuffle_write_bytes": written.bytes_written,
        "shuffle_write_time_s": _seconds(written.write_time, 1e9),
        "memory_spill_bytes": metrics.memory_bytes_spilled,
        "disk_spill_bytes": metrics.disk_bytes_spilled,
        "peak_memory_bytes": metrics.peak_execution_memory,
        "gc_time_s": _seconds(metrics.jvm_gc_time),
        "deserialize_time_s": _seconds(metrics.executor_deserialize_time),
        "cpu_time_s": cpu_time_s,
        "cpu_pct": 100 * cpu_time_s / run_time_s if cpu_time_s is not None and run_time_s else None,
    }


def _seconds(amount: float | None, per_second: float = 1000) -> float | None:
    return None if amount is None else amount / per_second


def without_secrets(settings: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if not _SECRET.search(name)}
