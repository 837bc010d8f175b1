"""Agatha (Algorithms 1 and 2 of its paper), and the methods that share its training: Correlation, LogReg and NURD."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.predictors.learners import REGRESSORS, Model, fit_logistic, fit_regressor, standardiser
from jobcast.stragglers.rows import Floats, Indices, Mask
from jobcast.stragglers.settings import MonitorSettings

RETRAINING_GROWTH = 1.15
"""The regressor is retrained once the finished tasks have grown by this factor. Before the 8th, that is each time."""
_SMALLEST_WEIGHT = 1e-6
_NURD_SMALLEST_WEIGHT = 0.05


@dataclass
class Training:
    """Standardised features with their outcomes. Each model is fitted when first used."""

    settings: MonitorSettings
    standardise: Model
    finished: Floats
    duration_s: Floats
    running: Floats
    threshold_s: float
    separation: float = 0.0
    """NURD's calibration: near 0 when running tasks look like finished ones, and near 1 when they do not."""

    @cached_property
    def latency(self) -> Model:
        return fit_regressor(REGRESSORS[self.settings.learner](self.settings.seed), self.finished, self.duration_s)

    @cached_property
    def propensity(self) -> Model:
        """Running tasks and finished stragglers, against the finished tasks that did not straggle."""
        return self._against_finished(self.duration_s > self.threshold_s)

    @cached_property
    def chance_unfinished(self) -> Model:
        return self._against_finished(np.zeros(len(self.finished), dtype=bool))

    @cached_property
    def chance_straggler(self) -> Model:
        return fit_logistic(self.finished, self.duration_s > self.threshold_s)

    @cached_property
    def permuted(self) -> "list[Training]":
        """For each metric, the same training with that metric shuffled among the finished tasks."""
        shuffled = np.random.default_rng(self.settings.seed).permutation(self.finished)
        columns = np.arange(self.finished.shape[1])
        tables = (np.where(columns == column, shuffled, self.finished) for column in columns)
        return [replace(self, finished=table) for table in tables]

    def _against_finished(self, labels: Mask) -> Model:
        return fit_logistic(np.vstack([self.finished, self.running]), np.r_[labels, np.ones(len(self.running), bool)])


Method = Callable[[Training, Floats], Floats]
"""Predicts the run time of rows of standardised features."""


def correlation(training: Training, x: Floats) -> Floats:
    return training.latency(x)


def agatha(training: Training, x: Floats) -> Floats:
    """Equation 1."""
    return training.latency(x) / np.maximum(1 - training.propensity(x), _SMALLEST_WEIGHT)


def logreg(training: Training, x: Floats) -> Floats:
    """Scaled so that a chance of one half reaches the threshold."""
    return 2 * training.threshold_s * training.chance_straggler(x)


def nurd(training: Training, x: Floats) -> Floats:
    """Ding and others, MLSys 2022, with its tuning constant at zero."""
    weight = np.clip(1 - training.chance_unfinished(x) + training.separation, _NURD_SMALLEST_WEIGHT, 1)
    adjusted: Floats = training.latency(x) / weight
    return adjusted


def permutation_importances(method: Method, training: Training, x: Floats) -> Floats:
    """Algorithm 2: how far each row's prediction moves when the models are retrained with one metric shuffled."""
    predicted = method(training, x)
    changes = [np.abs(method(permuted, x) - predicted) for permuted in training.permuted]
    return np.array(changes).reshape(-1, len(x)).T


class OnlinePredictor:
    """Waits for the first tasks to finish, trains on them, and keeps training unless `updates` is off."""

    def __init__(self, settings: MonitorSettings, method: Method, *, updates: bool = True) -> None:
        self._settings = settings
        self._method = method
        self._updates = updates
        self._training: Training | None = None
        self._trained_on = 0

    @property
    def waiting(self) -> bool:
        return self._training is None

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        job = checkpoint.job
        if self._training is None and job.succeeded < max(math.ceil(self._settings.training_share * job.size), 1):
            return np.zeros(len(job.running), dtype=bool)
        if self._training is None or (self._updates and job.succeeded >= RETRAINING_GROWTH * self._trained_on):
            self._training, self._trained_on = self._train(checkpoint), job.succeeded
        return self._method(self._training, self._training.standardise(job.running.means())) >= checkpoint.threshold_s

    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        assert self._training is not None
        x = self._training.standardise(checkpoint.job.running.means()[rows])
        known = permutation_importances(self._method, self._training, x)
        return np.pad(known, ((0, 0), (0, len(checkpoint.job.metrics) - known.shape[1])))

    def _train(self, checkpoint: Checkpoint) -> Training:
        job = checkpoint.job
        finished, running = job.finished.means(), job.running.means()
        # Where the finished tasks are a sample, the running ones are thinned alike, to keep the classes in proportion.
        running = running[np.arange(0, len(running), job.finished_weight).astype(np.intp).clip(max=len(running) - 1)]
        scale = standardiser(np.vstack([finished, running]))
        duration_s = job.finished.duration_s.copy()
        separation = _separation(finished, running)
        return Training(
            self._settings, scale, scale(finished), duration_s, scale(running), checkpoint.threshold_s, separation
        )


def _separation(finished: Floats, running: Floats) -> float:
    """This needs the features in their own units: once they are centred, every centre is near the origin."""
    with np.errstate(invalid="ignore"):
        centre, other = (np.nansum(table, axis=0) / np.isfinite(table).sum(axis=0) for table in (finished, running))
    distance = float(np.nansum((centre - other) ** 2))
    return distance / (distance + float(np.nansum(centre**2))) if distance else 0.0
