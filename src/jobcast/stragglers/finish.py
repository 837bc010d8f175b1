"""When a job will finish."""

import numpy as np

from jobcast.records.flags import Interval
from jobcast.stragglers.job import JobState
from jobcast.stragglers.outlook import Outlook

_DRAWS = 200


def forecast_finish(job: JobState, outlook: Outlook, now: float) -> Interval:
    pending = job.size - job.seen
    if not pending and not len(job.running):
        return Interval(job.last_end, job.last_end, job.last_end)
    random = np.random.default_rng(0)
    rows = np.arange(len(job.running))[:: len(job.running) // 500 + 1]
    ends = job.running.start[rows] + outlook.duration_s(random.random((_DRAWS, len(rows))), rows)
    last_start = now + pending * (now - job.first_start) / job.seen * random.lognormal(0, 0.3, _DRAWS)
    finishes = np.maximum(ends.max(axis=1, initial=now), last_start + bool(pending) * outlook.model.typical_s)
    return Interval(*np.quantile(finishes, [0.05, 0.5, 0.95]).tolist())
