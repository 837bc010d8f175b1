"""The shortest time limit that a user's own past makes safe."""

from dataclasses import dataclass

import polars as pl

from jobcast.records.durations import DAY_S, HOUR_S, MINUTE_S
from jobcast.records.jobs import JobState

RECENT_JOBS = 20
FEWEST_COMPLETED = 5
MARGIN = 1.25

_ROUND_LIMITS_S = (
    *(minutes * MINUTE_S for minutes in (5, 10, 15, 20, 30, 45, 60, 90)),
    *(hours * HOUR_S for hours in (2, 3, 4, 6, 8, 12, 16, 24, 36)),
    *(days * DAY_S for days in (2, 3, 4, 5, 7, 10, 14)),
)


@dataclass(frozen=True)
class SafeLimit:
    limit_s: float
    similar_jobs: int
    longest_run_s: float


def safe_limit(
    jobs: pl.DataFrame, now: float, *, user: str, name: str | None, cpus: float, gpus: float, limit_s: float
) -> SafeLimit | None:
    """Similar jobs have the same user and size, and the same name or, with none given, the same limit."""
    same_work = pl.col("limit_s") == limit_s if name is None else pl.col("name") == name
    similar = jobs.filter(
        same_work, pl.col("user") == user, pl.col("cpus") == cpus, pl.col("gpus").fill_null(0) == gpus
    ).drop_nulls("start")
    # One large array must not push every other submission out of view.
    similar = similar.with_columns(
        run_s=pl.col("end").fill_null(now) - pl.col("start"), submission=pl.col("job").str.extract("^([^_]*)")
    )
    latest = similar.drop_nulls("end").sort("end")["submission"].unique(maintain_order=True).tail(RECENT_JOBS)
    recent = similar.filter(pl.col("submission").is_in(latest.implode()) | pl.col("end").is_null())
    states = recent["state"]
    # A job that was cut off might have needed any time at all.
    if (states == JobState.COMPLETED.value).sum() < FEWEST_COMPLETED or (states == JobState.TIMEOUT.value).any():
        return None
    longest_s: float = recent.select(pl.col("run_s").max()).item()
    shorter = [round_s for round_s in _ROUND_LIMITS_S if MARGIN * longest_s <= round_s < limit_s]
    return SafeLimit(shorter[0], recent.drop_nulls("end").height, longest_s) if shorter else None
