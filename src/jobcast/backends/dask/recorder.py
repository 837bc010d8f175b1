"""The part of jobcast that lives in a Dask scheduler: it keeps the workers' latest reports for whoever asks.

It only records, and keeps to the standard library and Dask. The monitor runs in the process of whoever watches.
"""

import asyncio
import itertools
import math
import time
import uuid
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.protocol.pickle import dumps

from jobcast.backends.dask.jobs import Submission, Submissions
from jobcast.backends.dask.probe import END, SAMPLE, START, TOPIC, Probe, Record, remove_probe, report_interval_s
from jobcast.backends.dask.queues import Queues, WorkerView

PROTOCOL = 3
WATCHER_NAME = "jobcast-watch"
COPY_WON = "a copy of it ended first"
KEPT_RECORDS = 50_000
_KEPT_ITEMS = 50_000
_NEARLY_FULL = 0.8
"""Of the memory at which a worker is killed. Its last report may come well before that."""
_RECORDS_PER_REPLY = 10_000
_PATIENT_REPORTS = 4
_CLOCK_DRIFT = 1e-3
_REMOVAL_TIMEOUT_S = 5

Entry = tuple[str, Key, float, Any, str, Submission]
"""A worker's record on the scheduler's clock, with the worker's name and the job."""


@dataclass
class _Reporter:
    """What is known of one worker from its probe."""

    name: str
    heard_at: float = -math.inf
    offset_s: float = math.inf
    status: str = "running"
    busy_threads: int = 0
    memory_bytes: float = 0.0
    running: dict[Key, Entry] = field(default_factory=dict)

    def hear(self, its_time: float, now: float) -> None:
        """A report cannot arrive before it was sent, so the quickest one tells best how the two clocks differ."""
        self.offset_s = min(self.offset_s + _CLOCK_DRIFT * (now - self.heard_at), now - its_time)
        self.heard_at = now


class Recorder(SchedulerPlugin):
    """Dask catches and logs whatever a hook raises, so no fault here reaches a task."""

    name = "jobcast"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._id = uuid.uuid4().hex
        self._epoch = time.time() - time.monotonic()
        self._entries: deque[Entry] = deque(maxlen=KEPT_RECORDS)
        self._written = 0
        self._reporters: dict[str, _Reporter] = {}
        self._blind: dict[str, str] = {}
        self._runs_on: dict[Key, _Reporter] = {}
        self._items: OrderedDict[Key, Key] = OrderedDict()
        """For each task, the first of the chain of largest inputs that leads to it."""
        self._jobs = Submissions(scheduler.tasks.values())
        self._queues = Queues(scheduler)
        self._background_tasks: set[asyncio.Task[None]] = set()
        scheduler.handlers["jobcast_read"] = self.read
        for address in scheduler.workers:
            self.add_worker(scheduler, address)

    async def remove_probes(self) -> None:
        async def remove(address: str) -> None:
            with suppress(OSError):  # The worker has gone.
                await self._scheduler.rpc(address).run(function=dumps(remove_probe), args=dumps((self._id,)))

        if self._background_tasks:
            await asyncio.wait(self._background_tasks, timeout=_REMOVAL_TIMEOUT_S)
        await asyncio.gather(*map(remove, self._scheduler.workers.keys() - self._blind.keys()))

    def now(self) -> float:
        """Seconds since 1970 by the scheduler's host, which do not jump when its clock is set."""
        return self._epoch + time.monotonic()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        background_task = asyncio.create_task(self._send_probe(worker))
        self._background_tasks.add(background_task)
        background_task.add_done_callback(self._background_tasks.discard)

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._blind.pop(worker, None)
        if reporter := self._reporters.pop(worker, None):
            for key, start in list(reporter.running.items()):
                is_full = reporter.memory_bytes > _NEARLY_FULL * start[3][0].get("memory_limit_bytes", math.inf)
                message = "its worker died near its memory limit" if is_full else "KilledWorker"
                self._record(reporter, (END, key, 0.0, ("failed", message)), self.now())

    def copy_won(self, key: Key) -> None:
        """Its worker will tell that the task was cancelled, and yet it is done."""
        if reporter := self._runs_on.get(key):
            self._record(reporter, (END, key, 0.0, ("succeeded", COPY_WON)), self.now())

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **kwargs: Any) -> None:
        self._jobs.add(task for key in tasks if (task := scheduler.tasks.get(key)))

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._jobs.transition(key, finish)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        # Dask keeps its last thousand events, so the bulk is taken out of them.
        records, worker = msg.pop("records"), self._scheduler.workers.get(msg["worker"])
        if worker is None:
            return
        reporter = self._reporters.get(worker.address) or _Reporter(str(worker.name))
        self._reporters[worker.address] = reporter
        reporter.hear(msg["now"], self.now())
        reporter.status, reporter.busy_threads = msg["status"], msg["busy_threads"]
        for record in records:
            self._record(reporter, record, record[2] + reporter.offset_s)

    def read(self, recorder: str | None = None, cursor: int = 0) -> dict[str, Any]:
        """What happened from the cursor on. A reader that is new, or fell too far behind, gets what runs now."""
        now, waiting = self.now(), self._written - cursor
        is_afresh = recorder != self._id or waiting > len(self._entries)
        if is_afresh:
            entries = [start for reporter in self._reporters.values() for start in reporter.running.values()]
            cursor = self._written
        else:
            entries = list(itertools.islice(reversed(self._entries), waiting))[: -_RECORDS_PER_REPLY - 1 : -1]
            cursor += len(entries)
        jobs = {*self._jobs.active, *(entry[-1] for entry in entries)}
        views = self.workers()
        return {
            "protocol": PROTOCOL,
            "recorder": self._id,
            "cursor": cursor,
            "afresh": is_afresh,
            "more": cursor < self._written,
            "now": now,
            "seen_until": min((view.seen_until for view in views.values()), default=now),
            "entries": [(*entry[:-1], entry[-1].name) for entry in entries],
            "jobs": {job.name: (job.tasks, len(job.unfinished)) for job in jobs if job.tasks},
            "stuck": [(self._jobs.of(stuck[0]).name, *stuck) for stuck in self._queues.stuck(views, now)],
            "workers": {view.name: (address, view.threads, view.free_threads) for address, view in views.items()},
            "blind": list(self._blind.values()),
            "clients": sum(WATCHER_NAME not in client for client in self._scheduler.client_comms),
        }

    def workers(self) -> dict[str, WorkerView]:
        """Those that have a probe, by address."""
        now, interval_s = self.now(), report_interval_s(len(self._scheduler.workers))
        views = {}
        for address, reporter in self._reporters.items():
            worker = self._scheduler.workers[address]
            owes_report = bool(reporter.running or worker.processing)
            # A worker that falls silent must not stop the clock, or its hung task would never be flagged.
            patience = now - _PATIENT_REPORTS * interval_s
            views[address] = WorkerView(
                name=reporter.name,
                status=reporter.status,
                threads=worker.nthreads,
                busy_threads=reporter.busy_threads,
                free_threads=max(worker.nthreads - max(reporter.busy_threads, len(worker.processing)), 0)
                * (worker in self._scheduler.running),
                starts={key: entry[2] for key, entry in reporter.running.items()},
                seen_until=max(reporter.heard_at, patience) if owes_report else now - interval_s,
                is_silent=reporter.heard_at < patience,
            )
        return views

    async def _send_probe(self, address: str) -> None:
        """Not `register_worker_plugin`: a new worker that cannot import one of those refuses to start."""
        scheduler = self._scheduler
        probe = dumps(Probe(report_interval_s(len(scheduler.workers)), self._id))
        try:
            reply = await getattr(scheduler.rpc(address), "plugin-add")(plugin=probe, name=Probe.name)
            fault = reply.get("exception_text")
        except Exception as error:
            fault = repr(error)
        if fault and (worker := scheduler.workers.get(address)):
            self._blind[address] = f"the tasks on worker {worker.name} cannot be seen; install jobcast there ({fault})"

    def _record(self, reporter: _Reporter, record: Record, at: float) -> None:
        kind, key, _, detail = record
        if kind == START:
            job = self._jobs.of(key)
            if earlier := self._runs_on.get(key):
                at = max(at, math.nextafter(earlier.running.pop(key)[2], math.inf))
            self._items[key] = self._items.get(detail[1], detail[1])
            detail = detail[0], self._items[key]
            if len(self._items) > _KEPT_ITEMS:
                self._items.popitem(last=False)
            self._runs_on[key] = reporter
            reporter.running[key] = (kind, key, at, detail, reporter.name, job)
        elif start := reporter.running.get(key):
            at, job = max(at, math.nextafter(start[2], math.inf)), start[-1]
            if kind == SAMPLE:
                reporter.memory_bytes = detail["worker_memory_bytes"]
            else:
                del reporter.running[key], self._runs_on[key]
        else:
            return  # Another worker has taken the task over.
        self._write((kind, key, at, detail, reporter.name, job))

    def _write(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._written += 1
