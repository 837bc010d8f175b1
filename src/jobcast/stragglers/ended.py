"""Flagging a task as it ends, for sources that cannot see it while it runs."""

import numpy as np

from jobcast.core.flags import Flag, Interval
from jobcast.core.task_events import UPSTREAM_RATIO, Metrics, TaskEnd, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.diagnosis.advice import advise
from jobcast.stragglers.diagnosis.causes import Siblings, first_evidence
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import COUNT, LATEST, LATEST_AGE, SUM, UNKNOWN_MACHINE, median, start_metrics
from jobcast.stragglers.settings import LATE_RATIO, MonitorSettings


def flag_at_end(
    job: JobTasks, start: TaskStart, totals: Metrics, end: TaskEnd, settings: MonitorSettings
) -> Flag | None:
    """Compare a task that has just been added to the job with the siblings that have finished."""
    fixed_s, run_s = settings.threshold.seconds, end.time - start.time
    if end.state is not TaskState.SUCCEEDED or not job.succeeded or (job.too_small and fixed_s is None):
        return None
    typical_s = median(job.finished.duration_s)
    late_s = settings.late_after_s(typical_s)
    if run_s <= max(fixed_s or late_s, LATE_RATIO * typical_s * (start.metrics.get(UPSTREAM_RATIO) or 0)):
        return None
    known, table = {**start.metrics, **totals}, start_metrics({}, job.metrics, 1)
    table[0, LATEST] = table[0, SUM] = np.array([known.get(name) for name in job.metrics], dtype=np.float64)
    table[0, LATEST_AGE], table[0, COUNT] = run_s, 1
    machine = job.machines.index(start.machine) if start.machine in job.machines else UNKNOWN_MACHINE
    siblings = Siblings(job, job.running.flagged.copy(), late_s)
    findings = siblings.findings(siblings.levels(table)[0], machine, run_s / typical_s)
    action, advice = advise(findings[0].cause if findings else None, start.machine)
    return Flag(
        job=job.name,
        task=end.task,
        time=end.time,
        machine=start.machine,
        age_s=run_s,
        chance=1.0,
        left_s=Interval(0.0, 0.0, 0.0),
        causes=findings,
        evidence=first_evidence(findings, job),
        action=action,
        advice=advice,
    )
