"""Every question that the default models answer, on each log: its error, and its coverage at four confidences.

Each row is what `jobcast backtest LOG --target T --when W` gives. One walk through the log makes them all.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np

import jobcast
from benchmarks.tables import print_table
from jobcast.core.backtests import Moment, Target
from jobcast.core.durations import WEEK_S
from jobcast.core.progress import silent
from jobcast.runtime.threads import limit_threads
from jobcast.runtime.workers import ONE_CORE
from jobcast.waits.backtest import Trial
from jobcast.waits.queries import MOMENTS
from jobcast.waits.scores import score

FIGURES = ("mae", "log_error", "coverage_50", "coverage_80", "coverage_90", "coverage_95")


def measure(log: jobcast.JobLog) -> Iterator[tuple[str, str, dict[str, float]]]:
    trial = Trial.of(log, 8 * WEEK_S, Target.FINISH, Moment.SUBMISSION, 0.9, 0)
    keys, made = jobcast.Forecaster().replay(trial.jobs, Target.FINISH, MOMENTS, trial.since, ONE_CORE, silent)
    for target in Target:
        actual_s = trial.asked(keys, made, target)["actual"].to_numpy()
        for number, moment in enumerate(MOMENTS[:-1] if target is Target.WAIT else MOMENTS):
            rows = made.queries["is_scored"] & (made.queries["moment"] == number) & ~np.isnan(actual_s)
            yield target, moment, score(actual_s[rows], made.distributions[target][rows], 0.9)
    yield "run, by `last-two`", "submission", jobcast.backtest(log, target="run", model="last-two").scores.to_dicts()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    limit_threads(1)
    results, rows = defaultdict(list), []
    for path in parser.parse_args().logs:
        for target, moment, figures in measure(jobcast.read_jobs(path)):
            results[target, moment].append(figures)
    *defaults, (simple, simple_scores) = results.items()
    for question, scores in defaults:
        held = [each["coverage_90"] for each in scores]
        means = (f"{fmean(each[name] for each in scores):.3f}" for name in FIGURES)
        rows.append([*question, *means, f"{min(held):.3f} to {max(held):.3f}"])
    rows.append([*simple, *(f"{fmean(each[name] for each in simple_scores):.3f}" for name in FIGURES[:2]), *[""] * 5])
    print_table(["Target", "When", "`mae`", "`log_error`", "50%", "80%", "90%", "95%", "90%, by log"], rows, left=2)


if __name__ == "__main__":
    main()
