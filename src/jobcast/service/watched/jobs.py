"""Watched jobs: taking their events, showing them to the holders of the token that posted them, and forgetting them."""

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from jobcast.core.durations import DAY_S, MINUTE_S
from jobcast.core.explanations import Explanation
from jobcast.core.watched import MAX_JOBS
from jobcast.io.events.event_lines import events_of
from jobcast.io.traces.event_logs import task_set_of
from jobcast.service.read_model.model import NotFoundError
from jobcast.service.settings import WatchSettings
from jobcast.service.watched.playback import Picture, Playback
from jobcast.service.watched.posts import MAX_LISTED_LINES, BadLine, job_for_run, read_post, store_news
from jobcast.store import watched_jobs
from jobcast.store.database import DamagedDatabaseError, Database, DatabaseUnavailableError
from jobcast.store.watched_jobs import StoredJob, WatchedTransaction

PATIENCE_S = 3.0
_POSTING_DELAY_S = 5 * MINUTE_S  # For so long, a task may have ended and its sender not have said so.
_MAX_HELD_JOBS, _MAX_HELD_BYTES = 64, 96 * 1024**2
_MAX_HELD_EXPLANATIONS = 16


@dataclass(frozen=True)
class EventsReceipt:
    stored: int  # Task events that were new.
    repeated: int
    no_room: int  # Task events of jobs that have reached their limit.
    bad_line_count: int
    bad_lines: list[BadLine]  # The first of them.
    forgotten_jobs: int  # Old jobs of this token that were deleted.
    ids: dict[str, str]  # By the name of each job.


class WatchedJobs:
    def __init__(self, settings: WatchSettings, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._settings, self._database, self._clock = settings, database, clock
        self._playbacks: OrderedDict[str, tuple[Playback, int]] = OrderedDict()
        self._explanations: dict[tuple[str, int], Explanation] = {}
        self._turn = threading.Lock()

    def add(self, holder: str, run: str, body: bytes) -> EventsReceipt:
        """All of a post's usable lines are stored, or none."""
        post, stored, no_room = read_post(body, names_run=bool(run)), 0, 0
        max_bytes = min(self._settings.job_bytes, self._settings.token_bytes // 2)
        with watched_jobs.transaction_of(self._database, holder) as transaction:
            now, forgotten = self._clock(), self._tidy(transaction)
            ids = {}
            for current in transaction.jobs(run, list(post.jobs), now):
                for news in post.jobs[current.job]:
                    job = current if run else job_for_run(transaction, current, news, now)
                    added, refused = store_news(transaction, job, news, now, max_bytes)
                    stored, no_room, ids[job.job] = stored + added, no_room + refused, job.id
                    current = job if job.run == run else current
            forgotten += self._tidy(transaction)
        repeated = sum(len(news.lines) for runs in post.jobs.values() for news in runs) - stored - no_room
        bad_lines = post.bad_lines
        return EventsReceipt(stored, repeated, no_room, len(bad_lines), bad_lines[:MAX_LISTED_LINES], forgotten, ids)

    def forget_old_jobs(self) -> None:
        with suppress(DatabaseUnavailableError, DamagedDatabaseError):  # The read model logs that.
            for holder in watched_jobs.holders_with_jobs_before(self._database, self._kept_since()):
                with watched_jobs.transaction_of(self._database, holder) as transaction:
                    self._tidy(transaction)

    def jobs(self, holder: str) -> list[StoredJob]:
        return watched_jobs.jobs_of(self._database, holder, self._kept_since())

    def job(self, holder: str, job_id: str) -> StoredJob:
        if job_id.isascii() and job_id.isalnum():
            for job in watched_jobs.jobs_of(self._database, holder, self._kept_since(), job_id):
                return job
        raise NotFoundError("there is no such watched job under this token")

    def deadline(self) -> float:
        """When a request that begins now must stop reading events, in the CPU time of its thread."""
        return time.thread_time() + PATIENCE_S

    def picture(self, job: StoredJob, deadline: float | None = None) -> Picture:
        """The job as it stands. Unless its sender says how far it has seen, its clock runs on in a long silence."""
        clock = job.latest or 0.0
        if not job.is_full:
            overdue_s = max(self._clock() - job.heard_at - _POSTING_DELAY_S, 0) // 1
            clock = clock + overdue_s if job.seen_until is None else job.seen_until
        deadline = self.deadline() if deadline is None else deadline
        with self._turn:
            return self._picture(job, clock, deadline)

    def explanation(self, job: StoredJob) -> Explanation:
        """As `jobcast explain` gives it. It is worked out again only if there are new events."""
        from jobcast.runs.explain import explain

        key = job.id, job.events
        if (found := self._explanations.get(key)) is None:
            lines = sorted(watched_jobs.lines_of(self._database, job, 0), key=lambda line: line.time)
            events = (event for line in lines for event in events_of(json.loads(line.text)))
            found = explain(task_set_of(job.title or job.job, events))
            self._explanations = dict([*self._explanations.items(), (key, found)][-_MAX_HELD_EXPLANATIONS:])
        return found

    def _picture(self, job: StoredJob, clock: float, deadline: float) -> Picture:
        playback = self._playbacks.pop(job.id)[0] if job.id in self._playbacks else Playback(job.job)
        lines = watched_jobs.lines_of(self._database, job, playback.lines) if playback.lines < job.events else []
        if not playback.can_take(lines, clock):
            playback, lines = Playback(job.job), watched_jobs.lines_of(self._database, job, 0)
        playback.take(lines)
        if playback.lines < job.events:
            raise NotFoundError("this watched job has just been deleted")
        held = self._playbacks
        while held and (len(held) >= _MAX_HELD_JOBS or sum(size for _, size in held.values()) > _MAX_HELD_BYTES):
            held.popitem(last=False)
        held[job.id] = (playback, job.size_bytes)
        return playback.picture(clock, deadline)

    def _kept_since(self) -> float:
        return self._clock() - self._settings.retention_days * DAY_S

    def _tidy(self, transaction: WatchedTransaction) -> int:
        return transaction.keep_only(
            heard_since=self._kept_since(), max_jobs=MAX_JOBS, max_bytes=self._settings.token_bytes
        )
