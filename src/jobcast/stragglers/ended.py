"""Flagging a task as it ends, for sources that cannot see it while it runs."""

from jobcast.core.flags import Flag, Interval
from jobcast.core.task_events import Metrics, TaskEnd, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.diagnosis.advice import advise
from jobcast.stragglers.diagnosis.causes import first_evidence
from jobcast.stragglers.diagnosis.hindsight import explain_finished
from jobcast.stragglers.diagnosis.norm import Norm
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.settings import QUIET_BELOW_S, MonitorSettings


def flag_at_end(
    job: JobTasks, start: TaskStart, totals: Metrics, end: TaskEnd, settings: MonitorSettings
) -> Flag | None:
    """Compare a task that has just been added to the job with the siblings that have finished."""
    fixed_s, run_s = settings.threshold.seconds, end.time - start.time
    if end.state is not TaskState.SUCCEEDED or not job.succeeded or (job.too_small and fixed_s is None):
        return None
    norm = Norm.of(job.finished.duration_s, settings.min_delay_s, QUIET_BELOW_S)
    limit_s = norm.limit_s if fixed_s is None else max(fixed_s, norm.limit_s * (settings.min_delay_s != 0))
    if run_s <= limit_s:
        return None
    (findings,) = explain_finished(job, norm, [(run_s, start.machine, {**start.metrics, **totals})])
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
