"""Forecasts for batch jobs: when they will start, which tasks will straggle, and when they will finish.

The public Python API is `__all__` here, in `jobcast.replies` and in `jobcast.dask`. All other modules are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jobcast.errors import InputError, JobcastError, UnavailableError, UsageError

# A public name stands in three places: here for type checkers, in `__all__`, and in `_HOMES`, which imports it at
# its first use so that commands start at once.
if TYPE_CHECKING:
    from jobcast.api.backtest import backtest
    from jobcast.api.replaying.replay import replay
    from jobcast.api.statistics import wait_statistics
    from jobcast.api.watching.watch import Watch
    from jobcast.client.remote import Client, RefusedError
    from jobcast.records.backtests import Backtest
    from jobcast.records.flags import Flag, JobStatus
    from jobcast.records.jobs import JobLog
    from jobcast.records.reading import ReadOptions
    from jobcast.records.replays import Replay
    from jobcast.records.tasks import TaskSet
    from jobcast.sources.read import read_jobs, read_tasks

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
    "Backtest": "records.backtests",
    "Client": "client.remote",
    "Flag": "records.flags",
    "JobLog": "records.jobs",
    "JobStatus": "records.flags",
    "ReadOptions": "records.reading",
    "RefusedError": "client.remote",
    "Replay": "records.replays",
    "TaskSet": "records.tasks",
    "Watch": "api.watching.watch",
    "backtest": "api.backtest",
    "read_jobs": "sources.read",
    "read_tasks": "sources.read",
    "replay": "api.replaying.replay",
    "wait_statistics": "api.statistics",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jobcast' has no attribute {name!r}")
        return getattr(import_module(f"jobcast.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
