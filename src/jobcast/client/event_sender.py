"""Forwarding a watch's events to a service, from a thread of its own, so that the watch never waits for it."""

import json
import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self
from urllib.parse import urlencode

from jobcast.client.transport import Reply, Transport
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import Poll
from jobcast.core.text import counted
from jobcast.core.watched import EVENTS_PATH, MAX_BYTES, MAX_JOBS
from jobcast.io.events.event_lines import LONGEST_NAME, line_of

BACKLOG_BYTES = 32 * 1024**2
_MAX_RUN_LENGTH = 200
_PAUSE_S, _MAX_PAUSE_S = 1.0, 30.0
_MAX_GIVEN_UP = 10_000


@dataclass
class _OpenJob:
    """One whose clock the service still needs."""

    running: set[str] = field(default_factory=set)
    latest: float = -math.inf
    told_until: float = -math.inf
    title: str | None = None


class EventSender:
    """While the service is away, events wait in memory. Samples may fill half of the backlog, and are dropped after.

    Once a start or an end finds no room, nothing more of its job is sent: a lost end would look like a task that hangs.
    """

    def __init__(
        self, url: str, token: str, run: str, *, backlog_bytes: int = BACKLOG_BYTES, closing_s: float = 5.0
    ) -> None:
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError("sending events to a service needs a token of printable ASCII characters")
        self._transport = Transport(url)
        self.page_url = f"{self._transport.url}/watched"
        label = "".join(filter(str.isprintable, run))[:_MAX_RUN_LENGTH]
        self._path = f"{self._transport.prefix}{EVENTS_PATH}?{urlencode({'run': label})}"
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/jsonl"}
        self._max_bytes, self._closing_s = backlog_bytes, closing_s
        self._backlog: deque[bytes] = deque()
        self._held_bytes = self._dropped = 0
        self._open: dict[str, _OpenJob] = {}
        self._given_up: dict[str, None] = {}
        self._remarks: deque[str] = deque(maxlen=100)
        self._said: set[str] = set()
        self._turn, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        with self._turn:
            for name, job in self._open.items():
                self._hold_clock(name, job, job.latest)
        self._closing.set()
        self._thread.join(self._closing_s)
        with self._turn:
            if lost := self._dropped + len(self._backlog):
                self._remarks.append(f"{counted(lost, 'line')} of events did not reach {self._transport.url}")
            self._backlog.clear()

    def send(self, poll: Poll) -> None:
        with self._turn:
            is_behind, active = bool(self._backlog), {event.job for event in poll.events}
            for event in poll.events:
                self._hold_event(event)
            for event in sorted((one for one in poll.events if isinstance(one, TaskStart | TaskEnd)), key=_order):
                if job := self._open.get(event.job):
                    (job.running.add if isinstance(event, TaskStart) else job.running.discard)(event.task)
            for name, job in list(self._open.items()):
                job.title = poll.titles.get(name, job.title)
                if name in active or not is_behind:
                    self._hold_clock(name, job, poll.seen_until)
                if not job.running and job.latest <= job.told_until:
                    del self._open[name]
            if len(self._open) > MAX_JOBS:  # The service keeps no more either.
                self._open = dict(sorted(self._open.items(), key=lambda item: item[1].latest)[-MAX_JOBS:])

    def remarks(self) -> list[str]:
        """Those that are new since the last call."""
        return [self._remarks.popleft() for _ in range(len(self._remarks))]

    def _hold_event(self, event: Event) -> None:
        is_sample = isinstance(event, TaskSample)
        if event.job not in self._given_up and self._hold(line_of(event), 0.5 if is_sample else 1):
            job = self._open.setdefault(event.job, _OpenJob())
            job.latest = job.latest if isinstance(event, JobSize) else max(job.latest, event.time)
            return
        self._dropped += 1
        if is_sample:
            self._say_once("samples", "the backlog for the service is half full, so samples are left out of it")
            return
        self._say_once("jobs", "the backlog for the service is full, so it will hear no more of some jobs")
        self._open.pop(event.job, None)
        self._given_up[event.job] = None
        if len(self._given_up) > _MAX_GIVEN_UP:
            del self._given_up[next(iter(self._given_up))]

    def _hold_clock(self, name: str, job: _OpenJob, time: float) -> None:
        title = (job.title or "").strip()[:LONGEST_NAME]
        if job.told_until < time < math.inf and self._hold(
            {"event": "clock", "job": name, "time": time, "title": title}
        ):
            job.told_until = time

    def _hold(self, line: dict[str, object], share: float = 1) -> bool:
        text = json.dumps(line, separators=(",", ":"), default=float).encode() + b"\n"
        if fits := self._held_bytes + len(text) <= share * self._max_bytes and len(text) <= MAX_BYTES:
            self._backlog.append(text)
            self._held_bytes += len(text)
        return fits

    def _work(self) -> None:
        pause_s = _PAUSE_S
        while True:
            is_last = self._closing.wait(pause_s)
            try:
                while batch := list(self._batch()):
                    self._post(batch)
            except JobcastError as error:
                self._say_once("away", f"{error}; its events are held, and the watch goes on")
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)
            else:
                pause_s = _PAUSE_S
            if is_last:
                return

    def _batch(self) -> Iterator[bytes]:
        with self._turn:
            lines, size_bytes = list(islice(self._backlog, MAX_JOBS)), 0
        for line in lines:
            if (size_bytes := size_bytes + len(line)) > MAX_BYTES:
                return
            yield line

    def _post(self, batch: list[bytes]) -> None:
        reply = self._transport.send(self._path, b"".join(batch), self._headers)
        answer, url = _answer(reply), self._transport.url
        cause = "".join(filter(str.isprintable, str(answer.get("error", reply.reason))))[:200]
        if reply.status in (400, 413, 422):  # These lines would fare no better next time.
            self._say_once("refused", f"{url} refused some events: {cause} ({reply.status})")
        elif reply.status != 200 or "stored" not in answer:
            raise UnavailableError(f"{url} does not take events: {cause} ({reply.status})")
        elif answer.get("no_room"):
            self._say_once("room", f"a job has more events than {url} keeps, and is shown there as it last stood")
        elif answer.get("bad_line_count"):
            self._say_once("refused", f"{url} could not use some lines of events")
        if "away" in self._said:
            self._said.discard("away")
            self._remarks.append(f"{url} takes events again")
        with self._turn:
            for _ in range(min(len(batch), len(self._backlog))):
                self._held_bytes -= len(self._backlog.popleft())
            self._dropped += len(batch) * (reply.status != 200)

    def _say_once(self, topic: str, remark: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._remarks.append(remark)


def _order(event: TaskStart | TaskEnd) -> float:
    return event.time


def _answer(reply: Reply) -> dict[str, object]:
    try:
        answer = json.loads(reply.body)
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}
