"""Forwarding a watch's events to a service, from a thread of its own, so that the watch never waits for it."""

import json
import math
import os
import tempfile
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self
from urllib.parse import urlencode

from jobcast.client.transport import Reply, Transport
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskStart
from jobcast.core.task_feeds import Poll
from jobcast.core.text import counted
from jobcast.core.watched import EVENTS_PATH, MAX_BYTES, MAX_JOBS
from jobcast.io.events.event_lines import LONGEST_NAME, line_of

BACKLOG_BYTES = 1024**3
"""Twice what a service keeps for one token by default."""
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


class _Spool:
    """Lines, first in and first out, in a private file that has no name and so is never left behind."""

    def __init__(self, max_bytes: int) -> None:
        self.lines = 0
        self._max_bytes, self._start, self._end = max_bytes, 0, 0
        self._file: IO[bytes] | None = None

    def add(self, line: bytes) -> bool:
        """False if there is no room, here or on the disk."""
        if len(line) <= min(self._max_bytes - self._end, MAX_BYTES):
            with suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                if os.pwrite(self._file.fileno(), line, self._end) == len(line):
                    self.lines, self._end = self.lines + 1, self._end + len(line)
                    return True
        return False

    def first_post(self) -> bytes:
        """As many whole lines as one post may hold, whichever jobs they name."""
        text = (
            os.pread(self._file.fileno(), min(self._end - self._start, MAX_BYTES), self._start) if self._file else b""
        )
        return text.removesuffix(text.split(b"\n", MAX_JOBS)[-1])

    def remove(self, post: bytes) -> None:
        self.lines, self._start = self.lines - post.count(b"\n"), self._start + len(post)
        if self.lines <= 0:
            self.clear()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file, self.lines, self._start, self._end = None, 0, 0, 0


class EventSender:
    """While the service is away, events wait on the disk. Those that still do at the end are left there, to be posted.

    Once an event finds no room, nothing more of its job is sent: a lost end would look like a task that hangs.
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
        self._backlog, self._closing_s, self._dropped = _Spool(backlog_bytes), closing_s, 0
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
            if self._backlog.lines:
                self._save_backlog()
            if lost := self._dropped + self._backlog.lines:
                self._remarks.append(f"{counted(lost, 'line')} of events did not reach {self._transport.url}")
            self._backlog.clear()

    def send(self, poll: Poll) -> None:
        with self._turn:
            is_behind, active = bool(self._backlog.lines), {event.job for event in poll.events}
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

    def _save_backlog(self) -> None:
        with suppress(OSError):  # What cannot be saved is counted as lost.
            folder, number = Path(tempfile.mkdtemp(prefix="jobcast-events-")), 0
            target = self._transport.url + self._path.removeprefix(self._transport.prefix)
            self._remarks.append(f"some events are not sent yet; post each file in {folder} to {target}")
            while post := self._backlog.first_post():
                (folder / f"{(number := number + 1):06}.jsonl").write_bytes(post)
                self._backlog.remove(post)

    def _hold_event(self, event: Event) -> None:
        if event.job not in self._given_up and self._hold(line_of(event)):
            job = self._open.setdefault(event.job, _OpenJob())
            job.latest = job.latest if isinstance(event, JobSize) else max(job.latest, event.time)
            return
        self._dropped += 1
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

    def _hold(self, line: dict[str, object]) -> bool:
        return self._backlog.add(json.dumps(line, separators=(",", ":"), default=float).encode() + b"\n")

    def _work(self) -> None:
        pause_s = _PAUSE_S
        while True:
            is_last = self._closing.wait(pause_s)
            try:
                while batch := self._batch():
                    self._post(batch)
            except JobcastError as error:
                self._say_once("away", f"{error}; its events are held, and the watch goes on")
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)
            else:
                pause_s = _PAUSE_S
            if is_last:
                return

    def _batch(self) -> bytes:
        with self._turn:
            return self._backlog.first_post()

    def _post(self, batch: bytes) -> None:
        reply = self._transport.send(self._path, batch, self._headers)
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
            self._backlog.remove(batch)
            self._dropped += batch.count(b"\n") * (reply.status != 200)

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
