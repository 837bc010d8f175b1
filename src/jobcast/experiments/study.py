"""All of the Agatha paper's experiments on one task set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.core.tasks import TaskSet
from jobcast.core.text import counted
from jobcast.experiments import accuracy, interpretation
from jobcast.experiments.overhead import measure_costs
from jobcast.experiments.training_bias import predicted_run_times
from jobcast.experiments.trials import Trials
from jobcast.io.read import Paths
from jobcast.runs.replaying.divided_trace import DividedTrace, TracePart, divided_trace
from jobcast.runtime.workers import ONE_CORE, Workers
from jobcast.stragglers.recording import RecordedJob, Recording

MIN_TASKS = 20
CASE_STUDIES = 4


@dataclass(frozen=True)
class Study:
    source: str
    size: str
    notes: list[str]
    case_studies: list[str]
    tables: dict[str, pl.DataFrame]


@dataclass(frozen=True)
class Sample:
    """The jobs that are studied. Unlike their trace, they must fit in memory."""

    recording: Recording
    size: str
    notes: list[str]


def draw_sample(
    trace: Paths | TaskSet,
    *,
    max_jobs: int,
    seed: int = 0,
    reading: ReadOptions | None = None,
    workers: Workers = ONE_CORE,
    progress: Progress = silent,
) -> Sample:
    with divided_trace(trace, None, reading or ReadOptions(), workers, progress) as divided:
        readers = workers if divided.on_disk else ONE_CORE
        censuses = readers.results([partial(_census, part) for part in divided.parts])
        jobs = pl.concat(census.with_columns(part=place) for place, census in enumerate(censuses))
        usable = jobs.filter("usable").sort("job")
        if usable.is_empty():
            raise InputError(
                divided.source, f"it has no job with {MIN_TASKS} finished tasks and a straggler among them"
            )
        chosen = usable[np.random.default_rng(seed).permutation(len(usable))[:max_jobs]]
        size = f"{len(chosen):,} of {counted(len(jobs), 'job')}"
        size += f", with {chosen['tasks'].sum():,} of {jobs['tasks'].sum():,} tasks"
        return Sample(_fetched(divided, chosen, readers), size, divided.notes)


def run_study(sample: Sample, *, seed: int = 0, workers: Workers = ONE_CORE, progress: Progress = silent) -> Study:
    recording = sample.recording
    trials, cases = Trials(recording, seed, workers, progress), recording.jobs[:CASE_STUDIES]
    tables = {"causes": interpretation.cause_weights(trials)}  # First, so that its replays serve the others too.
    steps: dict[str, Callable[[], pl.DataFrame]] = {
        "relevance": lambda: interpretation.relevance(tables["causes"]),
        "training_bias": lambda: pl.concat(workers.results([partial(predicted_run_times, job, seed) for job in cases])),
        "accuracy": lambda: accuracy.table_3(trials),
        "completion": lambda: accuracy.completion(trials),
        "thresholds": lambda: accuracy.thresholds(trials),
        "training_shares": lambda: accuracy.training_shares(trials),
        "oversampling": lambda: accuracy.oversampling(trials),
        "learners": lambda: accuracy.learners(trials),
        "overhead": lambda: _overhead(recording, workers),
    }
    for done, (name, step) in enumerate(steps.items(), start=1):
        tables[name] = step()
        progress(recording.source, done, len(steps))
    return Study(recording.source, sample.size, sample.notes, [job.name for job in cases], tables)


def _overhead(recording: Recording, workers: Workers) -> pl.DataFrame:
    costs = workers.results([partial(measure_costs, recording, model) for model in accuracy.SCHEDULED])
    return pl.DataFrame({"model": model} | each.rates() for model, each in zip(accuracy.SCHEDULED, costs, strict=True))


def _census(part: TracePart) -> pl.DataFrame:
    rows = [(job.name, len(job.tasks), _has_stragglers(job)) for job in part.recording().jobs]
    return pl.DataFrame(rows, schema=["job", "tasks", "usable"], orient="row")


def _fetched(divided: DividedTrace, chosen: pl.DataFrame, workers: Workers) -> Recording:
    wanted = chosen.group_by("part").agg("job").iter_rows()
    found = list(workers.results([partial(_only, divided.parts[place], set(names)) for place, names in wanted]))
    jobs = sorted((job for recording in found for job in recording.jobs), key=lambda job: job.name)
    return replace(found[0], source=divided.source, jobs=jobs)


def _only(part: TracePart, names: set[str]) -> Recording:
    recording = part.recording()
    return replace(recording, jobs=[job for job in recording.jobs if job.name in names])


def _has_stragglers(job: RecordedJob) -> bool:
    threshold_s = job.percentile_s(90) or 0
    return len(job.durations_s) >= MIN_TASKS and threshold_s > 0 and (job.durations_s > threshold_s).any()
