"""Judging tasks that have ended against their finished siblings, for engines that report metrics only at the end."""

from collections.abc import Sequence

import numpy as np

from jobcast.core.task_events import Metrics
from jobcast.stragglers.diagnosis.causes import Siblings
from jobcast.stragglers.diagnosis.evidence import Findings
from jobcast.stragglers.diagnosis.norm import Norm
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import COUNT, LATEST, LATEST_AGE, SUM, UNKNOWN_MACHINE, start_metrics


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
