"""What the totals of running tasks tell: how large a task is at least, and how far it has come.

The regression compares samples between tasks of one age, where more input is only progress. But a total cannot shrink,
so one that has passed the siblings' final totals tells the task's least size, and one that has not tells its pace.
"""

import math
from collections.abc import Iterator

import numpy as np

from jobcast.core.flags import Cause
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.metrics import HIGH, PROGRESS, MetricKind
from jobcast.stragglers.rows import AT_START, COUNT, LATEST, LATEST_AGE, SUM, Floats, Mask

_MIN_FINISHED = 3
_TELLING = math.log(2)
"""The least excess that counts, and what a spill counts as."""
_FIRST_GUESS_WEIGHT = 0.5
_PACE_SCALE, _MAX_FINAL_SPREAD = 0.05, 0.25
_STEADY = (0.35, 0.8)
"""The mean of a total's samples over its latest, which is a little above a half if it grows at a steady pace."""


def paced_run_times(job: JobTasks) -> Iterator[tuple[Mask, Floats, float]]:
    """The running tasks that show steady progress, their run times at that pace, and the scale of the log error."""
    for column, (name, meaning) in enumerate(zip(job.metrics, job.meanings, strict=True)):
        if name != PROGRESS and (meaning.cause is not Cause.DATA_SKEW or meaning.kind is not MetricKind.TOTAL):
            continue
        running = job.running.metrics[:, :, column]
        if running[:, COUNT].max(initial=0) < 2:
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            final, spread = (1.0, 0.0) if name == PROGRESS else _final_totals(job, column)
            done, shape = running[:, LATEST] / final, running[:, SUM] / running[:, COUNT] / running[:, LATEST]
        rows = (done > 0) & (done < 1) & (shape > _STEADY[0]) & (shape < _STEADY[1])
        if spread < _MAX_FINAL_SPREAD:
            yield rows, running[rows, LATEST_AGE] / done[rows], math.hypot(_PACE_SCALE, spread)


def _final_totals(job: JobTasks, column: int) -> tuple[Floats | float, float]:
    """What each running task's total will come to, in proportion to its input where that was given at the start."""
    sizes = [place for place, meaning in enumerate(job.meanings) if meaning.elasticity > 0]
    given = next((place for place in sizes if (job.finished.metrics[:, AT_START, place] > 0).any()), None)
    finished, running = (
        1.0 if given is None else rows.metrics[:, AT_START, given] for rows in (job.finished, job.running)
    )
    ratios = np.log(job.finished.metrics[:, LATEST, column] / finished)
    if len(ratios := ratios[np.isfinite(ratios)]) < _MIN_FINISHED:
        return np.nan, np.inf
    return running * math.exp(ratios.mean()), float(ratios.std())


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
