"""One run of `jobcast watch`: a feed's polls go in, and flags, remarks and actions come out."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError
from jobcast.core.flags import Cause, Flag, JobStatus, flag_row
from jobcast.core.task_events import Event
from jobcast.core.task_feeds import Poll, Remedies
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.run_times.earlier import EarlierRun
from jobcast.stragglers.settings import QUIET_BELOW_S, MonitorSettings
from jobcast.stragglers.watching.mitigator import Mitigator
from jobcast.stragglers.watching.recorder import WatchRecorder

_EARLIER_TITLES = 1_000
_SECOND_LOOK_S = 2.0


@dataclass(frozen=True)
class Notice:
    flag: Flag
    command: str | None
    """What follows the advice on this engine."""

    def as_row(self) -> dict[str, object]:
        return flag_row(self.flag) | {"command": self.command}


@dataclass(frozen=True)
class Update:
    notices: Sequence[Notice]
    remarks: Sequence[str]
    actions: Sequence[str] = ()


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
        return self._monitor.jobs

    @property
    def running_jobs(self) -> list[str]:
        return self._monitor.running_jobs

    def title(self, job: str) -> str | None:
        return self._titles.get(job)

    def status(self, job: str) -> JobStatus:
        if job not in self.jobs:
            return JobStatus(job, self.clock, None, 0, 0, 0, 0, True, None, None, None)
        if job not in self._statuses:
            self._statuses[job] = self._monitor.status(job)
        return self._statuses[job]

    def current_flags(self, job: str) -> list[Flag]:
        if job not in self._current_flags:
            self._current_flags[job] = self._monitor.current_flags(job)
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
        if len(self._titles) > _EARLIER_TITLES + len(jobs := self.jobs):
            self._titles = {job: self._titles[job] for job in (*jobs, *poll.titles) if job in self._titles}
        remarks = [*poll.remarks, *self._save(), *self._troubles(final=False), *self._slow_machines(flags)]
        notices = self._notices([*flags, *poll.flags])
        remarks += [*self._too_quiet(), *self._later_relaunches(notices)]
        return Update(notices, remarks, self._mitigate(poll.flags))

    def finish(self) -> Update:
        self._statuses, self._current_flags = {}, {}
        flags = self._monitor.flush()
        remarks = self._troubles(final=True)
        try:
            if self._recorder:
                self._recorder.finish(self._monitor.any_running_task(), self.clock)
        except JobcastError as error:
            self.recording_error = error
        return Update(self._notices(flags), remarks)

    def _record(self, event: Event) -> None:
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

    def _notices(self, flags: Sequence[Flag]) -> list[Notice]:
        if not self._remedies:
            return [Notice(flag, None) for flag in flags]
        remedies = [self._remedies.for_flag(flag, self.status(flag.job)) for flag in flags]
        return [Notice(flag, remedy.command if remedy else None) for flag, remedy in zip(flags, remedies, strict=True)]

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
        told = {(notice.flag.job, notice.flag.task): notice.command for notice in notices}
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
        jobs = self.running_jobs if self._may_be_too_quiet else []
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
