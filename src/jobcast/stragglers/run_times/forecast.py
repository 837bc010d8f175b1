"""What the duration model expects of each running task, given how long it has run."""

import math
from functools import cached_property

import numpy as np

from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import SHORTEST_S, Floats, Indices
from jobcast.stragglers.run_times import tails
from jobcast.stragglers.run_times.durations import DurationModel, learn_durations
from jobcast.stragglers.run_times.totals import log_lower_bounds, paced_run_times
from jobcast.stragglers.settings import MonitorSettings

_LONGEST_LOG_RATIO = 7.0
_RELEARNING_GROWTH = 1.05
_RELEARNING_CHECKPOINTS = 16
_LOWER_BOUND_DOUBT = 0.12
_MIN_SLACK = 0.3
_SLACK, _EARLY_SLACK = 4.0, 0.25
_LOOK_BACK = 0.2
"""Siblings count from a little below a task's age: by this share of the way from the median to the limit, in logs."""
_PRIOR_EXPOSURE = 3.0
_MAX_HAZARD_RATIO = 3.0
"""The siblings may raise the model's hazard this many times, so that they cannot overrule strong evidence."""
_MIN_ENDED_SHARE, _EVIDENT = 0.1, math.log(1.5)
_OVERCONFIDENCE, _GUESS_RELIABILITY = 1.35, 0.58


class RunTimeForecast:
    """The log run time of each running task has a `location` and a `scale`, and is at least its `log_age`."""

    def __init__(self, model: DurationModel, job: JobTasks, now: float, settings: MonitorSettings) -> None:
        self.model, self._job, self._settings = model, job, settings
        ages_s = np.maximum(now - job.running.start, SHORTEST_S)
        self.log_age = np.log(ages_s)
        self.features = model.features(job.running.metrics, ages_s)
        self.location, self.scale = model.regression.predict(self.features, job.running.machine)
        self.sober_location = self.location - model.setbacks(self.features)
        """An eviction or a spill ranks a task among the slowest, but may cost little, so it is not counted here."""
        if np.count_nonzero(grown := log_lower_bounds(job, ages_s)):
            least = np.where(grown > 0, math.log(model.typical_s) + grown, -np.inf)
            self.location, self.sober_location = np.maximum([self.location, self.sober_location], least)
            self.scale = np.maximum(self.scale, _LOWER_BOUND_DOUBT * grown)
        for rows, run_s, scale in paced_run_times(job):
            self.location[rows] = self.sober_location[rows] = np.log(run_s)
            self.scale[rows] = scale

    @property
    def threshold_s(self) -> float:
        if self._settings.flags_late_tasks:
            return self._settings.late_after_s(self.model.typical_s)
        return self._settings.threshold.seconds or self.model.slowest_tenth_s

    @property
    def has_median(self) -> bool:
        """The first few tasks to end may be freaks. Until more have, only its metrics can show that a task is late."""
        job = self._job
        return self.model.timed and (job.earlier is not None or job.succeeded >= _MIN_ENDED_SHARE * len(job.running))

    @cached_property
    def chance(self) -> Floats:
        """Of running longer than the threshold, corrected for the model's measured overconfidence."""
        if self._settings.flags_late_tasks:
            return self.chance_late
        corrected = self.model_chance**_OVERCONFIDENCE if self.model.timed else self.model_chance * _GUESS_RELIABILITY
        return np.where(self.log_age < math.log(self.threshold_s), corrected, 1.0)

    @cached_property
    def model_chance(self) -> Floats:
        """Of running longer than the threshold, by the model alone."""
        chance = tails.chances_beyond(math.log(self.threshold_s), self.log_age, self.location, self.scale)
        if percentile := self._settings.threshold.percentile:
            return _fit_to_share(chance, self._job, self.threshold_s, 1 - percentile / 100)
        return chance

    @cached_property
    def chance_late(self) -> Floats:
        """From the geometric mean of two cumulative hazards: the model's, and that at which the siblings have ended.

        The model knows what sets a task apart, but its tail is an assumption. The siblings show the tail as it is:
        whether tasks of this age still end one after another, or have stopped doing so.
        """
        typical_s = self.model.typical_s
        # Short tasks end first, so the median is taken to be a standard error too low.
        limit = math.log(self._settings.late_after_s(typical_s)) + self.model.typical_doubt
        by_model = -np.log(tails.chances_beyond(limit, self.log_age, self.sober_location, self.scale).clip(1e-30, 1))
        if not self.has_median:
            is_evident = self.sober_location > limit + _EVIDENT
            return np.where(is_evident, np.exp(-_MAX_HAZARD_RATIO * by_model), 0.0)
        since = np.minimum(self.log_age, limit) - _LOOK_BACK * (limit - math.log(typical_s))
        by_siblings = self._rate_of_ending(since, limit) * np.maximum(limit - self.log_age, 0)
        chance: Floats = np.exp(-np.minimum(np.sqrt(by_model * by_siblings), _MAX_HAZARD_RATIO * by_model))
        return chance

    def duration_s(self, level: float | Floats, rows: Indices | slice = slice(None)) -> Floats:
        """A quantile of these tasks' whole run times."""
        location, scale, log_age = self.location[rows], self.scale[rows], self.log_age[rows]
        log_s = location + scale * tails.beyond((log_age - location) / scale, level)
        duration_s: Floats = np.exp(log_s.clip(log_age, np.maximum(log_age, location) + _LONGEST_LOG_RATIO))
        return duration_s

    def _rate_of_ending(self, since: Floats, until: float) -> Floats:
        """Ends for each unit of log run time that the job's tasks have spent between these log ages."""
        job = self._job
        log_s = np.concatenate([np.log(job.finished.duration_s), self.log_age])
        order = np.argsort(-log_s)
        has_ended = order < len(job.finished)
        weights, reached = np.where(has_ended, job.finished_weight, 1.0), np.minimum(log_s[order], until)
        sums = np.zeros((3, len(order) + 1))
        np.cumsum([weights, weights * reached, weights * has_ended * (reached < until)], axis=1, out=sums[:, 1:])
        tasks, total, ends = sums[:, np.searchsorted(-reached, -since)]
        rate: Floats = (ends + 1) / (total - tasks * since + _PRIOR_EXPOSURE)
        return rate


def _fit_to_share(chance: Floats, job: JobTasks, threshold_s: float, share: float) -> Floats:
    """Only so many tasks can pass a percentile. The more of them have yet to start, the looser that is.

    While few tasks have finished, the model's level is mostly a guess, so the share is held more tightly.
    """
    tasks = job.succeeded + len(chance)
    passed = np.count_nonzero(job.finished.duration_s > threshold_s) * job.finished_weight
    looseness = _SLACK if 4 * job.succeeded > len(chance) else _EARLY_SLACK
    slack = _MIN_SLACK + looseness * tasks * share * (1 - job.seen / job.size)
    return tails.shift_odds(chance, share * tasks - passed, slack)


class OnlineDurationModel:
    """Keeps one job's model fresh, relearning only when there is enough that is new."""

    def __init__(self, job: JobTasks, settings: MonitorSettings) -> None:
        self._job = job
        self._settings = settings
        self._model: DurationModel | None = None
        self._learned_from = 0
        self._uses = 0

    def predict(self, now: float) -> RunTimeForecast:
        job = self._job
        if (
            self._model is None
            or len(job.metrics) != len(self._model.design.start_scale)
            or 4 * len(job.running) >= job.succeeded
            or job.succeeded >= _RELEARNING_GROWTH * self._learned_from
            or self._uses >= _RELEARNING_CHECKPOINTS
        ):
            self._model = learn_durations(job, now, self._settings.threshold)
            self._learned_from, self._uses = job.succeeded, 0
        self._uses += 1
        return RunTimeForecast(self._model, job, now, self._settings)
