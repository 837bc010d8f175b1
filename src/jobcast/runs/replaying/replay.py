"""Replaying a task trace through the straggler monitor, and scoring its flags."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import polars as pl

from jobcast.core.errors import UsageError
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.core.replays import Replay
from jobcast.core.tasks import TaskSet
from jobcast.io.read import Paths
from jobcast.runs.post_mortem import Review, post_mortem, review
from jobcast.runs.replaying.divided_trace import DividedTrace, divided_trace
from jobcast.runs.replaying.parts import Replayed, replay_part
from jobcast.runtime.workers import Workers, open_workers
from jobcast.stragglers.evaluation.mitigation import POLICIES, mean_saving
from jobcast.stragglers.evaluation.scores import FIGURES, best_clock, means_over_jobs, worst_jobs
from jobcast.stragglers.job import MIN_TO_COMPARE
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.predictors.registry import find_model
from jobcast.stragglers.settings import DEFAULT_LEARNER, MonitorOptions, MonitorSettings
from jobcast.stragglers.watching.recorder import recorded_options

JOBS_DETAILED = 10
"""Of a trace that is too large to hold."""
_SCORE_SCHEMA = pl.Schema(
    {"model": pl.String, "jobs": pl.Int64} | dict.fromkeys((*FIGURES, "best_clock"), pl.Float64) | {"flags": pl.Int64}
)


def replay(
    trace: Paths | TaskSet,
    *,
    model: str | Sequence[str] | None = None,
    threshold: str | float | None = None,
    min_delay: str | float | None = None,
    caution: float | None = None,
    learner: str = DEFAULT_LEARNER,
    causes: Mapping[str, str] | None = None,
    earlier: Paths | TaskSet | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_flags: Callable[[pl.DataFrame], object] | None = None,
    reading: ReadOptions | None = None,
    progress: Progress = silent,
) -> Replay:
    """Flag a recorded trace as if it were running now, and score the flags.

    `model` may be a list, to compare models, and only the first one's flags then have causes and advice. `threshold` is
    `auto`, seconds, or a percentile such as `p90`, which is hindsight. `min_delay` is how much later than its siblings
    a task must be expected to end, or `auto` for what a live watch uses. A higher `caution` gives fewer and later
    flags. `causes` maps your own metrics to causes, as in `{"hit_rate": "cache:low"}`. `earlier` holds earlier runs of
    the jobs, under the same names. What is not given is as in the watch that recorded the trace, or else the default
    model, `auto`, no delay, a caution of 0.28 and seed 0.

    `jobs` is the number of cores, and `scheduler` the address of a Dask cluster. Neither changes the result. `on_flags`
    is given every flag in one or more tables, even where the trace is too large for the result to keep them all.
    """
    reading = reading or ReadOptions()
    if recorded := None if isinstance(trace, TaskSet) else recorded_options(trace):
        reading = replace(reading, units={"time": "s", **reading.units})
    options = {"threshold": threshold, "min_delay": min_delay, "caution": caution, "causes": causes, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    shared = replace(recorded or MonitorOptions(min_delay=0), **given).settings(learner)
    model = shared.model if model is None else model
    names = dict.fromkeys([model] if isinstance(model, str) else model)
    runs = [replace(shared, model=name, explain=not place) for place, name in enumerate(names)]
    if not runs:
        raise UsageError("name at least one model")
    offline = [settings.model for settings in runs if find_model(settings).needs_hindsight]
    Glossary(shared.causes)
    with (
        open_workers(jobs, scheduler) as workers,
        divided_trace(trace, earlier, reading, workers, progress) as divided,
    ):
        found = _replayed_by_model(divided, runs, workers, on_flags or (lambda flags: None), progress)
    first = found[runs[0].model]
    clock = best_clock(first.clocks)
    scores = [
        {"model": name, **means_over_jobs(each.scores), "best_clock": clock, "flags": each.counts["flags"]}
        for name, each in found.items()
    ]
    savings = [
        {"model": name, "action": policy.action, "assumption": policy.assumption}
        | asdict(mean_saving(each.savings.filter(policy=place)))
        for name, each in found.items()
        for place, policy in enumerate(POLICIES)
    ]
    notes = [*divided.notes, *_notes(divided, shared, first, offline)]
    if earlier is not None:
        matched = first.counts["with earlier runs"]
        notes.append(f"jobs with an earlier run of the same name: {matched:,} of {first.counts['jobs']:,}")
    reviews = [review(run, shared) for run in divided.engine_runs]
    rest = Review(first.slow_jobs, first.stragglers, first.machines, first.counts["warming up"])
    return Replay(
        source=divided.source,
        threshold=str(shared.threshold),
        task_count=first.counts["tasks"],
        post_mortem=post_mortem(reviews, rest, divided.engine_runs),
        scores=pl.DataFrame(scores, schema=_SCORE_SCHEMA),
        flags=_by_model({name: each.flags for name, each in found.items()}),
        tasks=_by_model({name: each.attempts for name, each in found.items()}),
        jobs=first.jobs,
        savings=pl.DataFrame(savings),
        finishes=first.finishes,
        notes=tuple(notes),
    )


def _replayed_by_model(
    divided: DividedTrace,
    runs: list[MonitorSettings],
    workers: Workers,
    on_flags: Callable[[pl.DataFrame], object],
    progress: Progress,
) -> dict[str, Replayed]:
    parts: dict[str, list[Replayed]] = {run.model: [] for run in runs}
    for name, replayed in _replayed_parts(divided, runs, workers, progress):
        if divided.on_disk:
            on_flags(_by_model({name: replayed.flags}))
            replayed = _keeping_the_worst(parts[name], replayed)
        parts[name].append(replayed)
    found = {name: Replayed.joined(each) for name, each in parts.items()}
    if not divided.on_disk:
        on_flags(_by_model({name: each.flags for name, each in found.items()}))
    return found


def _replayed_parts(
    divided: DividedTrace, runs: list[MonitorSettings], workers: Workers, progress: Progress
) -> Iterator[tuple[str, Replayed]]:
    max_detailed = JOBS_DETAILED if divided.on_disk else None
    pieces = [(part, run) for part in divided.parts for run in runs]
    reviewed = frozenset(job for run in divided.engine_runs for job in run.attempts["job"].unique())
    replay_one = partial(replay_part, max_detailed=max_detailed, reviewed=reviewed)
    calls = [partial(replay_one, part, run, is_first=run is runs[0]) for part, run in pieces]
    if workers.count == 1 and len(divided.parts) == 1:
        calls = [partial(call, progress=progress) for call in calls]
    progress("Replaying", 0, len(calls))
    for done, ((_, run), replayed) in enumerate(zip(pieces, workers.results(calls), strict=True), start=1):
        progress("Replaying", done, len(calls))
        yield run.model, replayed


def _keeping_the_worst(earlier: list[Replayed], new: Replayed) -> Replayed:
    """Move the details of the worst jobs so far into the newest part, and drop those of all others."""
    if earlier:
        last, earlier[-1] = earlier[-1], earlier[-1].detailing([])
        new = replace(new, flags=pl.concat([last.flags, new.flags]), attempts=pl.concat([last.attempts, new.attempts]))
    return new.detailing(worst_jobs(new.attempts, JOBS_DETAILED))


def _by_model(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(table.select(pl.lit(name).alias("model"), pl.all()) for name, table in tables.items())


def _notes(divided: DividedTrace, settings: MonitorSettings, found: Replayed, offline: list[str]) -> list[str]:
    notes = [f"ignored {reason}: {count:,}" for reason, count in sorted(found.ignored.items())]
    if settings.threshold.percentile is not None:
        notes.append(
            f"{settings.threshold} is hindsight: each job's threshold and number of tasks come from the finished job"
        )
    elif unsized := found.jobs["expected"].null_count():
        notes.append(
            "jobs that do not declare their number of tasks, so that their finish is not forecast, and rules that "
            f"wait for a share of the tasks count those started so far: {unsized:,} of {len(found.jobs):,}"
        )
    notes += [f"{name} is hindsight: it trains on the finished job" for name in offline]
    if small := found.jobs["too_small"].sum():
        notes.append(
            f"jobs too small to compare (under {MIN_TO_COMPARE} tasks), for which the lack of a flag says nothing: "
            f"{small:,} of {len(found.jobs):,}"
        )
    unused = [name for name in settings.causes if name not in divided.columns]
    notes += [f"the trace has no metric {name}, so its cause is unused" for name in unused]
    if divided.on_disk and found.counts["jobs"] > JOBS_DETAILED:
        notes.append(
            f"the trace is large, so single tasks and flags are shown for only its {JOBS_DETAILED} worst jobs; "
            "the figures cover every job"
        )
    return notes
