"""The offers of any systems, ranked and summed up as a reader asked for them."""

import time
from collections.abc import Sequence

from jobcast.core.replies import QueueForecast, Ranking, wait_until
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.offers import QueueOffer
from jobcast.waits.answers.options import ForecastOptions


def ranking(offers: Sequence[QueueOffer], options: ForecastOptions, groups: Sequence[str] = ()) -> Ranking:
    """A quiet feed ranks below every fresh one, and is in no group."""
    in_order = sorted(offers, key=lambda offer: (2,) if offer.start is None else (offer.stale, *offer.rank))
    now = float(round(time.time()))
    names = iter(cut_into_groups([offer.rank[-1] for offer in in_order if offer.start and not offer.stale], groups))
    return Ranking(
        now, options.confidence, tuple(_queue_forecast(one, next(names, None), now, options) for one in in_order)
    )


def _queue_forecast(offer: QueueOffer, group: str | None, now: float, options: ForecastOptions) -> QueueForecast:
    start = options.time_forecast(now, offer.start)
    return QueueForecast(
        system=offer.system,
        queue=offer.queue,
        stale=offer.stale,
        group=group,
        wait=wait_until(start, now),
        start=start,
        finish=options.time_forecast(now, offer.finish),
        unavailable=offer.unavailable,
        limit_s=offer.limit_s,
        reasons=offer.reasons,
        from_plan=offer.from_plan,
        advice=offer.advice.limit,
        alternatives=offer.advice.alternatives,
        last_start=options.time_forecast(now, offer.last_start),
    )
