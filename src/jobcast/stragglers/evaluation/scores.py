"""Scoring flags against what happened.

A job's figures are worked out in NumPy. In Polars, the last digit of a sum or quotient can depend on the other rows of
the table, and so on how a trace was divided among workers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.stragglers.recording import SUCCEEDED, Recording
from jobcast.stragglers.rows import Floats, Mask
from jobcast.stragglers.settings import AUTO_PERCENTILE, Threshold

FIGURES = {
    "tpr": "The share of stragglers flagged before they reached the threshold.",
    "fpr": "The share of the other tasks that were flagged.",
    "f1": "The harmonic mean of tpr and the share of flags that were right.",
    "early_f1": "The same for the flags raised in the first half of the threshold.",
    "time_to_flag": "The share of the threshold that a straggler had run when flagged; 1 if it was missed.",
    "early_score": "An F1 in which a right flag is worth the share of the threshold still ahead of it.",
}
_CLOCK_STEPS = 20
_FEW_TASKS = 20


def outcomes(recording: Recording, flags: pl.DataFrame, threshold: Threshold) -> pl.DataFrame:
    """Every attempt, with `threshold_s`, `flag_age_s` (null if not flagged), `straggler` and `scored`.

    An attempt is scored if it succeeded, or is known to have passed the threshold. `auto` is judged by the 90th
    percentile, which is what it estimates.
    """
    percentile = threshold.percentile or AUTO_PERCENTILE
    attempts = pl.concat(
        job.tasks.select("job", "task", "start", "end", "duration", "state", "machine").with_columns(
            threshold_s=pl.lit(threshold.seconds or job.percentile_s(percentile), pl.Float64)
        )
        for job in recording.jobs
    )
    start, time = pl.col("start"), pl.col("time")
    last_seen = pl.coalesce("end", start.shift(-1).over("job", "task"), recording.horizon)
    during = (time >= start) & ((time < pl.col("last_seen")) | (pl.col("end").is_null() & (time == recording.horizon)))
    straggler = (pl.col("last_seen") - start > pl.col("threshold_s")).fill_null(False)
    return (
        attempts.with_columns(last_seen=last_seen)
        .join(flags.select("job", "task", "time"), on=["job", "task"], how="left", maintain_order="left")
        .with_columns(flag_age_s=pl.when(during).then(time - start), straggler=straggler, scored=SUCCEEDED | straggler)
        .drop("time")
    )


def job_scores(attempts: pl.DataFrame) -> pl.DataFrame:
    """The figures of each job that has both stragglers and other tasks."""
    rows = [{"job": job.name, **job.figures(job.flag_age_s)} for job in _scored_jobs(attempts)]
    return pl.DataFrame(rows, schema={"job": pl.String} | dict.fromkeys(FIGURES, pl.Float64))


def mean_scores(attempts: pl.DataFrame) -> dict[str, float | None]:
    return means_over_jobs(job_scores(attempts))


def means_over_jobs(scores: pl.DataFrame) -> dict[str, float | None]:
    """The number of jobs scored, and each figure's mean over them."""
    return {"jobs": len(scores), **{name: exact_mean(scores[name]) for name in FIGURES}}


def clock_scores(attempts: pl.DataFrame) -> pl.DataFrame:
    """The early scores of each job, had every task been flagged at one share of the threshold: a column per share."""
    shares = [step * (1 / _CLOCK_STEPS) for step in range(_CLOCK_STEPS)]
    rows = [
        (job.name, *(job.figures(job.threshold_s * share)["early_score"] for share in shares))
        for job in _scored_jobs(attempts)
    ]
    return pl.DataFrame(rows, schema={"job": pl.String} | dict.fromkeys(map(str, shares), pl.Float64), orient="row")


def best_clock(clocks: pl.DataFrame) -> float | None:
    """The early score with the best share for these jobs."""
    return max((mean for share in clocks.drop("job") if (mean := exact_mean(share)) is not None), default=None)


def exact_mean(values: pl.Series) -> float | None:
    """The same to the last digit in any order, and with any number of threads."""
    return math.fsum(values.drop_nulls()) / values.count() if values.count() else None


def worst_jobs(attempts: pl.DataFrame, most: int) -> list[str]:
    """Those whose slowest task ran longest past the threshold, with the very small ones last."""
    lost_s = (pl.col("last_seen") - pl.col("start") - pl.col("threshold_s")).max()
    jobs = attempts.group_by("job").agg(lost_s=lost_s, is_large=pl.len() > _FEW_TASKS)
    ranked = jobs.sort("is_large", "lost_s", "job", descending=[True, True, False], nulls_last=True)
    return ranked["job"].head(most).to_list()


@dataclass(frozen=True)
class _ScoredJob:
    name: str
    slow: Mask
    threshold_s: Floats
    ran_s: Floats
    flag_age_s: Floats  # NaN if not flagged.

    def figures(self, age_s: Floats) -> dict[str, float]:
        slow, stragglers = self.slow, self.slow.sum()
        in_time = (age_s < self.threshold_s) & (age_s < self.ran_s)
        early, caught = in_time & (age_s <= self.threshold_s / 2), in_time & slow
        ahead = math.fsum(1 - age_s[caught] / self.threshold_s[caught])
        return {
            "tpr": caught.sum() / stragglers,
            "fpr": (in_time & ~slow).sum() / (~slow).sum(),
            "f1": 2 * caught.sum() / (in_time.sum() + stragglers),
            "early_f1": 2 * (early & slow).sum() / (early.sum() + stragglers),
            "time_to_flag": 1 - ahead / stragglers,
            "early_score": 2 * ahead / (in_time.sum() + stragglers),
        }


def _scored_jobs(attempts: pl.DataFrame) -> Iterator[_ScoredJob]:
    slow, ran_s = pl.col("straggler"), pl.col("last_seen") - pl.col("start")
    mixed = attempts.filter("scored").filter(slow.any().over("job") & ~slow.all().over("job"))
    for job in mixed.select("job", slow, "threshold_s", ran_s, "flag_age_s").partition_by("job"):
        name, is_slow, *times_s = job.get_columns()
        yield _ScoredJob(name[0], is_slow.to_numpy(), *(column.to_numpy() for column in times_s))


def finish_errors(recording: Recording, finishes: pl.DataFrame) -> pl.DataFrame:
    """Add to each forecast of a finished job the `actual` finish, and the errors as shares of the job's length.

    `naive_error` is that of extrapolating the time so far from the share of tasks done.
    """
    spans = [
        (job.name, job.tasks["start"].min(), job.tasks["end"].max())
        for job in recording.jobs
        if job.tasks["end"].is_not_null().all() and job.tasks["task"].n_unique() >= (job.expected or 0)
    ]
    schema = pl.Schema({"job": pl.String(), "began": pl.Float64(), "actual": pl.Float64()})
    spanned = finishes.join(pl.DataFrame(spans, schema=schema, orient="row"), on="job", maintain_order="left")
    early = spanned.filter(pl.col("actual") > pl.col("time"))
    time, share_done, finish, began, actual = (
        early.select("time", "share_done", "finish", "began", "actual").to_numpy().T
    )
    return early.with_columns(
        error=pl.Series(np.abs(finish - actual) / (actual - began)),
        naive_error=pl.Series(np.abs(began + (time - began) / share_done - actual) / (actual - began)),
        covered=pl.col("actual").is_between("low", "high"),
    )
