"""The starts of pending jobs, including those that must first wait for other jobs or for a begin time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.cluster import Blocker, DependencyKind
from jobcast.core.forecasts import LEVELS, Distributions, Floats
from jobcast.core.reasons import Amount, Reason, ReasonKind
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.cluster.dependencies import AT_ONCE, UNKNOWN, Dependencies
from jobcast.waits.cluster.hidden import IS_STAND_IN
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING
from jobcast.waits.cluster.state import ClusterState

MAX_LINKED_JOBS = 5000
MAX_DEFERRED_SHAPES = 50
MAX_DEFERRED_ARRAYS = 5
"""Each array that is held back needs a pass of its own over the queue. Past this many, later tasks get no forecast."""

_IS_DEFERRED = pl.col("standing").is_in([Blocker.DEPENDENCY.value, Blocker.BEGIN_TIME.value])
_SHAPE = (
    *("queue", "user", "account", "qos", "cpus", "nodes", "gpus", "gpu_type", "memory_mb", "limit_s", "constraint"),
    *("exclusive", "whole_cores", "shards", "reservation"),
)


@dataclass(frozen=True)
class Starts:
    remaining: Distributions  # Seconds from now. A row is NaN where no forecast is meaningful.
    finish: Distributions
    reasons: list[tuple[Reason, ...]]
    from_plan: list[bool]
    drop_chances: list[float | None]  # For a job with a deadline.


@dataclass(frozen=True, slots=True)
class _Start:
    quantiles_s: Floats
    finish_s: Floats
    reasons: tuple[Reason, ...] = ()
    from_plan: bool = False
    drop_chance: float | None = None


def forecast_starts(context: ForecastContext, pending: list[str]) -> Starts:
    """One row for each of these jobs, in one pass over the queue."""
    queue = context.snapshot.queue
    leaders = queue.filter(pl.col("job").is_in(pending))["leader"].drop_nulls()
    parts = queue.filter(IS_PENDING, pl.col("leader").is_in(leaders.implode()))
    linked, dependencies = _linked_jobs(context.snapshot, [*pending, *parts["job"]])
    involved = pl.col("job").is_in([*pending, *parts["job"], *linked["job"]])
    first_job = pl.when(pl.col("array").is_not_null()).then(pl.col("job").first().over("array", "queue", "priority"))
    competing = queue.filter(IS_PENDING, ~pl.col("held")).select("job", first=first_job.otherwise("job"))
    competing = competing.filter(involved | pl.col("job").is_in(pl.col("first").filter(involved).implode()))
    found: dict[str, _Start] = {}
    if competing.height:
        made = context.forecaster.forecast(competing["job"].to_list())
        # An array's tasks start in order, so what the scheduler knows against the first holds for them all.
        firsts = competing.with_row_index().select(pl.col("index").first().over("first")).to_series().to_numpy()
        delays_s = np.maximum(made.wait.quantiles_s[firsts] - made.wait.quantiles_s, 0)
        waits_s, finishes_s = made.wait.quantiles_s + delays_s, np.sort(made.finish.quantiles_s + delays_s)
        columns = waits_s, finishes_s, map(tuple, made.reasons), map(bool, made.is_guess)
        found = dict(zip(competing["job"], map(_Start, *columns), strict=True))
    if dependencies and linked.select(_IS_DEFERRED.any()).item():
        _add_deferred(context, linked, dependencies, found)
    nothing = _Start(UNKNOWN, UNKNOWN)
    for jobs in parts.group_by("leader").agg("job")["job"].to_list():
        found.update(zip(jobs, _together([found.get(job, nothing) for job in jobs]), strict=True))
    for job, start_by in queue.filter(pl.col("start_by").is_not_null())["job", "start_by"].iter_rows():
        if job in found and not np.isnan(found[job].quantiles_s).any():
            found[job] = _before_deadline(found[job], max(start_by - context.snapshot.now, 0), context.snapshot)
    starts = [found.get(job, nothing) for job in pending]
    waits_s, finishes_s = np.reshape(
        [(one.quantiles_s, one.finish_s) for one in starts], (-1, 2, len(LEVELS))
    ).swapaxes(0, 1)
    reasons, from_plan = [start.reasons for start in starts], [start.from_plan for start in starts]
    return Starts(
        Distributions(waits_s), Distributions(finishes_s), reasons, from_plan, [one.drop_chance for one in starts]
    )


def forecast_ends(context: ForecastContext, jobs: pl.DataFrame, starts: Starts | None = None) -> Distributions:
    """One row for each of these running and pending jobs. `starts` are those of the pending ones, if they are known."""
    ends_s, is_pending = np.empty((jobs.height, len(LEVELS))), jobs.select(IS_PENDING).to_series().to_numpy()
    ends_s[~is_pending] = context.forecaster.forecast(jobs["job"].filter(~is_pending).to_list()).finish.quantiles_s
    ends_s[is_pending] = (
        starts or forecast_starts(context, jobs["job"].filter(is_pending).to_list())
    ).finish.quantiles_s
    ends_s[jobs["suspended"].fill_null(False).to_numpy()] = np.nan
    return Distributions(ends_s)


def _together(parts: list[_Start]) -> list[_Start]:
    """The parts of a heterogeneous job start when the last of them can."""
    start_s = np.max([part.quantiles_s for part in parts], axis=0)
    reasons = max(parts, key=lambda part: np.median(part.quantiles_s)).reasons
    ends_s = [np.sort(part.finish_s + start_s - part.quantiles_s) for part in parts]
    return [_Start(start_s, end_s, reasons, any(part.from_plan for part in parts)) for end_s in ends_s]


def _before_deadline(start: _Start, latest_s: float, snapshot: ClusterState) -> _Start:
    """A job starts by then or never. One that will more likely be dropped has no forecast."""
    chance = round(1 - float(Distributions(start.quantiles_s[None]).chance_by(latest_s)[0]), 3)
    warning = ReasonKind.DEADLINE(
        min(max(chance, 0.01), 0.99), snapshot.cluster.settings.scheduler, Amount(latest_s, "seconds")
    )
    late_s = UNKNOWN if chance > 0.5 else np.maximum(start.quantiles_s - latest_s, 0)
    finish_s = np.sort(start.finish_s - late_s)
    return _Start(start.quantiles_s - late_s, finish_s, (warning, *start.reasons), start.from_plan, chance)


def _with_leads(queue: pl.DataFrame) -> pl.DataFrame:
    """The deferred jobs. Tasks that will be let go together have the first of them as their `lead`."""
    kinds = pl.col("dependencies").list.eval(pl.element().struct.field("kind"))
    alone = pl.col("array").is_null() | kinds.list.contains(DependencyKind.SAME_TASK.value)
    lead = pl.when(alone).then("job").otherwise(pl.col("job").first().over("array", "standing"))
    return queue.filter(_IS_DEFERRED).with_columns(lead=lead)


def _linked_jobs(snapshot: ClusterState, pending: list[str]) -> tuple[pl.DataFrame, Dependencies | None]:
    """The deferred jobs among these, and all that they wait for. The deferred come last, oldest first."""
    deferred = _with_leads(snapshot.queue)
    todo = deferred.filter(pl.col("job").is_in(pending))["lead"].unique(maintain_order=True).to_list()[:MAX_LINKED_JOBS]
    if not todo:
        return snapshot.queue.clear(), None
    unfinished = pl.concat([snapshot.queue.filter(IS_RUNNING, ~IS_STAND_IN), snapshot.queue.filter(IS_PENDING)])
    dependencies = Dependencies(unfinished)
    lead_of = dict(deferred["job", "lead"].iter_rows())
    deferred = deferred.filter(job=pl.col("lead"))
    details = {job["job"]: job for job in deferred["job", "array", "task", "user", "name", "dependencies"].to_dicts()}
    linked = set(todo)
    while todo and len(linked) < MAX_LINKED_JOBS:
        waiting = details[todo.pop()]
        for dependency in waiting["dependencies"] or ():
            new = sorted({lead_of.get(job, job) for job in dependencies.awaited(waiting, dependency) or ()} - linked)
            linked.update(new)
            todo += [job for job in new if job in details]
    return unfinished.filter(pl.col("job").is_in(linked)).sort(_IS_DEFERRED, maintain_order=True), dependencies


def _add_deferred(
    context: ForecastContext, linked: pl.DataFrame, dependencies: Dependencies, found: dict[str, _Start]
) -> None:
    """Once it is let go, a job is taken to wait as long as it would if it were let go now."""
    now, forecaster = context.snapshot.now, context.forecaster
    shapes = linked.filter(_IS_DEFERRED).unique(_SHAPE, keep="first", maintain_order=True).head(MAX_DEFERRED_SHAPES)
    ids = shapes["job"].to_list()
    fresh = forecaster.forecast(ids, supposing=context.snapshot.releasing(ids), explained=False)
    row_of_shape = {shape: row for row, shape in enumerate(shapes.select(_SHAPE).iter_rows())}
    followers = _with_leads(context.snapshot.queue).filter(pl.col("job") != pl.col("lead"))
    later_tasks: dict[str, list[str]] = dict(followers.group_by("lead").agg("job").iter_rows())
    array_count = 0
    starts: dict[str, Floats] = {}
    ends: dict[str, Floats] = {}
    runs_s = forecaster.forecast(linked["job"].to_list(), explained=False).run.quantiles_s
    for job, run_s in zip(linked.iter_rows(named=True), runs_s, strict=True):
        name = job["job"]
        if job["start"] is not None:
            starts[name], ends[name] = AT_ONCE + job["start"] - now, UNKNOWN if job["suspended"] else run_s
            continue
        row = row_of_shape.get(tuple(job[column] for column in _SHAPE))
        if job["standing"] in (Blocker.DEPENDENCY, Blocker.BEGIN_TIME) and row is not None:
            release = np.maximum(dependencies.release(job, starts, ends), (job["eligible"] or now) - now)
            start = _each_plus(fresh.wait.quantiles_s[row], release)[0]
            if job["reservation"] and job["standing"] == Blocker.BEGIN_TIME:  # Its wait has that for the reservation.
                start = np.maximum(fresh.wait.quantiles_s[row], release)
            is_known = not np.isnan(start).any()
            reasons = _assumptions(job) if is_known else (ReasonKind.NO_RELEASE(),)
            found[name] = _Start(start, _each_plus(start, run_s)[0], reasons, is_known and bool(fresh.is_guess[row]))
            if (tasks := later_tasks.get(name)) and is_known and array_count < MAX_DEFERRED_ARRAYS:
                array_count += 1
                # They will queue behind the earlier ones, which the present queue does not show.
                ids = [name, *tasks]
                waits = forecaster.forecast(ids, supposing=context.snapshot.releasing(ids), explained=False).wait[1:]
                starts_s = np.maximum(_each_plus(waits.quantiles_s, release), start)
                starts.update(zip(tasks, starts_s, strict=True))
                ends.update(zip(tasks, _each_plus(starts_s, run_s), strict=True))
                found.update(
                    (task, replace(found[name], quantiles_s=starts[task], finish_s=ends[task])) for task in tasks
                )
        if name in found:
            starts[name], ends[name] = found[name].quantiles_s, found[name].finish_s


def _each_plus(quantiles_s: Floats, more_s: Floats) -> Floats:
    """One or more rows of quantiles, each followed by the same duration. What is unknown stays so."""
    rows_s = np.atleast_2d(quantiles_s)
    return Distributions(rows_s).plus(Distributions(np.broadcast_to(more_s, rows_s.shape))).quantiles_s


def _assumptions(job: dict[str, Any]) -> tuple[Reason, ...]:
    kinds = {dependency["kind"] for dependency in job["dependencies"] or ()}
    then = ReasonKind.AFTER_DEPENDENCIES() if kinds else ReasonKind.AFTER_BEGIN_TIME()
    return (then, ReasonKind.DEPENDENCIES_SUCCEED()) if DependencyKind.SUCCESS in kinds else (then,)
