"""The accuracy of `jobcast backtest` on each log: of the default, by queue and size too, and of the other models."""

import argparse
from pathlib import Path
from statistics import fmean

import polars as pl

import jobcast
from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

FIGURES = ("mae", "log_error", "interval_score", "coverage", "coverage_long")
COMPARED = ("mae", "log_error", "coverage")
MIN_JOBS = 500
SIZE = pl.coalesce("cpus", "nodes").log(4).floor().clip(0).pipe(lambda power: 4**power).cast(pl.Int64)


def coverage_by(classes: pl.Expr, log: jobcast.JobLog, forecasts: pl.DataFrame) -> str:
    jobs = forecasts.drop_nulls("actual").join(log.jobs.unique("job", keep="first"), on="job")
    held = pl.col("actual").is_between(pl.col("low") - 1, pl.col("high") + 1).mean()
    found = jobs.group_by(name=classes).agg(held=held, jobs=pl.len()).filter(pl.col("jobs") >= MIN_JOBS).sort("name")
    return ", ".join(f"{name if name is not None else 'all'}: {held:.2f}" for name, held, _ in found.iter_rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--models", default="default,karnak,plan,recent", help="separated by commas")
    arguments = parser.parse_args()
    limit_threads(1)
    first, *_ = models = arguments.models.split(",")
    logs, classes = {}, []
    for path in arguments.logs:
        log, name = jobcast.read_jobs(path), path.name.partition(".")[0]
        result = jobcast.backtest(log, model=models, jobs=1)
        logs[name] = {row["model"]: row for row in result.scores.fill_null(0).to_dicts()}
        own = result.forecasts.filter(model=first)
        classes.append([name, coverage_by(pl.col("queue"), log, own), coverage_by(SIZE, log, own)])
    logs["**mean**"] = {
        model: {name: fmean(row[model][name] for row in logs.values()) for name in FIGURES} for model in models
    }
    print_table(
        ["Log", *(f"`{name}`" for name in FIGURES), *(f"`{model}`" for model in models[1:])],
        (
            [
                log,
                *(f"{row[first][name]:.3f}" for name in FIGURES),
                *(" / ".join(f"{row[model][name]:.2f}" for name in COMPARED) for model in models[1:]),
            ]
            for log, row in logs.items()
        ),
    )
    print_table(["Coverage", "By queue", "By size, from so many CPUs (or nodes) on"], classes, left=3)


if __name__ == "__main__":
    main()
