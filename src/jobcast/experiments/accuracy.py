"""Sections 5.1 to 5.6 of the Agatha paper: accuracy, completion time, and sensitivity."""

from dataclasses import replace

import polars as pl

from jobcast.experiments.trials import PAPER, Trials
from jobcast.stragglers.mitigation import Policy, simulate
from jobcast.stragglers.predictors.learners import REGRESSORS
from jobcast.stragglers.settings import DEFAULT_MODEL, Threshold

COMPARED = ("correlation", "correlation-oracle", "logreg", "wrangler", "agatha", "causal-oracle", DEFAULT_MODEL)
SCHEDULED = ("correlation", "logreg", "wrangler", "agatha", DEFAULT_MODEL)
TAIL_BANDS = {"p95": (0.0, 0.95), "p99": (0.95, 0.99), "p99+": (0.99, 1.01)}
"""Each band holds the stragglers whose run times lie between two quantiles."""
MACHINES = (100, 300, 500, 700, 900)
PERCENTILES = (70, 80, 90, 95)
TRAINING_PERCENTS = (2, 4, 8, 12, 16, 20)
_DRAWS = 20


def table_3(trials: Trials) -> pl.DataFrame:
    runs = [replace(PAPER, model=model) for model in COMPARED]
    return pl.DataFrame({"model": run.model, **trials.rates(run), **tail_rates(trials.attempts(run))} for run in runs)


def tail_rates(attempts: pl.DataFrame) -> dict[str, float | None]:
    """The true positive rate in each band, as a mean over the jobs with a task in it."""
    rank = pl.col("duration").rank("max") / pl.col("duration").count()
    caught = (pl.col("flag_age_s") < pl.col("threshold_s")).fill_null(False)
    rates = {
        band: caught.filter(pl.col("straggler") & (rank > low) & (rank <= high)).mean()
        for band, (low, high) in TAIL_BANDS.items()
    }
    return attempts.filter("scored").group_by("job").agg(**rates).drop("job").mean().row(0, named=True)


def completion(trials: Trials) -> pl.DataFrame:
    """The cut in completion time by Algorithm 3 (`machines` is null) and Algorithm 4, and by backup copies."""
    rows = []
    for model in SCHEDULED:
        attempts = trials.attempts(replace(PAPER, model=model))
        for machines in (*MACHINES, None):
            relaunch, backup = (
                simulate(attempts, Policy(keep_original, True, machines), draws=_DRAWS, seed=trials.seed).cut
                for keep_original in (False, True)
            )
            rows.append({"model": model, "machines": machines, "relaunch": relaunch, "backup": backup})
    return pl.DataFrame(rows)


def thresholds(trials: Trials) -> pl.DataFrame:
    return pl.DataFrame(
        {"model": model, "percentile": percentile}
        | trials.rates(replace(PAPER, model=model, threshold=Threshold(percentile=percentile)))
        for model in ("agatha", DEFAULT_MODEL)
        for percentile in PERCENTILES
    )


def training_shares(trials: Trials) -> pl.DataFrame:
    return pl.DataFrame(
        {"model": model, "percent": percent} | trials.rates(replace(PAPER, model=model, training_share=percent / 100))
        for model in ("agatha", "agatha-no-updates")
        for percent in TRAINING_PERCENTS
    )


def oversampling(trials: Trials) -> pl.DataFrame:
    models = ("correlation", "oversample-1/6", "oversample-2/3", "agatha")
    return pl.DataFrame({"model": model} | trials.rates(replace(PAPER, model=model)) for model in models)


def learners(trials: Trials) -> pl.DataFrame:
    return pl.DataFrame(
        {"learner": learner, "model": model} | trials.rates(replace(PAPER, model=model, learner=learner))
        for learner in REGRESSORS
        for model in ("correlation", "agatha")
    )
