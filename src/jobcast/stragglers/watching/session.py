"""One run of `jobcast watch`: a feed's polls go in, and flags, remarks and actions come out."""

import time
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jobcast.core.alerts import Alert, Topic
from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError
from jobcast.core.failures import Failure
from jobcast.core.flags import Cause, Flag, JobStatus, flag_row
from jobcast.core.task_events import Event, TaskEnd
from jobcast.core.task_feeds import Poll, Remedies
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.run_times.earlier import EarlierRun
from jobcast.stragglers.settings import QUIET_BELOW_S, MonitorSettings
from jobcast.stragglers.watching.mitigator import Mitigator
from jobcast.stragglers.watching.outcomes import Outcomes
from jobcast.stragglers.watching.recorder import WatchRecorder

_EARLIER_TITLES = 1_000
_REMEMBERED_NAMES = 50_000
_SECOND_LOOK_S = 2.0


@dataclass(frozen=True)
class Notice:
    about: Flag | Alert
    name: str
    """What people call its task."""
    command: str | None
    """What follows the advice on this engine."""

    def as_row(self) -> dict[str, object]:
        row = {"event": Topic.FLAG, **flag_row(self.about)} if isinstance(self.about, Flag) else self.about.as_row()
        return row | {"command": self.command}


@dataclass(frozen=True)
class Update:
    notices: Sequence[Notice]
    remarks: Sequence[str]
    actions: Sequence[str] = ()
    ends: Sequence[dict[str, object]] = ()
    """Of jobs, as rows."""

    def rows(self, topics: Collection[Topic] | None) -> list[dict[str, object]]:
        """Without topics, the flags alone, which then need no `event` to tell them apart."""
        rows = [*(notice.as_row() for notice in self.notices), *map(dict, self.ends)]
        if topics is None:
            return [row for row in rows if row.pop("event", None) is Topic.FLAG]
        return [row for row in rows if row["event"] in topics]


class WatchSession:
    def __init__(
        self,
        settings: MonitorSettings,
        *,
        earlier: Mapping[str, EarlierRun] | None = None,
        remedies: Remedies | None = None,
        recorder: WatchRecorder | None = None,
        mitigator: Mitigator | None = None,
    ) -> None:
        self._monitor = Monitor(settings, earlier=earlier, on_event=self._record)
        self.recording_error: JobcastError | None = None
        self.outcomes = Outcomes()
        self.resubmit: str | None = None
        self.explain = str(recorder.folder) if recorder else None
        self._names: OrderedDict[tuple[str, str], str] = OrderedDict()
        self._feed_statuses: dict[str, JobStatus] = {}
        self._with_ends: dict[str, None] = {}
        """The jobs in which a task has ended since the last poll."""
        self._told_over: set[str] = set()
        self._remedies = remedies
        self._recorder = recorder
        self._mitigator = mitigator
        self._titles: dict[str, str] = {}
        self._named: set[str] = set()
        self._in_doubt: set[str] = set()
        self._offered: set[tuple[str, str]] = set()
        self._looks_again_at = 0.0
        self._may_be_too_quiet = settings.min_delay_s is None
        self._reported: Counter[str] = Counter()
        # Each takes milliseconds, and views, remedies and the mitigator all ask. They hold until the monitor moves.
        self._statuses: dict[str, JobStatus] = {}
        self._current_flags: dict[str, list[Flag]] = {}

    @property
    def clock(self) -> float:
        return self._monitor.clock

    @property
    def jobs(self) -> list[str]:
        """Oldest first."""
        return [*self._monitor.jobs, *self._feed_statuses]

    @property
    def running_jobs(self) -> list[str]:
        return [*self._monitor.running_jobs, *(job for job, status in self._feed_statuses.items() if status.running)]

    @property
    def has_failures(self) -> bool:
        """Engines cancel tasks that they no longer need, so a cancelled one counts only if it is left undone."""
        return bool(self.resubmit) or any(any(each.failed.values()) for each in self.outcomes.by_job.values())

    @property
    def has_flags(self) -> bool:
        return any(each.flagged for each in self.outcomes.by_job.values())

    def name(self, job: str, task: str) -> str:
        return self._names.get((job, task), task)

    def title(self, job: str) -> str | None:
        return self._titles.get(job)

    def status(self, job: str) -> JobStatus:
        if job in self._feed_statuses:
            return self._feed_statuses[job]
        if job not in self.jobs:
            return JobStatus(job, self.clock, None, 0, 0, 0, 0, True, None, None, None)
        if job not in self._statuses:
            self._statuses[job] = self._monitor.status(job)
        return self._statuses[job]

    def current_flags(self, job: str) -> list[Flag]:
        if job not in self._current_flags:
            self._current_flags[job] = [] if job in self._feed_statuses else self._monitor.current_flags(job)
        return self._current_flags[job]

    def take(self, poll: Poll) -> Update:
        self._statuses, self._current_flags = {}, {}
        if poll.after_the_fact:
            flags = self._monitor.review(poll.events)
        else:
            for event in poll.events:
                self._monitor.observe(event)
            flags = self._monitor.advance(poll.seen_until)
        self._titles |= poll.titles
        self._feed_statuses |= {status.job: status for status in poll.statuses}
        self.resubmit = self.resubmit if poll.resubmit is None else poll.resubmit
        self.explain = poll.explain or self.explain
        self._names |= poll.names
        while len(self._names) > _REMEMBERED_NAMES:
            self._names.popitem(last=False)
        if len(self._titles) > _EARLIER_TITLES + len(jobs := self.jobs):
            self._titles = {job: self._titles[job] for job in (*jobs, *poll.titles) if job in self._titles}
        remarks = [*poll.remarks, *self._save(), *self._troubles(final=False), *self._slow_machines(flags)]
        notices = self._notices([*flags, *poll.flags], poll.alerts)
        remarks += [*self._too_quiet(), *self._later_relaunches(notices)]
        over = [] if poll.sizes_grow else list(filter(self._monitor.has_succeeded, self._with_ends))
        self._with_ends = {}
        return Update(notices, remarks, self._mitigate(poll.flags), self._ends(over))

    def finish(self, *, is_over: bool = True) -> Update:
        """`is_over` is false if the watch is stopped before the work."""
        self._statuses, self._current_flags = {}, {}
        flags = self._monitor.flush()
        remarks = self._troubles(final=True)
        try:
            if self._recorder:
                self._recorder.finish(self._monitor.any_running_task(), self.clock)
        except JobcastError as error:
            self.recording_error = error
        return Update(self._notices(flags, ()), remarks, ends=self._ends(self.jobs if is_over else []))

    def _ends(self, jobs: list[str]) -> list[dict[str, object]]:
        statuses = [self.status(job) for job in jobs if job not in self._told_over]
        self._told_over = self._told_over.union(jobs).intersection(self.jobs) if jobs else self._told_over
        return [
            {"event": Topic.END, "title": self.title(status.job)}
            | {name: getattr(status, name) for name in ("job", "time", "expected", "succeeded", "failed", "flagged")}
            | {"failed_tasks": self.outcomes[status.job].failed, "flagged_tasks": self.outcomes[status.job].flagged}
            | {"resubmit": self.resubmit or None, "explain": self.explain}
            for status in statuses
        ]

    def _record(self, event: Event) -> None:
        self.outcomes.observe(event)
        if isinstance(event, TaskEnd):
            self._with_ends[event.job] = None
        if self._recorder:
            self._recorder.add(event)

    def _save(self) -> list[str]:
        try:
            if self._recorder:
                self._recorder.save()
        except JobcastError as error:
            self._recorder, self.recording_error = None, error
            return [f"{error}; the watch goes on without recording"]
        return []

    def _notices(self, flags: Sequence[Flag], engine_alerts: Sequence[Alert]) -> list[Notice]:
        notices, remedies = [], self._remedies
        for flag in flags:
            self.outcomes.flag(flag)
            remedy = remedies.for_flag(flag, self.status(flag.job)) if remedies else None
            notices.append(Notice(flag, self.name(flag.job, flag.task), remedy.command if remedy else None))
        for alert in engine_alerts:
            if alert.event is Topic.FAILURE and alert.task:
                self.outcomes.by_job[alert.job].failed[alert.task] = alert.kind
        for alert in (*self._monitor.take_alerts(), *engine_alerts):
            failed = self.outcomes[alert.job].failed
            if alert.event is Topic.FAILURE and alert.task and failed.get(alert.task) is Failure.KILLED:
                failed[alert.task] = alert.kind  # The monitor knows whether it was at a limit.
            command = remedies.for_alert(alert) if remedies else None
            notices.append(Notice(alert, self.name(alert.job, alert.task or ""), command))
        return sorted(notices, key=lambda notice: notice.about.time)

    def _mitigate(self, engine_flags: Sequence[Flag]) -> list[str]:
        """A flag is looked at again at each poll, since its cause and its time left grow surer."""
        actions: list[str] = []
        if self._mitigator and self._remedies:
            self._mitigator.keep_only(self.jobs)
            flags = {job: list(self.current_flags(job)) for job in self.running_jobs}
            for flag in engine_flags:
                flags.setdefault(flag.job, []).append(flag)
            for job in filter(flags.get, flags):
                actions += self._mitigator.consider(flags[job], self.status(job), self._remedies)
        return actions

    def _later_relaunches(self, notices: Sequence[Notice]) -> list[str]:
        """A task is flagged once, and that a relaunch would gain may show only later."""
        if self._mitigator or not (self._remedies and self._remedies.can_act):
            return []
        told = {(each.about.job, each.about.task): each.command for each in notices if isinstance(each.about, Flag)}
        flags = {(job, flag.task): flag for job in self.running_jobs for flag in self.current_flags(job)}
        self._offered &= flags.keys()
        remarks = []
        for key in sorted(flags.keys() - self._offered):
            if (remedy := self._remedies.for_flag(flags[key], self.status(key[0]))) and remedy.extra_work_s:
                self._offered.add(key)
                if remedy.command != told.get(key):
                    remarks.append(f"job {key[0]}: task {key[1]} would end sooner elsewhere: {remedy.command}")
        return remarks

    def _slow_machines(self, raised: Sequence[Flag]) -> list[str]:
        """A task is flagged once, and its machine may stand out only later."""
        for flag in raised:
            if flag.machine and flag.cause is Cause.SLOW_MACHINE:
                self._named.add(flag.machine)
            elif flag.machine and flag.machine not in self._named:
                self._in_doubt.add(flag.job)
        if not self._in_doubt or time.monotonic() < self._looks_again_at:
            return []
        self._looks_again_at, remarks = time.monotonic() + _SECOND_LOOK_S, []
        flags = [flag for job in self._in_doubt.intersection(self.jobs) for flag in self.current_flags(job)]
        self._in_doubt = {flag.job for flag in flags}
        for flag in flags:
            if flag.machine and flag.cause is Cause.SLOW_MACHINE and flag.machine not in self._named:
                self._named.add(flag.machine)
                remarks.append(f"job {flag.job}: {flag.evidence}; {flag.advice}")
        return remarks

    def _too_quiet(self) -> list[str]:
        """Told once, if the first job's tasks are so short that a long tail would go unflagged."""
        jobs = self._monitor.running_jobs if self._may_be_too_quiet else []
        if not jobs or (typical_s := self.status(jobs[0]).typical_s) is None:
            return []
        self._may_be_too_quiet = False
        if typical_s >= QUIET_BELOW_S / 2:
            return []
        quiet = f"delays under {format_duration(QUIET_BELOW_S)} are not flagged"
        return [f"tasks take about {format_duration(typical_s)}, and {quiet}; a lower --min-delay shows them"]

    def _troubles(self, *, final: bool) -> list[str]:
        """Each kind is told when it first happens, and with its total at the end."""
        counts = {f"ignored {reason}": count for reason, count in self._monitor.ignored.items()}
        counts["events that arrived late, and count only from their arrival"] = self._monitor.late_events
        counts["tasks that were started again"] = self._monitor.retries
        news = {
            what: count
            for what, count in counts.items()
            if count > self._reported[what] and (final or not self._reported[what])
        }
        self._reported |= Counter(news)
        return [f"{what}: {count:,}" for what, count in news.items()]
