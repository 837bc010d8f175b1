"""Running tasks that have already read far more than their finished siblings did in all, or spill where those did not.

The regression compares samples between tasks of one age, where more input is only progress. But a total cannot shrink,
so one that has passed the siblings' final totals tells the task's least size.
"""

import math

import numpy as np

from jobcast.core.flags import Cause
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.metrics import HIGH, MetricKind
from jobcast.stragglers.rows import AT_START, COUNT, LATEST, Floats

_MIN_FINISHED = 3
_TELLING = math.log(2)
"""The least excess that counts, and what a spill counts as."""
_FIRST_GUESS_WEIGHT = 0.5


def log_lower_bounds(job: JobTasks, ages_s: Floats) -> Floats:
    """For each running task, the log of how many times the median run time its totals call for, or else 0."""
    most = np.zeros(len(job.running))
    for column, meaning in enumerate(job.meanings):
        is_spill = meaning.cause is Cause.MEMORY
        if meaning.kind is not MetricKind.TOTAL or meaning.bad != HIGH or not (is_spill or meaning.elasticity):
            continue
        running = job.running.metrics[:, :, column]
        if not np.count_nonzero(running[:, COUNT]):
            continue
        finished = job.finished.metrics[:, LATEST, column]
        so_far = np.where(np.isnan(running[:, AT_START]), running[:, LATEST], np.nan)
        if not (so_far > 0).any() or np.count_nonzero(known := finished >= 0) < _MIN_FINISHED:
            continue
        if ((usual := float(np.median(finished[known]))) == 0) != is_spill:
            continue
        duration_s = job.finished.duration_s[known]
        typical_s, excess = float(np.median(duration_s)), _excess(so_far, usual)
        # A spill has no size to go by, and may cost little, so it counts only once the task is late.
        counts = (excess >= _TELLING) & (ages_s > typical_s * is_spill)
        share = _share_that_costs(_excess(finished[known], usual), np.log(duration_s / typical_s))
        most = np.maximum(most, share * excess * counts)
    return most


def _excess(totals: Floats, usual: float) -> Floats:
    excess: Floats = np.log(np.fmax(totals / usual, 1.0)) if usual else np.where(totals > 0, _TELLING, 0.0)
    return excess


def _share_that_costs(excess: Floats, slowdown: Floats) -> float:
    """All of an excess, until finished tasks show that theirs cost less."""
    return min(float((_FIRST_GUESS_WEIGHT + excess @ slowdown) / (_FIRST_GUESS_WEIGHT + excess @ excess)), 1.0)
