"""Following one map of repeatable tasks from a thread of the client, and deciding what to do about its stragglers."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.typing import Key
from distributed import Client
from distributed.utils import key_split_group

from jobcast.backends.dask.link import ClusterReport, Link, call, task_name
from jobcast.backends.dask.probe import report_interval_s
from jobcast.backends.dask.queues import BUSY, PAUSED, SILENT
from jobcast.backends.dask.recorder import COPY_WON
from jobcast.backends.dask.speculative_attempts import LOG_TOPIC
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Flag
from jobcast.core.task_events import JobSize, TaskEnd, TaskEvent, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.settings import DEFAULT_MODEL, MonitorSettings
from jobcast.stragglers.watching.budget import Budget

THREAD_NAME = "jobcast-map"
_UNHURRIED_MAPS = 3
_MIN_DELAY_S = 0.5
_STUCK_AFTER_S, _SILENT_AFTER_S = 0.5, 2.0
_SLOW_RATIO = 2.0
_WORTHWHILE_RATIO = 2.5
_POLLS_PER_TASK = 50
_LONGEST_POLL_S = 1.0
_SWEEP_S_PER_TASK = 2e-5

logger = logging.getLogger("jobcast.dask")


def settings_for(model: str) -> MonitorSettings:
    """The other models are rules with a patience of their own."""
    return MonitorSettings(model=model, min_delay_s=_MIN_DELAY_S if model == DEFAULT_MODEL else 0)


@dataclass
class _SlowWorker:
    task_s: float
    """How long a task is expected to take there."""
    evidence: str
    is_cordoned: bool = False


@dataclass
class _Copy:
    original: str
    charged_s: float
    start: float | None = None


@dataclass
class _Work:
    """The thread time of the map's own tasks."""

    spent_s: float = 0.0
    last_task_s: dict[str | None, float] = field(default_factory=dict)
    """By worker."""


class Speculation:
    def __init__(self, client: Client, keys: Sequence[Key], model: str, budget: Budget, dry_run: bool) -> None:
        self._client, self._link, self._budget, self._dry_run = client, Link(), budget, dry_run
        self._monitor = Monitor(settings_for(model))
        self._job = task_name(key_split_group(keys[0]))
        self._unfinished = {task_name(key): key for key in keys}
        """Keys and not futures, which would keep their results alive."""
        self._tasks = frozenset(self._unfinished)
        self._running: dict[str, TaskStart] = {}
        self._work = _Work()
        self._slow: dict[str, _SlowWorker] = {}
        self._copied: set[str] = set()
        self._copies: dict[str, _Copy] = {}
        self._told: set[tuple[str, str]] = set()
        self._typical_s = 0.0
        self._swept_at = self._typical_at = -math.inf
        self._monitor.observe(JobSize(self._job, len(self._unfinished)))

    def run(self) -> None:
        while True:
            report = self._link.read(self._client)
            self._observe(report)
            self._sweep()
            if not self._unfinished:
                return
            if not report.has_more:
                self._act(report)
                pause_s = min(self._typical_s / _POLLS_PER_TASK, _LONGEST_POLL_S)
                # Each map reads for itself, so together they keep to the pace of a few.
                maps = sum(thread.name == THREAD_NAME for thread in threading.enumerate())
                time.sleep(max(pause_s, report_interval_s(len(report.workers)) / 4 * max(maps / _UNHURRIED_MAPS, 1)))

    def _observe(self, report: ClusterReport) -> None:
        for remark in report.remarks:
            logger.warning("jobcast: %s", remark)
        for event in report.events:
            if event.task in self._copies:
                self._follow_copy(event)
            elif event.task in self._tasks:
                if isinstance(event, TaskEnd) and event.message == COPY_WON:
                    event = replace(event, state=TaskState.KILLED)  # Its run time tells nothing of its worker's pace.
                self._follow(event)
                self._monitor.observe(event if event.job == self._job else replace(event, job=self._job))
        for copy in self._copies.values():
            self._charge(copy, report.now)
        if not report.is_afresh:
            self._monitor.advance(report.seen_until)

    def _follow(self, event: TaskEvent) -> None:
        if isinstance(event, TaskStart):
            self._running[event.task] = event
        elif isinstance(event, TaskEnd) and (start := self._running.pop(event.task, None)):
            self._work.spent_s += (task_s := event.time - start.time)
            if event.state is TaskState.SUCCEEDED:
                self._unfinished.pop(event.task, None)
                self._work.last_task_s[start.machine] = task_s
                if task_s < _SLOW_RATIO * self._typical_s:
                    self._slow.pop(start.machine or "", None)
                elif slow := self._slow.get(start.machine or ""):
                    slow.task_s = task_s

    def _follow_copy(self, event: TaskEvent) -> None:
        copy = self._copies[event.task]
        if isinstance(event, TaskStart):
            copy.start = event.time
        elif isinstance(event, TaskEnd):
            self._charge(copy, event.time)
            del self._copies[event.task]
            if event.state is TaskState.KILLED or event.failure is Failure.LOST_NODE:
                self._copied.discard(copy.original)

    def _charge(self, copy: _Copy, now: float) -> None:
        """A copy that runs longer than was expected leaves less for the next."""
        if copy.start is not None and now - copy.start > copy.charged_s:
            self._budget.spent_s += now - copy.start - copy.charged_s
            copy.charged_s = now - copy.start

    def _sweep(self) -> None:
        """Only the client knows of tasks that were cancelled, were done already, or have failed for good."""
        if time.monotonic() - self._swept_at >= _SWEEP_S_PER_TASK * len(self._unfinished):
            self._swept_at, states = time.monotonic(), self._client.futures
            for task, key in list(self._unfinished.items()):
                if (state := states.get(key)) is None or state.status not in ("pending", "lost"):
                    del self._unfinished[task]

    def _act(self, report: ClusterReport) -> None:
        self._free_stuck(report)
        if self._job not in self._monitor.jobs:
            return
        flags = [flag for flag in self._monitor.current_flags(self._job) if flag.task in self._running]
        if not (flags or self._slow) or not self._learn_typical(report.now):
            return
        if self._monitor.settings.model == DEFAULT_MODEL:
            flags = [flag for flag in flags if self._is_worth_acting_on(flag)]
        self._name_slow_workers(flags, report)
        threads = sum(room.threads for name, room in report.workers.items() if name not in self._slow)
        waiting = len(self._unfinished) - sum(task in self._unfinished for task in self._running)
        if threads:
            self._cordon_slow_workers(report, rest_of_map_s=(waiting / threads + 1) * self._typical_s)
        idle = sum(room.free_threads for name, room in report.workers.items() if name not in self._slow)
        # Until the last wave a copy would only take the thread of a task that has to run anyway.
        queued = sum(copy.start is None and copy.original in self._unfinished for copy in self._copies.values())
        room = max(threads - waiting - queued, idle)
        for flag in sorted(flags, key=lambda flag: -flag.left_s.median if flag.left_s else 0.0):
            if flag.task in self._copied or flag.task not in self._unfinished:
                continue
            if not flag.action.copy_helps:
                self._tell_once("no copy", flag, f"{flag.evidence}: {flag.advice}")
            elif room > 0 and not self._ends_before_a_copy(flag):
                room -= self._copy(flag, report, waiting)

    def _learn_typical(self, now: float) -> bool:
        if self._job in self._monitor.jobs and now - self._typical_at >= self._typical_s / 2:
            self._typical_s, self._typical_at = self._monitor.status(self._job).typical_s or 0.0, now
        return self._typical_s > 0

    def _is_worth_acting_on(self, flag: Flag) -> bool:
        """A tenth of any map is flagged. A forecast counts only where a cause bears it out."""
        left_s = flag.left_s.median if flag.left_s and flag.causes else 0.0
        return flag.age_s + left_s >= _WORTHWHILE_RATIO * self._typical_s

    def _name_slow_workers(self, flags: list[Flag], report: ClusterReport) -> None:
        """A worker is slow if the monitor says so, or if stragglers that a copy would help fill all its threads."""
        by_worker: dict[str, list[Flag]] = {}
        for flag in flags:
            if flag.action.copy_helps and flag.machine and flag.machine in report.workers:
                by_worker.setdefault(flag.machine, []).append(flag)
        for name, here in by_worker.items():
            is_named = any(flag.action is Action.EXCLUDE_MACHINE for flag in here)
            if is_named or len(here) >= report.workers[name].threads:
                expected_s = max(flag.age_s + (flag.left_s.median if flag.left_s else 0.0) for flag in here)
                task_s = max(expected_s, self._work.last_task_s.get(name, 0.0))
                if task_s >= _SLOW_RATIO * self._typical_s:
                    self._slow.setdefault(name, _SlowWorker(task_s, here[0].evidence)).task_s = task_s

    def _cordon_slow_workers(self, report: ClusterReport, rest_of_map_s: float) -> None:
        """A slow worker still helps, until a task that began there would end after all the others."""
        for name, slow in self._slow.items():
            if name not in report.workers or (slow.task_s < rest_of_map_s and not slow.is_cordoned):
                continue
            address = report.workers[name].address
            waiting = [] if self._dry_run else call(self._client, "jobcast_cordon", worker=address)
            if waiting is None:
                continue
            if not slow.is_cordoned:
                slow.is_cordoned = True
                self._log("keep off", f"worker {name}", slow.evidence, worker=name)
            if own := [key for key in waiting if task_name(key) in self._unfinished]:
                for key in call(self._client, "jobcast_take_back", worker=address, keys=own):
                    self._log("move", task_name(key), f"it waits on worker {name}, which is slow", task=task_name(key))

    def _ends_before_a_copy(self, flag: Flag) -> bool:
        """Only a task that has finished on the same slow worker tells how long this one has left."""
        last_s = self._work.last_task_s.get(flag.machine, 0.0)
        return last_s >= _SLOW_RATIO * self._typical_s and abs(last_s - flag.age_s) < self._typical_s / 2

    def _copy(self, flag: Flag, report: ClusterReport, waiting: int) -> bool:
        running_s = sum(max(report.now - start.time, self._typical_s) for start in self._running.values())
        if not self._budget.take(self._typical_s, self._work.spent_s + running_s + waiting * self._typical_s):
            self._tell_once("over budget", flag, f"a copy would pass {self._budget.share:.0%} of the map's work")
            return False
        target = None
        if not self._dry_run:
            avoid = [room.address for name, room in report.workers.items() if name in self._slow]
            if not (started := call(self._client, "jobcast_copy", key=self._unfinished[flag.task], avoid=avoid)):
                self._budget.spent_s -= self._typical_s
                return False
            self._copies[task_name(started[0])], target = _Copy(flag.task, self._typical_s), started[1]
        self._copied.add(flag.task)
        subject = f"{flag.task} from worker {flag.machine}" + (f" to {target}" if target else "")
        self._log("copy", subject, flag.evidence, task=flag.task, worker=flag.machine, cause=_cause(flag))
        return True

    def _free_stuck(self, report: ClusterReport) -> None:
        for stuck in report.stuck:
            if (task := task_name(stuck.key)) not in self._unfinished or stuck.waited_s < _STUCK_AFTER_S:
                continue
            flag = stuck.flag(report.now)
            if stuck.reason == SILENT and task not in self._copied and self._learn_typical(report.now):
                # It may be running, and hold the interpreter's lock so that the worker cannot say so.
                if stuck.waited_s >= max(_SLOW_RATIO * self._typical_s, _SILENT_AFTER_S):
                    self._copy(flag, report, len(self._unfinished) - len(self._running))
            elif stuck.reason in (BUSY, PAUSED):
                if self._dry_run:
                    self._tell_once("move", flag, flag.evidence)
                elif call(self._client, "jobcast_move", key=stuck.key) is None:
                    self._log("move", task, flag.evidence, task=task, worker=flag.machine, cause=_cause(flag))

    def _tell_once(self, action: str, flag: Flag, reason: str) -> None:
        if (action, flag.task) not in self._told:
            self._told.add((action, flag.task))
            self._log(action, flag.task, reason, task=flag.task, worker=flag.machine, cause=_cause(flag))

    def _log(self, action: str, subject: str, reason: str, **details: Any) -> None:
        logger.warning("jobcast%s: %s: %s: %s", " (dry run)" if self._dry_run else "", action, subject, reason)
        entry = {"action": action, "job": self._job, "reason": reason, "dry_run": self._dry_run, **details}
        call(self._client, "log_event", topic=LOG_TOPIC, msg=entry)


def _cause(flag: Flag) -> str | None:
    return flag.cause.value if flag.cause else None
