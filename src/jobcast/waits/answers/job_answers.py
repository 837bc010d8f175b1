"""When jobs that are in the queue will start and finish."""

from collections import Counter, defaultdict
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
from jobcast.core.jobs import SUBMISSION, JobState, server_of, short_id, task_indices
from jobcast.waits.answers.context import FROM_PLAN_NOTE, ForecastContext
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.starts import forecast_ends, forecast_starts
from jobcast.waits.cluster.dependencies import LAST_TASKS
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING

MIN_DROP_CHANCE_TO_WARN = 0.05

_WORST_FIRST = (JobState.FAILED, JobState.TIMEOUT, JobState.DEADLINE, JobState.CANCELLED, JobState.UNKNOWN)


class StartForecast(NamedTuple):
    remaining: Distributions | None = None
    reasons: tuple[str, ...] = ()  # In words for the reader.
    from_plan: bool = False
    drop_chance: float | None = None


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


def _source(given: ForecastContext | QueueForecasts) -> QueueForecasts:
    if isinstance(given, QueueForecasts):
        return given
    snapshot, cluster = given.snapshot, given.snapshot.cluster

    def starts(ids: list[str]) -> list[StartForecast]:
        found = forecast_starts(given, ids)
        return [
            StartForecast(found.remaining[row], tuple(map(str, reasons)), found.from_plan[row], found.drop_chances[row])
            for row, reasons in enumerate(found.reasons)
        ]

    ends = partial(forecast_ends, given)
    return QueueForecasts(
        cluster.settings, snapshot.now, snapshot.queue, snapshot.jobs, starts, ends, cluster.hides_jobs, given.notes
    )


def select_ids(
    cluster: Cluster,
    users: Sequence[str],
    accounts: Sequence[str] = (),
    partitions: Sequence[str] = (),
    *,
    running: bool = False,
) -> list[str]:
    """The pending jobs that match each list that is not empty, and perhaps the running ones. An array is one job."""
    lists = pl.concat_list("user"), pl.concat_list("account"), pl.col("partitions").str.split(",")
    jobs = cluster.queue.filter(IS_PENDING | (IS_RUNNING & running))
    for own, wanted in zip(lists, (users, accounts, partitions), strict=True):
        jobs = jobs.filter(own.list.set_intersection(list(wanted)).list.len() > 0) if wanted else jobs
    return jobs.select(pl.coalesce("array", "leader", "job")).to_series().unique(maintain_order=True).to_list()


def answer_starts(
    context: ForecastContext | QueueForecasts, ids: Sequence[str], options: ForecastOptions
) -> JobsAnswer:
    source = _source(context)
    return _answer(source, options, _start_answers(source, _named_jobs(source, ids), options))


def answer_finishes(
    context: ForecastContext | QueueForecasts, ids: Sequence[str], options: ForecastOptions
) -> JobsAnswer:
    """An array finishes with its last task."""
    source = _source(context)
    named = _named_jobs(source, ids)
    starts = _start_answers(source, named, replace(options, by=None))
    running = named.filter(IS_RUNNING)
    pending = named.filter(IS_PENDING).group_by("asked", "held", maintain_order=True).tail(LAST_TASKS)
    if (unended := pl.concat([running, pending], how="diagonal")).is_empty():
        return _answer(source, options, starts)
    rows, all_ends_s = unended.select("asked").with_row_index(), source.ends(unended).quantiles_s
    finishes = {
        asked: options.time_forecast(source.now, Distributions(all_ends_s[indices].max(axis=0, keepdims=True)))
        for asked, indices in rows.group_by("asked").agg("index").iter_rows()
    }
    unfinished = dict(
        named.filter(pl.all_horizontal(pl.col("end", "leader").is_null())).group_by("asked").len().iter_rows()
    )
    answers: dict[str, JobAnswer] = {}
    for asked, answer in zip(_parts(named)["asked"], starts, strict=True):
        if asked not in answers or answer.start is None:  # The part with no forecast explains why the whole has none.
            job, tasks = (asked, unfinished[asked]) if unfinished.get(asked, 0) > 1 else (answer.job, answer.tasks)
            job = asked if answer.outcomes else job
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
    for in_queue, alias in ((True, SUBMISSION), (True, job), (True, "number"), (False, SUBMISSION), (False, job)):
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
            pl.col("job", "state", "words", "reason", "name", "user", "leader").first(),
            pl.col("suspended").any(),
            pl.col("queue")
            .filter(pl.col("leader").is_not_null() | (pl.int_range(pl.len()) == 0))
            .str.join("+")
            .replace("", None),
            pl.col("estimate", "start").min(),
            pl.col("end").max(),
            tasks=pl.len(),
            last=pl.col("job").last(),
        )
    )


def _outcomes(source: QueueForecasts, ids: pl.Series) -> dict[str, Counter[str]]:
    """How the tasks of these arrays have ended. The queue may have forgotten some, and the history lack others."""
    is_task = SUBMISSION.is_in(ids.implode()) & (short_id(pl.col("job")) != SUBMISSION)
    tables = (jobs.filter(is_task).select("job", "state", "end") for jobs in (source.jobs, source.queue))
    # A record of a range may be older than those of single tasks in it.
    tasks = pl.concat(tables).sort(pl.col("job").str.contains(r"\[.*[-,]").not_(), maintain_order=True)
    states: dict[str, dict[int, str | None]] = defaultdict(dict)
    for array, job, state, end in tasks.select(SUBMISSION.alias("array"), pl.all()).iter_rows():
        states[array] |= dict.fromkeys(task_indices(job), None if end is None else state)
    return defaultdict(Counter, {array: Counter(filter(None, one.values())) for array, one in states.items()})


def _why(part: dict[str, Any], scheduler: str) -> str | None:
    if part["suspended"]:
        return "it is suspended, and has no forecast until it is resumed"
    if part["state"] == JobState.DEADLINE:
        return f"{scheduler} dropped it, as it could not end by its deadline"
    return f"it can never start: {part['words']}" if part["standing"] == Blocker.NEVER else part["words"]


def _start_answers(source: QueueForecasts, named: pl.DataFrame, options: ForecastOptions) -> list[JobAnswer]:
    parts = _parts(named)
    pending = parts.filter(IS_PENDING)
    wanted = pl.concat([pending["job"], pending["last"]]).unique(maintain_order=True).to_list()
    starts = defaultdict(StartForecast, zip(wanted, source.starts(wanted), strict=True))
    outcomes = _outcomes(source, parts["asked"])

    def answer(part: dict[str, Any]) -> JobAnswer:
        first, last = starts[part["job"]], starts[part["last"]]
        start, ended = options.time_forecast(source.now, first.remaining), outcomes[part["asked"]]
        status, tasks = part["standing"] or ("suspended" if part["suspended"] else part["state"]), part["tasks"]
        if ended and part["end"] is not None:
            status, tasks = next((state.value for state in _WORST_FIRST if state in ended), status), ended.total()
        is_array = tasks > 1 and not part["leader"]
        why, reasons = _why(part, source.settings.scheduler), tuple(map(source.settings.worded, first.reasons))
        if (first.drop_chance or 0) >= MIN_DROP_CHANCE_TO_WARN:
            why, reasons = reasons[0], (*filter(None, [why]), *reasons[1:])
        return JobAnswer(
            job=part["asked"] if tasks > 1 else part["job"],
            partition=part["queue"],
            status=status,
            tasks=tasks if is_array else 1,
            why=why,
            slurm_reason=part["reason"] if part["standing"] else None,
            slurm_start=part["estimate"],
            started=part["start"],
            ended=part["end"],
            start=start,
            last_start=_not_before(start, options.time_forecast(source.now, last.remaining)) if is_array else None,
            reasons=reasons,
            from_plan=first.from_plan,
            queue=part["queue"],
            scheduler_reason=part["reason"] if part["standing"] else None,
            scheduler_start=part["estimate"],
            name=part["name"],
            user=part["user"],
            drop_chance=first.drop_chance,
            outcomes=dict(ended),
        )

    return [answer(part) for part in parts.iter_rows(named=True)]


def _not_before(first: TimeForecast | None, last: TimeForecast | None) -> TimeForecast | None:
    """Tasks are forecast one by one, but start in order."""
    if first is None or last is None:
        return last
    chance = last.chance_by and min(first.chance_by or 0, last.chance_by)
    return TimeForecast(max(first.time, last.time), max(first.low, last.low), max(first.high, last.high), chance)
