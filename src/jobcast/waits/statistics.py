"""How long jobs have waited lately: percentiles per queue and window, and a sum of exponentials fitted to each."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.core.durations import DAY_S, HOUR_S, WEEK_S
from jobcast.core.forecasts import Floats
from jobcast.core.jobs import QUEUED_AT
from jobcast.core.statuses import WaitsOfSize

WINDOWS_S = (4 * HOUR_S, DAY_S, WEEK_S, 4 * WEEK_S, 8 * WEEK_S)
PERCENTILES = (0, 25, 50, 75, 90, 95, 100)
MIN_JOBS_OF_SIZE = 5
_LIMITS_S = (HOUR_S // 4, HOUR_S, 4 * HOUR_S, 12 * HOUR_S, DAY_S)
_MOST_TERMS = 4
_MOST_ROUNDS = 300
_RESOLUTION_S = 1.0  # Logs round to seconds, so a term with a shorter mean would fit only the rounding.

STATISTICS_SCHEMA = pl.Schema(
    {
        "queue": pl.String(),  # Null for the whole system.
        "window_s": pl.Int64(),
        "jobs": pl.Int64(),
        "mean_s": pl.Float64(),
        **{f"p{percentile}_s": pl.Float64() for percentile in PERCENTILES},
        "fit_shares": pl.List(pl.Float64),
        "fit_means_s": pl.List(pl.Float64),
    }
)


@dataclass(frozen=True)
class Exponentials:
    """The chance of waiting longer than t is the sum over terms of share * exp(-t / mean)."""

    shares: Floats
    means_s: Floats

    def chance_beyond(self, wait_s: Floats) -> Floats:
        chance: Floats = np.exp(-wait_s[:, None] / self.means_s) @ self.shares
        return chance


def end_of(jobs: pl.DataFrame) -> float:
    """When the last job to be submitted and run started. After that a log only drains, and its waits are all long."""
    return float(jobs.drop_nulls("start").sort("submit", "start")["start"][-1])


def recent_waits(jobs: pl.DataFrame, now: float, window_s: float) -> pl.DataFrame:
    """The jobs that started in the window up to `now`, with their `wait_s`."""
    started = jobs.filter(pl.col("start").is_between(now - window_s, now, closed="right"))
    return started.with_columns(wait_s=(pl.col("start") - QUEUED_AT).clip(lower_bound=0))


def waits_by_size(jobs: pl.DataFrame, now: float) -> tuple[WaitsOfSize, ...]:
    """For one queue. Size is in GPUs where most jobs use them, and in nodes where CPUs are unknown."""
    waits = recent_waits(jobs, now, 4 * WEEK_S)
    resource = next((name for name in ("gpus", "cpus") if (waits[name] > 0).sum() > waits.height / 2), "nodes")
    size, limit_s, base = pl.col(resource).ceil(), pl.col("limit_s"), 2 if resource == "gpus" else 4
    cells = (
        waits.filter(size.is_between(1, 2**40), limit_s.is_not_null() | limit_s.is_null().all())
        .group_by(
            most=(base ** (size.log(base) - 1e-9).ceil()).round().cast(pl.Int64),
            limit_s=pl.coalesce(pl.when(limit_s <= edge_s).then(edge_s) for edge_s in _LIMITS_S),
        )
        .agg(pl.len(), pl.col("wait_s").median())
        .filter(pl.col("len") >= MIN_JOBS_OF_SIZE)
        .sort("most", "limit_s", nulls_last=True)
    )
    return tuple(WaitsOfSize(resource, min(most // base + 1, most), most, *rest) for most, *rest in cells.iter_rows())


def wait_statistics(jobs: pl.DataFrame, now: float) -> pl.DataFrame:
    """One row for each queue and window in which any job started, the whole system first."""
    rows = []
    for window_s in WINDOWS_S:
        waits = recent_waits(jobs, now, window_s).select("queue", "wait_s")
        queues = waits.drop_nulls("queue").partition_by("queue", as_dict=True)
        for (queue,), part in {(None,): waits, **queues}.items():
            if len(waits_s := part["wait_s"].to_numpy()):
                fit = fit_exponentials(waits_s)
                spread = (waits_s.mean(), *np.percentile(waits_s, PERCENTILES))
                rows.append((queue, window_s, len(waits_s), *spread, fit.shares.tolist(), fit.means_s.tolist()))
    return pl.DataFrame(rows, STATISTICS_SCHEMA, orient="row").sort("queue", "window_s")


def fit_exponentials(waits_s: Floats) -> Exponentials:
    """Maximum likelihood by expectation-maximisation, with the number of terms that has the lowest BIC."""
    # Waits within a percent of each other count as one, which makes the cost independent of their number.
    _, group, counts = np.unique(np.round(100 * np.log1p(waits_s)), return_inverse=True, return_counts=True)
    values_s = np.bincount(group, waits_s) / counts
    fits = []
    for terms in range(1, min(_MOST_TERMS, len(counts)) + 1):
        means_s = np.geomspace(max(values_s[-1] / 2, _RESOLUTION_S), max(values_s[0], _RESOLUTION_S), terms)[::-1]
        fit, likelihood = _maximise(Exponentials(np.full(terms, 1 / terms), means_s), values_s, counts.astype(float))
        fits.append(((2 * terms - 1) * np.log(len(waits_s)) - 2 * likelihood, fit))
    return min(fits, key=lambda scored: scored[0])[1]


def _maximise(fit: Exponentials, values_s: Floats, counts: Floats) -> tuple[Exponentials, float]:
    likelihood = -np.inf
    for _ in range(_MOST_ROUNDS):
        density = fit.shares / fit.means_s * np.exp(-values_s[:, None] / fit.means_s) + 1e-300
        before, likelihood = likelihood, float(counts @ np.log(density.sum(axis=1)))
        if likelihood - before < 1e-7 * counts.sum():
            break
        belonging = counts[:, None] * density / density.sum(axis=1, keepdims=True)
        members = belonging.sum(axis=0)
        fit = Exponentials(members / counts.sum(), np.maximum(values_s @ belonging / members, _RESOLUTION_S))
    return fit, likelihood
