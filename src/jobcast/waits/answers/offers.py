"""When a job would start in each partition, if it were submitted now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jobcast.core.answers import Advice, Offer, OffersAnswer
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.forecasts import Distributions
from jobcast.core.reasons import Reason, ReasonKind
from jobcast.core.requests import Request
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.outlook import FROM_PLAN_NOTE, Outlook
from jobcast.waits.cluster.fit import Misfit, Placement, check_request, place_everywhere
from jobcast.waits.cluster.index import ClusterIndex

MIN_GAIN_S = 5 * MINUTE_S
MIN_GAIN_SHARE = 0.1
MIN_CHANCE_TO_FINISH = 0.8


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
    advice: Advice | None = None  # Only for a request with a user, on the best queue of a system.
    rank: tuple[float, ...] = (math.inf,)  # The lowest is best. It ends with the median wait in seconds.


def queue_offers(outlook: Outlook, request: Request, now: float, *, public: bool = False) -> list[QueueOffer]:
    """In the order of the partitions. If `now` is later than the snapshot, the same waits count from then.

    Without a user in the request there is no advice, and limits on users and accounts are not applied.
    """
    index, system = outlook.site.index, outlook.site.index.cluster.settings.name
    check_request(index.cluster, request, public=public)
    outcomes = place_everywhere(index, request)
    worded = index.cluster.settings.worded
    offers = {
        one.partition: QueueOffer(system, one.partition, now, unavailable=worded(one.reason.words(public=public)))
        for one in outcomes
        if isinstance(one, Misfit)
    }
    if placements := [one for one in outcomes if isinstance(one, Placement)]:
        found = outlook.forecaster.forecast_request(request, placements)
        medians_s = found.wait.median().tolist()
        best = _best(index, request, placements, medians_s)
        for row, placement in enumerate(placements):
            partition, cautions = index.cluster.partitions[placement.partition], _cautions(index, placement)
            lists = partition.accounts, partition.groups, partition.users
            remarks = [ReasonKind.RESTRICTED()] * (public and any(one.allowed is not None for one in lists))
            remarks += [ReasonKind.ROUTED(placement.via, partition.name)] if placement.via else []
            offers[_name(index, placement)] = QueueOffer(
                system,
                _name(index, placement),
                now,
                start=found.wait[row : row + 1],
                finish=found.finish[row : row + 1],
                limit_s=placement.limit_s if math.isfinite(placement.limit_s) else None,
                reasons=tuple(worded(str(reason)) for reason in (*found.reasons[row], *cautions, *remarks)),
                caution=worded(str(cautions[0])) if cautions else None,
                from_plan=bool(found.is_guess[row]),
                advice=_advise(outlook, request, placement, medians_s[row]) if row == best else None,
                rank=_rank(index, placement, medians_s[row]),
            )
    return [offers[name] for name in dict.fromkeys(_name(index, one) for one in outcomes)]


def answer_request(
    outlook: Outlook,
    request: Request,
    options: ForecastOptions,
    groups: Sequence[str] = (),
    *,
    now: float | None = None,
    public: bool = False,
) -> OffersAnswer:
    """What `jobcast would` prints."""
    cluster = outlook.site.index.cluster
    now = now or cluster.now
    ranked = sorted(queue_offers(outlook, request, now, public=public), key=lambda offer: offer.rank)
    names = iter(cut_into_groups([offer.rank[-1] for offer in ranked if offer.start], groups))
    offers = tuple(
        Offer(
            partition=offer.queue or "",
            start=options.moment(now, offer.start),
            finish=replace(options, by=None).moment(now, offer.finish),
            unavailable=offer.unavailable,
            group=next(names, None),
            limit_s=offer.limit_s,
            reasons=offer.reasons,
            from_plan=offer.from_plan,
            caution=offer.caution,
            queue=offer.queue,
        )
        for offer in ranked
    )
    return OffersAnswer(
        system=cluster.settings.name,
        scheduler=cluster.settings.scheduler,
        queue_term=cluster.settings.worded("partition"),
        time=now,
        confidence=options.confidence,
        by=options.by,
        notes=(*outlook.notes, *[cluster.settings.worded(FROM_PLAN_NOTE)] * any(offer.from_plan for offer in offers)),
        offers=offers,
        advice=next((offer.advice for offer in ranked if offer.advice), None),
    )


def _name(index: ClusterIndex, outcome: Placement | Misfit) -> str:
    """The partition to submit the job to."""
    via = outcome.via if isinstance(outcome, Placement) else None
    return via if via and index.cluster.partitions[outcome.partition].by_route_only else outcome.partition


def _cautions(index: ClusterIndex, placement: Placement) -> list[Reason]:
    partition = index.cluster.partitions[placement.partition]
    has_gpus = {bool(group.hardware.gpus) for group in index.groups_in(partition.name)}
    # A default partition with nodes of both kinds is where the site wants plain jobs to go.
    idles_gpus = not placement.gpus and (
        has_gpus == {True} if partition.is_default or placement.via else True in has_gpus
    )
    return [*[ReasonKind.PREEMPTS()] * partition.preempts, *[ReasonKind.HAS_GPUS()] * idles_gpus]


def _rank(index: ClusterIndex, placement: Placement, wait_s: float) -> tuple[float, ...]:
    """Between starts in the same minute, leave GPUs to those who need them, and avoid being preempted."""
    is_default = index.cluster.partitions[placement.partition].is_default or placement.via
    return wait_s // MINUTE_S, len(_cautions(index, placement)), not is_default, wait_s


def _best(index: ClusterIndex, request: Request, placements: list[Placement], waits_s: list[float]) -> int:
    """The row that ranks first. One with a caution counts only if it was named, or if all have one."""

    def key(row: int) -> tuple[float, ...]:
        is_unwanted = not request.partitions and bool(_cautions(index, placements[row]))
        return is_unwanted, *_rank(index, placements[row], waits_s[row])

    return min(range(len(placements)), key=key)


def _advise(outlook: Outlook, request: Request, best: Placement, wait_s: float) -> Advice | None:
    index = outlook.site.index
    if request.user is None or wait_s < MIN_GAIN_S:
        return None
    safe = outlook.habits(request.user).safe_limit(
        user=request.user, name=request.name, cpus=best.cpus, gpus=best.gpus, limit_s=best.limit_s
    )
    # The run-time model gets a say, with the limit as it was asked for: it never forecasts past a job's limit.
    if (
        safe is None
        or outlook.forecaster.forecast_request(request, [best]).run.chance_by(safe.limit_s)[0] < MIN_CHANCE_TO_FINISH
    ):
        return None
    outcomes = place_everywhere(index, replace(request, limit_s=safe.limit_s))
    if not (placements := [one for one in outcomes if isinstance(one, Placement)]):
        return None
    waits_s = outlook.forecaster.forecast_request(request, placements).wait.median().tolist()
    row = _best(index, request, placements, waits_s)
    partition, sooner_s = _name(index, placements[row]), wait_s - waits_s[row]
    if sooner_s < max(MIN_GAIN_S, MIN_GAIN_SHARE * wait_s):
        return None
    where = "" if partition == _name(index, best) else index.cluster.settings.worded(f", in partition {partition},")
    words = (
        f"Ask for {format_duration(safe.limit_s)} instead of {format_duration(best.limit_s)}{where} and start about "
        f"{format_duration(sooner_s)} sooner; your last {safe.similar_jobs} such jobs took at most "
        f"{format_duration(safe.longest_run_s)}."
    )
    return Advice(safe.limit_s, partition, round(sooner_s), safe.similar_jobs, safe.longest_run_s, words)
