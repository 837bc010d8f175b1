"""Score every straggler model that could run live, what acting on its flags gains, and the finish forecast."""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

limit_threads(1)

from jobcast.io.read import read_tasks  # noqa: E402
from jobcast.stragglers.evaluation.mitigation import POLICIES, simulate  # noqa: E402
from jobcast.stragglers.evaluation.replay import play  # noqa: E402
from jobcast.stragglers.evaluation.scores import finish_errors, mean_scores, outcomes  # noqa: E402
from jobcast.stragglers.predictors.registry import MODELS, StragglerModel  # noqa: E402
from jobcast.stragglers.predictors.rules import SPARK_RECORD_COUNTS, SparkRule  # noqa: E402
from jobcast.stragglers.recording import Recording  # noqa: E402
from jobcast.stragglers.settings import MonitorSettings, Threshold  # noqa: E402

P90 = MonitorSettings(threshold=Threshold(percentile=90), min_delay_s=0, explain=False)
AUTO = replace(P90, threshold=Threshold())
DRAWS = 500
SPARK_QUANTILES = (0.01, 0.5, 0.75)
SPARK_MULTIPLIERS = (1.0, 1.25)


@cache
def recording_of(path):
    return Recording.of(read_tasks(path))


def judged(recording, settings, model=None):
    return outcomes(recording, play(recording, settings, model=model).flags, settings.threshold)


def mean_cell(savings):
    return f"{fmean(saving.cut for saving in savings):.1%} for {fmean(saving.extra_work for saving in savings):+.1%}"


def rows_of(settings, paths):
    """The cells of one model in the table of scores, and in that of savings."""
    attempts = [judged(recording_of(path), settings) for path in paths]
    cell = "{early_score:.3f} ({tpr:.2f}, {fpr:.2f}, {time_to_flag:.2f})"
    savings = ([simulate(table, policy, draws=DRAWS) for table in attempts] for policy in POLICIES)
    return [cell.format(**mean_scores(table)) for table in attempts], list(map(mean_cell, savings))


def compare_models(paths, models, processes):
    runs = {"default": P90, "default, `auto`": AUTO} if "default" in models else {}
    runs |= {name: replace(P90, model=name) for name in models}
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        scores, savings = zip(*pool.map(partial(rows_of, paths=paths), runs.values()), strict=True)
    print_table(
        ["Model", *(path.name for path in paths)],
        ([name, *cells] for name, cells in zip(runs, scores, strict=True)),
        title="Each cell is `early_score` (`tpr`, `fpr`, `time_to_flag`):",
    )
    print_table(
        ["Model", *(f"{policy.action}, {policy.assumption}".capitalize() for policy in POLICIES)],
        ([name, *cells] for name, cells in zip(runs, savings, strict=True)),
        title="The simulated cut in completion time, for the net extra work, as a mean over the sets:",
    )


def without_unused_samples(recording):
    """Spark's rule reads only record counts, and playing the other samples would take most of the time."""
    jobs = [
        job if set(SPARK_RECORD_COUNTS) & set(job.samples.columns) else replace(job, samples=job.samples.clear())
        for job in recording.jobs
    ]
    return replace(recording, jobs=jobs)


def tune_spark(paths):
    recordings = [without_unused_samples(recording_of(path)) for path in paths]
    rows = []
    for quantile, multiplier in itertools.product(SPARK_QUANTILES, SPARK_MULTIPLIERS):
        rule = SparkRule(quantile, multiplier)
        attempts = [judged(each, P90, StragglerModel(lambda *_, rule=rule: rule)) for each in recordings]
        rows.append([quantile, multiplier, mean_cell([simulate(each, POLICIES[0], draws=DRAWS) for each in attempts])])
    print_table(["Spark's quantile", "Multiplier", "Backup copy, fresh duration"], rows, left=0)


def score_finishes(paths):
    rows = []
    for path in paths:
        sized = recording_of(path).with_known_sizes()
        errors = finish_errors(sized, play(sized, AUTO, finishes=True).finishes)
        means = errors.select("error", "naive_error", "covered").mean().row(0)
        rows.append([path.name, *(f"{mean:.0%}" for mean in means)])
    print_table(["Set", "Error", "Error of extrapolating", "90% interval held"], rows)


def main() -> None:
    live = [name for name, model in MODELS.items() if not model.needs_hindsight]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=live)
    parser.add_argument(
        "--parts", nargs="+", choices=("models", "spark", "finish"), default=("models", "spark", "finish")
    )
    parser.add_argument("--jobs", type=int, default=2, help="models to score at once")
    arguments = parser.parse_args()
    if "models" in arguments.parts:
        compare_models(arguments.sets, arguments.models, arguments.jobs)
    if "spark" in arguments.parts:
        tune_spark(arguments.sets)
    if "finish" in arguments.parts:
        score_finishes(arguments.sets)


if __name__ == "__main__":
    main()
