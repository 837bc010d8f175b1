"""Scoring flags against what happened."""

import polars as pl

from jobcast.stragglers.replay import SUCCEEDED, Recording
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
    slow, age, threshold = pl.col("straggler"), pl.col("flag_age_s"), pl.col("threshold_s")
    in_time = ((age < threshold) & (age < pl.col("last_seen") - pl.col("start"))).fill_null(False)
    early = in_time & (age <= threshold / 2)
    spent = pl.when(in_time).then(age / threshold).otherwise(1.0).filter(slow)
    return (
        attempts.filter("scored")
        .filter(slow.any().over("job") & ~slow.all().over("job"))
        .group_by("job", maintain_order=True)
        .agg(
            tpr=in_time.filter(slow).mean(),
            fpr=in_time.filter(~slow).mean(),
            f1=2 * (in_time & slow).sum() / (in_time.sum() + slow.sum()),
            early_f1=2 * (early & slow).sum() / (early.sum() + slow.sum()),
            time_to_flag=spent.mean(),
            early_score=2 * (1 - spent).sum() / (in_time.sum() + slow.sum()),
        )
    )


def mean_scores(attempts: pl.DataFrame) -> dict[str, float | None]:
    """The number of jobs scored, and each figure's mean over them."""
    scores = job_scores(attempts)
    return {"jobs": len(scores), **scores.select(pl.col(*FIGURES).mean()).row(0, named=True)}


def best_clock(attempts: pl.DataFrame) -> float | None:
    """The early score of flagging every task at one share of the threshold, with the best share for these jobs."""
    ages = (pl.col("threshold_s") * (step * (1 / _CLOCK_STEPS)) for step in range(_CLOCK_STEPS))
    scores = [mean_scores(attempts.with_columns(flag_age_s=age))["early_score"] for age in ages]
    return max((score for score in scores if score is not None), default=None)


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
    began, actual = pl.col("began"), pl.col("actual")
    naive = began + (pl.col("time") - began) / pl.col("share_done")
    return (
        finishes.join(pl.DataFrame(spans, schema=schema, orient="row"), on="job", maintain_order="left")
        .filter(actual > pl.col("time"))
        .with_columns(
            error=(pl.col("finish") - actual).abs() / (actual - began),
            naive_error=(naive - actual).abs() / (actual - began),
            covered=actual.is_between("low", "high"),
        )
    )
