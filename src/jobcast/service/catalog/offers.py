"""What a hypothetical job could expect of one system, in words that are fit for the public."""

import math
from collections.abc import Sequence
from dataclasses import replace

from jobcast.core.answers import OffersAnswer
from jobcast.core.cluster import Partition
from jobcast.core.errors import UsageError
from jobcast.core.requests import Request
from jobcast.service.catalog.edition import Edition
from jobcast.service.catalog.views import QueueOffer
from jobcast.service.wording import public_words
from jobcast.waits.answers import offers
from jobcast.waits.answers.outlook import View


def queue_offers(edition: Edition, request: Request, now: float, *, stale: bool) -> list[QueueOffer]:
    """One for each of the request's partitions. The best has advice, if the request has a user."""
    _check(edition, request)
    cluster, found = edition.bulletin.cluster, {}
    placements, misfits = offers.place_everywhere(edition.layout, request)
    for misfit in misfits:
        reason = public_words(misfit.reason, cluster.policies.qos)
        found[misfit.partition] = QueueOffer(edition.system, misfit.partition, now, stale=stale, unavailable=reason)
    if placements:
        waits, finishes = edition.prospects.what_ifs(request, placements)
        medians_s = waits.remaining.median().tolist()
        ranks = [offers.preference(edition.layout, *pair) for pair in zip(placements, medians_s, strict=True)]
        best = ranks.index(min(ranks))
        advice = offers.advise(edition.prospects, request, placements[best], medians_s[best])
        for row, placement in enumerate(placements):
            found[placement.partition] = QueueOffer(
                edition.system,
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


def answer_request(edition: Edition, request: Request, view: View, groups: Sequence[str], now: float) -> OffersAnswer:
    """As `jobcast would` answers on a login node."""
    _check(edition, request)
    answer = offers.answer_request(edition.prospects, request, view, groups, asked_at=now)
    qos_names = edition.bulletin.cluster.policies.qos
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


def _check(edition: Edition, request: Request) -> None:
    """The usual refusal lists the names that there are, which may be those of projects or of hidden partitions."""
    for name in request.partitions:
        if name not in edition.queues:
            raise UsageError(
                f"there is no partition {name[:100]!r}; {edition.system} has {', '.join(filter(None, edition.queues))}"
            )
    try:
        offers.check_request(edition.bulletin.cluster, request)
    except UsageError as error:
        raise UsageError(str(error).rpartition("; this cluster has")[0]) from None
