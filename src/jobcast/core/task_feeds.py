"""What a live source of task events and the watch that reads it promise each other."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from jobcast.core.alerts import Alert
from jobcast.core.flags import Cause, Flag, JobStatus
from jobcast.core.reading import ReadOptions
from jobcast.core.task_events import Event

MIN_GAIN_RATIO = 1.5


@dataclass(frozen=True, kw_only=True)
class FeedOptions:
    interval_s: float | None = None
    """Between polls. None leaves it to the feed, which knows what its engine can bear."""
    authorization: str | None = field(default=None, repr=False)
    """The value of the HTTP header, to send or to demand."""
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True, kw_only=True)
class Poll:
    events: Sequence[Event] = ()
    """Those that are new, in any order. A job's size comes no later than its first task, where it is known."""
    seen_until: float = -math.inf
    """No later poll is expected to bring an event from before this time, on the events' clock."""
    after_the_fact: bool = False
    """The engine tells of a task only once it has ended, so the events are each task's start, totals and end."""
    flags: Sequence[Flag] = ()
    """Trouble that only the engine can see, such as a task that waits while workers idle."""
    alerts: Sequence[Alert] = ()
    statuses: Sequence[JobStatus] = ()
    """Of jobs that the feed judges by itself, and sends no events of."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """What people call a job, where its name says little."""
    names: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The same for tasks, by job and task."""
    sizes_grow: bool = False
    """A job may gain tasks at any time, so it is over only when the watch is."""
    remarks: Sequence[str] = ()
    """Trouble that the feed survived, and what it cannot see."""
    resubmit: str | None = None
    """The option that submits the tasks that are left undone: `--array=7,9,11`. It holds until another is given."""
    explain: str | None = None
    """What `jobcast explain` takes for this run."""


class TaskFeed(Protocol):
    def __init__(self, target: str, options: FeedOptions) -> None:
        """`target` is what follows the colon in `spark:URL`."""

    def polls(self) -> Generator[Poll]:
        """Wait between polls, and end once the watched work is over.

        A source that cannot be reached at first raises a `JobcastError`. Later trouble is a remark, and a poll that
        failed leaves `seen_until` alone, so that lost contact flags nothing.
        """


@dataclass(frozen=True)
class Remedy:
    command: str
    """The exact command or setting that follows a flag's advice on this engine.

    One that kills work is given only where a gain is expected, and does nothing once the task has ended.
    """
    act: Callable[[], str | None] | None = None
    """Does it, and tells of any part that failed, or raises a `JobcastError` if nothing was done.

    Only where a real run has shown that this helps.
    """
    extra_work_s: float = 0.0
    """The task time that acting throws away or repeats."""


def relaunch_gains(flag: Flag, status: JobStatus, restart_s: float) -> bool:
    """Whether a task would end clearly sooner if it began again on a healthy machine."""
    # Neighbours often share a machine, and may be slow for a reason that they would take along.
    if any(finding.cause in (Cause.MEMORY, Cause.DATA_SKEW) for finding in flag.causes):
        return False
    return bool(flag.left_s and status.typical_s and flag.left_s.median > MIN_GAIN_RATIO * status.typical_s + restart_s)


class Remedies(Protocol):
    """Built from its engine's feed."""

    can_act: bool
    """Whether any of its remedies has an `act`."""

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None: ...

    def for_alert(self, alert: Alert) -> str | None:
        """The command or setting that follows its advice on this engine."""
