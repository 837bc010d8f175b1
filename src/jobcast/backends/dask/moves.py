"""Moving a waiting task between Dask's workers. This runs in the scheduler, so it imports nothing heavy."""

from collections.abc import Collection

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState


def other_workers(scheduler: Scheduler, task: TaskState, among: Collection[str]) -> list[WorkerState]:
    """Those that take new work and meet the task's restrictions."""
    allowed = None if task.loose_restrictions else scheduler.valid_workers(task)
    workers = scheduler.running if allowed is None else allowed & scheduler.running
    return [worker for worker in workers if worker is not task.processing_on and worker.address in among]


def move_to_idle_worker(key: Key, dask_scheduler: Scheduler) -> str | None:
    """Returns why not, if it cannot. The worker gives a task up only if it has not begun, so any task may be moved."""
    scheduler, task = dask_scheduler, dask_scheduler.tasks.get(key)
    if (stealing := scheduler.extensions.get("stealing")) is None:
        return "work stealing is turned off"
    if task is None or task.processing_on is None or task.actor:
        return "it no longer waits on a worker"
    if task in stealing.in_flight:
        return "it is being moved already"
    views = scheduler.plugins["jobcast"].workers()  # type: ignore[attr-defined]
    promised = [move["thief"].address for move in stealing.in_flight.values()]
    idle = [address for address, view in views.items() if view.free_threads > promised.count(address)]
    if not (workers := other_workers(scheduler, task, idle)):
        return "no worker that may run it is idle"
    stealing.move_task_request(task, task.processing_on, min(workers, key=lambda w: scheduler.get_comm_cost(task, w)))
    return None
