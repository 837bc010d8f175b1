"""A receiver for Nextflow's web log, which posts a message as each task is submitted, starts and ends."""

import math
import queue
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress

import msgspec

from jobcast.backends.nextflow.receiver import Receiver
from jobcast.backends.nextflow.trace import TOTALS
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.core.tasks import TaskState
from jobcast.io.events.faults import Faults
from jobcast.io.parsing.checks import clean_label
from jobcast.io.parsing.json_records import misfit

LAG_S = 2.0
"""Nextflow posts from a queue, so the clock stays this far behind."""
_TICK_S = 0.5
_STATES = {"COMPLETED": TaskState.SUCCEEDED, "ABORTED": TaskState.KILLED}


class _Message(msgspec.Struct, rename="camel"):
    event: str
    run_id: str = ""
    run_name: str = ""
    trace: dict[str, object] | None = None


class _Trace(msgspec.Struct):
    task_id: int | str
    process: str
    status: str = ""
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
        self._running: set[tuple[str, str]] = set()
        self._latest = (-math.inf, 0.0)
        """On Nextflow's clock, and when that was on this host's steady one."""

    def polls(self) -> Generator[Poll]:
        posts = self._receiver.posts
        with self._receiver.serving() as url:
            yield Poll(remarks=[f"waiting for Nextflow; set its weblog.url, or run it with -with-weblog {url}"])
            while not self._is_over:
                events: list[Event] = []
                with suppress(queue.Empty):
                    for _ in range(max(posts.qsize(), 1)):
                        if isinstance(post := posts.get(timeout=_TICK_S), bytes):
                            events += self._events(post)
                        else:
                            self._faults.add(post, is_foreign=True)
                latest, heard_at = self._latest
                seen_until = latest + time.monotonic() - heard_at - LAG_S
                yield Poll(events=events, seen_until=seen_until, remarks=self._faults.take_remarks(final=self._is_over))

    def _events(self, body: bytes) -> list[Event]:
        try:
            message = msgspec.json.decode(body, type=_Message)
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
        job, task = key = clean_label(trace.process) or "-", clean_label(str(trace.task_id)) or "-"
        if kind == "process_submitted":
            self._submitted[job] += 1
            return [JobSize(job, self._submitted[job])]
        events: list[Event] = []
        if trace.start and key not in self._running:
            self._running.add(key)
            asked = _numbers(values, {"attempt": "attempt", "cpus": "cpus", "requested_memory_bytes": "memory"})
            events.append(TaskStart(job, task, self._heard(trace.start), clean_label(trace.hostname or ""), asked))
        if kind == "process_completed" and key in self._running:
            self._running.remove(key)
            end = self._heard(trace.complete or (trace.start or 0) + (trace.realtime or 0))
            events.append(TaskSample(job, task, end, _numbers(values, TOTALS)))
            events.append(TaskEnd(job, task, end, _STATES.get(trace.status.upper(), TaskState.FAILED)))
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
