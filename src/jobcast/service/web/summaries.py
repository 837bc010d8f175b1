"""The read model's distributions, summed up as a reader asked for them."""

import time
from collections.abc import Sequence

from jobcast.core.answers import TimeForecast
from jobcast.core.replies import JobForecast, QueueForecast, Ranking, Wait
from jobcast.core.statuses import SystemStatus
from jobcast.service.read_model.views import ServedJob
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.offers import QueueOffer
from jobcast.waits.answers.options import ForecastOptions


def job_forecast(job: ServedJob, system: SystemStatus, view: ForecastOptions) -> JobForecast:
    start = view.moment(job.time, job.start)
    return JobForecast(
        system=job.system,
        job=job.job,
        as_of=system.as_of or job.time,
        stale=system.stale,
        confidence=view.confidence,
        queue=job.queue,
        state=job.state,
        standing=job.standing,
        position=job.position,
        submit=job.submit,
        cpus=job.cpus,
        nodes=job.nodes,
        gpus=job.gpus,
        limit_s=job.limit_s,
        started=job.started,
        ended=job.ended,
        scheduler_start=job.scheduler_start,
        wait=_wait(start, job.time),
        start=start,
        finish=view.moment(job.time, job.finish),
        why=job.why,
        reasons=job.reasons,
        from_plan=job.from_plan,
    )


def ranking(offers: Sequence[QueueOffer], view: ForecastOptions, groups: Sequence[str] = ()) -> Ranking:
    """A quiet feed ranks below every fresh one."""
    in_order = sorted(offers, key=lambda offer: (2,) if offer.start is None else (offer.stale, *offer.rank))
    now = float(round(time.time()))
    names = iter(cut_into_groups(sum(offer.start is not None for offer in offers), groups))
    return Ranking(now, view.confidence, tuple(_queue_forecast(one, next(names, None), now, view) for one in in_order))


def _queue_forecast(offer: QueueOffer, group: str | None, now: float, view: ForecastOptions) -> QueueForecast:
    start = view.moment(now, offer.start)
    return QueueForecast(
        system=offer.system,
        queue=offer.queue,
        stale=offer.stale,
        group=group,
        wait=_wait(start, now),
        start=start,
        finish=view.moment(now, offer.finish),
        unavailable=offer.unavailable,
        limit_s=offer.limit_s,
        reasons=offer.reasons,
        from_plan=offer.from_plan,
        advice=offer.advice,
    )


def _wait(start: TimeForecast | None, now: float) -> Wait | None:
    if start is None:
        return None
    return Wait(max(round(start.time - now), 0), max(round(start.low - now), 0), max(round(start.high - now), 0))
