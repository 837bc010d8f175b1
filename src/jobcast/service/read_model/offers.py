"""What a hypothetical job could expect of one system, in words that are fit for the public."""

import math
from collections.abc import Sequence
from dataclasses import replace

from jobcast.core.answers import OffersAnswer
from jobcast.core.cluster import Partition
from jobcast.core.errors import UsageError
from jobcast.core.requests import Request
from jobcast.service.read_model.index import IndexedSnapshot
from jobcast.service.read_model.views import QueueOffer
from jobcast.service.wording import public_words
from jobcast.waits.answers import offers
from jobcast.waits.answers.options import ForecastOptions


def queue_offers(snapshot: IndexedSnapshot, request: Request, now: float, *, stale: bool) -> list[QueueOffer]:
    """One for each of the request's partitions. The best has advice, if the request has a user."""
    _check(snapshot, request)
    cluster, found = snapshot.published.cluster, {}
    placements, misfits = offers.place_everywhere(snapshot.layout, request)
    for misfit in misfits:
        reason = public_words(misfit.reason, cluster.policies.qos)
        found[misfit.partition] = QueueOffer(snapshot.system, misfit.partition, now, stale=stale, unavailable=reason)
    if placements:
        waits, finishes = snapshot.prospects.what_ifs(request, placements)
        medians_s = waits.remaining.median().tolist()
        ranks = [offers.preference(snapshot.layout, *pair) for pair in zip(placements, medians_s, strict=True)]
        best = ranks.index(min(ranks))
        advice = offers.advise(snapshot.prospects, request, placements[best], medians_s[best])
        for row, placement in enumerate(placements):
            found[placement.partition] = QueueOffer(
                snapshot.system,
                placement.partition,
                now,
                start=waits.remaining[row : row + 1],
                finish=finishes[row : row + 1],
                limit_s=placement.limit_s if math.isfinite(placement.limit_s) else None,
                reasons=(*waits.reasons[row], *_cautions(cluster.partitions[placement.partition])),
                from_plan=bool(waits.from_plan[row]),
                stale=stale,
                advice=advice if advice and advice.partition == placement.partition else None,
                rank=(*ranks[row], medians_s[row]),
            )
    return [found[name] for name in request.partitions]


def answer_request(
    snapshot: IndexedSnapshot, request: Request, view: ForecastOptions, groups: Sequence[str], now: float
) -> OffersAnswer:
    """As `jobcast would` answers on a login node."""
    _check(snapshot, request)
    answer = offers.answer_request(snapshot.prospects, request, view, groups, asked_at=now)
    qos_names = snapshot.published.cluster.policies.qos
    public = (
        replace(one, unavailable=one.unavailable and public_words(one.unavailable, qos_names)) for one in answer.offers
    )
    return replace(answer, offers=tuple(public))


def _cautions(partition: Partition) -> list[str]:
    is_restricted = partition.accounts.allowed is not None or partition.groups.allowed is not None
    return [
        *["jobs in this partition may be preempted"] * partition.preempts,
        *["only some accounts or groups may use this partition"] * is_restricted,
    ]


def _check(snapshot: IndexedSnapshot, request: Request) -> None:
    """The usual refusal lists the names that there are, which may be those of projects or of hidden partitions."""
    for name in request.partitions:
        if name not in snapshot.queues:
            known = ", ".join(filter(None, snapshot.queues))
            raise UsageError(f"there is no partition {name[:100]!r}; {snapshot.system} has {known}")
    try:
        offers.check_request(snapshot.published.cluster, request)
    except UsageError as error:
        raise UsageError(str(error).rpartition("; this cluster has")[0]) from None
