"""Which job each of Dask's tasks belongs to. This runs in the scheduler.

Dask puts all tasks of one function in one group, however often it is mapped. Here each submission is a job of its own.
"""

import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dask.typing import Key
from distributed.scheduler import TaskState
from distributed.utils import key_split_group

_KEPT_JOBS = 10_000
_KEPT_FORGOTTEN = 20_000
_MIN_WAVE = 5
_UNFINISHED = ("waiting", "queued", "no-worker", "processing")


@dataclass(eq=False)
class Submission:
    group: str
    number: int
    is_map: bool
    """Otherwise it gathers tasks that were submitted one by one."""
    tasks: int = 0
    unfinished: set[Key] = field(default_factory=set)
    peak_unfinished: int = 0

    @property
    def name(self) -> str:
        return self.group if self.number == 1 else f"{self.group}#{self.number}"

    @property
    def takes_single_tasks(self) -> bool:
        """Until a wave of them has come and gone."""
        return not self.is_map and (bool(self.unfinished) or self.peak_unfinished < _MIN_WAVE)


class Submissions:
    def __init__(self, tasks: Iterable[TaskState]) -> None:
        """`tasks` are those that the scheduler has already, oldest first."""
        self.active: set[Submission] = set()
        self._latest: OrderedDict[str, Submission] = OrderedDict()
        """By group."""
        self._of_task: dict[Key, Submission] = {}
        self._forgotten: OrderedDict[Key, Submission] = OrderedDict()
        """A worker's report of a task may come after the scheduler has dropped it."""
        for graph in _graphs(tasks):
            self.add(graph, _UNFINISHED)

    def add(self, graph: Iterable[TaskState], states: tuple[str, ...] = ("released",)) -> None:
        """Take the tasks of one submission. Those in other states have run, or belong to an earlier one."""
        groups = defaultdict(list)
        for task in graph:
            if task.state in states:
                groups[task.group.name].append(task)
        for group, tasks in groups.items():
            job = self._latest.pop(group, None)
            if job is None or len(tasks) > 1 or not job.takes_single_tasks:
                job = Submission(group, job.number + 1 if job else 1, is_map=len(tasks) > 1)
            self._latest[group] = job
            if len(self._latest) > _KEPT_JOBS:
                self._latest.popitem(last=False)
            job.tasks += len(tasks)
            for task in tasks:
                self._of_task[task.key] = job
                self.transition(task.key, task.state)

    def of(self, key: Key) -> Submission:
        return self._of_task.get(key) or self._forgotten.get(key) or Submission(key_split_group(key), 1, is_map=False)

    def transition(self, key: Key, state: str) -> None:
        if (job := self._of_task.get(key)) is None:
            return
        (job.unfinished.add if state in _UNFINISHED else job.unfinished.discard)(key)
        (self.active.add if job.unfinished else self.active.discard)(job)
        job.peak_unfinished = max(job.peak_unfinished, len(job.unfinished))
        if state == "forgotten":
            self._forgotten[key] = self._of_task.pop(key)
            if len(self._forgotten) > _KEPT_FORGOTTEN:
                self._forgotten.popitem(last=False)


def _graphs(tasks: Iterable[TaskState]) -> Iterator[list[TaskState]]:
    """Dask keeps no record of submissions, but ranks the tasks of each from 0, and numbers those over 0.1 s apart."""
    for _, generation in itertools.groupby(tasks, lambda task: task.priority and task.priority[:2]):
        graph: dict[float, TaskState] = {}
        whole, highest = 0, 0.0
        for task in generation:
            rank = task.priority[-1] if task.priority else 0
            while rank in graph:
                # A new submission has begun, at the latest where the ranks last had no gap.
                ranked = list(graph.items())
                yield [each for _, each in ranked[: whole or None]]
                graph = dict(ranked[whole:]) if whole else {}
                whole, highest = 0, max(graph, default=0)
            graph[rank], highest = task, max(highest, rank)
            whole = len(graph) if highest == len(graph) - 1 else whole
        yield list(graph.values())
