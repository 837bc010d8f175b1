"""The catalog's distributions, summed up as a reader asked for them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from jobcast.api.groups import cut_into_groups
from jobcast.api.outlook import View
from jobcast.records.answers import Moment
from jobcast.records.forecasts import Distributions
from jobcast.records.replies import JobForecast, QueueForecast, Ranking, Wait
from jobcast.service.views import JobStatus, QueueOffer


def job_forecast(job: JobStatus, view: View, *, stale: bool) -> JobForecast:
    start = _moment(job.start, job.time, view)
    return JobForecast(
        system=job.system,
        job=job.job,
        as_of=job.time,
        stale=stale,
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
        wait=_wait(start, time.time()),
        start=start,
        finish=_moment(job.finish, job.time, view),
        why=job.why,
        reasons=job.reasons,
        from_plan=job.from_plan,
    )


def soonest_first(offers: Sequence[QueueOffer]) -> list[QueueOffer]:
    """The last word of a system whose feed is quiet ranks below every fresh forecast."""
    return sorted(offers, key=lambda one: (2, 0) if one.start is None else (one.stale, one.start.median()[0]))


def ranking(offers: Sequence[QueueOffer], view: View, groups: Sequence[str] = ()) -> Ranking:
    now = float(round(time.time()))
    queues = [_queue_forecast(offer, now, view) for offer in soonest_first(offers)]
    if groups:
        for place, group in enumerate(cut_into_groups(sum(one.start is not None for one in queues), groups)):
            queues[place] = replace(queues[place], group=group)
    return Ranking(now, view.confidence, tuple(queues))


def _queue_forecast(offer: QueueOffer, now: float, view: View) -> QueueForecast:
    start = _moment(offer.start, now, view)
    return QueueForecast(
        system=offer.system,
        queue=offer.queue,
        stale=offer.stale,
        group=None,
        wait=_wait(start, now),
        start=start,
        finish=_moment(offer.finish, now, view),
        unavailable=offer.unavailable,
        limit_s=offer.limit_s,
        reasons=offer.reasons,
        from_plan=offer.from_plan,
        advice=offer.advice,
    )


def _moment(remaining: Distributions | None, since: float, view: View) -> Moment | None:
    return None if remaining is None else view.moments(since, remaining)[0]


def _wait(start: Moment | None, now: float) -> Wait | None:
    if start is None:
        return None
    return Wait(max(round(start.time - now), 0), max(round(start.low - now), 0), max(round(start.high - now), 0))
