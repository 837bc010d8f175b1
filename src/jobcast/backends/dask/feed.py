"""Watching a Dask cluster from outside. Each map, or task group of a graph, is a job."""

import json
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobcast.core.errors import InputError, UnavailableError, UsageError
from jobcast.core.flags import Flag
from jobcast.core.task_events import JobSize
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.runtime.libraries import missing_extra

try:
    from distributed import Client
except ImportError as error:
    raise missing_extra("dask", "watching Dask") from error

from distributed.protocol.pickle import dumps

from jobcast.backends.dask.lease import Lease, release
from jobcast.backends.dask.link import ClusterReport, Link, StuckTask, call, take_lease, task_name
from jobcast.backends.dask.recorder import WATCHER_NAME
from jobcast.backends.dask.speculative_attempts import COPY_GROUP

STUCK_AFTER_S = 10.0
GIVE_UP_AFTER_S = 120.0
_INTERVAL_S = 0.5
_CONNECT_TIMEOUT_S = 5
_KEPT_JOBS = 10_000
_KEPT_STUCK = 10_000


class DaskFeed:
    """The target is a scheduler's address, or its scheduler file. TLS is set up by Dask's own configuration."""

    def __init__(self, target: str, options: FeedOptions) -> None:
        if not target:
            raise UsageError("name the scheduler, as in dask:tcp://HOST:8786 or dask:scheduler.json")
        if target.startswith(("http://", "https://")):
            raise UsageError(f"{target} looks like the dashboard; give the scheduler's address, as in tcp://HOST:8786")
        self.workers: dict[str, str] = {}
        """Addresses by name."""
        self.stuck: OrderedDict[str, StuckTask] = OrderedDict()
        """The tasks that were flagged for waiting, by name."""
        self._target = target
        self._interval_s = options.interval_s or _INTERVAL_S
        self._client: Client | None = None
        self._link = Link()
        self._done_before: dict[str, int] = {}
        self._sizes: OrderedDict[str, int] = OrderedDict()

    def polls(self) -> Generator[Poll]:
        """Ends when work has been seen, none is left and no other client could bring more, or with the scheduler."""
        # Dask logs a traceback for each attempt to connect, where one remark will do.
        dask_log = logging.getLogger("distributed")
        loggers = {log: log.level for log in (dask_log, dask_log.getChild("client"))}
        for log in loggers:
            log.setLevel(logging.CRITICAL)
        try:
            yield from self._polls()
        finally:
            if self._client:
                with suppress(UnavailableError, ImportError):
                    self.run_on_scheduler(release, Lease(self._client.id).name)
            self._disconnect()
            for log, level in loggers.items():
                log.setLevel(level)

    def run_on_scheduler(self, function: Callable[..., object], *arguments: object) -> Any:
        """Gives Dask's reply, with a `result` or an `exception_text`."""
        try:
            return call(self._connected(), "run_function", function=dumps(function), args=dumps(arguments))
        except OSError as error:
            raise UnavailableError(f"Dask's scheduler at {self._target} does not answer") from error

    def _polls(self) -> Iterator[Poll]:
        try:
            report = self._link.read(self._connected())
        except OSError as error:
            raise UnavailableError(f"no Dask scheduler answers at {self._target}") from error
        except ValueError as error:
            raise UsageError(f"{self._target} is not the address of a Dask scheduler: {error}") from error
        while True:
            yield self._poll(report)
            has_work = bool(self._link.running) or any(unfinished for _, unfinished in report.jobs.values())
            if self._sizes and not (has_work or report.events or report.other_clients):
                return
            if not report.has_more:
                time.sleep(self._interval_s)
            if not (later := (yield from self._read_patiently(GIVE_UP_AFTER_S if has_work else 0.0))):
                return
            report = later

    def _read_patiently(self, patience_s: float) -> Generator[Poll, None, ClusterReport | None]:
        lost_at = None
        while True:
            try:
                report = self._link.read(self._connected())
            except (OSError, InputError):
                self._disconnect()
                if lost_at is None:
                    lost_at = time.monotonic()
                    yield Poll(remarks=[f"lost contact with Dask's scheduler at {self._target}; trying again"])
                elif time.monotonic() - lost_at >= patience_s:
                    yield Poll(remarks=[f"Dask's scheduler at {self._target} is gone"])
                    return None
                else:
                    yield Poll()
                time.sleep(self._interval_s)
            else:
                if lost_at is not None:
                    yield Poll(remarks=["contact with Dask's scheduler is back"])
                return report

    def _poll(self, report: ClusterReport) -> Poll:
        self.workers = {name: room.address for name, room in report.workers.items()}
        return Poll(
            events=[event for event in (*self._new_sizes(report), *report.events) if event.job != COPY_GROUP],
            # Until the probes have reported, tasks that began long ago may yet come to light.
            seen_until=-math.inf if report.is_afresh else report.seen_until,
            flags=list(self._new_flags(report)),
            remarks=report.remarks,
        )

    def _new_sizes(self, report: ClusterReport) -> Iterator[JobSize]:
        """Tasks that ended before the watch began are no part of the job as it is seen here."""
        if report.is_afresh and not self._sizes:
            self._done_before = {job: tasks - unfinished for job, (tasks, unfinished) in report.jobs.items()}
        for job, (tasks, _) in report.jobs.items():
            size = tasks - self._done_before.get(job, 0)
            if size > 0 and size != self._sizes.get(job):
                self._sizes[job] = size
                if len(self._sizes) > _KEPT_JOBS:
                    self._sizes.popitem(last=False)
                yield JobSize(job, size)

    def _new_flags(self, report: ClusterReport) -> Iterator[Flag]:
        for stuck in report.stuck:
            if stuck.waited_s >= STUCK_AFTER_S and (task := task_name(stuck.key)) not in self.stuck:
                self.stuck[task] = stuck
                if len(self.stuck) > _KEPT_STUCK:
                    self.stuck.popitem(last=False)
                yield stuck.flag(report.now)

    def _connected(self) -> Client:
        if self._client is None:
            self._client = Client(self._address(), name=WATCHER_NAME, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
            take_lease(self._client)
        return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                client.close(timeout=_CONNECT_TIMEOUT_S)

    def _address(self) -> str:
        if not self._target.endswith(".json"):
            return self._target
        try:
            return str(json.loads(Path(self._target).read_bytes())["address"])
        except OSError as error:
            raise InputError(self._target, error.strerror or "cannot be read") from error
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(self._target, "not a scheduler file of Dask's") from error
