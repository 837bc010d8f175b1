"""Learning a job's run times from its own tasks, finished and running together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jobcast.stragglers import tails
from jobcast.stragglers.features import Design
from jobcast.stragglers.job import KEPT_FINISHED, SHORTEST_S, JobState
from jobcast.stragglers.regression import fit_censored
from jobcast.stragglers.rows import Floats, Indices, Mask
from jobcast.stragglers.settings import Threshold

_PRIOR_SCALE = 0.08
_PRIOR_TASKS = 2.0
_EFFECT_SPREAD = 0.7
_LEVEL_PENALTY = 1e-4
_MACHINE_DOUBT = 4.5
_P90_Z = 2.4


@dataclass(frozen=True)
class DurationModel:
    """Log run time is `level + features @ slopes + machine effect`, give or take `scale`."""

    design: Design
    level: float
    slopes: Floats
    scale: float
    uncertainty: Floats  # The covariance of the level and the slopes.
    machine_effects: Floats  # The last one is zero, and serves unknown machines.
    timed: bool  # False while nothing tells how long tasks take, only which will take longer.
    threshold_s: float = math.nan
    typical_s: float = math.nan
    spread: float = math.nan  # The standard deviation of log run times, ignoring stragglers.

    def predict(self, metrics: Floats, machines: Indices) -> tuple[Floats, Floats]:
        """The location and scale of each task's log run time."""
        return self._predict(self.design.features(metrics), machines)

    def _predict(self, x: Floats, machines: Indices) -> tuple[Floats, Floats]:
        effects = self.machine_effects[np.minimum(machines, len(self.machine_effects) - 1)]
        doubt = self.uncertainty
        variance = doubt[0, 0] + ((x @ doubt[1:, 1:] + 2 * doubt[0, 1:]) * x).sum(axis=1)
        # A logistic's variance is about 3.3 times the square of its scale.
        return self.level + x @ self.slopes + effects, np.sqrt(self.scale**2 + np.maximum(variance, 0) / 3.3)


@dataclass(frozen=True)
class _Sample:
    """The finished tasks that were kept, then the running ones, thinned if there are very many."""

    metrics: Floats
    log_s: Floats
    ended: Mask
    weights: Floats
    machines: Indices

    @classmethod
    def of(cls, job: JobState, now: float) -> "_Sample":
        thin = slice(None, None, len(job.running) // KEPT_FINISHED + 1)
        ages_s = np.maximum(job.ages_s(now)[thin], SHORTEST_S)
        ended = np.arange(len(job.finished) + len(ages_s)) < len(job.finished)
        return cls(
            np.concatenate([job.finished.metrics, job.running.metrics[thin]]),
            np.log(np.concatenate([job.finished.duration_s, ages_s])),
            ended,
            np.where(ended, job.finished_weight, len(job.running) / max(len(ages_s), 1)),
            np.concatenate([job.finished.machine, job.running.machine[thin]]),
        )


def learn_durations(job: JobState, now: float, threshold: Threshold) -> DurationModel:
    """The job must have a task that is running or has succeeded."""
    sample = _Sample.of(job, now)
    design = Design.learn(job, sample.metrics, sample.weights)
    x = design.features(sample.metrics)
    if job.succeeded:
        model = _fit(design, x, sample, np.zeros(len(job.machines) + 1))
        if job.machines and (effects := _machine_effects(model, x, sample)).any():
            model = _fit(design, x, sample, effects)
    else:
        model = _guess(design, x, sample, threshold)
    return _with_summary(model, x, sample, threshold)


def _guess(design: Design, x: Floats, sample: _Sample, threshold: Threshold) -> DurationModel:
    """Before any task has finished, the meaning of the metrics is all there is to go by."""
    margin = float(np.hypot((x @ design.first_guess).std() * 1.3, _P90_Z * _PRIOR_SCALE))
    level = float(np.median(sample.log_s)) + 2 * margin
    if threshold.seconds is not None:
        level = max(level, math.log(threshold.seconds) - margin)
    uncertainty = np.zeros((x.shape[1] + 1,) * 2)
    return DurationModel(design, level, design.first_guess, _PRIOR_SCALE, uncertainty, np.zeros(1), timed=False)


def _fit(design: Design, x: Floats, sample: _Sample, machine_effects: Floats) -> DurationModel:
    """Learn what the first guess leaves unexplained."""
    y = sample.log_s - x @ design.first_guess - machine_effects[sample.machines]
    origin = float(y[sample.ended].mean())
    units = np.concatenate([[1.0], design.spread])
    columns = np.concatenate([np.ones((len(x), 1)), x], axis=1) / units
    penalties = np.full(len(units), _EFFECT_SPREAD**-2)
    penalties[0] = _LEVEL_PENALTY
    parameters, covariance = fit_censored(
        columns, y - origin, sample.ended, sample.weights, penalties, _PRIOR_SCALE, _PRIOR_TASKS
    )
    scale = 1 / parameters[-1]
    effects = parameters[:-1] * scale / units
    jacobian = np.concatenate([np.diag(scale / units), -scale * effects[:, None]], axis=1)
    uncertainty = jacobian @ covariance @ jacobian.T
    slopes = design.first_guess + effects[1:]
    return DurationModel(design, origin + effects[0], slopes, scale, uncertainty, machine_effects, timed=True)


def _machine_effects(model: DurationModel, x: Floats, sample: _Sample) -> Floats:
    """How much slower each machine is. Most are not, so it takes several slow tasks to say so."""
    z = (sample.log_s - model.level - x @ model.slopes) / model.scale
    rank = -np.expm1(tails.log_survival(z))
    informative = np.where(sample.ended, 1.0, rank)
    count = len(model.machine_effects)

    def by_machine(values: Floats) -> Floats:
        return np.bincount(sample.machines % count, values, minlength=count).astype(np.float64)

    tasks = by_machine(informative) + 1e-9
    # Without a machine effect the ranks are uniform, and these scores have mean 0 and variance 1/3.
    surprise = np.maximum(by_machine(np.where(sample.ended, 2 * rank - 1, rank)), 0) ** 2 / (tasks / 3)
    belief = 1 / (1 + np.exp(_MACHINE_DOUBT - surprise / 2))
    slowdown = by_machine(informative * np.where(sample.ended, z, tails.beyond(z, 0.5))) / tasks * model.scale
    effects: Floats = np.where(belief > 0.2, belief * slowdown.clip(0, 3), 0.0)
    effects[-1] = 0.0
    return effects


def _with_summary(model: DurationModel, x: Floats, sample: _Sample, threshold: Threshold) -> DurationModel:
    running = ~sample.ended
    ended, reached = sample.log_s[sample.ended], sample.log_s[running]
    location, scale = model._predict(x[running], sample.machines[running])

    def exceeded_by(share: float) -> float:
        weights = sample.weights
        return tails.upper_quantile(share, ended, weights[0], reached, location, scale, weights[-1])

    typical = exceeded_by(0.5)
    threshold_s = threshold.seconds or math.exp(exceeded_by(threshold.straggler_share or 0.1))
    return replace(model, threshold_s=threshold_s, typical_s=math.exp(typical), spread=typical - exceeded_by(0.84))
