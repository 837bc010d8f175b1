"""Replaying a task trace through the straggler monitor, and scoring its flags."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import polars as pl

from jobcast.errors import UsageError
from jobcast.records.reading import ReadOptions
from jobcast.records.replays import Replay
from jobcast.records.tasks import TaskSet
from jobcast.runtime.progress import Progress, silent
from jobcast.sources.read import Paths, read_tasks
from jobcast.stragglers.earlier import earlier_runs
from jobcast.stragglers.job import FEWEST_TO_COMPARE
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.mitigation import POLICIES, simulate
from jobcast.stragglers.predictors.registry import find_model
from jobcast.stragglers.replay import Played, Recording, play
from jobcast.stragglers.scores import FIGURES, best_clock, finish_errors, mean_scores, outcomes
from jobcast.stragglers.settings import (
    DEFAULT_CAUTION,
    DEFAULT_LEARNER,
    DEFAULT_MODEL,
    Settings,
    Threshold,
    parse_min_delay_s,
)

_SCORE_SCHEMA = pl.Schema({"model": pl.String, "jobs": pl.Int64} | dict.fromkeys((*FIGURES, "best_clock"), pl.Float64))
_JOB_SCHEMA = pl.Schema(
    {"job": pl.String, "too_small": pl.Boolean}
    | dict.fromkeys(("expected", "succeeded", "failed", "running"), pl.Int64)
)


def replay(
    trace: Paths | TaskSet,
    *,
    model: str | Sequence[str] = DEFAULT_MODEL,
    threshold: str | float = "auto",
    min_delay: str | float = 0,
    caution: float = DEFAULT_CAUTION,
    learner: str = DEFAULT_LEARNER,
    causes: Mapping[str, str] | None = None,
    earlier: Paths | TaskSet | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    progress: Progress = silent,
) -> Replay:
    """Flag the stragglers of a recorded trace as if it were running now, and score the flags.

    `model` may be a list, to compare models, and only the first one's flags then have causes and advice. `threshold` is
    `auto`, seconds, or a percentile such as `p90`, which is hindsight. `min_delay` is how much later than its siblings
    a task must be expected to end, or `auto` for what a live watch uses. A higher `caution` gives fewer and later
    flags. `causes` maps your own metrics to causes, as in `{"hit_rate": "cache:low"}`. `earlier` holds earlier runs of
    the jobs, under the same names.
    """
    shared = Settings(
        learner=learner,
        threshold=Threshold.parse(threshold),
        min_delay_s=parse_min_delay_s(min_delay),
        caution=caution,
        causes=causes or {},
        seed=seed,
    )
    names = dict.fromkeys([model] if isinstance(model, str) else model)
    runs = [replace(shared, model=name, explain=not place) for place, name in enumerate(names)]
    if not runs:
        raise UsageError("name at least one model")
    offline = [settings.model for settings in runs if find_model(settings).needs_hindsight]
    Glossary(shared.causes)
    task_set = _read(trace, reading)
    history = {} if earlier is None else earlier_runs(_read(earlier, reading))
    recording = Recording.of(task_set)
    played = {
        run.model: play(recording, run, earlier=history, finishes=run is runs[0], progress=progress) for run in runs
    }
    attempts = {name: outcomes(recording, result.flags, shared.threshold) for name, result in played.items()}
    first = played[runs[0].model]
    clock = best_clock(attempts[runs[0].model])
    scores = [{"model": name, **mean_scores(table), "best_clock": clock} for name, table in attempts.items()]
    savings = [
        {"model": name, "action": policy.action, "assumption": policy.assumption}
        | asdict(simulate(table, policy, seed=seed))
        for name, table in attempts.items()
        for policy in POLICIES
    ]
    notes = [*task_set.notes.lines(), *recording.remarks, *_notes(task_set, shared, first, offline)]
    if earlier is not None:
        matched = sum(job.name in history for job in recording.jobs)
        notes.append(f"{matched:,} of {len(recording.jobs):,} jobs have an earlier run of the same name")
    return Replay(
        source=task_set.source,
        threshold=str(shared.threshold),
        scores=pl.DataFrame(scores, schema=_SCORE_SCHEMA),
        flags=_by_model({name: result.flags for name, result in played.items()}),
        tasks=_by_model(attempts),
        jobs=pl.DataFrame([asdict(status) for status in first.statuses], schema=_JOB_SCHEMA),
        savings=pl.DataFrame(savings),
        finishes=finish_errors(recording, first.finishes),
        notes=tuple(notes),
    )


def _read(trace: Paths | TaskSet, reading: ReadOptions | None) -> TaskSet:
    return trace if isinstance(trace, TaskSet) else read_tasks(trace, reading or ReadOptions())


def _by_model(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(table.select(pl.lit(name).alias("model"), pl.all()) for name, table in tables.items())


def _notes(task_set: TaskSet, settings: Settings, played: Played, offline: list[str]) -> list[str]:
    notes = [f"ignored {reason}: {count:,}" for reason, count in played.ignored.items()]
    if settings.threshold.percentile is not None:
        notes.append(
            f"{settings.threshold} is hindsight: each job's threshold and number of tasks come from the finished job"
        )
    elif unsized := sum(status.expected is None for status in played.statuses):
        notes.append(
            f"{unsized:,} of {len(played.statuses):,} jobs do not declare their number of tasks, so their finish is "
            "not forecast, and rules that wait for a share of the tasks count those started so far"
        )
    notes += [f"{name} is hindsight: it trains on the finished job" for name in offline]
    if small := sum(status.too_small for status in played.statuses):
        notes.append(
            f"{small:,} of {len(played.statuses):,} jobs are too small to compare (under {FEWEST_TO_COMPARE} tasks), "
            "so the lack of a flag says nothing about them"
        )
    known = {*task_set.tasks.columns, *task_set.samples.columns}
    notes += [
        f"the trace has no metric {name}, so its cause is unused" for name in settings.causes if name not in known
    ]
    return notes
