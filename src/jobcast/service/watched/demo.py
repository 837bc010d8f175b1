"""Synthetic parallel jobs for the demo, posted as the clock passes."""

import json
import threading
import time
from contextlib import suppress

from jobcast.core.errors import UnavailableError
from jobcast.core.task_events import JobSize
from jobcast.io.events.event_lines import line_of
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.stragglers.recording import Recording, events_of
from jobcast.synthetic.tasks import synthetic_tasks

HOLDER = "demo"
_RUN = "synthetic"
_OPENS_AT_S = 1500  # By then the short jobs are over, and the long ones have stragglers.
_POLL_S = 10


def feed(watched: WatchedJobs, stop: threading.Event) -> None:
    jobs, origin = Recording.of(synthetic_tasks().task_set).jobs, time.time() - _OPENS_AT_S
    lines = [line_of(JobSize(job.name, job.expected or 0)) for job in jobs]
    unsent = [(origin + event.time, line_of(event)) for job in jobs for event in events_of(job)]
    while unsent:
        now = time.time()
        lines += [line | {"time": at} for at, line in unsent if at <= now]
        unsent = [(at, line) for at, line in unsent if at > now]
        active = {line["job"] for line in lines} | {line["job"] for _, line in unsent}
        lines += [{"event": "clock", "job": job, "time": now} for job in active]
        with suppress(UnavailableError):
            watched.add(HOLDER, _RUN, "\n".join(map(json.dumps, lines)).encode())
            lines = []
        if stop.wait(_POLL_S):
            return
