"""What the duration model expects of each running task, given how long it has run."""

import math
from typing import NamedTuple

import numpy as np

from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import SHORTEST_S, Floats, Indices
from jobcast.stragglers.run_times import tails
from jobcast.stragglers.run_times.durations import DurationModel, learn_durations
from jobcast.stragglers.run_times.lower_bounds import log_lower_bounds
from jobcast.stragglers.settings import Threshold

_MIN_QUIET_RATIO, _MAX_QUIET_RATIO = 1.5, 4.5
_QUIET_SPREADS = 3.3
_DELAY_LEVEL = 0.25
_LONGEST_LOG_RATIO = 7.0
_RELEARNING_GROWTH = 1.05
_RELEARNING_CHECKPOINTS = 16
_LOWER_BOUND_DOUBT = 0.15
_MIN_SLACK = 0.3
_SLACK, _EARLY_SLACK = 4.0, 0.25


class RunTimeForecast(NamedTuple):
    model: DurationModel
    features: Floats
    log_age: Floats
    location: Floats
    scale: Floats
    chance: Floats
    least_location: Floats
    """What a task's totals so far call for. Minus infinity unless it has outgrown its finished siblings."""

    @classmethod
    def of(cls, model: DurationModel, job: JobTasks, now: float, threshold: Threshold) -> "RunTimeForecast":
        ages_s = np.maximum(now - job.running.start, SHORTEST_S)
        log_age = np.log(ages_s)
        features = model.features(job.running.metrics, ages_s)
        location, scale = model.regression.predict(features, job.running.machine)
        least = np.full(len(ages_s), -np.inf)
        if np.count_nonzero(grown := log_lower_bounds(job, ages_s)):
            least = np.where(grown > 0, math.log(model.typical_s) + grown, least)
            location, scale = np.maximum(location, least), np.maximum(scale, _LOWER_BOUND_DOUBT * grown)
        chance = tails.chances_beyond(math.log(model.threshold_s), log_age, location, scale)
        if threshold.percentile is not None:
            chance = _fit_to_share(chance, job, model.threshold_s, 1 - threshold.percentile / 100)
        return cls(model, features, log_age, location, scale, chance, least)

    @property
    def threshold_s(self) -> float:
        return self.model.threshold_s

    @property
    def setbacks(self) -> Floats:
        return self.model.setbacks(self.features)

    def duration_s(self, level: float | Floats, rows: Indices | slice = slice(None)) -> Floats:
        """A quantile of these tasks' whole run times."""
        location, scale, log_age = self.location[rows], self.scale[rows], self.log_age[rows]
        log_s = location + scale * tails.beyond((log_age - location) / scale, level)
        duration_s: Floats = np.exp(log_s.clip(log_age, np.maximum(log_age, location) + _LONGEST_LOG_RATIO))
        return duration_s

    def delay_s(self, rows: Indices) -> Floats:
        """The delay behind the median task that three outcomes in four reach.

        An eviction or a spill ranks a task among the slowest, but may cost little, so it is not counted here.
        """
        sober = self._replace(location=np.maximum(self.location - self.setbacks, self.least_location))
        return sober.duration_s(_DELAY_LEVEL, rows) - self.model.typical_s


def usual_delay_s(typical_s: float, spread: float) -> float:
    """The longest delay behind the median task that a healthy job with this spread of log run times would show."""
    ratio = min(max(math.exp(min(_QUIET_SPREADS * spread, 9)), _MIN_QUIET_RATIO), _MAX_QUIET_RATIO)
    return (ratio - 1) * typical_s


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

    def __init__(self, job: JobTasks, threshold: Threshold) -> None:
        self._job = job
        self._threshold = threshold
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
            self._model = learn_durations(job, now, self._threshold)
            self._learned_from, self._uses = job.succeeded, 0
        self._uses += 1
        return RunTimeForecast.of(self._model, job, now, self._threshold)
