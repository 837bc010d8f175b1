"""Following one stage's task list at a cost that depends on what has changed, and not on the stage's size."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple, Protocol

from jobcast.backends.spark.replies import Task

PAGE_ROWS = 1000
_NEAR_ROWS = 100
"""Reading this many rows for nothing costs the driver less than another request."""


class Fetch(Protocol):
    def __call__(self, offset: int, length: int, *, running_only: bool = False) -> list[Task]: ...


class Changes(NamedTuple):
    tasks: list[Task]
    """Those that are new, or were running at the last look."""
    vanished: set[int]
    """The ids of running tasks that Spark has since dropped."""


class TaskList:
    """Spark lists tasks by id, so a place in the list is a cursor. Places fall when Spark drops old tasks."""

    def __init__(self, fetch: Fetch) -> None:
        self.is_behind = True
        self.has_dropped = False
        self._fetch = fetch
        self._running: dict[int, int] = {}
        """The last known place of each, by id."""
        self._last_id, self._last_place = -1, 0

    def changes(self) -> Changes:
        """Read on by at most a page of new tasks. After a failed request, the next call loses nothing."""
        found: dict[int, Task] = {}
        places: dict[int, int] = {}
        if any(self._last_place - place > _NEAR_ROWS + len(self._running) for place in self._running.values()):
            running = self._fetch(0, len(self._running), running_only=True)
            found = {task.task_id: task for task in running if task.task_id in self._running}
        wanted = [(task_id, place) for task_id, place in self._running.items() if task_id not in found]
        wanted.append((self._last_id, self._last_place))
        for run in _runs(wanted):
            (task_id, place), (last_id, last_place) = run[0], run[-1]
            length = max(last_place - place + 1 + PAGE_ROWS * (run[-1] is wanted[-1]), 2)
            while True:
                offset, page = self._page_from(task_id, place, length)
                for place, task in enumerate(page, offset):
                    found[task.task_id], places[task.task_id] = task, place
                if len(page) < length or not task_id < page[-1].task_id < last_id:
                    break
                task_id = page[-1].task_id
        tasks = [task for task in found.values() if task.task_id > self._last_id or task.task_id in self._running]
        tasks.sort(key=lambda task: task.task_id)
        self.is_behind = len(page) == length
        vanished = self._running.keys() - found.keys()
        known = self._running | places
        self._running = {task.task_id: known[task.task_id] for task in tasks if task.is_running}
        if page:
            self._last_id, self._last_place = page[-1].task_id, offset + len(page) - 1
        return Changes(tasks, vanished)

    def _page_from(self, task_id: int, place: int, length: int) -> tuple[int, list[Task]]:
        """The rows from this task on, or from the one before it if it is gone."""
        page = self._fetch(place, length)
        while place and (not page or page[0].task_id > task_id):
            self.has_dropped = True
            place = max(_first_place(lambda at: self._is_beyond(at, task_id), place) - 1, 0)
            page = self._fetch(place, length)
        return place, page

    def _is_beyond(self, place: int, task_id: int) -> bool:
        return all(task.task_id > task_id for task in self._fetch(place, 1))


def _first_place(holds: Callable[[int], bool], below: int) -> int:
    return bisect_left(range(below), True, key=holds)


def _runs(wanted: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """Group ids and places, which are in the order of the ids, into what one request each will fetch."""
    runs = [wanted[:1]]
    for each in wanted[1:]:
        place = each[1]
        if 0 <= place - runs[-1][-1][1] <= _NEAR_ROWS and place - runs[-1][0][1] < PAGE_ROWS:
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs
