"""The read model's distributions, summed up as a reader asked for them."""

import time
from collections.abc import Sequence
from dataclasses import fields

from jobcast.core.answers import TimeForecast
from jobcast.core.replies import JobFacts, JobForecast, QueueForecast, Ranking, Wait
from jobcast.core.statuses import SystemStatus
from jobcast.service.read_model.views import ServedJob
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.offers import QueueOffer
from jobcast.waits.answers.options import ForecastOptions

_FACTS = tuple(field.name for field in fields(JobFacts))


def job_forecast(job: ServedJob, system: SystemStatus, options: ForecastOptions) -> JobForecast:
    start = options.moment(job.time, job.start)
    return JobForecast(
        **{name: getattr(job, name) for name in _FACTS},
        as_of=system.as_of or job.time,
        stale=system.stale,
        confidence=options.confidence,
        wait=_wait(start, job.time),
        start=start,
        finish=options.moment(job.time, job.finish),
    )


def ranking(offers: Sequence[QueueOffer], options: ForecastOptions, groups: Sequence[str] = ()) -> Ranking:
    """A quiet feed ranks below every fresh one, and is in no group."""
    in_order = sorted(offers, key=lambda offer: (2,) if offer.start is None else (offer.stale, *offer.rank))
    now = float(round(time.time()))
    names = iter(cut_into_groups([offer.rank[-1] for offer in in_order if offer.start and not offer.stale], groups))
    return Ranking(
        now, options.confidence, tuple(_queue_forecast(one, next(names, None), now, options) for one in in_order)
    )


def _queue_forecast(offer: QueueOffer, group: str | None, now: float, options: ForecastOptions) -> QueueForecast:
    start = options.moment(now, offer.start)
    return QueueForecast(
        system=offer.system,
        queue=offer.queue,
        stale=offer.stale,
        group=group,
        wait=_wait(start, now),
        start=start,
        finish=options.moment(now, offer.finish),
        unavailable=offer.unavailable,
        limit_s=offer.limit_s,
        reasons=offer.reasons,
        from_plan=offer.from_plan,
        advice=offer.advice.limit,
        alternatives=offer.advice.alternatives,
        last_start=options.moment(now, offer.last_start),
    )


def _wait(start: TimeForecast | None, now: float) -> Wait | None:
    if start is None:
        return None
    return Wait(max(round(start.time - now), 0), max(round(start.low - now), 0), max(round(start.high - now), 0))
