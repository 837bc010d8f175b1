"""The shortest time limit that a user's own past makes safe."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from jobcast.core.durations import DAY_S, HOUR_S, MINUTE_S
from jobcast.core.jobs import SUBMISSION, JobState

RECENT_JOBS = 20
MIN_COMPLETED = 5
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


@dataclass(frozen=True)
class Habits:
    """How long users' similar jobs ran, wherever that is good evidence.

    Similar jobs have the same user and size, and the same name or, with none given, the same limit.
    """

    runs: dict[str, tuple[int, float]]  # By what makes jobs similar: their number, and the longest run.

    @classmethod
    def of(cls, jobs: pl.DataFrame, now: float) -> Self:
        started = jobs.drop_nulls(["user", "start"]).with_columns(
            pl.col("gpus").fill_null(0),
            run_s=pl.col("end").fill_null(now) - pl.col("start"),
            submission=SUBMISSION,
        )
        tables = [_evidence(started, ["user", "cpus", "gpus", same_work]) for same_work in ("name", "limit_s")]
        return cls({repr(row[:-2]): row[-2:] for table in tables for row in table.iter_rows()})

    def safe_limit(self, *, user: str, name: str | None, cpus: float, gpus: float, limit_s: float) -> SafeLimit | None:
        key = user, float(cpus), float(gpus), float(limit_s) if name is None else name
        count, longest_s = self.runs.get(repr(key), (0, limit_s))
        shorter = [round_s for round_s in _ROUND_LIMITS_S if MARGIN * longest_s <= round_s < limit_s]
        return SafeLimit(shorter[0], count, longest_s) if shorter else None


def _evidence(started: pl.DataFrame, alike: list[str]) -> pl.DataFrame:
    started, of_submission = started.drop_nulls(alike), [*alike, "submission"]
    # One large array must not push every other submission out of view.
    submissions = started.drop_nulls("end").sort("end").unique(of_submission, keep="first", maintain_order=True)
    latest = submissions.filter(pl.int_range(pl.len(), 0, -1).over(alike) <= RECENT_JOBS)
    recent = pl.concat([started.join(latest, on=of_submission, how="semi"), started.filter(pl.col("end").is_null())])
    state = pl.col("state")
    # A job that was cut off might have needed any time at all.
    is_good = ((state == JobState.COMPLETED.value).sum() >= MIN_COMPLETED) & (state != JobState.TIMEOUT.value).all()
    found = recent.group_by(alike).agg(jobs=pl.col("end").count(), run_s=pl.col("run_s").max(), is_good=is_good)
    return found.filter("is_good").drop("is_good")
