"""When a job would start in each partition, if it were submitted now."""

from collections.abc import Sequence
from dataclasses import replace

from jobcast.core.answers import Advice, Offer, OffersAnswer
from jobcast.core.cluster import Cluster
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.errors import UsageError
from jobcast.core.requests import Request
from jobcast.waits.answers.groups import cut_into_groups
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.outlook import FROM_PLAN_NOTE, Prospects
from jobcast.waits.cluster.fit import Misfit, Placement, place
from jobcast.waits.cluster.index import ClusterIndex

LEAST_GAIN_S = 5 * MINUTE_S
LEAST_GAIN_SHARE = 0.1
LEAST_CHANCE_TO_FINISH = 0.8


def check_request(cluster: Cluster, request: Request) -> None:
    """Refuse names that the cluster does not know."""
    nodes = cluster.nodes if request.gpu_type else ()
    gpu_types = {name for hardware in {node.hardware for node in nodes} for name, _ in hardware.gpus if name}
    reservations = {reservation.name for reservation in cluster.reservations}
    for kind, names, known in (
        ("partition", request.partitions, set(cluster.partitions)),
        ("QOS", [request.qos] if cluster.policies.qos else [], set(cluster.policies.qos)),
        ("GPU type", [request.gpu_type] if gpu_types else [], gpu_types),
        ("reservation", [request.reservation], reservations),
    ):
        for name in names:
            if name is not None and name not in known:
                raise UsageError(f"there is no {kind} {name!r}; this cluster has {', '.join(sorted(known)) or 'none'}")


def answer_request(
    prospects: Prospects,
    request: Request,
    view: ForecastOptions,
    groups: Sequence[str] = (),
    *,
    asked_at: float | None = None,
) -> OffersAnswer:
    """Without a user in the request there is no advice, and limits on users and accounts are not applied.

    If it is `asked_at` a later time than the site was seen, the same waits count from then.
    """
    layout = prospects.layout
    now = asked_at or layout.cluster.now
    check_request(layout.cluster, request)
    placements, misfits = place_everywhere(layout, request)
    offers: list[Offer] = []
    advice = None
    if placements:
        waits, ends = prospects.what_ifs(request, placements)
        starts = view.moments(now, waits.remaining)
        finishes = replace(view, by=None).moments(now, ends)
        medians_s = waits.remaining.median().tolist()
        ranking = sorted(range(len(placements)), key=lambda row: preference(layout, placements[row], medians_s[row]))
        names: Sequence[str | None] = cut_into_groups(len(ranking), groups) if groups else [None] * len(ranking)
        for row, group in zip(ranking, names, strict=True):
            partition = layout.cluster.partitions[placements[row].partition]
            reasons = (*waits.reasons[row], *["jobs in this partition may be preempted"] * partition.preempts)
            limit_s, from_plan = placements[row].limit_s, bool(waits.from_plan[row])
            offers.append(Offer(partition.name, starts[row], finishes[row], None, group, limit_s, reasons, from_plan))
        advice = advise(prospects, request, placements[ranking[0]], medians_s[ranking[0]])
    return OffersAnswer(
        system=layout.cluster.settings.name,
        time=now,
        confidence=view.confidence,
        by=view.by,
        notes=(*prospects.notes, *[FROM_PLAN_NOTE] * any(offer.from_plan for offer in offers)),
        offers=(*offers, *(Offer(misfit.partition, unavailable=misfit.reason) for misfit in misfits)),
        advice=advice,
    )


def place_everywhere(layout: ClusterIndex, request: Request) -> tuple[list[Placement], list[Misfit]]:
    partitions = layout.cluster.partitions
    names = dict.fromkeys(request.partitions) or [name for name in partitions if not partitions[name].hidden]
    outcomes = [place(layout, request, partitions[name]) for name in names]
    return [one for one in outcomes if isinstance(one, Placement)], [one for one in outcomes if isinstance(one, Misfit)]


def preference(layout: ClusterIndex, placement: Placement, wait_s: float) -> tuple[float, bool, bool, bool]:
    """Between starts in the same minute, leave GPUs to those who need them, and avoid being preempted."""
    partition = layout.cluster.partitions[placement.partition]
    idles_gpus = not placement.gpus and all(group.hardware.gpus for group in layout.groups_in(partition.name))
    return wait_s // MINUTE_S, idles_gpus, partition.preempts, not partition.is_default


def advise(prospects: Prospects, request: Request, best: Placement, wait_s: float) -> Advice | None:
    layout = prospects.layout
    if request.user is None or wait_s < LEAST_GAIN_S:
        return None
    safe = prospects.habits(request.user).safe_limit(
        user=request.user, name=request.name, cpus=best.cpus, gpus=best.gpus, limit_s=best.limit_s
    )
    if safe is None:
        return None
    # The run-time model gets a say, with the limit as it was asked for: it never forecasts past a job's limit.
    if prospects.run_time(request, best).chance_by(safe.limit_s)[0] < LEAST_CHANCE_TO_FINISH:
        return None
    placements, _ = place_everywhere(layout, replace(request, limit_s=safe.limit_s))
    if not placements:
        return None
    waits_s = prospects.what_ifs(request, placements)[0].remaining.median().tolist()
    new_wait_s, placement = min(zip(waits_s, placements, strict=True), key=lambda it: preference(layout, it[1], it[0]))
    sooner_s = wait_s - new_wait_s
    if sooner_s < max(LEAST_GAIN_S, LEAST_GAIN_SHARE * wait_s):
        return None
    where = "" if placement.partition == best.partition else f", in partition {placement.partition},"
    words = (
        f"Ask for {format_duration(safe.limit_s)} instead of {format_duration(best.limit_s)}{where} and start about "
        f"{format_duration(sooner_s)} sooner; your last {safe.similar_jobs} such jobs took at most "
        f"{format_duration(safe.longest_run_s)}."
    )
    return Advice(safe.limit_s, placement.partition, round(sooner_s), safe.similar_jobs, safe.longest_run_s, words)
