"""Watching one Spark application through the REST API of its driver or of a history server."""

import glob
import math
import re
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field

from jobcast.backends.spark.event_log import WarmUps, stage_job, without_secrets
from jobcast.backends.spark.replies import Query, Stage, Task, timestamp
from jobcast.backends.spark.rest import ApplicationEndedError, NotListedError, NotListeningError, SparkApi
from jobcast.backends.spark.stage import StageFollower
from jobcast.core.durations import format_duration
from jobcast.core.errors import UnavailableError
from jobcast.core.task_events import Event, JobSize
from jobcast.core.task_feeds import FeedOptions, Poll

DRIVER_INTERVAL_S, HISTORY_INTERVAL_S = 1.0, 10.0
GONE_AFTER_S, GONE_MID_STAGE_AFTER_S = 5.0, 30.0
"""A driver stops listening when its application ends. With tasks yet to start, a broken tunnel is likelier."""
GIVE_UP_AFTER_S = 900.0
_LISTENER_LAG_S = 0.2
"""Spark's listener learns of an event a little after it happens."""
_PAUSE_PER_BUSY = 4.0
_ROWS_PER_POLL = 5000
_ROWS_PER_REQUEST = 100
_ENDED = ("COMPLETE", "FAILED")


@dataclass
class _Found:
    """What a poll has gathered. It is handed on even if a later request of the same poll fails."""

    events: list[Event] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


class SparkFeed:
    def __init__(self, target: str, options: FeedOptions) -> None:
        self.version = ""
        self.settings: dict[str, str] = {}
        self.hosts: set[str] = set()
        self.in_contact = False
        self.stages: dict[str, StageFollower] = {}
        """Those not yet read to their end, by job."""
        self._api = SparkApi(target, options.authorization)
        self._interval_s = options.interval_s
        self._is_history = self._is_complete = self._is_behind = False
        self._done: set[str] = set()
        self._cores: dict[str, int | None] = {}
        self._warm_ups = WarmUps()
        self._seen_until = self._latest_event = -math.inf

    def polls(self) -> Generator[Poll]:
        with closing(self._api):
            found, lost_at = _Found(remarks=self._attach()), None
            event_log = self._find_event_log()
            while True:
                began = time.monotonic()
                try:
                    self._look(found)
                except ApplicationEndedError as error:
                    found.remarks.append(f"{error}{self._unseen}")
                    is_over = True
                except UnavailableError as error:
                    if lost_at is None and not (isinstance(error, NotListeningError) and not self._has_running_tasks):
                        found.remarks.append(f"{error}; trying again")
                    lost_at = lost_at or began
                    is_over = self._is_gone(error, time.monotonic() - lost_at, found)
                else:
                    if lost_at:
                        found.remarks.append(f"in contact again after {format_duration(began - lost_at)}")
                    lost_at, is_over = None, self._is_complete and not self.stages
                self.in_contact = lost_at is None and not is_over
                busy_s = time.monotonic() - began
                yield Poll(
                    events=found.events,
                    seen_until=self._seen_until,
                    titles=found.titles,
                    remarks=found.remarks,
                    explain=event_log,
                )
                if is_over:
                    return
                found = _Found()
                time.sleep(self._pause_s(busy_s, is_lost=lost_at is not None))

    def query_of(self, job: str) -> Query | None:
        """Ask which SQL query one of `stages` runs for."""
        return self._api.query_of(self.stages[job].stage)

    def cores_of(self, executor: str) -> int | None:
        if executor not in self._cores:
            self._cores = {executor: None} | {each.id: each.total_cores for each in self._api.executors()}
        return self._cores[executor]

    def _find_event_log(self) -> str | None:
        """Its name has a prefix if it is rolled, and a suffix if it is compressed."""
        if self.settings.get("spark.eventLog.enabled", "").lower() != "true":
            return None
        folder = re.sub("^file:(//)?", "", self.settings.get("spark.eventLog.dir", "/tmp/spark-events"))
        found = sorted(glob.glob(f"{glob.escape(folder)}/*{glob.escape(self._api.application_id or '?')}*"))  # noqa: PTH207
        return found[0].removesuffix(".inprogress") if found else None

    @property
    def _has_running_tasks(self) -> bool:
        return any(follower.running for follower in self.stages.values())

    @property
    def _unseen(self) -> str:
        return "; its last tasks were not seen to end" if self._has_running_tasks else ""

    def _pause_s(self, busy_s: float, *, is_lost: bool) -> float:
        """A server that is slow to answer is asked less often."""
        if self._is_behind and not is_lost:
            return 0.0 if self._is_history else busy_s
        interval_s = self._interval_s or (HISTORY_INTERVAL_S if self._is_history else DRIVER_INTERVAL_S)
        return max(interval_s, min(_PAUSE_PER_BUSY * busy_s, 10 * interval_s))

    def _is_gone(self, error: UnavailableError, lost_s: float, found: _Found) -> bool:
        # A driver that does not know the application is that of a later one, on the same port.
        if not self._is_history and isinstance(error, NotListeningError | NotListedError):
            waiting = any(each.succeeded + len(each.running) < each.stage.num_tasks for each in self.stages.values())
            if lost_s < (GONE_MID_STAGE_AFTER_S if waiting else GONE_AFTER_S):
                return False
            found.remarks.append(f"the driver has gone, so the application is taken to have ended{self._unseen}")
            return True
        if lost_s > GIVE_UP_AFTER_S:
            raise UnavailableError(f"{error}; gave up after {format_duration(lost_s)}")
        return False

    def _attach(self) -> list[str]:
        attempt = self._api.attempt()
        self.version, self.settings = attempt.app_spark_version, without_secrets(self._api.settings())
        # A driver never updates this time, and a history server takes it from the log.
        self._is_history = attempt.completed or attempt.last_updated_epoch != attempt.start_time_epoch
        if self._is_history:
            late = "a history server learns of tasks late, and of their metrics only at their end; prefer the driver"
            return [] if attempt.completed else [late]
        for executor in self._api.executors():
            if executor.completed_tasks:
                self._warm_ups.ended(executor.id, -math.inf)
        self._done = {_job(stage) for stage in self._api.stages() if stage.status in _ENDED}
        return [f"stages that had ended before the watch began are left out: {len(self._done):,}"] if self._done else []

    def _look(self, found: _Found) -> None:
        if self._is_complete and self._is_behind:
            now = math.inf
        else:
            is_complete = self._api.attempt().completed
            now = self._api.now()
            self._list_stages(found)
            self._is_complete = is_complete
        unread_from, rows = math.inf, 0
        for follower in list(self.stages.values()):
            while rows < _ROWS_PER_POLL:
                rows += _ROWS_PER_REQUEST + self._read(follower, found)
                if not follower.task_list.is_behind:
                    break
            else:
                unread_from = min(unread_from, follower.latest_launch or _submitted(follower.stage))
                continue
            if follower.stage.status != "ACTIVE" or self._is_complete:
                self._close(follower, found)
        self._is_behind = unread_from < math.inf
        known_until = self._latest_event if self._is_history else now - _LISTENER_LAG_S
        self._seen_until = max(self._seen_until, min(known_until, unread_from))

    def _list_stages(self, found: _Found) -> None:
        """Ended ones too, since a stage may begin and end between two polls."""
        stages = self._api.stages()
        listed = {_job(stage): stage for stage in sorted(stages, key=_submitted) if stage.status in ("ACTIVE", *_ENDED)}
        for job, follower in list(self.stages.items()):
            try:
                follower.stage = listed.get(job) or self._api.stage(follower.stage)
            except NotListedError:
                self._close(follower, found)
        self._done &= listed.keys()
        for job, stage in listed.items():
            if job not in self._done and job not in self.stages:
                self.stages[job] = StageFollower(self._api, stage, self._is_cold)

    def _read(self, follower: StageFollower, found: _Found) -> int:
        changes, stage = follower.task_list.changes(), follower.stage
        if changes.tasks and follower.latest_launch is None:
            found.events.append(JobSize(follower.job, stage.num_tasks))
            found.titles[follower.job] = " ".join((stage.description or stage.name).split())[:200]
        for task in changes.tasks:
            self.hosts.add(task.host or "")
            if task.status == "SUCCESS":
                self._warm_ups.ended(task.executor_id, task.last_heard)
            self._latest_event = max(self._latest_event, task.start if task.is_running else task.last_heard)
        found.events += follower.events(changes, self._seen_until)
        found.remarks += follower.remarks()
        return len(changes.tasks)

    def _close(self, follower: StageFollower, found: _Found) -> None:
        found.events += follower.close(max(_timestamp_or(follower.stage.completion_time, -math.inf), self._seen_until))
        found.remarks += follower.remarks()
        self._done.add(follower.job)
        del self.stages[follower.job]

    def _is_cold(self, task: Task) -> bool:
        return self._warm_ups.is_cold(task.executor_id, task.start)


def _job(stage: Stage) -> str:
    return stage_job(stage.stage_id, stage.attempt_id)


def _submitted(stage: Stage) -> float:
    return _timestamp_or(stage.submission_time, 0.0)


def _timestamp_or(text: str | None, otherwise: float) -> float:
    try:
        return timestamp(text or "")
    except ValueError:
        return otherwise
