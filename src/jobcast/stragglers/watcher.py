"""Watching one job: when its checkpoints fall, and what each of them flags."""

import math

import numpy as np

from jobcast.core.alerts import Alert, Topic
from jobcast.core.flags import Cause, Flag, Interval, JobStatus
from jobcast.core.task_events import SUSPENDED, UPSTREAM_RATIO, TaskEnd, TaskEvent, TaskStart
from jobcast.stragglers.diagnosis.advice import advise
from jobcast.stragglers.diagnosis.causes import Siblings, first_evidence
from jobcast.stragglers.diagnosis.evidence import Findings
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.limits import ADVICE, LimitWatcher, needed
from jobcast.stragglers.metrics import WARM_UP
from jobcast.stragglers.predictors.base import Checkpoint, Predictor, SelfExplaining
from jobcast.stragglers.rows import AT_START, Indices, median
from jobcast.stragglers.run_times.age_profile import AgeProfile
from jobcast.stragglers.run_times.durations import learn_durations
from jobcast.stragglers.run_times.finish import forecast_finish
from jobcast.stragglers.run_times.forecast import OnlineDurationModel, RunTimeForecast
from jobcast.stragglers.settings import LATE_RATIO, MonitorSettings

STEP_SHARE = 0.021
"""Checkpoints are this share of the threshold apart, or of the youngest unflagged task's age if that is more."""
SHORTEST_STEP_S = 0.01
_UNTIMED_STEP_SHARE = 0.1
_SLOW_RATIO = 1.3
_LEVELS = (0.05, 0.5, 0.95)


class JobWatcher:
    def __init__(self, job: JobTasks, predictor: Predictor, settings: MonitorSettings) -> None:
        self.job = job
        self.due = math.inf
        """The next checkpoint. There is none while no running task could be flagged or warned of."""
        self.items: dict[str, str] = {}
        """By running task."""
        self._limits = LimitWatcher(job)
        self._upstream_ratios: dict[str, float] = {}
        self._predictor = predictor
        self._settings = settings
        self._durations = OnlineDurationModel(job, settings)
        self._profile = AgeProfile()
        self._earliest = -math.inf

    def apply(self, event: TaskEvent, known_at: float) -> Alert | None:
        if isinstance(event, TaskEnd):
            return self._end(event)
        self.job.apply(event)
        if isinstance(event, TaskStart) or event.metrics.get(SUSPENDED) == 0:
            self.due = min(self.due, max(known_at, self._earliest))
        if isinstance(event, TaskStart):
            if event.item:
                self.items[event.task] = event.item
            if ratio := event.metrics.get(UPSTREAM_RATIO):
                self._upstream_ratios[event.task] = ratio
        return self._limits.observe(event)

    def check(self, now: float) -> tuple[list[Flag], list[Alert]]:
        job, limit_s = self.job, self._limits.shortest_s
        self.due = math.inf
        checkpoint = Checkpoint(job, now, self._settings.threshold, self._durations.predict)
        flags = self._new_flags(checkpoint)
        if limit_s == math.inf or not job.running.ids:
            return flags, []
        step_s = max(STEP_SHARE * limit_s, SHORTEST_STEP_S)
        self.due = min(self.due, max(now + step_s, math.nextafter(now, math.inf)))
        self._earliest = min(self._earliest, self.due)
        return flags, self._limits.check_times(checkpoint.forecast, now)

    def skew_ratio(self, task: str, now: float) -> float | None:
        """How many times the median a flagged task has run, if the size of its input is the cause."""
        if (row := self.job.row_of(task)) is None or not self.job.running.is_flagged(row):
            return None
        checkpoint = Checkpoint(self.job, now, self._settings.threshold, self._fresh_forecast)
        (flag,) = self._flags(checkpoint, np.array([row]))
        return flag.age_s / checkpoint.forecast.model.typical_s if flag.cause is Cause.DATA_SKEW else None

    def _end(self, event: TaskEnd) -> Alert | None:
        job = self.job
        was_active = job.is_active(event.task)
        has_failed = was_active and event.kind is not None
        machine, age_s = (job.machine_of(event.task), job.age_s(event.task, event.time)) if has_failed else (None, None)
        job.apply(event)
        if not was_active or job.is_active(event.task):
            return None
        self.items.pop(event.task, None)
        self._upstream_ratios.pop(event.task, None)
        kind, limit = self._limits.end(event, age_s or 0.0)
        if kind is None:
            return None
        return Alert(
            event=Topic.FAILURE,
            job=job.name,
            task=event.task,
            time=event.time,
            machine=machine,
            kind=kind,
            evidence=event.message,
            advice=ADVICE.get(kind),
            limit=limit,
            needed=limit and needed(limit),
            waiting=self._limits.outlook(kind, limit) if limit else None,
        )

    def _new_flags(self, checkpoint: Checkpoint) -> list[Flag]:
        job, threshold, now = self.job, self._settings.threshold, checkpoint.now
        unflagged = ~job.running.flagged
        if not np.count_nonzero(unflagged):
            return []
        self._profile.compare(job.running, now)
        self._schedule(checkpoint, float(checkpoint.ages_s[unflagged].min()))
        if threshold.is_auto and job.too_small:
            return []
        rows = (self._predictor.stragglers(checkpoint) & unflagged).nonzero()[0]
        if len(rows) and WARM_UP in job.metrics:
            rows = self._past_warm_up(checkpoint, rows)
        if len(rows) and self._upstream_ratios:
            ratios = np.array([self._upstream_ratios.get(job.running.ids[row], 0.0) for row in rows])
            rows = rows[checkpoint.ages_s[rows] >= LATE_RATIO * ratios * checkpoint.forecast.model.typical_s]
        if len(rows):
            rows = self._late_enough(checkpoint, rows)
        if not len(rows):
            return []
        job.running.flag(rows)
        job.flagged += len(rows)
        return self._flags(checkpoint, rows)

    def current_flags(self, now: float) -> list[Flag]:
        rows = np.flatnonzero(self.job.running.flagged)
        if not len(rows):
            return []
        return self._flags(Checkpoint(self.job, now, self._settings.threshold, self._fresh_forecast), rows)

    def status(self, now: float) -> JobStatus:
        job, threshold = self.job, self._settings.threshold
        typical_s, threshold_s, finish = None, threshold.seconds, None
        if job.succeeded or (job.earlier and job.running.ids):
            forecast = self._fresh_forecast(now)
            typical_s, threshold_s = forecast.model.typical_s, forecast.threshold_s
            finish = None if job.suspended.ids else forecast_finish(job, forecast, now)
        counts = (len(job.running), job.succeeded - job.repeated, job.failed, job.flagged)
        expected = job.expected and job.size
        outlook = (job.too_small, typical_s, threshold_s, finish)
        return JobStatus(job.name, now, expected, *counts, *outlook, len(job.suspended))

    def _fresh_forecast(self, now: float) -> RunTimeForecast:
        """A forecast from a model of its own, so that asking changes no flag."""
        return RunTimeForecast(learn_durations(self.job, now, self._settings.threshold), self.job, now, self._settings)

    def _schedule(self, checkpoint: Checkpoint, youngest_s: float) -> None:
        if checkpoint.threshold.is_auto and not (self.job.succeeded or self.job.earlier):
            step_s = _UNTIMED_STEP_SHARE * median(checkpoint.ages_s)
        else:
            step_s = STEP_SHARE * checkpoint.threshold_s
        now = checkpoint.now
        self._earliest = max(now + max(step_s, SHORTEST_STEP_S), math.nextafter(now, math.inf))
        self.due = max(self._earliest, now + STEP_SHARE * youngest_s)

    def _past_warm_up(self, checkpoint: Checkpoint, rows: Indices) -> Indices:
        warm_up_s = self.job.running.metrics[rows, AT_START, self.job.metrics.index(WARM_UP)]
        is_excused = (warm_up_s > 0) & (checkpoint.ages_s[rows] < checkpoint.forecast.model.typical_s + warm_up_s)
        past: Indices = rows[~is_excused]
        return past

    def _late_enough(self, checkpoint: Checkpoint, rows: Indices) -> Indices:
        """Whatever the model, a flagged task is likelier late than not. A time that the user gave stands by itself."""
        settings, threshold = self._settings, self._settings.threshold
        if settings.min_delay_s == 0 or (
            settings.min_delay_s is None and threshold.seconds and not threshold.percentile
        ):
            return rows
        forecast = checkpoint.forecast
        is_late = (checkpoint.ages_s > settings.late_after_s(forecast.model.typical_s)) & forecast.has_median
        late: Indices = rows[(is_late | (forecast.chance_late >= 0.5))[rows]]
        return late

    def _flags(self, checkpoint: Checkpoint, rows: Indices) -> list[Flag]:
        job, forecast = self.job, checkpoint.forecast
        ages_s = checkpoint.ages_s[rows]
        durations_s = np.array([forecast.duration_s(level, rows) for level in _LEVELS])
        left_s = np.maximum(durations_s - ages_s, 0).T.tolist()
        machines = job.running.machine[rows].tolist()
        flags = []
        explanations = explain(checkpoint, self._predictor, rows) if self._settings.explain else [()] * len(rows)
        for place, findings in enumerate(explanations):
            machine = job.machine_name(machines[place])
            action, advice = advise(findings[0].cause if findings else None, machine)
            flag = Flag(
                job=job.name,
                task=job.running.ids[rows[place]],
                time=checkpoint.now,
                machine=machine,
                age_s=float(ages_s[place]),
                chance=float(forecast.chance[rows[place]]),
                left_s=Interval(*left_s[place]) if forecast.model.timed else None,
                causes=findings,
                evidence=first_evidence(findings, job),
                action=action,
                advice=advice,
            )
            flags.append(flag)
        return sorted(flags, key=lambda flag: flag.task)


def explain(checkpoint: Checkpoint, predictor: Predictor, rows: Indices) -> list[Findings]:
    """The causes of these running tasks: by the predictor's own account if it has one, and else by the evidence."""
    job, forecast = checkpoint.job, checkpoint.forecast
    sober_s = forecast.duration_s(0.5) * np.exp(forecast.sober_location - forecast.location)
    slowdowns = np.maximum(sober_s, checkpoint.ages_s) / forecast.model.typical_s
    siblings = Siblings(job, job.running.flagged | (slowdowns > _SLOW_RATIO), _SLOW_RATIO * forecast.model.typical_s)
    levels = siblings.levels(job.running.metrics[rows])
    if isinstance(predictor, SelfExplaining):
        return list(map(siblings.findings_by_importance, levels, predictor.importances(checkpoint, rows)))
    tasks = list(zip(levels, job.running.machine[rows].tolist(), slowdowns[rows].tolist(), strict=True))
    found = [siblings.findings(*task) for task in tasks]
    # Siblings that are a little slow by chance can hide a machine on which tasks are very slow.
    if not all(found) and (ratio := math.sqrt(slowdowns[rows].min())) > _SLOW_RATIO:
        siblings = Siblings(job, slowdowns > ratio, ratio * forecast.model.typical_s)
        found = [findings or siblings.findings(*task) for findings, task in zip(found, tasks, strict=True)]
    return found
