"""A reader's end of the recorder in a Dask scheduler: its replies as task events and flags."""

import asyncio
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from dask.typing import Key
from distributed import Client
from distributed.protocol.pickle import dumps

from jobcast.backends.dask.lease import Lease
from jobcast.backends.dask.probe import SAMPLE, START
from jobcast.backends.dask.queues import BUSY, NO_WORKER, PAUSED, PINNED, SILENT
from jobcast.backends.dask.recorder import PROTOCOL
from jobcast.core.durations import format_duration
from jobcast.core.errors import UnavailableError
from jobcast.core.flags import Action, Cause, Finding, Flag, Recommendation
from jobcast.core.task_events import TaskEnd, TaskEvent, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.io.parsing.checks import clean_label

TIMEOUT_S = 30.0

_MOVE = Recommendation(Action.RELAUNCH, "move it to an idle worker")
_LOOSEN = Recommendation(Action.RELAUNCH, "loosen its restrictions, or add a worker that meets them")
_WAITS = {
    BUSY: (Cause.SCHEDULING, "behind other tasks on {worker}", _MOVE),
    PAUSED: (Cause.MEMORY, "on {worker}, which has paused for lack of memory,", _MOVE),
    SILENT: (
        Cause.SCHEDULING,
        "on {worker}, which does not answer,",
        Recommendation(Action.RELAUNCH, "relaunch it elsewhere"),
    ),
    PINNED: (Cause.SCHEDULING, "for {worker}, to which it is restricted,", _LOOSEN),
    NO_WORKER: (Cause.SCHEDULING, "for a worker that meets its restrictions", _LOOSEN),
}


@dataclass(frozen=True)
class StuckTask:
    job: str
    key: Key
    worker: str | None
    reason: str
    waited_s: float

    def flag(self, now: float) -> Flag:
        cause, place, advice = _WAITS[self.reason]
        place = place.format(worker=f"worker {self.worker}")
        evidence = f"has waited {format_duration(self.waited_s)} {place} while other threads are idle"
        findings = (Finding(cause, 1.0, evidence),)
        task = task_name(self.key)
        return Flag(self.job, task, now, self.worker, self.waited_s, 1.0, None, findings, evidence, *advice)


@dataclass(frozen=True)
class WorkerRoom:
    address: str
    threads: int
    free_threads: int


@dataclass(frozen=True, kw_only=True)
class ClusterReport:
    now: float
    seen_until: float
    events: list[TaskEvent]
    remarks: list[str]
    jobs: Mapping[str, tuple[int, int]]
    """How many tasks each active job has had, and how many of them are unfinished."""
    stuck: list[StuckTask]
    workers: Mapping[str, WorkerRoom]
    other_clients: int
    is_afresh: bool
    """Nothing is known of what came before."""
    has_more: bool


def task_name(key: Key) -> str:
    return _label(str(key))


def _label(text: str) -> str:
    return text if text.isascii() and text.isprintable() else clean_label(text) or ascii(text)


def call(client: Client, handler: str, **arguments: Any) -> Any:
    """Call the scheduler from any thread but the client's own, whether or not the client is asynchronous."""

    async def ask() -> Any:
        if client.scheduler is None:
            raise ConnectionError("the client is not connected")
        return await asyncio.wait_for(getattr(client.scheduler, handler)(**arguments), TIMEOUT_S)

    if client.status != "running" or client.loop is None:
        raise ConnectionError("the client is not connected")
    loop = client.loop.asyncio_loop  # type: ignore[attr-defined]
    try:
        return asyncio.run_coroutine_threadsafe(ask(), loop).result(TIMEOUT_S + 1)
    except (CancelledError, RuntimeError) as error:
        raise ConnectionError(f"the call was broken off: {error!r}") from error


def take_lease(client: Client, *, with_copies: bool = False) -> None:
    lease = Lease(client.id, with_copies=with_copies)
    try:
        call(client, "register_scheduler_plugin", plugin=dumps(lease), name=lease.name, idempotent=True)
    except AttributeError as error:
        raise UnavailableError(str(error)) from error
    except ImportError as error:
        raise UnavailableError(
            f"Dask's scheduler cannot import jobcast ({error}); install it there and on the workers, as it was here"
        ) from error


class Link:
    """Outlives any one client, so that a reader goes on where it was after a lost connection."""

    def __init__(self) -> None:
        self.running: dict[str, TaskStart] = {}
        self._recorder: str | None = None
        self._cursor = 0
        self._blind: set[str] = set()

    def read(self, client: Client) -> ClusterReport:
        """Raises `OSError`, timeouts included, if the scheduler does not answer."""
        reply = call(client, "jobcast_read", recorder=self._recorder, cursor=self._cursor)
        if reply is None:
            raise ConnectionError("the scheduler no longer has jobcast's plug-in")
        if reply["protocol"] != PROTOCOL:
            raise UnavailableError("Dask's scheduler runs another version of jobcast; install the same one on both")
        remarks = [text for text in reply["blind"] if text not in self._blind]
        if reply["afresh"] and self._recorder:
            why = "came faster than they were read" if reply["recorder"] == self._recorder else "came while nobody read"
            remarks.append(f"some task events were missed: they {why}")
        self._recorder, self._cursor, self._blind = reply["recorder"], reply["cursor"], set(reply["blind"])
        events = [_event(*entry) for entry in reply["entries"]]
        seen_until = reply["seen_until"]
        return ClusterReport(
            now=reply["now"],
            seen_until=min(seen_until, events[-1].time) if reply["more"] and events else seen_until,
            events=list(self._follow(events, reply["now"] if reply["afresh"] else None)),
            remarks=[_label(text) for text in dict.fromkeys(remarks)],
            jobs={_label(str(name)): counts for name, counts in reply["jobs"].items()},
            stuck=[StuckTask(_label(job), key, at and _label(at), *rest) for job, key, at, *rest in reply["stuck"]],
            workers={_label(name): WorkerRoom(*room) for name, room in reply["workers"].items()},
            other_clients=reply["clients"],
            is_afresh=reply["afresh"],
            has_more=reply["more"],
        )

    def _follow(self, events: list[TaskEvent], afresh_at: float | None) -> Iterator[TaskEvent]:
        if afresh_at is not None:
            # The ends of the others were missed. Left running, they would be flagged.
            still_running = {event.task for event in events}
            for task in self.running.keys() - still_running:
                yield TaskEnd(self.running.pop(task).job, task, afresh_at, TaskState.UNKNOWN)
        for event in events:
            if isinstance(event, TaskStart):
                if self.running.get(event.task) == event:
                    continue
                self.running[event.task] = event
            elif isinstance(event, TaskEnd):
                self.running.pop(event.task, None)
            yield event


def _event(kind: str, key: Key, time: float, detail: Any, worker: str, job: str) -> TaskEvent:
    job, task = _label(job), task_name(key)
    if kind == START:
        return TaskStart(job, task, time, _label(worker), detail[0], task_name(detail[1]))
    if kind == SAMPLE:
        return TaskSample(job, task, time, detail)
    state, message = TaskState(detail[0]), _label(detail[1])
    if state is TaskState.FAILED:
        return TaskEnd.failed(job, task, time, message)
    return TaskEnd(job, task, time, state, message=message)
