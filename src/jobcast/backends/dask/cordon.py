"""Keeping new tasks off a worker, by having Dask's scheduler take it for paused. The worker itself runs on."""

import time

from distributed import Scheduler
from distributed.core import Status
from tornado.ioloop import PeriodicCallback

from jobcast.backends.dask.recorder import Recorder

LEASE_S = 2.0
_CHECK_MS = 100


class Cordons:
    """A cordon ends by itself unless it is renewed, so a client that dies leaves no worker idle."""

    def __init__(self, scheduler: Scheduler, recorder: Recorder) -> None:
        self._scheduler, self._recorder = scheduler, recorder
        self._until: dict[str, float] = {}
        self._checks = PeriodicCallback(self._check, _CHECK_MS)

    def close(self) -> None:
        self._checks.stop()

    def lift_all(self) -> None:
        self._check(is_last=True)

    def renew(self, address: str) -> bool:
        if address not in self._recorder.workers() or not self._can_spare({address, *self._until}):
            return False
        self._until[address] = time.monotonic() + LEASE_S
        self._set_status(address, "paused")
        if not self._checks.is_running():
            self._checks.start()
        return True

    def while_held(self, address: str) -> None:
        """The scheduler takes the thread of a cancelled task for free, and would queue new work behind the loser."""
        worker = self._scheduler.workers.get(address)
        view = self._recorder.workers().get(address)
        if worker and view and not worker.processing and view.busy_threads >= view.threads:
            self.renew(address)

    def _can_spare(self, cordoned: set[str]) -> bool:
        scheduler = self._scheduler
        working = sum(worker.address not in cordoned for worker in scheduler.running)
        return working >= len(cordoned) and not scheduler.unrunnable

    def _check(self, *, is_last: bool = False) -> None:
        views, now = self._recorder.workers(), time.monotonic()
        for address, until in list(self._until.items()):
            view = views.get(address)
            is_held = view and view.busy_threads - len(view.starts) >= view.threads
            if is_last or not (view and (is_held or now < until) and self._can_spare(set(self._until))):
                del self._until[address]
                if view and view.status == "running":
                    self._set_status(address, "running")
        if not self._until:
            self._checks.stop()

    def _set_status(self, address: str, status: str) -> None:
        worker = self._scheduler.workers[address]
        if worker.status in (Status.running, Status.paused):
            self._scheduler.handle_worker_status_change(status, worker, f"jobcast-{time.time()}")
