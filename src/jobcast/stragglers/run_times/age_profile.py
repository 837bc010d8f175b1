"""Comparing each running task's samples with those of its siblings at the same age.

Memory ramps up, counters grow, and totals arrive only with a task's end. A model that compared running tasks with
the final values of finished ones would learn their ages, not their health. So each task adds up, over its life, what
it showed (`OBSERVED`) and what its siblings showed at the same ages (`USUAL`). The ratio means the same at any age.
"""

import numpy as np

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.rows import LATEST, OBSERVED, USUAL, Floats, TaskRows

_BANDS_PER_DOUBLING = 3
_YOUNGEST_S = 0.1
_BANDS = 80
_FORGETTING = 3.0
"""A moment weighs as this power of the task's age at the time, so the last third of its life counts most."""


class AgeProfile:
    """The mean of each metric in bands of age."""

    def __init__(self) -> None:
        self._sums: Floats = np.zeros((_BANDS, 0))
        self._counts: Floats = np.zeros((_BANDS, 0))
        self._compared_at = -np.inf

    def compare(self, running: TaskRows, now: float) -> None:
        metrics = running.metrics
        if missing := metrics.shape[2] - self._sums.shape[1]:
            self._sums, self._counts = (np.pad(table, ((0, 0), (0, missing))) for table in (self._sums, self._counts))
        if metrics.shape[2]:
            latest, observed, usual = metrics[:, LATEST], metrics[:, OBSERVED], metrics[:, USUAL]
            _compare(now - running.start, now - self._compared_at, latest, observed, usual, self._sums, self._counts)
        self._compared_at = now


@kernel
def _compare(
    ages_s: Floats, step_s: float, latest: Floats, observed: Floats, usual: Floats, sums: Floats, counts: Floats
) -> None:
    doublings = np.log2(np.maximum(ages_s, _YOUNGEST_S) / _YOUNGEST_S)
    bands = np.minimum(_BANDS_PER_DOUBLING * doublings, _BANDS - 1).astype(np.int64)
    for row, band in enumerate(bands):
        for column in range(latest.shape[1]):
            if not np.isnan(latest[row, column]):
                sums[band, column] += latest[row, column]
                counts[band, column] += 1
    for row, band in enumerate(bands):
        span_s = max(min(step_s, ages_s[row]), 1e-6)
        kept = np.exp(-_FORGETTING * span_s / max(ages_s[row], span_s))
        for column in range(latest.shape[1]):
            if not np.isnan(latest[row, column]):
                observed[row, column] = kept * observed[row, column] + span_s * latest[row, column]
                usual[row, column] = kept * usual[row, column] + span_s * sums[band, column] / counts[band, column]
