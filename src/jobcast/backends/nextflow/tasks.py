"""Nextflow gives each attempt an id of its own. To the monitor, a retry is the same task again."""

import math
import re


class TaskIds:
    def __init__(self) -> None:
        self._failed: dict[tuple[str, str], tuple[str, float]] = {}
        """By process and name: the task, and when it failed."""

    def retried(self, job: str, name: str, start: float = math.inf) -> str | None:
        task, failed_at = self._failed.get((job, name), (None, math.inf))
        return task if start >= failed_at else None

    def start(self, job: str, attempt_id: str, name: str, time: float) -> str:
        if (task := self.retried(job, name, time)) is None:
            return attempt_id
        del self._failed[job, name]
        return task

    def fail(self, job: str, task: str, name: str, time: float) -> None:
        if name:
            self._failed[job, name] = task, time


def sample_of(name: str) -> str | None:
    """The tag in `ALIGN (sample7)`. A task without one has its number there, which says nothing of its input."""
    tag = re.fullmatch(r"(?s)\S+ \((.+)\)", name)
    return tag[1] if tag and not tag[1].isdecimal() else None
