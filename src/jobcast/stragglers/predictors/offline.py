"""The paper's methods that train on the finished job: the two oracles, Wrangler, and oversampling.

None of them could run live. They predict from each running task's metrics so far, like the others. The oracles train on
every task. The rest are cross-validated, so that each task is judged by a model that was not trained on it.
"""

import numpy as np

from jobcast.stragglers.predictors.base import Checkpoint, FinishedJob
from jobcast.stragglers.predictors.learners import fit_linear_svm, standardiser
from jobcast.stragglers.predictors.paper import Method, Training, permutation_importances
from jobcast.stragglers.rows import Floats, Indices, Mask
from jobcast.stragglers.settings import AUTO_PERCENTILE, MonitorSettings


class OfflinePredictor:
    def __init__(
        self, settings: MonitorSettings, finished: FinishedJob, method: Method, folds: int, trained_on: int
    ) -> None:
        self._method = method
        self._metrics = finished.metrics
        self._folds = _Folds(settings, finished, folds, trained_on)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        x, predicted_s = self._folds.features(checkpoint), np.zeros(len(checkpoint.ages_s))
        for fold, rows in self._folds.split(checkpoint.job.running.ids):
            predicted_s[rows] = self._method(self._folds.trainings[fold], x[rows])
        return _has_reported(checkpoint, self._metrics) & (predicted_s >= checkpoint.threshold_s)

    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        x = self._folds.features(checkpoint)[rows]
        importances = np.zeros_like(x)
        for fold, own in self._folds.split([checkpoint.job.running.ids[row] for row in rows]):
            importances[own] = permutation_importances(self._method, self._folds.trainings[fold], x[own])
        return np.nan_to_num(_reorder(importances, self._metrics, checkpoint.job.metrics))


class Wrangler:
    """A linear support vector machine on two thirds of the tasks, with the stragglers oversampled."""

    def __init__(self, settings: MonitorSettings, finished: FinishedJob) -> None:
        self._metrics = finished.metrics
        self._folds = _Folds(settings, finished, folds=3, trained_on=2)
        fits = (
            fit_linear_svm(it.finished, it.duration_s > it.threshold_s, settings.seed) for it in self._folds.trainings
        )
        self._weights, self._intercepts = map(np.array, zip(*fits, strict=True))

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        folds = self._folds.of(checkpoint.job.running.ids)
        margin = (self._folds.features(checkpoint) * self._weights[folds]).sum(axis=1) + self._intercepts[folds]
        flagged: Mask = _has_reported(checkpoint, self._metrics) & (margin > 0)
        return flagged

    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        weights = np.abs(self._weights[self._folds.of(checkpoint.job.running.ids)[rows]])
        return np.nan_to_num(_reorder(weights, self._metrics, checkpoint.job.metrics))


class _Folds:
    """Each fold has its share of the stragglers, and a training on the folds after it, in which the classes balance."""

    def __init__(self, settings: MonitorSettings, finished: FinishedJob, folds: int, trained_on: int) -> None:
        threshold_s = settings.threshold.seconds or float(np.percentile(finished.duration_s, AUTO_PERCENTILE))
        straggled = finished.duration_s > threshold_s
        order = np.lexsort((np.random.default_rng(settings.seed).permutation(len(straggled)), straggled))
        fold_of = np.argsort(order) % folds
        self._fold_of = dict(zip(finished.tasks, fold_of.tolist(), strict=True))
        self._metrics, self._standardise = finished.metrics, standardiser(finished.features)
        self.trainings = []
        for fold in range(folds):
            is_used = (fold_of - fold - 1) % folds < trained_on
            rows = np.flatnonzero(is_used) if is_used.any() else np.arange(len(is_used))
            slow, healthy = rows[straggled[rows]], rows[~straggled[rows]]
            if folds > 1 and len(slow):
                rows = np.r_[healthy, np.resize(slow, max(len(slow), len(healthy)))]
            x = self._standardise(finished.features[rows])
            self.trainings.append(
                Training(settings, self._standardise, x, finished.duration_s[rows], x[:0], threshold_s)
            )

    def of(self, tasks: list[str]) -> Indices:
        return np.array([self._fold_of.get(task, 0) for task in tasks], np.intp)

    def split(self, tasks: list[str]) -> list[tuple[int, Mask]]:
        folds = self.of(tasks)
        return [(fold, folds == fold) for fold in np.unique(folds).tolist()]

    def features(self, checkpoint: Checkpoint) -> Floats:
        return self._standardise(_reorder(checkpoint.job.running.means(), checkpoint.job.metrics, self._metrics))


def _has_reported(checkpoint: Checkpoint, metrics: list[str]) -> Mask:
    """In a job with metrics, a task is not judged before it has one."""
    reported: Mask = np.isfinite(checkpoint.job.running.means()).sum(axis=1) >= bool(metrics)
    return reported


def _reorder(table: Floats, columns: list[str], wanted: list[str]) -> Floats:
    padded = np.c_[table, np.full(len(table), np.nan)]
    reordered: Floats = padded[:, [columns.index(name) if name in columns else -1 for name in wanted]]
    return reordered
