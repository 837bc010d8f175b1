"""Score every straggler model that could run live, what acting on its flags gains, and the finish forecast."""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

limit_threads(1)

from jobcast.sources.read import read_tasks  # noqa: E402
from jobcast.stragglers.evaluation.mitigation import POLICIES, simulate  # noqa: E402
from jobcast.stragglers.evaluation.replay import play  # noqa: E402
from jobcast.stragglers.evaluation.scores import finish_errors, mean_scores, outcomes  # noqa: E402
from jobcast.stragglers.predictors.registry import MODELS, StragglerModel  # noqa: E402
from jobcast.stragglers.predictors.rules import SPARK_RECORD_COUNTS, Speculation  # noqa: E402
from jobcast.stragglers.recording import Recording  # noqa: E402
from jobcast.stragglers.settings import Settings, Threshold  # noqa: E402

P90 = Settings(threshold=Threshold(percentile=90), min_delay_s=0, explain=False)
AUTO = replace(P90, threshold=Threshold())
DRAWS = 500
SPARK_QUANTILES = (0.01, 0.5, 0.75)
SPARK_MULTIPLIERS = (1.0, 1.25)


def judged(recordings, settings, model=None):
    return [outcomes(each, play(each, settings, model=model).flags, settings.threshold) for each in recordings]


def savings(attempts, policy):
    each = [simulate(table, policy, draws=DRAWS) for table in attempts]
    return f"{fmean(saving.cut for saving in each):.1%} for {fmean(saving.extra_work for saving in each):+.1%}"


def compare_models(names, recordings, models):
    runs = {"default": P90, "default, `auto`": AUTO} if "default" in models else {}
    runs |= {name: replace(P90, model=name) for name in models}
    results = {name: judged(recordings, settings) for name, settings in runs.items()}
    cell = "{early_score:.3f} ({tpr:.2f}, {fpr:.2f}, {time_to_flag:.2f})"
    print_table(
        ["Model", *names],
        ([name, *(cell.format(**mean_scores(table)) for table in attempts)] for name, attempts in results.items()),
        title="Each cell is `early_score` (`tpr`, `fpr`, `time_to_flag`):",
    )
    print_table(
        ["Model", *(f"{policy.action}, {policy.assumption}".capitalize() for policy in POLICIES)],
        ([name, *(savings(attempts, policy) for policy in POLICIES)] for name, attempts in results.items()),
        title="The simulated cut in completion time, for the net extra work, as a mean over the sets:",
    )


def without_unused_samples(recording):
    """Spark's rule reads only record counts, and playing the other samples would take most of the time."""
    jobs = [
        job if set(SPARK_RECORD_COUNTS) & set(job.samples.columns) else replace(job, samples=job.samples.clear())
        for job in recording.jobs
    ]
    return replace(recording, jobs=jobs)


def tune_spark(recordings):
    recordings = [without_unused_samples(each) for each in recordings]
    rows = []
    for quantile, multiplier in itertools.product(SPARK_QUANTILES, SPARK_MULTIPLIERS):
        rule = Speculation(quantile, multiplier)
        attempts = judged(recordings, P90, StragglerModel(lambda *_, rule=rule: rule))
        rows.append([quantile, multiplier, savings(attempts, POLICIES[0])])
    print_table(["Spark's quantile", "Multiplier", "Copy, fresh run time"], rows, left=0)


def score_finishes(names, recordings):
    rows = []
    for name, recording in zip(names, recordings, strict=True):
        sized = recording.with_known_sizes()
        errors = finish_errors(sized, play(sized, AUTO, finishes=True).finishes)
        rows.append([name, *(f"{mean:.0%}" for mean in errors.select("error", "naive_error", "covered").mean().row(0))])
    print_table(["Set", "Error", "Error of extrapolating", "90% interval held"], rows)


def main() -> None:
    live = [name for name, model in MODELS.items() if not model.needs_hindsight]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=live)
    parser.add_argument(
        "--parts", nargs="+", choices=("models", "spark", "finish"), default=("models", "spark", "finish")
    )
    arguments = parser.parse_args()
    names, recordings = (
        [path.name for path in arguments.sets],
        [Recording.of(read_tasks(path)) for path in arguments.sets],
    )
    if "models" in arguments.parts:
        compare_models(names, recordings, arguments.models)
    if "spark" in arguments.parts:
        tune_spark(recordings)
    if "finish" in arguments.parts:
        score_finishes(names, recordings)


if __name__ == "__main__":
    main()
