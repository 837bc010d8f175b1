"""When jobs that are in the queue will start and finish."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from jobcast.core.answers import JobAnswer, JobsAnswer, TimeForecast
from jobcast.core.cluster import Blocker, Cluster, Settings
from jobcast.core.columns import conform
from jobcast.core.errors import JobcastError
from jobcast.core.forecasts import Distributions
from jobcast.core.jobs import SUBMISSION, server_of, short_id
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.outlook import FROM_PLAN_NOTE, Outlook
from jobcast.waits.answers.starts import forecast_ends, forecast_starts
from jobcast.waits.cluster.dependencies import LAST_TASKS
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING


class StartForecast(NamedTuple):
    remaining: Distributions | None = None
    reasons: tuple[str, ...] = ()  # In words for the reader.
    from_plan: bool = False


@dataclass(frozen=True)
class QueueForecasts:
    """A queue and its forecasts: made on demand on a login node, and looked up in the service."""

    settings: Settings
    now: float
    queue: pl.DataFrame  # As `ClusterState.queue`.
    jobs: pl.DataFrame  # Where to look for an id that is not in the queue.
    starts: Callable[[list[str]], Sequence[StartForecast]]
    ends: Callable[[pl.DataFrame], Distributions]
    hides_jobs: bool = False
    notes: tuple[str, ...] = ()


def _source(given: Outlook | QueueForecasts) -> QueueForecasts:
    if isinstance(given, QueueForecasts):
        return given
    site, cluster = given.site, given.site.cluster

    def starts(ids: list[str]) -> list[StartForecast]:
        found = forecast_starts(given, ids)
        return [
            StartForecast(found.remaining[row], tuple(map(str, reasons)), found.from_plan[row])
            for row, reasons in enumerate(found.reasons)
        ]

    ends = partial(forecast_ends, given)
    return QueueForecasts(
        cluster.settings, site.now, site.queue, site.jobs, starts, ends, cluster.hides_jobs, given.notes
    )


def pending_ids(cluster: Cluster, user: str) -> list[str]:
    own = cluster.queue.filter(IS_PENDING, pl.col("user") == user)
    return own.select(pl.coalesce("array", "job")).to_series().unique(maintain_order=True).to_list()


def answer_starts(outlook: Outlook | QueueForecasts, ids: Sequence[str], options: ForecastOptions) -> JobsAnswer:
    source = _source(outlook)
    return _answer(source, options, _start_answers(source, _named_jobs(source, ids), options))


def answer_finishes(outlook: Outlook | QueueForecasts, ids: Sequence[str], options: ForecastOptions) -> JobsAnswer:
    """An array finishes with its last task."""
    source = _source(outlook)
    named = _named_jobs(source, ids)
    starts = _start_answers(source, named, replace(options, by=None))
    running = named.filter(IS_RUNNING)
    pending = named.filter(IS_PENDING).group_by("asked", "held", maintain_order=True).tail(LAST_TASKS)
    if (unended := pl.concat([running, pending], how="diagonal")).is_empty():
        return _answer(source, options, starts)
    rows, all_ends_s = unended.select("asked").with_row_index(), source.ends(unended).quantiles_s
    finishes = {
        asked: options.moment(source.now, Distributions(all_ends_s[indices].max(axis=0, keepdims=True)))
        for asked, indices in rows.group_by("asked").agg("index").iter_rows()
    }
    unfinished = dict(named.filter(pl.col("end").is_null()).group_by("asked").len().iter_rows())
    answers: dict[str, JobAnswer] = {}
    for asked, answer in zip(_parts(named)["asked"], starts, strict=True):
        if asked not in answers or answer.start is None:  # The part with no forecast explains why the whole has none.
            job, tasks = (asked, unfinished[asked]) if unfinished.get(asked, 0) > 1 else (answer.job, answer.tasks)
            answers[asked] = replace(answer, job=job, tasks=tasks, finish=finishes.get(asked))
    return _answer(source, options, list(answers.values()))


def _answer(source: QueueForecasts, options: ForecastOptions, jobs: list[JobAnswer]) -> JobsAnswer:
    notes = (*source.notes, *[source.settings.worded(FROM_PLAN_NOTE)] * any(job.from_plan for job in jobs))
    return JobsAnswer(
        system=source.settings.name,
        scheduler=source.settings.scheduler,
        queue_term=source.settings.worded("partition"),
        time=source.now,
        confidence=options.confidence,
        by=options.by,
        notes=notes,
        jobs=(*jobs,),
    )


def _named_jobs(source: QueueForecasts, ids: Sequence[str]) -> pl.DataFrame:
    """The rows that each id stands for, with the id as `asked`."""
    missing = pl.DataFrame({"asked": ids}, schema={"asked": pl.String}).with_row_index("order")
    found: list[pl.DataFrame] = []
    missing = missing.with_columns(alias=short_id(pl.col("asked")))
    job = short_id(pl.col("job"))
    for in_queue, alias in ((True, job), (True, SUBMISSION), (True, "number"), (False, job), (False, SUBMISSION)):
        if missing.is_empty() and found:
            break
        jobs = source.queue
        if not in_queue:
            jobs = conform(source.jobs.unique("job", keep="last", maintain_order=True), jobs.schema)
        matches = missing.join(jobs.with_columns(alias=alias), on="alias", maintain_order="left_right")
        found.append(matches.filter((server_of(pl.col("asked")) == server_of(pl.col("job"))).fill_null(True)))
        missing = missing.join(found[-1], on="asked", how="anti")
    if missing.height:
        hint = "; this cluster hides other people's jobs" if source.hides_jobs else ""
        hint += "" if source.settings.has_accounting else "; only the jobs that jobcast has seen are remembered"
        raise JobcastError(f"there is no job {', '.join(missing['asked'])} in the queue or in recent history{hint}")
    return pl.concat(found).sort("order", maintain_order=True)


def _parts(named: pl.DataFrame) -> pl.DataFrame:
    """One row per line of an answer: an array's pending tasks by what they wait for, or else the rest of it."""
    stage = pl.when(IS_PENDING).then(2).when(IS_RUNNING).then(1).otherwise(0)
    return (
        named.filter(stage == stage.max().over("asked"))
        .group_by("asked", "standing", maintain_order=True)
        .agg(
            pl.col("job", "queue", "state", "words", "reason").first(),
            pl.col("estimate", "start").min(),
            pl.col("end").max(),
            tasks=pl.len(),
            last=pl.col("job").last(),
        )
    )


def _start_answers(source: QueueForecasts, named: pl.DataFrame, options: ForecastOptions) -> list[JobAnswer]:
    parts = _parts(named)
    pending = parts.filter(IS_PENDING)
    wanted = pl.concat([pending["job"], pending["last"]]).unique(maintain_order=True).to_list()
    starts = defaultdict(StartForecast, zip(wanted, source.starts(wanted), strict=True))

    def answer(part: dict[str, Any]) -> JobAnswer:
        first, last = starts[part["job"]], starts[part["last"]]
        start, is_array = options.moment(source.now, first.remaining), part["tasks"] > 1
        return JobAnswer(
            job=part["asked"] if is_array else part["job"],
            partition=part["queue"],
            status=part["standing"] or part["state"],
            tasks=part["tasks"],
            why=f"it can never start: {part['words']}" if part["standing"] == Blocker.NEVER else part["words"],
            slurm_reason=part["reason"] if part["standing"] else None,
            slurm_start=part["estimate"],
            started=part["start"],
            ended=part["end"],
            start=start,
            last_start=_not_before(start, options.moment(source.now, last.remaining)) if is_array else None,
            reasons=tuple(map(source.settings.worded, first.reasons)),
            from_plan=first.from_plan,
            queue=part["queue"],
            scheduler_reason=part["reason"] if part["standing"] else None,
            scheduler_start=part["estimate"],
        )

    return [answer(part) for part in parts.iter_rows(named=True)]


def _not_before(first: TimeForecast | None, last: TimeForecast | None) -> TimeForecast | None:
    """Tasks are forecast one by one, but start in order."""
    if first is None or last is None:
        return last
    chance = last.chance_by and min(first.chance_by or 0, last.chance_by)
    return TimeForecast(max(first.time, last.time), max(first.low, last.low), max(first.high, last.high), chance)
