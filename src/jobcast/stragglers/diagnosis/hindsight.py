"""Judging tasks that have ended against their finished siblings, for engines that report metrics only at the end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jobcast.core.task_events import Metrics
from jobcast.stragglers.diagnosis.causes import Findings, Siblings
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import COUNT, LATEST, LATEST_AGE, SHORTEST_S, SUM, UNKNOWN_MACHINE, Floats, start_metrics
from jobcast.stragglers.run_times.forecast import usual_delay_s

_MIN_DELAY_S = 1.0
_ONE_DEVIATION_BELOW = 0.16


@dataclass(frozen=True, slots=True)
class Norm:
    """What a job's finished tasks show to be usual."""

    typical_s: float
    limit_s: float
    """A task that runs longer is a straggler."""

    @classmethod
    def of(cls, durations_s: Floats, min_delay_s: float | None, least_delay_s: float = _MIN_DELAY_S) -> "Norm":
        """Without a minimum delay, it is what a healthy job with this spread would not show, or else the least."""
        quick_s, typical_s = np.maximum(np.quantile(durations_s, (_ONE_DEVIATION_BELOW, 0.5)), SHORTEST_S).tolist()
        usual_s = usual_delay_s(typical_s, math.log(typical_s / quick_s))
        return cls(typical_s, typical_s + (min_delay_s or max(usual_s, least_delay_s)))


def explain_finished(job: JobTasks, norm: Norm, tasks: Sequence[tuple[float, str | None, Metrics]]) -> list[Findings]:
    """Say why each of these stragglers was slow, given its run time, its machine and its final metrics."""
    siblings = Siblings(job, job.running.flagged.copy(), norm.limit_s)
    table = start_metrics({}, job.metrics, len(tasks))
    for row, (duration_s, _, metrics) in enumerate(tasks):
        values = np.array([metrics.get(name) for name in job.metrics], dtype=np.float64)
        table[row, LATEST], table[row, LATEST_AGE], table[row, SUM], table[row, COUNT] = values, duration_s, values, 1
    codes = {name: code for code, name in enumerate(job.machines)}
    return [
        siblings.findings(levels, codes.get(machine or "", UNKNOWN_MACHINE), duration_s / norm.typical_s)
        for levels, (duration_s, machine, _) in zip(siblings.levels(table), tasks, strict=True)
    ]
