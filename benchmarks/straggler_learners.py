"""Choose the settings of the paper's five learners by cross-validation, inside jobs drawn from task sets."""

import argparse
from pathlib import Path

from jobcast.runtime.threads import limit_threads

GRIDS = {
    "boosting": {"max_depth": [1, 2, 3], "learning_rate": [0.03, 0.1]},
    "ridge": {"alpha": [0.1, 1.0, 10.0]},
    "svr": {"C": [0.3, 1.0, 10.0]},
    "forest": {"min_samples_leaf": [1, 3, 10]},
    "network": {"alpha": [0.01, 1.0]},
}
JOBS_PER_SET = 3
TASKS_PER_JOB = 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="task sets with metrics")
    paths = parser.parse_args().sets
    limit_threads(1)
    import numpy as np
    from sklearn.model_selection import KFold, ParameterGrid

    from jobcast.io.read import read_tasks
    from jobcast.stragglers.evaluation.replay import finished_job
    from jobcast.stragglers.predictors.learners import REGRESSORS, fit_regressor, standardiser
    from jobcast.stragglers.recording import Recording

    folds = []
    for path in paths:
        for job in map(finished_job, Recording.of(read_tasks(path)).sample(JOBS_PER_SET).jobs):
            rows = np.random.default_rng(0).permutation(len(job.duration_s))[:TASKS_PER_JOB]
            x, y = standardiser(job.features)(job.features[rows]), job.duration_s[rows]
            folds += [(x[train], y[train], x[test], y[test], y.std()) for train, test in KFold(3).split(x)]
    print("| Learner | Settings | Mean absolute error, in standard deviations |\n|---|---|--:|")
    for learner, grid in GRIDS.items():
        for settings in ParameterGrid(grid):
            errors = [
                np.abs(fit_regressor(REGRESSORS[learner](0).set_params(**settings), x, y)(x_test) - y_test).mean()
                / unit
                for x, y, x_test, y_test, unit in folds
            ]
            print(f"| {learner} | {settings} | {np.mean(errors):.3f} |", flush=True)


if __name__ == "__main__":
    main()
