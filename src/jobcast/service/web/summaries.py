"""The read model's distributions, summed up as a reader asked for them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from jobcast.core.answers import TimeForecast
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.replies import JobForecast, QueueForecast, Ranking, Wait
from jobcast.core.statuses import SystemStatus
from jobcast.service.read_model.views import QueueOffer, ServedJob
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.options import ForecastOptions


def job_forecast(job: ServedJob, system: SystemStatus, view: ForecastOptions) -> JobForecast:
    start = _moment(job.start, job.time, view)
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
        finish=_moment(job.finish, job.time, view),
        why=job.why,
        reasons=job.reasons,
        from_plan=job.from_plan,
    )


def ranking(offers: Sequence[QueueOffer], view: ForecastOptions, groups: Sequence[str] = ()) -> Ranking:
    """A quiet feed ranks below every fresh one."""
    in_order = sorted(offers, key=lambda offer: (2,) if offer.start is None else (offer.stale, *offer.rank))
    now = float(round(time.time()))
    queues = [_queue_forecast(offer, now, view) for offer in in_order]
    if groups:
        for place, group in enumerate(cut_into_groups(sum(one.start is not None for one in queues), groups)):
            queues[place] = replace(queues[place], group=group)
    return Ranking(now, view.confidence, tuple(queues))


def _queue_forecast(offer: QueueOffer, now: float, view: ForecastOptions) -> QueueForecast:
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


def _moment(remaining: Distributions | None, since: float, view: ForecastOptions) -> TimeForecast | None:
    """`ForecastOptions.moments` for one row, on floats: NumPy would take a third of the busiest route's time."""
    if remaining is None:
        return None
    row_s = remaining.quantiles_s[0].tolist()
    median, low, high = [
        max(float(round(since + row_s[below] + share * (row_s[below + 1] - row_s[below]))), since)
        for below, share in _places(view.confidence)
    ]
    return TimeForecast(
        median, low, high, None if view.by is None else round(float(remaining.chance_by(view.by - since)[0]), 3)
    )


@lru_cache(maxsize=256)
def _places(confidence: float) -> list[tuple[int, float]]:
    """Where the median and the ends of the interval lie among the quantiles: a column, and a share of the next."""
    columns = Distributions.of([range(len(LEVELS))])
    places = [float(place[0]) for place in (columns.median(), *columns.interval(confidence))]
    return [(below := min(int(place), len(LEVELS) - 2), place - below) for place in places]


def _wait(start: TimeForecast | None, now: float) -> Wait | None:
    if start is None:
        return None
    return Wait(max(round(start.time - now), 0), max(round(start.low - now), 0), max(round(start.high - now), 0))
