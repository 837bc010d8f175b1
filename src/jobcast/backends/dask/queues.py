"""Finding the tasks that wait in one of Dask's queues while threads are idle. This runs in the scheduler."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dask.typing import Key
from distributed import Scheduler

BUSY, PAUSED, SILENT, PINNED, NO_WORKER = "busy", "paused", "silent", "pinned", "no-worker"
_MAX_PER_QUEUE = 20

Stuck = tuple[Key, str | None, str, float]
"""The task, the name of the worker that holds it, why it waits, and for how many seconds it has been seen to."""


@dataclass(frozen=True, kw_only=True)
class WorkerView:
    name: str
    status: str
    threads: int
    busy_threads: int
    """With those that a cancelled task still holds, of which the scheduler knows nothing."""
    free_threads: int
    starts: Mapping[Key, float]
    seen_until: float
    is_silent: bool


class Queues:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._since: dict[Key, float] = {}

    def stuck(self, views: Mapping[str, WorkerView], now: float) -> list[Stuck]:
        waiting = list(self._waiting(views))
        self._since = {key: self._since.get(key, now) for key, _, _ in waiting}
        return [(key, worker, reason, now - self._since[key]) for key, worker, reason in waiting]

    def _waiting(self, views: Mapping[str, WorkerView]) -> Iterator[tuple[Key, str | None, str]]:
        scheduler = self._scheduler
        idle = {scheduler.workers[address] for address, view in views.items() if view.free_threads}
        if not idle:
            return
        for task in itertools.islice(scheduler.unrunnable, _MAX_PER_QUEUE):
            yield task.key, None, NO_WORKER
        for address, view in views.items():
            if not (reason := _why_nothing_starts(view)):
                continue
            unstarted = (task for task in scheduler.workers[address].processing if task.key not in view.starts)
            for task in itertools.islice(unstarted, _MAX_PER_QUEUE):
                allowed = None if task.loose_restrictions else scheduler.valid_workers(task)
                is_pinned = task.actor or (allowed is not None and allowed.isdisjoint(idle))
                yield task.key, view.name, PINNED if is_pinned else reason


def _why_nothing_starts(view: WorkerView) -> str | None:
    """A worker that reports, runs and has a free thread is fetching the task's input, which is no queue."""
    if view.status == "paused":
        return PAUSED
    if view.is_silent:
        return SILENT
    return BUSY if view.busy_threads >= view.threads else None
