"""Forecasts for batch jobs: when they will start, which tasks will straggle, and when they will finish.

The public Python API is `__all__` here, in `jobcast.replies` and in `jobcast.dask`. All other modules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jobcast.core.errors import InputError, JobcastError, UnavailableError, UsageError

# A public name stands in three places: here for type checkers, in `__all__`, and in `_HOMES`, which imports it at
# its first use so that commands start at once.
if TYPE_CHECKING:
    from jobcast.client.remote import Client, RefusedError
    from jobcast.core.backtests import Backtest
    from jobcast.core.flags import Flag, JobStatus
    from jobcast.core.jobs import JobLog
    from jobcast.core.reading import ReadOptions
    from jobcast.core.replays import Replay
    from jobcast.core.tasks import TaskSet
    from jobcast.io.read import read_jobs, read_tasks
    from jobcast.stragglers.replaying.replay import replay
    from jobcast.stragglers.watching.watch import Watch
    from jobcast.waits.backtest import backtest
    from jobcast.waits.log_statistics import wait_statistics

__all__ = [
    "Backtest",
    "Client",
    "Flag",
    "InputError",
    "JobLog",
    "JobStatus",
    "JobcastError",
    "ReadOptions",
    "RefusedError",
    "Replay",
    "TaskSet",
    "UnavailableError",
    "UsageError",
    "Watch",
    "backtest",
    "read_jobs",
    "read_tasks",
    "replay",
    "wait_statistics",
]

_HOMES: dict[str, str] = {
    "Backtest": "core.backtests",
    "Client": "client.remote",
    "Flag": "core.flags",
    "JobLog": "core.jobs",
    "JobStatus": "core.flags",
    "ReadOptions": "core.reading",
    "RefusedError": "client.remote",
    "Replay": "core.replays",
    "TaskSet": "core.tasks",
    "Watch": "stragglers.watching.watch",
    "backtest": "waits.backtest",
    "read_jobs": "io.read",
    "read_tasks": "io.read",
    "replay": "stragglers.replaying.replay",
    "wait_statistics": "waits.log_statistics",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jobcast' has no attribute {name!r}")
        return getattr(import_module(f"jobcast.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
