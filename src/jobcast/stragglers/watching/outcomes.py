"""Which tasks of a watch have failed or were flagged, for its last words and its exit status."""

from collections import defaultdict
from dataclasses import dataclass, field

from jobcast.core.failures import Failure
from jobcast.core.flags import Flag
from jobcast.core.task_events import Event, TaskEnd, TaskStart
from jobcast.core.tasks import TaskState

MAX_NAMED = 1_000


@dataclass
class Outcome:
    failed: dict[str, Failure | None] = field(default_factory=dict)
    """The tasks whose latest attempt failed, or was cancelled."""
    flagged: list[str] = field(default_factory=list)
    """The first `MAX_NAMED`."""


class Outcomes:
    """Only jobs with trouble take memory."""

    def __init__(self) -> None:
        self.by_job: defaultdict[str, Outcome] = defaultdict(Outcome)

    def __getitem__(self, job: str) -> Outcome:
        return self.by_job.get(job, Outcome())

    def observe(self, event: Event) -> None:
        if isinstance(event, TaskStart):
            self[event.job].failed.pop(event.task, None)
        elif isinstance(event, TaskEnd) and event.state in (TaskState.FAILED, TaskState.KILLED):
            self.by_job[event.job].failed[event.task] = event.kind

    def flag(self, flag: Flag) -> None:
        if len(flagged := self.by_job[flag.job].flagged) < MAX_NAMED:
            flagged.append(flag.task)
