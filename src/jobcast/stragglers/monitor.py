"""The one door for task events, live or replayed. Events go in, and flags come out.

Flags depend only on the events and the settings: not on when `advance` is called, on the order in which events arrive
before it, or on calls of `status`. So a recording replays to the same flags.
"""

import heapq
import itertools
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from jobcast.core.alerts import Alert, Topic
from jobcast.core.errors import UsageError
from jobcast.core.flags import Cause, Flag, JobStatus
from jobcast.core.task_events import UPSTREAM_RATIO, Event, JobSize, TaskEnd, TaskEvent, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.ended import flag_at_end
from jobcast.stragglers.failing_machines import FailingMachines
from jobcast.stragglers.job import REMEMBERED_ENDS, JobTasks
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.predictors.base import FinishedJob
from jobcast.stragglers.predictors.registry import StragglerModel, find_model
from jobcast.stragglers.rows import median
from jobcast.stragglers.run_times.earlier import EarlierRun
from jobcast.stragglers.settings import MonitorSettings
from jobcast.stragglers.watcher import JobWatcher

MAX_IDLE_JOBS = 256
MAX_IDLE_TASKS = 100_000
"""The ended tasks that idle jobs may remember between them."""
MAX_UNSTARTED_JOBS = 100_000
MAX_ALERTS = 100_000
_MAX_SKEWED_ITEMS = 10_000
_DEFAULTS = MonitorSettings()


class Monitor:
    """Watches any number of jobs. `observe` takes an event, and `advance` moves the clock and returns the new flags.

    For events in time order, call `advance(event.time)` and then `observe(event)`. A source that polls should observe
    what it found, and advance only to the time up to which it has seen everything. Advancing without events is what
    flags a task that hangs in silence.
    """

    def __init__(
        self,
        settings: MonitorSettings = _DEFAULTS,
        *,
        earlier: Mapping[str, EarlierRun] | None = None,
        model: StragglerModel | None = None,
        hindsight: Mapping[str, FinishedJob] | None = None,
        on_event: Callable[[Event], None] = lambda event: None,
    ) -> None:
        """`earlier` comes from `earlier_runs`. `model` overrules the one that the settings name.

        `on_event` is shown each event as it takes effect.
        """
        self._model = model or find_model(settings)
        if self._model.needs_hindsight and hindsight is None:
            raise UsageError(f"{settings.model} trains on the finished job, so it works only in a replay")
        if settings.threshold.percentile is not None and settings.threshold.seconds is None:
            raise UsageError("a percentile is known only once a job has finished; use auto or a time as the threshold")
        self.settings = settings
        self.clock = -math.inf
        self.ignored: Counter[str] = Counter()
        """What could not be used, by reason."""
        self.late_events = 0
        """Events from before the clock. They are used from now on, so a replay would know them sooner."""
        self.retries = 0
        self._alerts: deque[Alert] = deque(maxlen=MAX_ALERTS)
        self._failing_machines = FailingMachines()
        self._skewed: dict[str, tuple[str, float]] = {}
        """By item: the job in which it was flagged, and how many times the median it took there."""
        self._on_event = on_event
        self._earlier = earlier or {}
        self._hindsight = hindsight or {}
        self._glossary = Glossary(settings.causes)
        self._watchers: dict[str, JobWatcher] = {}
        self._idle: OrderedDict[str, int] = OrderedDict()
        self._idle_tasks = 0
        self._unstarted_sizes: dict[str, int] = {}
        self._events: list[tuple[float, str, str, bool, int, TaskEvent]] = []
        self._checkpoints: list[tuple[float, str]] = []
        self._arrivals = itertools.count()

    @property
    def jobs(self) -> list[str]:
        """The jobs with running tasks, and up to `MAX_IDLE_JOBS` others that were active last."""
        return list(self._watchers)

    @property
    def running_jobs(self) -> list[str]:
        return [job for job in self._watchers if job not in self._idle]

    @property
    def has_running_tasks(self) -> bool:
        return len(self._idle) < len(self._watchers)

    def any_running_task(self) -> tuple[str, str] | None:
        """Its job and its own name."""
        return next(((job, task) for job in self.running_jobs for task in self._watchers[job].job.running.ids), None)

    def take_alerts(self) -> list[Alert]:
        """The failures and warnings of limits since the last call."""
        return [self._alerts.popleft() for _ in range(len(self._alerts))]

    def observe(self, event: Event) -> None:
        """A job's size counts at once. Any other event takes effect when the clock passes it."""
        if isinstance(event, JobSize):
            watcher = self._watcher(event.job)
            watcher.job.expected = max(event.tasks, 0)
            self._note_activity(watcher.job)
            self._on_event(event)
        elif math.isfinite(event.time):
            if event.time < self.clock and self._begins_afresh(event):
                self.clock = event.time
            self.late_events += event.time < self.clock
            is_sample = isinstance(event, TaskSample)
            heapq.heappush(
                self._events, (event.time, event.job, event.task, not is_sample, next(self._arrivals), event)
            )
        else:
            self.ignored["events without a finite time"] += 1

    def advance(self, time: float) -> list[Flag]:
        """Apply the events and run the checkpoints that come before `time`. An earlier time does nothing."""
        flags: list[Flag] = []
        before = self.clock
        if math.isfinite(time):
            self.clock = max(before, time)
        while True:
            next_event = self._events[0][0] if self._events else math.inf
            next_checkpoint = self._checkpoints[0][0] if self._checkpoints else math.inf
            if min(next_event, next_checkpoint) >= self.clock:
                return flags
            if next_event <= next_checkpoint:
                self._apply(heapq.heappop(self._events)[-1], max(next_event, before))
            else:
                flags += self._check(*heapq.heappop(self._checkpoints))

    def flush(self) -> list[Flag]:
        """At the end of the input: advance to just after the last event, or the clock if that is later."""
        last = max((event[0] for event in self._events), default=self.clock)
        return self.advance(math.nextafter(max(last, self.clock), math.inf))

    def review(self, events: Sequence[Event]) -> list[Flag]:
        """In place of `observe` and `advance`, for a source that tells of a task only once it has ended.

        The events are each task's start, its totals and its end. A straggler is flagged at its end.
        """
        flags = []
        for start, totals, end in zip(events[::3], events[1::3], events[2::3], strict=True):
            if not (isinstance(start, TaskStart) and isinstance(totals, TaskSample) and isinstance(end, TaskEnd)):
                raise TypeError("a task that is told of after the fact needs a start, a sample and an end")
            self.clock = max(self.clock, end.time)
            start = self._with_upstream_skew(start)
            for event in (start, totals, end):
                self._apply(event, math.inf)
            job = self._watcher(end.job).job
            if flag := flag_at_end(job, start, totals.metrics, end, self.settings):
                job.flagged += 1
                flags.append(flag)
                if flag.cause is Cause.DATA_SKEW:
                    self._note_skew(start.item, job.name, flag.age_s / median(job.finished.duration_s))
        return flags

    def status(self, job: str) -> JobStatus:
        """How one of `jobs` stands at the clock, with its finish forecast. This takes a few milliseconds."""
        return self._watchers[job].status(self.clock)

    def has_succeeded(self, job: str) -> bool:
        """Whether all the tasks that the job was expected to have did."""
        tasks = self._watchers[job].job if job in self._watchers else None
        return bool(tasks and tasks.expected and tasks.succeeded - tasks.repeated >= tasks.size)

    def current_flags(self, job: str) -> list[Flag]:
        """The flagged tasks of one of `jobs` that still run, with time left, causes and advice as of the clock."""
        return self._watchers[job].current_flags(self.clock)

    def forget(self, job: str) -> None:
        """Free a job's memory. Later events under its name begin a new job."""
        self._watchers.pop(job, None)
        self._idle_tasks -= self._idle.pop(job, 0)

    def _begins_afresh(self, event: TaskEvent) -> bool:
        """A recording may hold one job after another, each from its own time zero."""
        known = self._watchers.get(event.job)
        is_new = isinstance(event, TaskStart) and not (known and known.job.seen)
        return is_new and not self._events and not self.has_running_tasks

    def _watcher(self, name: str) -> JobWatcher:
        if name not in self._watchers:
            job = JobTasks(name, self._glossary, self.ignored, self.settings.seed, self._earlier.get(name))
            job.expected = self._unstarted_sizes.pop(name, None)
            predictor = self._model.build(self.settings, self._hindsight.get(name))
            self._watchers[name] = JobWatcher(job, predictor, self.settings)
        return self._watchers[name]

    def _apply(self, event: TaskEvent, known_at: float) -> None:
        watcher = self._watcher(event.job)
        due = watcher.due
        self.retries += watcher.job.is_retry(event)
        if isinstance(event, TaskStart):
            event = self._with_upstream_skew(event)
            self._failing_machines.start(event.machine)
        elif isinstance(event, TaskEnd) and event.state is TaskState.SUCCEEDED and event.task in watcher.items:
            self._note_skew(watcher.items[event.task], event.job, watcher.skew_ratio(event.task, event.time))
        if alert := watcher.apply(event, known_at):
            self._alerts.append(alert)
            if alert.event is Topic.FAILURE and (gathering := self._failing_machines.fail(alert)):
                self._alerts.append(gathering)
        self._on_event(event)
        if watcher.due < due:
            heapq.heappush(self._checkpoints, (watcher.due, event.job))
        if event.job in self._idle or watcher.job.is_idle:
            self._note_activity(watcher.job)

    def _note_skew(self, item: str | None, job: str, ratio: float | None) -> None:
        if item and ratio and len(self._skewed) < _MAX_SKEWED_ITEMS:
            self._skewed[item] = job, ratio

    def _with_upstream_skew(self, start: TaskStart) -> TaskStart:
        """As a metric it is recorded, so that a replay of this job alone knows it too."""
        job, ratio = self._skewed.get(start.item or "", (start.job, 0.0))
        return start if job == start.job else replace(start, metrics={**start.metrics, UPSTREAM_RATIO: ratio})

    def _check(self, time: float, name: str) -> list[Flag]:
        watcher = self._watchers.get(name)
        if watcher is None or watcher.due != time:
            return []
        flags, alerts = watcher.check(time)
        self._alerts += alerts
        if watcher.due < math.inf:
            heapq.heappush(self._checkpoints, (watcher.due, name))
        return flags

    def _note_activity(self, job: JobTasks) -> None:
        self._idle_tasks -= self._idle.pop(job.name, 0)
        if job.is_idle:
            self._idle[job.name] = min(job.seen, REMEMBERED_ENDS)
            self._idle_tasks += self._idle[job.name]
            while len(self._idle) > MAX_IDLE_JOBS or self._idle_tasks > MAX_IDLE_TASKS:
                oldest = self._watchers[next(iter(self._idle))].job
                if oldest.expected and not oldest.seen and len(self._unstarted_sizes) < MAX_UNSTARTED_JOBS:
                    self._unstarted_sizes[oldest.name] = oldest.expected
                self.forget(oldest.name)
