"""What to do about a flag on a Dask cluster that is watched from outside."""

from functools import partial

from jobcast.backends.dask.feed import DaskFeed
from jobcast.backends.dask.link import StuckTask, task_name
from jobcast.backends.dask.moves import move_to_idle_worker
from jobcast.backends.dask.queues import BUSY, NO_WORKER, PAUSED, PINNED
from jobcast.core.alerts import Alert
from jobcast.core.errors import UnavailableError
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Flag, JobStatus
from jobcast.core.task_feeds import Remedy, relaunch_gains

_SPECULATE = "jobcast.dask.Speculative(client).map(func, ...)  # for client.map, if tasks are safe to run twice"
_LINES = {
    Action.SPLIT_INPUT: "split that item of the map or that chunk in several; for a hot key, add a random salt to it",
    Action.ADD_MEMORY: "dask worker SCHEDULER --memory-limit MORE --nthreads FEWER",
}


class DaskRemedies:
    """Only a task that has not begun is acted on. Nobody has said that the others are safe to run twice."""

    can_act = True

    def __init__(self, feed: DaskFeed) -> None:
        self._feed = feed

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        stuck = self._feed.stuck.get(flag.task)
        if stuck and flag == stuck.flag(flag.time):
            return self._for_stuck(stuck)
        address = self._feed.workers.get(flag.machine or "")
        if address and flag.action is Action.EXCLUDE_MACHINE and relaunch_gains(flag, status, restart_s=0):
            still_runs = f"{flag.task!r} in map(str, client.processing().get({address!r}, ()))"
            return Remedy(f"if {still_runs}: client.retire_workers([{address!r}])")
        return Remedy(_LINES.get(flag.action, _SPECULATE))

    def for_alert(self, alert: Alert) -> str | None:
        return _LINES[Action.ADD_MEMORY] if alert.kind is Failure.MEMORY else None

    def _for_stuck(self, stuck: StuckTask) -> Remedy:
        if stuck.reason in (PINNED, NO_WORKER):
            return Remedy("client.submit(..., allow_other_workers=True)  # or ask for resources that a worker has")
        if stuck.reason in (BUSY, PAUSED):
            line = f"move {task_name(stuck.key)} to an idle worker (with --mitigate)"
            return Remedy(line, act=partial(self._move, stuck))
        return Remedy(_SPECULATE)

    def _move(self, stuck: StuckTask) -> None:
        reply = self._feed.run_on_scheduler(move_to_idle_worker, stuck.key)
        if refusal := reply.get("result") or reply.get("exception_text"):
            raise UnavailableError(f"the task was not moved: {refusal}")
