"""Signs of trouble in running tasks that no finished task has shown.

The regression cannot know what such a sign costs: the tasks that have it are the last to finish, and until then they
show only that it costs at least their age.
"""

import math

import numpy as np

from jobcast.core.flags import Cause
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import Floats, quantiles
from jobcast.stragglers.run_times.forecast import RunTimeForecast

_MIN_FINISHED = 3
_EDGE = 0.97
_MARGIN = 2.0
"""A sign is new this many times further beyond the edge of the finished tasks than the edge is from their median."""
_SMALLEST, _LARGEST = math.log(1.3), math.log(100)


def new_symptoms(job: JobTasks, forecast: RunTimeForecast) -> Floats:
    """For each running task, the log ratio to the median of its worst such metric, or 0 if it has none."""
    design = forecast.model.design
    if len(job.finished) < _MIN_FINISHED or not len(design.columns):
        return np.zeros(len(job.running))
    meanings = [job.meanings[column % len(job.meanings)] for column in design.columns]
    is_progress = design.sampled & [meaning.cause is Cause.DATA_SKEW for meaning in meanings]
    bad = np.where(is_progress, 0, [meaning.bad for meaning in meanings])
    finished = bad * design.features(job.finished.metrics, np.ones(len(job.finished)))
    running = bad * forecast.features
    median, edge = quantiles(finished, (0.5, _EDGE))
    is_new = running - edge > np.maximum(_MARGIN * (edge - median), _SMALLEST)
    worst: Floats = np.where(is_new, running - median, 0.0).max(axis=1)
    return np.minimum(worst, _LARGEST)
