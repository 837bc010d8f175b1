"""Telling the runs of a job apart, in events that name only the job."""

import math

from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskStart
from jobcast.core.tasks import TaskState

_REMEMBERED_TASKS = 20_000


class Reruns:
    """Follows one job's events in the order in which they came. A retry of a task that failed is no new run."""

    def __init__(self) -> None:
        self.number = 1
        self._size: int | None = None
        self._announced: int | None = None
        """The size in a `job` event that no start has followed yet."""
        self._latest = -math.inf
        self._states: dict[str, tuple[float, TaskState]] = {}
        self._running: set[str] = set()

    def take(self, event: Event) -> list[tuple[int, Event]]:
        """The event with the number of its run. The first start of a further run comes after the size of each."""
        sizes = []
        if isinstance(event, JobSize):
            self._announced = event.tasks
        elif isinstance(event, TaskStart):
            size = self._announced or self._size
            if self._begins_run(event, size):
                sizes = [(self.number, self._size), (self.number + 1, size)]
                self.number, self._latest, self._states, self._running = self.number + 1, -math.inf, {}, set()
            self._size, self._announced = size, None
            self._note(event.task, event.time, TaskState.RUNNING)
        elif isinstance(event, TaskEnd):
            self._note(event.task, event.time, event.state)
        return [*((number, JobSize(event.job, size)) for number, size in sizes if size), (self.number, event)]

    def _begins_run(self, start: TaskStart, size: int | None) -> bool:
        is_announced = self._announced is not None
        is_after_pause = not self._running and (is_announced or start.time >= self._latest)
        if start.task in self._states:
            return self._states[start.task][1] is TaskState.SUCCEEDED and (is_announced or is_after_pause)
        return is_after_pause and 0 < (size or 0) <= len(self._states) < _REMEMBERED_TASKS

    def _note(self, task: str, time: float, state: TaskState) -> None:
        self._latest = max(self._latest, time)
        if time >= self._states.get(task, (-math.inf,))[0]:
            (self._running.add if state is TaskState.RUNNING else self._running.discard)(task)
            if task in self._states or len(self._states) < _REMEMBERED_TASKS:
                self._states[task] = time, state
