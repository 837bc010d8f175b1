"""Sections 5.1 to 5.6 of the Agatha paper: accuracy, completion time, and sensitivity."""

from functools import partial
from itertools import product

import polars as pl

from jobcast.experiments.trials import Trials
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
    return pl.DataFrame(trial.rates() | tail_rates(trial.attempts) for trial in trials.grid(model=COMPARED))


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
    cases = product(trials.grid(model=SCHEDULED), (*MACHINES, None))
    calls = [partial(_cuts, trial.settings.model, trial.attempts, machines, trials.seed) for trial, machines in cases]
    return pl.DataFrame(trials.workers.results(calls))


def _cuts(model: str, attempts: pl.DataFrame, machines: int | None, seed: int) -> dict[str, object]:
    return {"model": model, "machines": machines} | {
        action: simulate(attempts, Policy(keep_original, True, machines), draws=_DRAWS, seed=seed).cut
        for action, keep_original in (("relaunch", False), ("backup", True))
    }


def thresholds(trials: Trials) -> pl.DataFrame:
    grid = trials.grid(model=("agatha", DEFAULT_MODEL), threshold=[Threshold(percentile=each) for each in PERCENTILES])
    return pl.DataFrame(trial.rates(percentile=trial.settings.threshold.percentile) for trial in grid)


def training_shares(trials: Trials) -> pl.DataFrame:
    grid = trials.grid(model=("agatha", "agatha-no-updates"), training_share=[each / 100 for each in TRAINING_PERCENTS])
    return pl.DataFrame(trial.rates(percent=round(100 * trial.settings.training_share)) for trial in grid)


def oversampling(trials: Trials) -> pl.DataFrame:
    grid = trials.grid(model=("correlation", "oversample-1/6", "oversample-2/3", "agatha"))
    return pl.DataFrame(trial.rates() for trial in grid)


def learners(trials: Trials) -> pl.DataFrame:
    grid = trials.grid(learner=REGRESSORS, model=("correlation", "agatha"))
    return pl.DataFrame({"learner": trial.settings.learner} | trial.rates() for trial in grid)
