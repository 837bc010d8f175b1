"""How a watched job stands by the service's clock, and so whether its forecast still holds."""

from enum import StrEnum
from typing import NamedTuple

from jobcast.core.durations import HOUR_S, MINUTE_S
from jobcast.core.flags import Interval, JobStatus
from jobcast.store.watched_jobs import StoredJob

_LOST_AFTER_S, _STOPPED_AFTER_S = 10 * MINUTE_S, HOUR_S
_LOST_AFTER_TYPICAL_TASKS = 5
"""A sender that keeps no clock may have nothing to say for as long as its tasks run."""


class WatchedState(StrEnum):
    RUNNING = "running"
    SUSPENDED = "suspended"
    WAITING = "waiting for tasks"
    STOPPED = "stopped"
    LOST = "contact lost"
    FULL = "too many events"
    IDLE = "no task runs"  # And it is not known whether more will.
    ENDED = "ended"


class Standing(NamedTuple):
    state: WatchedState
    left_s: Interval | None = None  # From now. None unless a forecast holds.

    @property
    def is_over(self) -> bool:
        return self.state in (WatchedState.IDLE, WatchedState.ENDED)


def standing_of(job: StoredJob, status: JobStatus, now: float) -> Standing:
    silent_s, keeps_clock = max(now - job.heard_at, 0), job.seen_until is not None
    if job.is_full:
        return Standing(WatchedState.FULL)
    if not (status.running or status.suspended):
        if status.succeeded + status.failed >= (status.expected or 1):
            return Standing(WatchedState.ENDED if status.expected else WatchedState.IDLE)
        return Standing(WatchedState.STOPPED if silent_s > _STOPPED_AFTER_S else WatchedState.WAITING)
    usual_silence_s = 0 if keeps_clock else _LOST_AFTER_TYPICAL_TASKS * (status.typical_s or silent_s)
    if not status.running:
        return Standing(WatchedState.SUSPENDED)
    if silent_s > max(_LOST_AFTER_S, usual_silence_s):
        return Standing(WatchedState.LOST)
    unseen_s = silent_s - (0 if keeps_clock else status.time - (job.latest or 0))
    if status.finish is None or status.finish.high - status.time + MINUTE_S < unseen_s:
        return Standing(WatchedState.RUNNING)
    return Standing(WatchedState.RUNNING, Interval(*(max(end - status.time - unseen_s, 0) for end in status.finish)))
