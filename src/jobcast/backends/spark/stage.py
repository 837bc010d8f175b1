"""Turning what Spark lists of one stage attempt into task events. A task is known by its index, as in an event log."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from jobcast.backends.spark.event_log import metrics_at_start, stage_job, task_totals
from jobcast.backends.spark.replies import Stage, Task
from jobcast.backends.spark.rest import SparkApi
from jobcast.backends.spark.task_list import Changes, TaskList
from jobcast.core.failures import failure_of
from jobcast.core.task_events import TaskEnd, TaskEvent, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.io.parsing.checks import clean_label

_UNKNOWN_UNTIL_THE_END = ("cpu_time_s", "cpu_pct", "deserialize_time_s", "peak_memory_bytes")
_STATES = {"SUCCESS": TaskState.SUCCEEDED, "KILLED": TaskState.KILLED}
_REASON_CHARACTERS = 160
_RECENT = 100


class StageFollower:
    """The monitor knows one attempt of a task at a time, so a speculative copy shows only by ending the original."""

    def __init__(self, api: SparkApi, stage: Stage, is_cold: Callable[[Task], bool]) -> None:
        self.stage = stage
        self.job = stage_job(stage.stage_id, stage.attempt_id)
        self.running: dict[int, Task] = {}
        """The attempts that the monitor takes for running, by index."""
        self.latest_launch: float | None = None
        self.succeeded = 0
        self.recent: deque[Task] = deque(maxlen=_RECENT)
        """The last attempts that succeeded."""
        self.task_list = TaskList(partial(api.tasks, stage))
        self._is_cold = is_cold
        self._seen_running: set[int] = set()
        self._failed: set[int] = set()
        """The tasks whose latest attempt failed, which a copy may yet finish."""
        self._troubles: set[str] = set()
        self._remarks: list[str] = []

    def events(self, changes: Changes, not_before: float) -> Iterator[TaskEvent]:
        """A sample that was taken earlier than `not_before` counts from then on."""
        for task in [task for task in self.running.values() if task.task_id in changes.vanished]:
            self._note("dropped", "Spark dropped tasks before their outcome was read; raise spark.ui.retainedTasks")
            yield from self._end(task.index, max(task.last_heard, not_before), TaskState.KILLED)
        self._seen_running -= changes.vanished
        new = [task for task in changes.tasks if task.task_id not in self._seen_running]
        steps = [(task.start, task.task_id, False, task) for task in new]
        steps += [(task.last_heard, task.task_id, True, task) for task in changes.tasks]
        for _, _, has_begun, task in sorted(steps, key=lambda step: step[:3]):
            yield from self._progress(task, not_before) if has_begun else self._launch(task)

    def close(self, time: float) -> Iterator[TaskEvent]:
        """Spark goes on listing a task as running if its stage was given up, or if it lost the event of its end."""
        for task in list(self.running.values()):
            self._note("open", "the stage ended while tasks were still listed as running, so they count as killed")
            yield from self._end(task.index, max(time, task.last_heard), TaskState.KILLED)

    def remarks(self) -> list[str]:
        if self.task_list.has_dropped:
            self._note("retained", "Spark keeps only spark.ui.retainedTasks tasks, so some may have gone unseen")
        remarks, self._remarks = self._remarks, []
        return remarks

    def _launch(self, task: Task) -> Iterator[TaskEvent]:
        self.latest_launch = task.start
        self._seen_running.add(task.task_id)
        if task.speculative:
            self._note("copied", f"Spark's speculation started a copy of task {task.index}")
        else:
            yield self._start(task, task.start)

    def _start(self, task: Task, time: float) -> TaskStart:
        self._failed.discard(task.index)
        self.running[task.index] = task
        known = metrics_at_start(task.attempt, task.task_locality, is_cold=self._is_cold(task))
        return TaskStart(self.job, str(task.index), time, clean_label(task.host or ""), known)

    def _progress(self, task: Task, not_before: float) -> Iterator[TaskEvent]:
        if task.speculative and task.index in self._failed and (task.is_running or task.status == "SUCCESS"):
            yield self._start(task, task.last_heard)
        if not task.is_running:
            self._seen_running.discard(task.task_id)
        shown = self.running.get(task.index)
        if shown is None:
            return
        if shown.task_id != task.task_id:
            if task.status == "SUCCESS":
                yield from self._end(task.index, task.last_heard, TaskState.SUCCEEDED)
            return
        self.running[task.index] = task
        totals = task_totals(task.task_metrics)
        if task.is_running:
            # Until the first heartbeat every figure reads zero, and after it they stand still until the next.
            totals = {name: value for name, value in totals.items() if name not in _UNKNOWN_UNTIL_THE_END}
            if any(totals.values()) and (shown is task or shown.task_metrics != task.task_metrics):
                yield TaskSample(self.job, str(task.index), max(task.last_heard, not_before), totals)
            return
        state = _STATES.get(task.status, TaskState.FAILED)
        if state is TaskState.SUCCEEDED:
            self.recent.append(task)
        elif state is TaskState.KILLED and "another attempt succeeded" in task.error_message:
            state = TaskState.SUCCEEDED
        elif state is TaskState.FAILED:
            self._failed.add(task.index)
        if totals:
            yield TaskSample(self.job, str(task.index), task.last_heard, totals)
        for end in self._end(task.index, task.last_heard, state):
            is_failure = state is TaskState.FAILED
            yield replace(end, failure=failure_of(task.error_message), message=_reason(task)) if is_failure else end

    def _end(self, index: int, time: float, state: TaskState) -> Iterator[TaskEnd]:
        del self.running[index]
        self.succeeded += state is TaskState.SUCCEEDED
        yield TaskEnd(self.job, str(index), time, state)

    def _note(self, trouble: str, remark: str) -> None:
        """Each kind of trouble is told once for a stage."""
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            self._remarks.append(f"{self.job}: {remark}")


def _reason(task: Task) -> str:
    """Java names an error in its first line, and Python in the last that is not indented."""
    message = task.error_message.partition("\n\tat ")[0]
    lines = [line for line in message.splitlines() if line[:1].strip()] or ["no reason given"]
    return lines[-1 if "PythonException" in lines[0] else 0][:_REASON_CHARACTERS]
