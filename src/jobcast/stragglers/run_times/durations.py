"""Learning a job's run times from its own tasks, finished and running together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.job import KEPT_FINISHED, MIN_TO_COMPARE, JobTasks
from jobcast.stragglers.rows import (
    AT_START,
    LATEST,
    SHORTEST_S,
    UNKNOWN_MACHINE,
    Floats,
    Indices,
    Mask,
    median,
    start_metrics,
)
from jobcast.stragglers.run_times import tails
from jobcast.stragglers.run_times.features import Design
from jobcast.stragglers.run_times.regression import fit_censored
from jobcast.stragglers.settings import AUTO_PERCENTILE, Threshold

_PRIOR_SCALE = 0.05
_PRIOR_TASKS = 2.0
_EARLIER_TASKS = 30.0
"""An earlier run weighs as much as this many tasks of the present one."""
_EFFECT_SPREAD = 0.8
"""How far a feature's effect may lie from the first guess, in scales per standard deviation of the feature."""
_TRUSTED_AGE_SHARE = 0.5
_GUESS_SCALE = 0.015
_GUESS_DOUBT_AT_START, _GUESS_DOUBT_SAMPLED = 0.15, 0.3
_MACHINE_DOUBT = 4.5
"""The log odds against a machine being slow."""
_NORMAL_P90, _TAILS_P90, _TAILS_VARIANCE = 1.3, 2.4, 3.3


@dataclass(frozen=True)
class Regression:
    """Log run time is `level + features @ slopes + machine effect`, give or take `scale`."""

    level: float
    slopes: Floats
    scale: float
    uncertainty: Floats  # The covariance of the level and the slopes.
    machine_effects: Floats  # The last one is zero, and serves unknown and new machines.

    def predict(self, x: Floats, machines: Indices) -> tuple[Floats, Floats]:
        """The location and scale of each task's log run time."""
        return _predict(x, machines, self.level, self.slopes, self.scale, self.uncertainty, self.machine_effects)


@kernel
def _predict(
    x: Floats, machines: Indices, level: float, slopes: Floats, scale: float, doubt: Floats, effects: Floats
) -> tuple[Floats, Floats]:
    locations, scales = np.empty(len(x)), np.empty(len(x))
    for row in range(len(x)):
        location, variance = level + effects[min(machines[row], len(effects) - 1)], doubt[0, 0]
        for column in range(len(slopes)):
            location += x[row, column] * slopes[column]
            variance += 2 * doubt[0, column + 1] * x[row, column]
            for other in range(len(slopes)):
                variance += x[row, column] * doubt[column + 1, other + 1] * x[row, other]
        locations[row], scales[row] = location, np.sqrt(scale**2 + max(variance, 0.0) / _TAILS_VARIANCE)
    return locations, scales


@dataclass(frozen=True)
class DurationModel:
    design: Design
    regression: Regression
    trusted_age_s: float  # A task's first samples are noisy, so they count in full only from this age on.
    ended: int  # The tasks whose run times it knows.
    exceeded_by: Callable[[float], float]  # The log run time that a share of all tasks is expected to exceed.

    @property
    def timed(self) -> bool:
        """False while nothing tells how long tasks take, only which will take longer."""
        return self.ended > 0

    @cached_property
    def typical_s(self) -> float:
        return math.exp(self.exceeded_by(0.5))

    @cached_property
    def typical_doubt(self) -> float:
        """The standard error of the log of `typical_s`, judged by the quicker half of the tasks."""
        return (math.log(self.typical_s) - self.exceeded_by(0.84)) / math.sqrt(max(self.ended, 1))

    @cached_property
    def slowest_tenth_s(self) -> float:
        return math.exp(self.exceeded_by(1 - AUTO_PERCENTILE / 100))

    def features(self, metrics: Floats, ages_s: Floats) -> Floats:
        return self.design.features(metrics, np.minimum(ages_s / self.trusted_age_s, 1.0))

    def setbacks(self, x: Floats) -> Floats:
        """The part of each task's location that setbacks add."""
        setbacks: Floats = np.maximum(x @ (self.regression.slopes * self.design.setbacks), 0)
        return setbacks


@dataclass(frozen=True)
class _FittedTasks:
    """The tasks of an earlier run, the finished tasks that were kept, and the running ones, thinned if very many."""

    metrics: Floats
    run_s: Floats
    log_s: Floats
    weights: Floats
    machines: Indices
    ended: Mask
    finished: slice
    running: slice

    @classmethod
    def of(cls, job: JobTasks, now: float) -> "_FittedTasks":
        thin = slice(None, None, len(job.running) // KEPT_FINISHED + 1)
        earlier_s = job.earlier.duration_s if job.earlier else np.empty(0)
        earlier = start_metrics(job.earlier.at_start if job.earlier else {}, job.metrics, len(earlier_s))
        ages_s = np.maximum(job.ages_s(now)[thin], SHORTEST_S)
        kept = _not_empty(job)
        finished_s = job.finished.duration_s[kept]
        counts = [len(earlier_s), len(finished_s), len(ages_s)]
        weights = [_EARLIER_TASKS / max(counts[0], _EARLIER_TASKS), job.finished_weight, thin.step]
        run_s = np.concatenate([earlier_s, finished_s, ages_s])
        unplaced = np.full(counts[0], UNKNOWN_MACHINE)
        return cls(
            metrics=np.concatenate([earlier, job.finished.metrics[kept], job.running.metrics[thin]]),
            run_s=run_s,
            log_s=np.log(run_s),
            weights=np.array(weights).repeat(counts),
            machines=np.concatenate([unplaced, job.finished.machine[kept], job.running.machine[thin]]),
            ended=np.arange(len(run_s)) < counts[0] + counts[1],
            finished=slice(counts[0], counts[0] + counts[1]),
            running=slice(counts[0] + counts[1], None),
        )


def _not_empty(job: JobTasks) -> Mask | slice:
    """The finished tasks to compare with. Those without any input are no measure, once enough others have some."""
    sizes = [column for column, meaning in enumerate(job.meanings) if meaning.elasticity > 0]
    if not sizes:
        return slice(None)
    finished, running = (
        np.fmax.reduce(rows.metrics[:, (AT_START, LATEST)][:, :, sizes], axis=(1, 2))
        for rows in (job.finished, job.running)
    )
    has_enough = np.count_nonzero(finished > 0) + np.count_nonzero(running > 0) >= MIN_TO_COMPARE
    return np.not_equal(finished, 0) if has_enough else slice(None)


def learn_durations(job: JobTasks, now: float, threshold: Threshold) -> DurationModel:
    """The job must have a task that is running or has succeeded."""
    sample = _FittedTasks.of(job, now)
    own_s = sample.run_s[sample.finished.start :]
    trusted_age_s = _TRUSTED_AGE_SHARE * float(own_s.sum()) / len(own_s)
    trust = np.maximum(sample.ended, np.minimum(sample.run_s / trusted_age_s, 1.0))
    design, x = Design.learn(job.meanings, sample.metrics, trust)
    if sample.ended.any():
        regression = _fit(design, x, sample, np.zeros(len(job.machines) + 1))
        if len(job.machines) > 1 and (effects := _machine_effects(regression, x, sample)).any():
            regression = _fit(design, x, sample, effects)
    else:
        regression = _guess(design, x, sample, threshold)
    running = sample.running
    location, scale = regression.predict(x[running], sample.machines[running])
    ended, reached = sample.log_s[: running.start], sample.log_s[running]
    exceeded_by = partial(tails.upper_quantile, ended, sample.weights, reached, location, scale)
    return DurationModel(design, regression, trusted_age_s, running.start, exceeded_by)


def _guess(design: Design, x: Floats, sample: _FittedTasks, threshold: Threshold) -> Regression:
    """Before any task has finished, the meaning of the metrics is all there is to go by."""
    doubts = np.where(design.sampled, _GUESS_DOUBT_SAMPLED, _GUESS_DOUBT_AT_START) * design.first_guess * design.spread
    scale = math.hypot(_GUESS_SCALE, *doubts)
    to_p90 = math.hypot(_NORMAL_P90 * (x @ design.first_guess).std(), _TAILS_P90 * scale)
    level = median(sample.log_s) + 2 * to_p90
    if threshold.seconds is not None:
        level = max(level, math.log(threshold.seconds) - to_p90)
    return Regression(level, design.first_guess, scale, np.zeros((x.shape[1] + 1,) * 2), np.zeros(1))


def _fit(design: Design, x: Floats, sample: _FittedTasks, machine_effects: Floats) -> Regression:
    """Learn what the first guess leaves unexplained."""
    y = sample.log_s - x @ design.first_guess - machine_effects[sample.machines]
    level, slopes, scale, covariance = fit_censored(
        x, design.spread, y, sample.ended, sample.weights, _EFFECT_SPREAD, _PRIOR_SCALE, _PRIOR_TASKS
    )
    return Regression(level, design.first_guess + slopes, scale, covariance, machine_effects)


def _machine_effects(regression: Regression, x: Floats, sample: _FittedTasks) -> Floats:
    """How much slower each machine is. Most are not, so it takes several slow tasks to say so."""
    z = (sample.log_s - regression.level - x @ regression.slopes) / regression.scale
    rank = -np.expm1(tails.log_survival(z))
    informative = np.where(sample.ended, 1.0, rank)
    count = len(regression.machine_effects)
    machines = sample.machines % count

    def by_machine(values: Floats) -> Floats:
        return np.bincount(machines, values, minlength=count).astype(np.float64)

    tasks = by_machine(informative) + 1e-9
    # Without a machine effect the ranks are uniform, and these scores have mean 0 and variance 1/3.
    surprise = np.maximum(by_machine(np.where(sample.ended, 2 * rank - 1, rank)), 0) ** 2 / (tasks / 3)
    belief = 1 / (1 + np.exp(_MACHINE_DOUBT - surprise / 2))
    slowdown = by_machine(informative * np.where(sample.ended, z, tails.beyond(z, 0.5))) / tasks * regression.scale
    effects: Floats = np.where(belief > 0.2, belief * slowdown.clip(0, 3), 0.0)
    effects[-1] = 0.0
    return effects
