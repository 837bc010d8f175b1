"""When a job would start in each partition, if it were submitted now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jobcast.core.answers import Offer, OffersAnswer
from jobcast.core.forecasts import Distributions
from jobcast.core.reasons import ReasonKind
from jobcast.core.requests import Request
from jobcast.waits.answers.advice import NO_SUGGESTIONS, Suggestions, advise
from jobcast.waits.answers.context import FROM_PLAN_NOTE, ForecastContext
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.requests import best_of, forecast_placements, submit_name
from jobcast.waits.cluster.fit import Misfit, check_request, place_everywhere


@dataclass(frozen=True)
class QueueOffer:
    """A hypothetical job's forecast in one queue. The terminal, JSON, pages and Karnak's documents all sum this up."""

    system: str
    queue: str | None  # None only if a whole system is unavailable.
    time: float
    start: Distributions | None = None  # One row, in seconds from `time`.
    finish: Distributions | None = None
    unavailable: str | None = None  # Why there is no start.
    limit_s: float | None = None
    reasons: tuple[str, ...] = ()
    caution: str | None = None  # Why the queue must not be chosen for a user who did not name it.
    from_plan: bool = False
    stale: bool = False
    last_start: Distributions | None = None  # Of an array's last task.
    advice: Suggestions = NO_SUGGESTIONS  # Only for a request with a user, on the best queue of a system.
    rank: tuple[float, ...] = (math.inf,)  # The lowest is best. It ends with the median wait in seconds.


def queue_offers(context: ForecastContext, request: Request, now: float, *, public: bool = False) -> list[QueueOffer]:
    """In the order of the partitions. If `now` is later than the snapshot, the same waits count from then.

    Without a user in the request there is no advice, and limits on users and accounts are not applied.
    """
    index, system = context.snapshot.index, context.snapshot.index.cluster.settings.name
    check_request(index.cluster, request, public=public)
    outcomes = place_everywhere(index, request)
    worded = index.cluster.settings.worded
    offers = {
        one.partition: QueueOffer(system, one.partition, now, unavailable=worded(one.reason.words(public=public)))
        for one in outcomes
        if isinstance(one, Misfit)
    }
    found = forecast_placements(context, request, outcomes)
    best = best_of(request, found)
    for one in found:
        placement, partition = one.placement, index.cluster.partitions[one.placement.partition]
        lists = partition.accounts, partition.groups, partition.users
        remarks = [ReasonKind.RESTRICTED()] * (public and any(one.allowed is not None for one in lists))
        remarks += [ReasonKind.ROUTED(placement.via, partition.name)] if placement.via else []
        offers[one.queue] = QueueOffer(
            system,
            one.queue,
            now,
            start=one.start,
            last_start=one.last_start if request.array_tasks > 1 else None,
            finish=one.finish,
            limit_s=placement.limit_s if math.isfinite(placement.limit_s) else None,
            reasons=tuple(worded(str(reason)) for reason in (*one.reasons, *one.cautions, *remarks)),
            caution=worded(str(one.cautions[0])) if one.cautions else None,
            from_plan=one.from_plan,
            advice=advise(context, request, one) if one is best else NO_SUGGESTIONS,
            rank=one.rank,
        )
    return [offers[name] for name in dict.fromkeys(submit_name(index, one) for one in outcomes)]


def answer_request(
    context: ForecastContext,
    request: Request,
    options: ForecastOptions,
    groups: Sequence[str] = (),
    *,
    now: float | None = None,
    public: bool = False,
) -> OffersAnswer:
    """What `jobcast would` prints."""
    cluster = context.snapshot.index.cluster
    now = now or cluster.now
    ranked = sorted(queue_offers(context, request, now, public=public), key=lambda offer: offer.rank)
    names = iter(cut_into_groups([offer.rank[-1] for offer in ranked if offer.start], groups))
    offers = tuple(
        Offer(
            partition=offer.queue or "",
            start=options.time_forecast(now, offer.start),
            finish=replace(options, by=None).time_forecast(now, offer.finish),
            unavailable=offer.unavailable,
            group=next(names, None),
            limit_s=offer.limit_s,
            reasons=offer.reasons,
            from_plan=offer.from_plan,
            caution=offer.caution,
            queue=offer.queue,
            last_start=replace(options, by=None).time_forecast(now, offer.last_start),
        )
        for offer in ranked
    )
    advice = next((offer.advice for offer in ranked if any(offer.advice)), NO_SUGGESTIONS)
    return OffersAnswer(
        system=cluster.settings.name,
        scheduler=cluster.settings.scheduler,
        queue_term=cluster.settings.worded("partition"),
        time=now,
        confidence=options.confidence,
        by=options.by,
        notes=(*context.notes, *[cluster.settings.worded(FROM_PLAN_NOTE)] * any(offer.from_plan for offer in offers)),
        offers=offers,
        advice=advice.limit,
        alternatives=advice.alternatives,
        no_advice=advice.why_none and cluster.settings.worded(advice.why_none),
    )
