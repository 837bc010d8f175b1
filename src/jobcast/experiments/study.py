"""All of the Agatha paper's experiments on one task set."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from jobcast.errors import InputError
from jobcast.experiments import accuracy, interpretation
from jobcast.experiments.overhead import measure_costs
from jobcast.experiments.training_bias import predicted_run_times
from jobcast.experiments.trials import Trials
from jobcast.records.tasks import TaskSet
from jobcast.runtime.progress import Progress, silent
from jobcast.stragglers.replay import RecordedJob, Recording

FEWEST_TASKS = 20
CASE_STUDIES = 4


@dataclass(frozen=True)
class Study:
    source: str
    size: str
    notes: list[str]
    case_studies: list[str]
    tables: dict[str, pl.DataFrame]


def run_study(task_set: TaskSet, *, most_jobs: int, seed: int = 0, progress: Progress = silent) -> Study:
    whole = Recording.of(task_set)
    usable = replace(whole, jobs=list(filter(_has_stragglers, whole.jobs)))
    if not usable.jobs:
        raise InputError(
            task_set.source, f"it has no job with {FEWEST_TASKS} finished tasks and a straggler among them"
        )
    recording = usable.sample(most_jobs, seed)
    trials, cases = Trials(recording, seed, progress), recording.jobs[:CASE_STUDIES]
    tables = {"causes": interpretation.cause_weights(trials)}  # First, so that its replays serve the others too.
    steps: dict[str, Callable[[], pl.DataFrame]] = {
        "relevance": lambda: interpretation.relevance(tables["causes"]),
        "training_bias": lambda: pl.concat(predicted_run_times(job, seed) for job in cases),
        "accuracy": lambda: accuracy.table_3(trials),
        "completion": lambda: accuracy.completion(trials),
        "thresholds": lambda: accuracy.thresholds(trials),
        "training_shares": lambda: accuracy.training_shares(trials),
        "oversampling": lambda: accuracy.oversampling(trials),
        "learners": lambda: accuracy.learners(trials),
        "overhead": lambda: pl.DataFrame(
            {"model": model} | measure_costs(recording, model).rates() for model in accuracy.SCHEDULED
        ),
    }
    for done, (name, step) in enumerate(steps.items(), start=1):
        tables[name] = step()
        progress(task_set.source, done, len(steps))
    used, every = (sum(len(job.tasks) for job in each.jobs) for each in (recording, whole))
    size = f"{len(recording.jobs):,} of {len(whole.jobs):,} jobs, with {used:,} of {every:,} tasks"
    return Study(task_set.source, size, [*task_set.notes.lines(), *whole.remarks], [job.name for job in cases], tables)


def _has_stragglers(job: RecordedJob) -> bool:
    threshold_s = job.percentile_s(90) or 0
    return len(job.durations_s) >= FEWEST_TASKS and threshold_s > 0 and (job.durations_s > threshold_s).any()
