"""Running a speculative copy beside a task, inside Dask's scheduler.

A copy is an ordinary task with a key of its own. If it wins, its worker stores the result under the original's key
too, and the original is sent there, where it is found to be done. So futures and dependent tasks need know nothing,
and a step that fails leaves the original running.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin, Worker
from distributed.protocol.pickle import dumps
from distributed.scheduler import TaskState, WorkerState

from jobcast.backends.dask.cordon import Cordons
from jobcast.backends.dask.moves import move_to_idle_worker, other_workers
from jobcast.backends.dask.recorder import Recorder

COPY_GROUP = "jobcast-copy"
LOG_TOPIC = "jobcast"
_OWNER = "jobcast-copies"
_AHEAD_OF_ALL = (-(2**62),)

logger = logging.getLogger("jobcast.dask")


@dataclass(frozen=True)
class _SpeculativeCopy:
    original: Key
    copy: Key
    slow: str
    target: str


class SpeculativeAttempts(SchedulerPlugin):
    name = "jobcast-copies"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        recorder = scheduler.plugins[Recorder.name]
        assert isinstance(recorder, Recorder)
        self._scheduler, self._recorder = scheduler, recorder
        self._attempts: dict[Key, _SpeculativeCopy] = {}
        """Under the keys of both tasks."""
        self._cordons = Cordons(scheduler, recorder)
        self._background_tasks: set[asyncio.Task[None]] = set()
        scheduler.handlers["jobcast_copy"] = self.copy
        scheduler.handlers["jobcast_move"] = self.move
        scheduler.handlers["jobcast_cordon"] = self.cordon
        scheduler.handlers["jobcast_take_back"] = self.take_back

    async def close(self) -> None:
        self._cordons.close()

    def withdraw(self) -> None:
        self._cordons.lift_all()
        self._scheduler.client_releases_keys([each.copy for each in self._attempts.values()], _OWNER, _stimulus())

    def copy(self, key: Key, avoid: Sequence[str]) -> tuple[Key, str] | None:
        """Returns the copy's key and its worker's name, unless the task is over or there is no worker for it."""
        scheduler, task = self._scheduler, self._scheduler.tasks.get(key)
        if task is None or task.processing_on is None or key in self._attempts:
            return None
        views = self._recorder.workers()
        able = {address for address, view in views.items() if view.busy_threads <= len(view.starts)} - set(avoid)
        if not (workers := other_workers(scheduler, task, able)):
            return None

        def soonest_free(worker: WorkerState) -> tuple[float, float]:
            oldest_start = min(views[worker.address].starts.values(), default=0.0)
            return len(worker.processing) // worker.nthreads, oldest_start + scheduler.get_comm_cost(task, worker)

        target = min(workers, key=soonest_free)
        attempt = _SpeculativeCopy(key, f"{COPY_GROUP}-{uuid.uuid4().int}", task.processing_on.address, target.address)
        self._attempts[attempt.original] = self._attempts[attempt.copy] = attempt
        copy = scheduler.new_task(attempt.copy, task.run_spec, "released")
        copy.priority, copy.worker_restrictions = _AHEAD_OF_ALL, {target.address}
        copy.resource_restrictions, copy.annotations = task.resource_restrictions, task.annotations
        copy.group.span_id = task.group.span_id  # A worker that runs a task without a span fails its next heartbeat.
        for source in task.dependencies:
            copy.add_dependency(source)
        scheduler.client_desires_keys([attempt.copy], _OWNER)
        scheduler.transitions({attempt.copy: "waiting"}, _stimulus())
        return attempt.copy, str(target.name)

    def move(self, key: Key) -> str | None:
        return move_to_idle_worker(key, self._scheduler)

    def cordon(self, worker: str) -> list[Key] | None:
        """Keep new tasks off a worker for a while. Returns the tasks that wait on it, or None if it must work on."""
        if not self._cordons.renew(worker):
            return None
        running = self._recorder.workers()[worker].starts
        return [task.key for task in self._scheduler.workers[worker].processing if task.key not in running]

    def take_back(self, worker: str, keys: Sequence[Key]) -> list[Key]:
        """Schedule tasks afresh. One may have begun a moment ago, so they must be safe to repeat."""
        scheduler = self._scheduler
        tasks = [task for key in keys if (task := scheduler.tasks.get(key)) and key not in self._attempts]
        here = [task for task in tasks if task.processing_on and task.processing_on.address == worker]
        taken = [task.key for task in here if other_workers(scheduler, task, scheduler.workers)]
        scheduler.transitions(dict.fromkeys(taken, "released"), _stimulus())
        return taken

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if (attempt := self._attempts.get(key)) is None:
            return
        # The scheduler is in the middle of a transition, so it is changed only afterwards.
        if key == attempt.copy and finish == "memory":
            self._soon(self._hand_over(attempt))
        elif start == "processing" or (key == attempt.copy and finish in ("no-worker", "erred")):
            if key == attempt.copy and finish == "erred":
                self._scheduler.log_event(LOG_TOPIC, {"action": "copy failed", "task": str(attempt.original)})
            self._forget(attempt)
            self._soon(self._drop_copy(attempt))

    async def _hand_over(self, attempt: _SpeculativeCopy) -> None:
        scheduler, is_stored = self._scheduler, False
        try:
            arguments = dumps((attempt.copy, attempt.original))
            reply = await scheduler.rpc(attempt.target).run(function=dumps(_store_as_original), args=arguments)
            is_stored = reply["status"] == "OK"
        except Exception as error:
            logger.warning("jobcast: %s goes on, since its copy's result is out of reach: %r", attempt.original, error)
        is_open = self._forget(attempt)
        task, target = scheduler.tasks.get(attempt.original), scheduler.workers.get(attempt.target)
        if is_stored and is_open and task and target in scheduler.running:
            self._recorder.copy_won(task.key)
            self._send_to(task, attempt.target)
            self._steer_dependents(task, attempt.slow)
            self._cordons.while_held(attempt.slow)
            scheduler.log_event(LOG_TOPIC, {"action": "copy won", "task": str(attempt.original)})
        elif is_stored and target and not (task and (task in target.processing or task in target.has_what)):
            scheduler.worker_send(
                attempt.target, {"op": "free-keys", "keys": [attempt.original], "stimulus_id": _stimulus()}
            )
        await self._drop_copy(attempt)

    def _send_to(self, task: TaskState, address: str) -> None:
        restrictions = task.worker_restrictions, task.host_restrictions, task.loose_restrictions
        task.worker_restrictions, task.host_restrictions, task.loose_restrictions = {address}, None, False
        try:
            self._scheduler.transitions({task.key: "released"}, _stimulus())
        finally:
            task.worker_restrictions, task.host_restrictions, task.loose_restrictions = restrictions

    def _steer_dependents(self, task: TaskState, slow: str) -> None:
        """A worker does not fetch a result that it is still computing, so there they would wait for the loser."""
        others = set(self._scheduler.workers) - {slow}
        for dependent in task.waiters or ():
            if not (dependent.worker_restrictions or dependent.host_restrictions or dependent.resource_restrictions):
                dependent.worker_restrictions, dependent.loose_restrictions = set(others), True

    async def _drop_copy(self, attempt: _SpeculativeCopy) -> None:
        self._scheduler.client_releases_keys([attempt.copy], _OWNER, _stimulus())

    def _forget(self, attempt: _SpeculativeCopy) -> bool:
        is_open = self._attempts.pop(attempt.copy, None) is not None
        if is_open:
            del self._attempts[attempt.original]
        return is_open

    def _soon(self, work: Coroutine[None, None, None]) -> None:
        background_task = asyncio.create_task(work)
        self._background_tasks.add(background_task)
        background_task.add_done_callback(self._background_tasks.discard)


def _store_as_original(copy: Key, original: Key, dask_worker: Worker) -> None:
    if (task := dask_worker.state.tasks.get(original)) and task.state not in ("released", "forgotten"):
        raise RuntimeError(f"{original} has come to this worker in the meantime")
    dask_worker.update_data({original: dask_worker.data[copy]})


def _stimulus() -> str:
    return f"jobcast-{time.time()}"
