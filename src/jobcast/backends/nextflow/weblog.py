"""A receiver for Nextflow's web log, which posts a message as each task is submitted, starts and ends."""

import math
import queue
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace

import msgspec

from jobcast.backends import backends
from jobcast.backends.nextflow.receiver import Receiver
from jobcast.backends.nextflow.tasks import TaskIds, sample_of
from jobcast.backends.nextflow.trace import TOTALS
from jobcast.core.errors import UnavailableError
from jobcast.core.task_events import MEMORY_LIMIT, TIME_LIMIT, Event, JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.core.tasks import TaskState
from jobcast.io.events.faults import Faults
from jobcast.io.parsing.checks import clean_label
from jobcast.io.parsing.json_records import misfit

LAG_S = 2.0
"""Nextflow posts from a queue, so the clock stays this far behind."""
_TICK_S = 0.5
_LOOK_UP_S = 5.0
_NO_EXIT_CODE = 2**31 - 1
_REQUESTS = {"attempt": "attempt", "cpus": "cpus", "requested_memory_bytes": "memory"}
_REQUESTS |= {MEMORY_LIMIT: "memory", TIME_LIMIT: "time"}
_STATES = {"COMPLETED": TaskState.SUCCEEDED, "ABORTED": TaskState.KILLED}


class _WeblogPost(msgspec.Struct, rename="camel"):
    event: str
    run_id: str = ""
    run_name: str = ""
    trace: dict[str, object] | None = None


class _Trace(msgspec.Struct):
    task_id: int | str
    process: str
    name: str = ""
    status: str = ""
    exit: int | str | None = None
    native_id: int | str | None = None
    hostname: str | None = None
    start: float | None = None
    complete: float | None = None
    realtime: float | None = None


class WebLogFeed:
    def __init__(self, target: str, options: FeedOptions) -> None:
        self._receiver = Receiver(target, options.authorization)
        self._faults = Faults("the web log", strict=options.reading.strict)
        self._run: str | None = None
        self._is_over = False
        self._submitted: Counter[str] = Counter()
        self._running: dict[tuple[str, str], str] = {}
        """Each task, by its process and the id of its attempt."""
        self._ids = TaskIds()
        self._names: dict[tuple[str, str], str] = {}
        self._native_ids: dict[tuple[str, str, float], str] = {}
        """Of the starts that are held back until their hosts have been looked up."""
        self._asked_at = -math.inf
        self._latest = (-math.inf, 0.0)
        """On Nextflow's clock, and when that was on this host's steady one."""

    def polls(self) -> Generator[Poll]:
        posts = self._receiver.posts
        with self._receiver.serving() as url:
            yield Poll(remarks=[f"waiting for Nextflow; set its weblog.url, or run it with -with-weblog {url}"])
            events: list[Event] = []
            while not self._is_over:
                with suppress(queue.Empty):
                    for _ in range(max(posts.qsize(), 1)):
                        if isinstance(post := posts.get(timeout=_TICK_S), bytes):
                            events += self._events(post)
                        else:
                            self._faults.add(post, is_foreign=True)
                if self._native_ids and time.monotonic() < self._asked_at + _LOOK_UP_S and not self._is_over:
                    yield Poll(sizes_grow=True)
                    continue
                latest, heard_at = self._latest
                seen_until = latest + time.monotonic() - heard_at - LAG_S
                yield Poll(
                    events=self._with_hosts(events),
                    seen_until=seen_until,
                    names=self._names,
                    sizes_grow=True,
                    remarks=self._faults.take_remarks(final=self._is_over),
                )
                events, self._names = [], {}

    def _with_hosts(self, events: list[Event]) -> list[Event]:
        """Only on Kubernetes does Nextflow name a task's host. A scheduler knows it by the task's native id."""
        native_ids, self._native_ids = self._native_ids, {}
        if not native_ids:
            return events
        self._asked_at, nodes = time.monotonic(), dict[str, str]()
        for _, backend in backends():
            with suppress(UnavailableError):
                nodes |= backend.job_nodes(set(native_ids.values()), "nf-") if backend.job_nodes else {}
        hosts = {start: nodes[native_id] for start, native_id in native_ids.items() if native_id in nodes}
        return [
            replace(event, machine=hosts.get((event.job, event.task, event.time), event.machine))
            if isinstance(event, TaskStart)
            else event
            for event in events
        ]

    def _events(self, body: bytes) -> list[Event]:
        try:
            message = msgspec.json.decode(body, type=_WeblogPost)
            self._run = message.run_id if self._run is None else self._run
            if message.run_id != self._run:
                self._faults.add(f"a message of another run, {message.run_name[:100]}", is_foreign=True)
            elif message.event.startswith("process_"):
                return self._task_events(message.event, message.trace or {})
            elif message.event == "completed":
                self._is_over = True
        except msgspec.ValidationError as error:
            self._faults.add(misfit(error))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            self._faults.add("a message whose JSON is cut short or broken")
        return []

    def _task_events(self, kind: str, values: dict[str, object]) -> list[Event]:
        trace = msgspec.convert(values, _Trace, strict=False)
        job, attempt_id = key = clean_label(trace.process) or "-", clean_label(str(trace.task_id)) or "-"
        name = clean_label(trace.name) or ""
        is_retry = _numbers(values, {"attempt": "attempt"}).get("attempt", 1) > 1
        if kind == "process_submitted":
            self._submitted[job] += not (is_retry and self._ids.retried(job, name))
            return [JobSize(job, self._submitted[job])]
        events: list[Event] = []
        if trace.start and key not in self._running:
            start = self._heard(trace.start)
            task = self._running[key] = self._ids.start(job, attempt_id, name, start) if is_retry else attempt_id
            asked = _numbers(values, _REQUESTS)
            asked |= {TIME_LIMIT: asked[TIME_LIMIT] / 1000} if TIME_LIMIT in asked else {}
            events.append(TaskStart(job, task, start, clean_label(trace.hostname or ""), asked, sample_of(name)))
            if sample := sample_of(name):
                self._names[job, task] = f"{task} ({sample})"
            if trace.native_id and not trace.hostname:
                self._native_ids[job, task, start] = str(trace.native_id)
        if kind == "process_completed" and key in self._running:
            task = self._running.pop(key)
            end = self._heard(trace.complete or (trace.start or 0) + (trace.realtime or 0))
            events.append(TaskSample(job, task, end, _numbers(values, TOTALS)))
            if state := _STATES.get(trace.status.upper()):
                return [*events, TaskEnd(job, task, end, state)]
            self._ids.fail(job, task, name, end)
            message = "" if trace.exit in (None, "-", _NO_EXIT_CODE) else f"exit code {trace.exit}"
            events.append(TaskEnd.failed(job, task, end, clean_label(message) or ""))
        elif kind == "process_completed" and self._submitted[job]:
            self._submitted[job] -= 1
            events.append(JobSize(job, self._submitted[job]))
        return events

    def _heard(self, time_ms: float) -> float:
        if (time_s := time_ms / 1000) > self._latest[0]:
            self._latest = time_s, time.monotonic()
        return time_s


def _numbers(values: dict[str, object], fields: dict[str, str]) -> dict[str, float]:
    found = {name: values.get(field) for name, field in fields.items()}
    return {name: float(value) for name, value in found.items() if isinstance(value, int | float) and abs(value) < 1e30}
