"""The rules that engines use today: a timeout, and Spark's speculation."""

import numpy as np

from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.rows import LATEST, Floats, Mask, TaskRows, median
from jobcast.stragglers.settings import MonitorSettings

_SPARK_SHORTEST_S = 0.1  # spark.speculation.minTaskRuntime
_SPARK_SLOW_RATE = 0.75  # spark.speculation.efficiency.processRateMultiplier
_SPARK_LONG_RUN = 2.0  # spark.speculation.efficiency.longRunTaskFactor
SPARK_RECORD_COUNTS = ("input_records", "shuffle_read_records")


class Timeout:
    """Flag whatever has run for a fixed share of the threshold."""

    def __init__(self, share: float) -> None:
        self._share = share

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        if checkpoint.threshold.is_auto and not checkpoint.job.succeeded:
            return np.zeros(len(checkpoint.ages_s), dtype=bool)
        return checkpoint.ages_s >= self._share * checkpoint.threshold_s


class LateByMedian:
    """Flag a task once it is late by the Kaplan-Meier median of its job so far."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        job = checkpoint.job
        run_s = np.concatenate([job.finished.duration_s, checkpoint.ages_s])
        order = np.argsort(run_s, kind="stable")
        has_ended = order < len(job.finished)
        weights = np.where(has_ended, job.finished_weight, 1.0)
        surviving = np.cumprod(1 - has_ended * weights / weights[::-1].cumsum()[::-1])
        return checkpoint.ages_s > self._settings.late_after_s(run_s[order][surviving <= 0.5].min(initial=np.inf))


class SparkRule:
    """Once a share of the tasks has succeeded, flag those that have run for a multiple of their median."""

    def __init__(self, quantile: float, multiplier: float) -> None:
        self._quantile = quantile
        self._multiplier = multiplier

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        job, ages_s = checkpoint.job, checkpoint.ages_s
        if job.succeeded < max(int(self._quantile * job.size), 1):
            return np.zeros(len(ages_s), dtype=bool)
        limit_s = max(self._multiplier * median(job.finished.duration_s), _SPARK_SHORTEST_S)
        return (ages_s > limit_s) & (~_keeps_pace(job, ages_s) | (ages_s > _SPARK_LONG_RUN * limit_s))


def _keeps_pace(job: JobTasks, ages_s: Floats) -> Mask:
    """Spark 3.4 and later spare a task that processes records at a normal rate. Without counts, none is spared."""
    columns = [column for column, name in enumerate(job.metrics) if name in SPARK_RECORD_COUNTS]

    def records(rows: TaskRows) -> Floats:
        counts: Floats = np.nansum(rows.metrics[:, LATEST, columns], axis=1)
        return counts

    usual_rate = records(job.finished).sum() / job.finished.duration_s.sum()
    keeps_pace: Mask = (usual_rate > 0) & (records(job.running) >= _SPARK_SLOW_RATE * usual_rate * ages_s)
    return keeps_pace
