"""Watching one job: when its checkpoints fall, and what each of them flags."""

import math

import numpy as np

from jobcast.core.flags import Flag, Interval, JobStatus
from jobcast.core.task_events import TaskEvent, TaskStart
from jobcast.stragglers.diagnosis.advice import advise
from jobcast.stragglers.diagnosis.causes import Siblings, first_evidence
from jobcast.stragglers.diagnosis.evidence import Findings
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.metrics import WARM_UP
from jobcast.stragglers.predictors.base import Checkpoint, Predictor, SelfExplaining
from jobcast.stragglers.rows import AT_START, Indices, median
from jobcast.stragglers.run_times.age_profile import AgeProfile
from jobcast.stragglers.run_times.durations import learn_durations
from jobcast.stragglers.run_times.finish import forecast_finish
from jobcast.stragglers.run_times.forecast import OnlineDurationModel, RunTimeForecast, usual_delay_s
from jobcast.stragglers.settings import QUIET_BELOW_S, MonitorSettings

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
        """The next checkpoint. There is none while no unflagged task runs."""
        self._predictor = predictor
        self._settings = settings
        self._durations = OnlineDurationModel(job, settings.threshold)
        self._profile = AgeProfile()
        self._earliest = -math.inf

    def apply(self, event: TaskEvent, known_at: float) -> None:
        self.job.apply(event)
        if isinstance(event, TaskStart):
            self.due = min(self.due, max(known_at, self._earliest))

    def check(self, now: float) -> list[Flag]:
        job, threshold = self.job, self._settings.threshold
        self.due = math.inf
        unflagged = ~job.running.flagged
        if not np.count_nonzero(unflagged):
            return []
        self._profile.compare(job.running, now)
        checkpoint = Checkpoint(job, now, threshold, self._durations.predict)
        self._schedule(checkpoint, float(checkpoint.ages_s[unflagged].min()))
        if threshold.is_auto and job.too_small:
            return []
        rows = (self._predictor.stragglers(checkpoint) & unflagged).nonzero()[0]
        if len(rows) and WARM_UP in job.metrics:
            rows = self._past_warm_up(checkpoint, rows)
        if len(rows) and self._settings.min_delay_s != 0:
            rows = self._late_enough(checkpoint.forecast, rows)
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
            finish = forecast_finish(job, forecast, now)
        counts = (len(job.running), job.succeeded - job.repeated, job.failed, job.flagged)
        expected = job.expected and job.size
        return JobStatus(job.name, now, expected, *counts, job.too_small, typical_s, threshold_s, finish)

    def _fresh_forecast(self, now: float) -> RunTimeForecast:
        """A forecast from a model of its own, so that asking changes no flag."""
        threshold = self._settings.threshold
        return RunTimeForecast.of(learn_durations(self.job, now, threshold), self.job, now, threshold)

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

    def _late_enough(self, forecast: RunTimeForecast, rows: Indices) -> Indices:
        usual_s = usual_delay_s(forecast.model.typical_s, forecast.model.spread)
        min_delay_s = self._settings.min_delay_s or max(usual_s, QUIET_BELOW_S)
        late: Indices = rows[forecast.delay_s(rows) >= min_delay_s]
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
    slowdowns = forecast.duration_s(0.5) / forecast.model.typical_s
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
