"""Sections 5.1 to 5.6 of the Agatha paper: accuracy, completion time, and sensitivity."""

from dataclasses import replace
from functools import partial

import polars as pl

from jobcast.experiments.trials import PAPER, Trials
from jobcast.stragglers.evaluation.mitigation import Policy, simulate
from jobcast.stragglers.evaluation.scores import exact_mean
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
    runs = trials.prepare(replace(PAPER, model=model) for model in COMPARED)
    return pl.DataFrame({"model": run.model, **trials.rates(run), **tail_rates(trials.attempts(run))} for run in runs)


def tail_rates(attempts: pl.DataFrame) -> dict[str, float | None]:
    """The true positive rate in each band, as a mean over the jobs with a task in it."""
    rank = pl.col("duration").rank("max") / pl.col("duration").count()
    caught = (pl.col("flag_age_s") < pl.col("threshold_s")).fill_null(False)
    rates = {
        band: caught.filter(pl.col("straggler") & (rank > low) & (rank <= high)).mean()
        for band, (low, high) in TAIL_BANDS.items()
    }
    by_job = attempts.filter("scored").group_by("job").agg(**rates)
    return {band: exact_mean(by_job[band]) for band in TAIL_BANDS}


def completion(trials: Trials) -> pl.DataFrame:
    """The cut in completion time by Algorithm 3 (`machines` is null) and Algorithm 4, and by backup copies."""
    runs = trials.prepare(replace(PAPER, model=model) for model in SCHEDULED)
    attempts = {run.model: trials.attempts(run) for run in runs}
    cases = [(model, machines) for model in SCHEDULED for machines in (*MACHINES, None)]
    cuts = trials.workers.results([partial(_cuts, attempts[model], machines, trials.seed) for model, machines in cases])
    return pl.DataFrame(
        {"model": model, "machines": machines, **cut} for (model, machines), cut in zip(cases, cuts, strict=True)
    )


def _cuts(attempts: pl.DataFrame, machines: int | None, seed: int) -> dict[str, float]:
    return {
        action: simulate(attempts, Policy(keep_original, True, machines), draws=_DRAWS, seed=seed).cut
        for action, keep_original in (("relaunch", False), ("backup", True))
    }


def thresholds(trials: Trials) -> pl.DataFrame:
    runs = trials.prepare(
        replace(PAPER, model=model, threshold=Threshold(percentile=percentile))
        for model in ("agatha", DEFAULT_MODEL)
        for percentile in PERCENTILES
    )
    return pl.DataFrame(
        {"model": run.model, "percentile": run.threshold.percentile} | trials.rates(run) for run in runs
    )


def training_shares(trials: Trials) -> pl.DataFrame:
    runs = trials.prepare(
        replace(PAPER, model=model, training_share=percent / 100)
        for model in ("agatha", "agatha-no-updates")
        for percent in TRAINING_PERCENTS
    )
    return pl.DataFrame(
        {"model": run.model, "percent": round(100 * run.training_share)} | trials.rates(run) for run in runs
    )


def oversampling(trials: Trials) -> pl.DataFrame:
    models = ("correlation", "oversample-1/6", "oversample-2/3", "agatha")
    runs = trials.prepare(replace(PAPER, model=model) for model in models)
    return pl.DataFrame({"model": run.model} | trials.rates(run) for run in runs)


def learners(trials: Trials) -> pl.DataFrame:
    runs = trials.prepare(
        replace(PAPER, model=model, learner=learner) for learner in REGRESSORS for model in ("correlation", "agatha")
    )
    return pl.DataFrame({"learner": run.learner, "model": run.model} | trials.rates(run) for run in runs)
