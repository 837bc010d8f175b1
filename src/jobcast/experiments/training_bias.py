"""Figure 2 of the Agatha paper: how the share of stragglers in the training set skews a regressor."""

import numpy as np
import polars as pl

from jobcast.stragglers.evaluation.replay import finished_job
from jobcast.stragglers.predictors.learners import REGRESSORS, fit_regressor, standardiser
from jobcast.stragglers.recording import RecordedJob
from jobcast.stragglers.settings import DEFAULT_LEARNER

_RARE_SHARE = 0.05


def predicted_run_times(job: RecordedJob, seed: int) -> pl.DataFrame:
    """For a held-out third of the tasks: the true run times and two models' predictions, as shares of the threshold."""
    finished = finished_job(job)
    x, duration = standardiser(finished.features)(finished.features), finished.duration_s
    duration = duration / np.quantile(duration, 0.9)
    test, train = np.split(np.random.default_rng(seed).permutation(len(duration)), [len(duration) // 3])
    slow, healthy = train[duration[train] > 1], train[duration[train] <= 1]
    trainings = {
        "5% stragglers": np.r_[healthy, slow[: round(len(healthy) * _RARE_SHARE / (1 - _RARE_SHARE))]],
        "oversampled": np.r_[healthy, np.resize(slow, len(healthy) if len(slow) else 0)],
    }
    predictions = {
        name: fit_regressor(REGRESSORS[DEFAULT_LEARNER](seed), x[rows], duration[rows])(x[test])
        for name, rows in trainings.items()
    }
    return pl.DataFrame({"job": [job.name] * len(test), "true": duration[test], **predictions})
