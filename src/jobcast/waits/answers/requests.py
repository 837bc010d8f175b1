"""The forecast of a job, an array or a heterogeneous job that is not submitted, in each partition that it fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import Distributions, Floats
from jobcast.core.reasons import Reason, ReasonKind
from jobcast.core.requests import Request
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.cluster.fit import Misfit, Placement
from jobcast.waits.cluster.index import ClusterIndex

MAX_SIMULATED_TASKS = 1000
"""A larger array is taken to go on at the pace of its first tasks."""


@dataclass(frozen=True)
class PlacedForecast:
    placement: Placement
    queue: str  # The one to submit it to.
    start: Distributions  # This and the next three have one row.
    last_start: Distributions
    run: Distributions
    finish: Distributions
    reasons: list[Reason]
    cautions: list[Reason]
    from_plan: bool
    rank: tuple[float, ...]  # The lowest is best.


def forecast_placements(
    context: ForecastContext, request: Request, outcomes: Sequence[Placement | Misfit]
) -> list[PlacedForecast]:
    if not (placements := [one for one in outcomes if isinstance(one, Placement)]):
        return []
    index, found = context.snapshot.index, context.forecaster.forecast_request(request, placements)
    forecasts = []
    for row, job in enumerate(placements):
        start, run, finish = (one[row : row + 1] for one in (found.wait, found.run, found.finish))
        last_start, cautions = start, _cautions(index, request, job)
        if job.other_parts:
            parts = list(zip((request, *request.other_parts), (job, *job.other_parts), strict=True))
            start = last_start = Distributions(np.maximum(start.quantiles_s, _last_wait_s(context, parts, len(parts))))
            finish = start.plus(run)
        elif request.array_tasks > 1:
            last_start = _last_task_start(context, request, job, start, run)
            finish = last_start.plus(run)
        # Between starts in the same minute, leave GPUs to those who need them, and avoid being preempted.
        wait_s, is_default = float(last_start.median()[0]), index.cluster.partitions[job.partition].is_default
        rank = wait_s // MINUTE_S, len(cautions), not (is_default or job.via), wait_s
        told = found.reasons[row], cautions, bool(found.is_guess[row]), rank
        forecasts.append(PlacedForecast(job, submit_name(index, job), start, last_start, run, finish, *told))
    return forecasts


def best_of(request: Request, forecasts: list[PlacedForecast]) -> PlacedForecast | None:
    """The one that ranks first. One with a caution counts only if it was named, or if all have one."""
    return min(forecasts, key=lambda one: (not request.partitions and bool(one.cautions), one.rank), default=None)


def submit_name(index: ClusterIndex, outcome: Placement | Misfit) -> str:
    """The partition to submit the job to."""
    via = outcome.via if isinstance(outcome, Placement) else None
    return via if via and index.cluster.partitions[outcome.partition].by_route_only else outcome.partition


def _last_wait_s(context: ForecastContext, jobs: list[tuple[Request, Placement]], count: int) -> Floats:
    """The longest wait of the last few of these jobs, if all were submitted now."""
    snapshot = context.snapshot.submitting(jobs)
    waits = context.forecaster.forecast(
        snapshot.queue["job"].tail(count).to_list(), supposing=snapshot, explained=False
    ).wait
    longest_s: Floats = waits.quantiles_s.max(axis=0, keepdims=True)
    return longest_s


def _last_task_start(
    context: ForecastContext, request: Request, job: Placement, start: Distributions, run: Distributions
) -> Distributions:
    """As in the present queue, but no sooner than if the array had all the nodes that its limits allow to itself."""
    tasks, claims = request.array_tasks, context.snapshot.claims
    simulated = min(tasks, MAX_SIMULATED_TASKS)
    spread_s = (_last_wait_s(context, [(request, job)] * simulated, 1) - start.quantiles_s) * tasks / simulated
    at_once = min(request.throttle or tasks, claims.most_at_once(request, job) if claims else tasks)
    rounds_s = (math.ceil(tasks / at_once) - 1) * run.quantiles_s
    return Distributions.of(start.quantiles_s + np.maximum(spread_s, rounds_s))


def _cautions(index: ClusterIndex, request: Request, placement: Placement) -> list[Reason]:
    cluster, groups = index.cluster, index.groups_in(placement.partition)
    partition, qos = cluster.partitions[placement.partition], cluster.policies.qos.get(placement.qos or "")
    preempts = index.may_preempt(partition.name) and (qos is None or qos.preemptible)
    has_gpus = {bool(group.hardware.gpus) for group in groups}
    # A default partition with nodes of both kinds is where the site wants plain jobs to go.
    wants_gpus = placement.gpus or request.shards_per_node
    idles_gpus = not wants_gpus and (has_gpus == {True} if partition.is_default or placement.via else True in has_gpus)
    return [*[ReasonKind.PREEMPTS()] * preempts, *[ReasonKind.HAS_GPUS()] * idles_gpus]
