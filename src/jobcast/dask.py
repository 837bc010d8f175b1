"""jobcast for Dask. This module is also a preload: `dask scheduler --preload jobcast.dask`."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from jobcast.core.errors import JobcastError, UsageError
from jobcast.runtime.libraries import missing_extra
from jobcast.stragglers.watching.budget import DEFAULT_BUDGET, Budget

try:
    from dask.typing import Key
    from distributed import Client, Future, Scheduler
except ImportError as error:
    raise missing_extra("dask", "jobcast.dask") from error

from jobcast.backends.dask.lease import Lease

__all__ = ["Speculative", "install"]

_Result = TypeVar("_Result")
_logger = logging.getLogger(__name__)


def install(client: Client) -> Any:
    """Have the cluster record its tasks from now on, watched or not. With an asynchronous client, await it."""
    return client.register_plugin(Lease(None))


async def dask_setup(server: object) -> None:
    """Dask calls this for a preload. Workers need none, since the scheduler sets them up."""
    if isinstance(server, Scheduler):
        await server.register_scheduler_plugin(Lease(None), idempotent=True)


class Speculative:
    """Speculative execution, for tasks that are safe to run twice, even at the same time.

    `budget` is the share of each map's work that copies may add. `model` decides which tasks straggle: `default`, or
    Spark's rule as `spark3` or `spark4`. A dry run only logs what would be done.
    """

    def __init__(
        self, client: Client, *, budget: float = DEFAULT_BUDGET, model: str = "default", dry_run: bool = False
    ) -> None:
        from jobcast.backends.dask.speculation import settings_for
        from jobcast.stragglers.monitor import Monitor

        Monitor(settings_for(model))  # A wrong model is the caller's to hear of, not the thread's.
        self._client, self._share, self._model, self._dry_run = client, Budget(budget).share, model, dry_run

    def map(self, func: Callable[..., _Result], *iterables: Collection[Any], **kwargs: Any) -> "list[Future[_Result]]":
        """Takes what `Client.map` takes, and returns its futures. Each gets the first result of a task or its copy."""
        from jobcast.backends.dask.speculation import THREAD_NAME

        if kwargs.get("actor") or kwargs.get("actors"):
            raise UsageError("an actor has state, so it cannot be copied; use client.map")
        futures = self._client.map(func, *iterables, **kwargs)
        if keys := [future.key for future in futures]:
            threading.Thread(target=self._follow, args=(keys,), name=THREAD_NAME, daemon=True).start()
        return futures

    def _follow(self, keys: Sequence[Key]) -> None:
        from jobcast.backends.dask.link import take_lease
        from jobcast.backends.dask.speculation import Speculation

        client = self._client
        try:
            take_lease(client, with_copies=True)
            Speculation(client, keys, self._model, Budget(self._share), self._dry_run).run()
        except Exception as error:
            if client.status == "running":
                is_expected = isinstance(error, JobcastError | OSError)
                _logger.warning("jobcast: the map goes on without copies: %s", error, exc_info=not is_expected)
