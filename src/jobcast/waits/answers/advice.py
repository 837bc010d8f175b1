"""The nearby requests that a user could make instead, and which of them finish clearly sooner."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from jobcast.core.answers import Advice, Alternative
from jobcast.core.cluster import Cluster
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.requests import Request
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.requests import PlacedForecast, best_of, forecast_placements
from jobcast.waits.cluster.fit import Placement, place_everywhere
from jobcast.waits.cluster.habits import MIN_COMPLETED

MIN_GAIN_S = 5 * MINUTE_S
MIN_GAIN_SHARE = 0.1
MIN_CHANCE_TO_FINISH = 0.8
MAX_TRIED = 4
"""Of each of GPU types, QOSs and accounts."""

_NOUNS = {"gpu_type": "GPU type", "qos": "QOS", "account": "account"}


class Suggestions(NamedTuple):
    limit: Advice | None = None
    alternatives: tuple[Alternative, ...] = ()
    why_none: str | None = None


NO_SUGGESTIONS = Suggestions()


class _Gain(NamedTuple):
    queue: str
    sooner_s: int
    where: str  # In words, if the queue is another.
    caveat: str  # In words, if there is a new one.


def advise(context: ForecastContext, request: Request, best: PlacedForecast) -> Suggestions:
    if request.user is None:
        return Suggestions(why_none="it needs to know who you are")
    if best.last_start.median()[0] < MIN_GAIN_S:
        return Suggestions(why_none=f"it would start within {format_duration(MIN_GAIN_S)} as it is")
    if request.other_parts:
        return Suggestions(why_none="there is none for a heterogeneous job")
    limit, alternatives, tried = _shorter_limit(context, request, best), [], []
    for field, value in _nearby(context.snapshot.cluster, request, best.placement):
        tried.append(f"{_NOUNS[field]} {value}")
        if gain := _gain(context, request, best, **{field: value}):
            words = f"With {tried[-1]}{gain.where} it would finish about {format_duration(gain.sooner_s)} sooner"
            words += f"{', if it runs as fast there' * (field == 'gpu_type')}{gain.caveat}."
            alternatives.append(Alternative(field, value, gain.queue, gain.sooner_s, words))
    alternatives.sort(key=lambda alternative: -alternative.sooner_s)
    if isinstance(limit, Advice) or alternatives:
        return Suggestions(limit if isinstance(limit, Advice) else None, tuple(alternatives))
    others = f"it would not finish clearly sooner with {' or '.join(tried)}"
    return Suggestions(
        why_none=f"{limit}, and {others if tried else 'there is no other GPU type, QOS or account to try'}"
    )


def _nearby(cluster: Cluster, request: Request, job: Placement) -> Iterator[tuple[str, str]]:
    own = {key[0]: one for key, one in cluster.policies.associations.items() if key[1] == request.user}
    kinds = {node.hardware for node in cluster.nodes} if request.gpu_type else ()
    for field, present, values in (
        ("gpu_type", request.gpu_type, {name for hardware in kinds for name, _ in hardware.gpus}),
        ("qos", job.qos, own[job.account].qos if job.account in own else set[str]()),
        ("account", job.account, set(own)),
    ):
        yield from islice(((field, value) for value in sorted(values) if value not in (present, "")), MAX_TRIED)


def _gain(context: ForecastContext, request: Request, best: PlacedForecast, **change: Any) -> _Gain | None:
    """Only a shorter wait counts. The work is the same, whatever the run-time model makes of the new request."""
    changed = replace(request, **change)
    other = best_of(request, forecast_placements(context, changed, place_everywhere(context.snapshot.index, changed)))
    wait_s = best.last_start.median()[0]
    if not other or (sooner_s := wait_s - other.last_start.median()[0]) < max(MIN_GAIN_S, MIN_GAIN_SHARE * wait_s):
        return None
    worded = context.snapshot.cluster.settings.worded
    where = "" if other.queue == best.queue else worded(f", in partition {other.queue},")
    caveat = "".join(worded(f"; but {caution}") for caution in other.cautions if caution not in best.cautions)
    return _Gain(other.queue, round(sooner_s), where, caveat)


def _shorter_limit(context: ForecastContext, request: Request, best: PlacedForecast) -> Advice | str:
    """Or why there is none."""
    job, user = best.placement, request.user or ""
    safe = context.habits(user).safe_limit(
        user=user, name=request.name, cpus=job.cpus, gpus=job.gpus, limit_s=job.limit_s
    )
    if safe is None:
        return f"a shorter limit is safe only after {MIN_COMPLETED} such jobs of yours have completed well within it"
    shorter = format_duration(safe.limit_s)
    # The run-time model gets a say, with the limit as it was asked for: it never forecasts past a job's limit.
    if best.run.chance_by(safe.limit_s)[0] < MIN_CHANCE_TO_FINISH:
        return f"it might well run for over {shorter}"
    if not (gain := _gain(context, request, best, limit_s=safe.limit_s)):
        return f"a limit of {shorter} would gain little"
    words = (
        f"Ask for {shorter} instead of {format_duration(job.limit_s)}{gain.where} and start about "
        f"{format_duration(gain.sooner_s)} sooner; your last {safe.similar_jobs} such jobs took at most "
        f"{format_duration(safe.longest_run_s)}{gain.caveat}."
    )
    return Advice(safe.limit_s, gain.queue, gain.sooner_s, safe.similar_jobs, safe.longest_run_s, words)
