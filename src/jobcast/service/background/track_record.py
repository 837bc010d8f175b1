"""Keeping each job's first forecast, and comparing those with what happened."""

import polars as pl

from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.forecasts import Distributions
from jobcast.core.statuses import TRACKED_CONFIDENCE, Errors, TrackRecord
from jobcast.store.first_forecasts import keep_first_forecasts, outcomes
from jobcast.store.store import Store

WINDOWS_S = (DAY_S, WEEK_S, 4 * WEEK_S)


def keep_forecasts(store: Store, system: str, now: float, pending: pl.DataFrame, starts: Distributions) -> None:
    """`pending` has a `position`. A job is judged from when it competes for nodes, as a hold may end at any time."""
    low_s, high_s = starts.interval(TRACKED_CONFIDENCE)
    times = {"low": now + low_s, "median": now + starts.median(), "high": now + high_s}
    forecasts = pending.with_columns(made_at=now, **times).filter(~pl.col("held"), pl.col("median").is_finite())
    keep_first_forecasts(store, system, forecasts)


def track_record(store: Store, system: str, now: float) -> list[TrackRecord]:
    """The whole system first. Queues and windows in which no such job started are left out."""
    scored = outcomes(store, system, now - max(WINDOWS_S))
    queues = sorted(scored.drop_nulls("queue").partition_by("queue", as_dict=True).items())
    return [
        _record(queue, window_s, recent)
        for (queue,), jobs in [((None,), scored), *queues]
        for window_s in WINDOWS_S
        if (recent := jobs.filter(pl.col("start") >= now - window_s)).height
    ]


def _record(queue: str | None, window_s: int, jobs: pl.DataFrame) -> TrackRecord:
    # Starts are recorded in whole seconds.
    covered = pl.col("start").is_between(pl.col("low").floor(), pl.col("high").ceil())
    coverage, width_s = jobs.select(covered.mean(), (pl.col("high") - pl.col("low")).median()).row(0)
    compared = jobs.drop_nulls("estimate")
    ours, theirs = (_errors(compared, name) if compared.height else None for name in ("median", "estimate"))
    return TrackRecord(
        queue, window_s, jobs.height, _errors(jobs, "median"), coverage, width_s, compared.height, ours, theirs
    )


def _errors(jobs: pl.DataFrame, forecast: str) -> Errors:
    error_s = (pl.col(forecast) - pl.col("start")).abs()
    return Errors(*jobs.select(median=error_s.median(), mean=error_s.mean()).row(0))
