"""Replaying a job log through models of waits or run times, and scoring their forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from jobcast.core.backtests import Backtest, KarnakExample, Moment, Target
from jobcast.core.durations import format_duration, parse_duration_s
from jobcast.core.errors import InputError, UsageError
from jobcast.core.forecasts import check_confidence
from jobcast.core.jobs import JobLog
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.io.read import Paths, check_one_cluster, read_jobs
from jobcast.runtime.workers import ONE_CORE, Workers, open_workers
from jobcast.waits.asks import Asks
from jobcast.waits.evaluation.backtest import Trial, asks_after_warmup, try_model
from jobcast.waits.evaluation.scores import score
from jobcast.waits.models.karnak_example import karnak_example
from jobcast.waits.models.table import check_model
from jobcast.waits.queue.timeline import LEFT_UNSEEN, Timeline, timeline_of
from jobcast.waits.rehearsal import outcomes_of

Choice = TypeVar("Choice", bound=StrEnum)
_SPREADS_WELL = "default"
"""Its fits can be made side by side. The other models learn in turn."""


def backtest(
    log: Paths | JobLog,
    *,
    model: str | Sequence[str] = "default",
    warmup: str | float = "8w",
    target: str = "wait",
    when: str = "submission",
    confidence: float = 0.9,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    reading: ReadOptions | None = None,
    progress: Progress = silent,
) -> Backtest:
    """Forecast every job after the warm-up from what was known at the time, and score the forecasts.

    `model` may be a list, to compare models. `warmup` is seconds, or text such as `8w`. `target` is `wait`, `run` or
    `finish`. `when` is `submission`, `hypothetical` (at submission, without the user), `waiting` or `running`.
    `jobs` is the number of cores, and `scheduler` the address of a Dask cluster. Neither changes the result.
    """
    chosen_target, moment = _choose(Target, target, "target"), _choose(Moment, when, "moment")
    names = list(dict.fromkeys([model] if isinstance(model, str) else model))
    warmup_s = parse_duration_s(warmup) if isinstance(warmup, str) else warmup
    _check(names, chosen_target, moment, warmup_s, confidence)
    with open_workers(jobs, scheduler) as workers:
        job_log = log if isinstance(log, JobLog) else read_jobs(log, reading or ReadOptions())
        check_one_cluster(job_log.source, job_log.jobs["cluster"].unique(maintain_order=True))
        timeline = timeline_of(job_log.jobs)
        asks = asks_after_warmup(timeline, moment, warmup_s, seed)
        if not np.isfinite(outcomes_of(timeline, asks, chosen_target).ends_at).any():
            raise InputError(job_log.source, _why_nothing_to_score(timeline, asks, warmup_s))
        exam = _Exam(timeline, job_log.jobs["job"], asks, chosen_target, moment, confidence, seed)
        results = _results(exam, names, workers, progress)

    notes = job_log.notes.lines()
    if unseen := job_log.jobs.select(LEFT_UNSEEN.sum()).item():
        notes.append(f"{unseen:,} jobs are left out of the queue: they never started, and left it at an unknown time")
    for name, result in zip(names, results, strict=True):
        if result.guessed_count:
            notes.append(f"{result.guessed_count:,} forecasts by {name} had too little history, and are wide guesses")
    if unscored := results[-1].forecasts["actual"].null_count():
        cause = "had not ended" if chosen_target is not Target.WAIT else "were still waiting"
        notes.append(f"{unscored:,} forecasts are not scored: their jobs never started, or {cause} when the log ends")
    scores = pl.DataFrame([result.scores for result in results]).fill_nan(None)
    forecasts = pl.concat(result.forecasts for result in results)
    example = next((result.example for result in results if result.example), None)
    return Backtest(job_log.source, chosen_target, moment, confidence, scores, forecasts, notes, example)


@dataclass(frozen=True)
class _Result:
    scores: dict[str, object]
    forecasts: pl.DataFrame
    example: KarnakExample | None
    guessed_count: int


@dataclass(frozen=True)
class _Exam:
    """What every model is asked."""

    timeline: Timeline
    job_ids: pl.Series
    asks: Asks
    target: Target
    moment: Moment
    confidence: float
    seed: int

    def result(self, name: str, progress: Progress = silent, workers: Workers = ONE_CORE) -> _Result:
        trial = try_model(self.timeline, self.asks, self.target, self.moment, name, self.seed, progress, workers)
        known = ~np.isnan(trial.actual_s)
        figures = score(trial.actual_s[known], trial.forecasts[known], self.confidence)
        table = _forecast_table(name, trial, self.job_ids, self.confidence)
        example = karnak_example(trial.model, name, table["job"][-1], trial.features[-1:], self.confidence)
        return _Result({"model": name, "jobs": int(known.sum()), **figures}, table, example, trial.guessed_count)


def _results(exam: _Exam, names: list[str], workers: Workers, progress: Progress) -> list[_Result]:
    """Models that cannot keep all the workers busy get one each."""
    results, side_by_side = {}, [name for name in names if name != _SPREADS_WELL]
    if len(side_by_side) > 1 and workers.count > 1:
        progress("Comparing models", 0, len(side_by_side))
        found = workers.results([partial(exam.result, name) for name in side_by_side])
        for name, result in zip(side_by_side, found, strict=True):
            results[name] = result
            progress("Comparing models", len(results), len(side_by_side))
    return [results.get(name) or exam.result(name, _under(name, progress), workers) for name in names]


def _choose(choices: type[Choice], name: str, what: str) -> Choice:
    try:
        return choices(name)
    except ValueError:
        raise UsageError(f"there is no {what} {name!r}; choose from {', '.join(choices)}") from None


def _check(names: list[str], target: Target, moment: Moment, warmup_s: float, confidence: float) -> None:
    if not names:
        raise UsageError("name at least one model")
    for name in names:
        check_model(target, name)
    if target is Target.WAIT and moment is Moment.RUNNING:
        raise UsageError("a running job has no wait to forecast; choose the target run or finish")
    if not warmup_s >= 0:
        raise UsageError("the warm-up cannot be negative")
    check_confidence(confidence)


def _why_nothing_to_score(timeline: Timeline, asks: Asks, warmup_s: float) -> str:
    queued_at = timeline.requests["queued_at"][np.isfinite(timeline.started_at)]
    if not len(queued_at):
        return "no job in it has started, so there is nothing to score"
    if (span_s := np.ptp(queued_at)) < warmup_s:
        spans = f"the log spans {format_duration(span_s)}, less than the warm-up of {format_duration(warmup_s)}"
        return f"{spans}; choose a shorter --warmup"
    return "no job after the warm-up has a known outcome" if len(asks) else "no job after the warm-up got that far"


def _under(name: str, progress: Progress) -> Progress:
    return lambda step, done, total: progress(f"{name}: {step}", done, total)


def _forecast_table(name: str, trial: Trial, job_ids: pl.Series, confidence: float) -> pl.DataFrame:
    low_s, high_s = trial.forecasts.interval(confidence)
    columns = {"time": trial.asks["time"], "low": low_s, "median": trial.forecasts.median(), "high": high_s}
    table = pl.DataFrame({"job": job_ids.gather(trial.asks["job"]), **columns, "actual": trial.actual_s})
    return table.select(pl.lit(name).alias("model"), pl.all()).fill_nan(None)
