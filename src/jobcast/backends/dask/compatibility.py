"""Checking that Dask's scheduler has the internals that the plug-ins lean on. This runs in the scheduler."""

from importlib.metadata import version

from distributed import Scheduler, Worker
from distributed.scheduler import TaskState, WorkerState

_OF_SCHEDULER = (
    "client_comms client_desires_keys client_releases_keys extensions get_comm_cost handle_worker_status_change "
    "handlers new_task rpc running tasks transitions unrunnable valid_workers worker_send workers"
)
_OF_CLASSES = {
    TaskState: "add_dependency group loose_restrictions priority processing_on run_spec waiters worker_restrictions",
    WorkerState: "has_what nthreads processing",
    Worker: "log_event plugin_add plugin_remove update_data",
}


def check_internals(scheduler: Scheduler) -> None:
    wanted = [(scheduler, "Scheduler", _OF_SCHEDULER), *((cls, cls.__name__, it) for cls, it in _OF_CLASSES.items())]
    missing = [
        f"{label}.{name}" for owner, label, names in wanted for name in names.split() if not hasattr(owner, name)
    ]
    if missing:
        # Unlike one of jobcast's errors, this can be unpickled by a client of any version.
        raise AttributeError(
            f"jobcast cannot work with distributed {version('distributed')}, which lacks {', '.join(missing)}; "
            "pip install 'jobcast[dask]' brings a release that fits"
        )
