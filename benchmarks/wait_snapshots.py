"""The default model's learner and calibration on daily snapshots of a fair-share cluster with GPUs.

The table (Graham-2021.parquet) has a row per job pending at noon, not a whole log. So the queue cannot be simulated,
and the features are those of the default model that the table can supply. After three weeks of warm-up, each week is
forecast from what was known before it. The `*_run_hours` columns are left out: they hold the run times that pending
jobs turned out to have.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from jobcast.core.outcomes import Outcomes
from jobcast.waits.past import Lessons, Past
from jobcast.waits.rehearsal import calibration_groups, new_stretches

from benchmarks.tables import print_table
from jobcast.core.backtests import Moment
from jobcast.core.durations import HOUR_S, WEEK_S
from jobcast.core.forecasts import Distributions
from jobcast.waits.calibration import calibrate
from jobcast.waits.models.default import DefaultWaits
from jobcast.waits.models.hazards import fit_hazards
from jobcast.waits.scores import log_errors, score

WARMUP_S = 3 * WEEK_S
PEERS = {
    "partition": ["partition"],
    "account": ["account"],
    "account_partition": ["account", "partition"],
}


def with_features(jobs: pl.DataFrame) -> tuple[pl.DataFrame, list[str], list[str]]:
    """The table, and the names of its plain features and of its time scales."""
    twins = ["poll_time", "account", "partition", "req_cpus", "req_gpus", "time_limit_sec"]
    scales = {"age_s": pl.col("poll_time") - pl.col("eligible_time"), "limit_s": pl.col("time_limit_sec")}
    for scope in ("", "p_", "a_", "p_a_"):
        for unit in ("core", "gpu"):
            running = pl.col(f"r_{scope}{unit}s_above").clip(lower_bound=1)
            scales[f"{scope}{unit}_work_ahead_s"] = pl.col(f"q_{scope}{unit}_hours_above") * HOUR_S / running
            scales[f"{scope}{unit}_running_work_s"] = pl.col(f"r_{scope}{unit}_hours_above") * HOUR_S / running
    for name, keys in PEERS.items():
        scales[f"{name}.oldest_s"] = scales["age_s"].max().over("poll_time", *keys)
    jobs = jobs.with_columns(**scales).with_columns(pl.int_range(pl.len()).over(twins).alias("user_shape.earlier_jobs"))
    scale_names = list(scales)
    for name, keys in PEERS.items():
        jobs = with_recent_waits(jobs, name, keys)
        scale_names += [f"{name}.recent_wait_s", f"{name}.usual_wait_s", f"{name}.pace_s"]
    given = [name for name in jobs.columns if name.startswith(("q_", "r_", "req_")) and "run_hours" not in name]
    others = ["user_shape.earlier_jobs", *(f"{name}.since_start_s" for name in PEERS)]
    return jobs, [*given, *others, *scale_names], scale_names


def with_recent_waits(jobs: pl.DataFrame, name: str, keys: list[str]) -> pl.DataFrame:
    """From the jobs of the same group that had started by the time of the snapshot."""
    ahead = pl.col({"partition": "q_p_jobs_above", "account": "q_a_jobs_above"}.get(name, "q_p_a_jobs_above")) + 1
    log_wait = (pl.col("poll_wait_sec") + 60).log()
    started = jobs.sort("start_time", maintain_order=True).select(
        *keys,
        seen_at=pl.col("start_time"),
        recent=log_wait.ewm_mean(alpha=0.3).over(keys).exp(),
        usual=log_wait.ewm_mean(alpha=0.01).over(keys).exp(),
        pace=(log_wait - ahead.log()).ewm_mean(alpha=0.03).over(keys).exp(),
    )
    joined = jobs.join_asof(
        started, left_on="poll_time", right_on="seen_at", by=keys, allow_exact_matches=False, check_sortedness=False
    )
    return (
        joined.with_columns(
            (pl.col("poll_time") - pl.col("seen_at")).alias(f"{name}.since_start_s"),
            (pl.col("pace") * ahead).alias(f"{name}.pace_s"),
        )
        .rename({"recent": f"{name}.recent_wait_s", "usual": f"{name}.usual_wait_s"})
        .drop("seen_at", "pace")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshots", type=Path)
    jobs = pl.read_parquet(parser.parse_args().snapshots).with_columns(pl.col(pl.Datetime).dt.epoch("s").cast(float))
    jobs, plain, scales = with_features(jobs.sort("poll_time", "submit_time", maintain_order=True))
    asked_at, started_at = jobs["poll_time"].to_numpy(writable=True), jobs["start_time"].to_numpy(writable=True)
    outcomes = Outcomes(asked_at, asked_at, started_at, np.full(len(jobs), np.inf))
    lessons = Lessons(jobs.select(pl.col(plain).cast(pl.Float32)).to_numpy(), outcomes, np.ones(len(jobs), bool))

    model = DefaultWaits(Moment.WAITING, seed=0)
    model.design = replace(model.design, names=tuple(plain), plain=tuple(plain), scales=tuple(scales), week_time=None)
    weeks = []
    for begins_at in np.arange(asked_at[0] + WARMUP_S, asked_at[-1] + 1, WEEK_S):
        seen = Past(lessons, begins_at).latest(model.most_lessons)
        hazards = fit_hazards(model.design, seen, model.weights(seen.features), seed=0)
        weeks.append(hazards.predict(lessons.features[(asked_at >= begins_at) & (asked_at < begins_at + WEEK_S)]))
    raw = Distributions(np.concatenate([week.quantiles_s for week in weeks]))
    scored = asked_at >= asked_at[0] + WARMUP_S
    uses_gpus, actual_s = jobs["req_gpus"].to_numpy()[scored] > 0, (started_at - asked_at)[scored]
    groups = calibration_groups(np.zeros(len(raw), int), raw, uses_gpus)
    forecasts = calibrate(raw, groups, outcomes[scored], new_stretches())

    names = ("log_error", "coverage_50", "coverage_80", "coverage_90", "coverage_95")
    table = []
    for label, rows in (("all", slice(None)), ("with GPUs", uses_gpus), ("without", ~uses_gpus)):
        figures = score(actual_s[rows], forecasts[rows], 0.9)
        close = log_errors(actual_s[rows], forecasts[rows].median()) <= np.log(2)
        cells = (f"{figure:.3f}" for figure in (close.mean(), *(figures[name] for name in names)))
        table.append([label, f"{len(close):,}", *cells])
    print_table(["Jobs", "Count", "Within a factor of two", "`log_error`", "50%", "80%", "90%", "95%"], table)


if __name__ == "__main__":
    main()
