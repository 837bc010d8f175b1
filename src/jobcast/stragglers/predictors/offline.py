"""The paper's methods that train on the finished job: the two oracles, Wrangler, and oversampling.

None of them could run live. They predict from each running task's metrics so far, like the others.
"""

import numpy as np

from jobcast.stragglers.predictors.base import Checkpoint, FinishedJob
from jobcast.stragglers.predictors.learners import fit_linear_svm, standardiser
from jobcast.stragglers.predictors.paper import Method, Training, permutation_importances
from jobcast.stragglers.rows import Floats, Indices, Mask
from jobcast.stragglers.settings import AUTO_PERCENTILE, MonitorSettings

_WRANGLER_SHARE = 2 / 3


class OfflinePredictor:
    """Trains on all tasks, or on a share of each class with the stragglers repeated until the classes balance."""

    def __init__(
        self, settings: MonitorSettings, finished: FinishedJob, method: Method, oversampled_share: float | None = None
    ) -> None:
        self._method = method
        self._metrics = finished.metrics
        self._training = _train(settings, finished, oversampled_share)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        x = self._training.standardise(_features(checkpoint, self._metrics))
        return _has_reported(checkpoint, self._metrics) & (self._method(self._training, x) >= checkpoint.threshold_s)

    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        x = self._training.standardise(_features(checkpoint, self._metrics)[rows])
        importances = permutation_importances(self._method, self._training, x)
        return np.nan_to_num(_reorder(importances, self._metrics, checkpoint.job.metrics))


class Wrangler:
    """A linear support vector machine on two thirds of the tasks, with the stragglers oversampled."""

    def __init__(self, settings: MonitorSettings, finished: FinishedJob) -> None:
        training = _train(settings, finished, _WRANGLER_SHARE)
        straggled = training.duration_s > training.threshold_s
        self._metrics = finished.metrics
        self._standardise = training.standardise
        self._weights, self._intercept = fit_linear_svm(training.finished, straggled, settings.seed)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        margin = self._standardise(_features(checkpoint, self._metrics)) @ self._weights + self._intercept
        return _has_reported(checkpoint, self._metrics) & (margin > 0)

    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        weights = np.tile(np.abs(self._weights), (len(rows), 1))
        return np.nan_to_num(_reorder(weights, self._metrics, checkpoint.job.metrics))


def _train(settings: MonitorSettings, finished: FinishedJob, oversampled_share: float | None) -> Training:
    threshold_s = settings.threshold.seconds or float(np.percentile(finished.duration_s, AUTO_PERCENTILE))
    rows = np.arange(len(finished.duration_s))
    straggled = finished.duration_s > threshold_s
    if oversampled_share and straggled.any() and not straggled.all():
        random = np.random.default_rng(settings.seed)
        slow, healthy = (
            random.permutation(group)[: max(round(oversampled_share * len(group)), 1)]
            for group in (rows[straggled], rows[~straggled])
        )
        rows = np.r_[healthy, np.resize(slow, max(len(slow), len(healthy)))]
    standardise = standardiser(finished.features)
    x = standardise(finished.features[rows])
    return Training(settings, standardise, x, finished.duration_s[rows], x[:0], threshold_s)


def _features(checkpoint: Checkpoint, metrics: list[str]) -> Floats:
    return _reorder(checkpoint.job.running.means(), checkpoint.job.metrics, metrics)


def _has_reported(checkpoint: Checkpoint, metrics: list[str]) -> Mask:
    """In a job with metrics, a task is not judged before it has one."""
    reported: Mask = np.isfinite(checkpoint.job.running.means()).sum(axis=1) >= bool(metrics)
    return reported


def _reorder(table: Floats, columns: list[str], wanted: list[str]) -> Floats:
    padded = np.c_[table, np.full(len(table), np.nan)]
    reordered: Floats = padded[:, [columns.index(name) if name in columns else -1 for name in wanted]]
    return reordered
