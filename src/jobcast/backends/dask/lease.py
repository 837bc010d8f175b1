"""Keeping jobcast's plug-ins in a Dask cluster for as long as somebody needs them. This runs in the scheduler."""

from distributed import Scheduler, SchedulerPlugin
from tornado.ioloop import IOLoop

from jobcast.backends.dask.compatibility import check_internals
from jobcast.backends.dask.recorder import Recorder
from jobcast.backends.dask.speculative_attempts import SpeculativeAttempts

GRACE_S = 10.0
"""A reader that is back within this time of losing its connection has missed nothing."""


class Lease(SchedulerPlugin):
    """Installs the plug-ins, which go with the last lease. It ends with its client, and without one it stays."""

    idempotent = True

    def __init__(self, client: str | None, *, with_copies: bool = False) -> None:
        self.name = f"jobcast-lease-{client or 'installed'}"
        self._client, self._with_copies = client, with_copies

    async def start(self, scheduler: Scheduler) -> None:
        check_internals(scheduler)
        await scheduler.register_scheduler_plugin(Recorder(), idempotent=True)
        if self._with_copies:
            await scheduler.register_scheduler_plugin(SpeculativeAttempts(), idempotent=True)
        if self._client and self._client not in scheduler.clients:
            self.remove_client(scheduler, self._client)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        async def expire() -> None:
            if client not in scheduler.clients:
                await release(self.name, scheduler)

        if client == self._client:
            IOLoop.current().call_later(GRACE_S, expire)


async def release(lease: str, dask_scheduler: Scheduler) -> None:
    plugins = dask_scheduler.plugins
    if plugins.pop(lease, None) and not any(isinstance(plugin, Lease) for plugin in plugins.values()):
        for handler in [name for name in dask_scheduler.handlers if name.startswith("jobcast_")]:
            del dask_scheduler.handlers[handler]
        if isinstance(copies := plugins.pop(SpeculativeAttempts.name, None), SpeculativeAttempts):
            copies.withdraw()
        if isinstance(recorder := plugins.pop(Recorder.name, None), Recorder):
            await recorder.remove_probes()
