"""Replaying a job log through models of waits or run times, and scoring their forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Self, TypeVar

import numpy as np
import polars as pl

from jobcast.core.backtests import Backtest, KarnakExample, Moment, Target
from jobcast.core.durations import format_duration, parse_duration_s
from jobcast.core.errors import InputError, UsageError
from jobcast.core.forecasts import Distributions, check_confidence
from jobcast.core.jobs import QUEUED_AT, JobLog
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.core.text import counted
from jobcast.io.read import Paths, check_one_cluster, read_jobs
from jobcast.runtime.workers import ONE_CORE, Workers, open_workers
from jobcast.waits.forecaster import Forecaster
from jobcast.waits.learner import QueryForecasts
from jobcast.waits.models.karnak_example import karnak_example
from jobcast.waits.models.table import FINISH_MODELS, check_model
from jobcast.waits.queue.timeline import LEFT_UNSEEN
from jobcast.waits.scores import score

Choice = TypeVar("Choice", bound=StrEnum)
_SPREADS_WELL = "default"
"""Its fits can be made side by side. The other models learn in turn."""
_END = pl.when(pl.col("start").is_not_null() & pl.col("end").is_not_null()).then(pl.max_horizontal("start", "end"))
_ACTUAL_S = {
    Target.WAIT: pl.col("start") - pl.col("time"),
    Target.RUN: _END - pl.max_horizontal("start", "time"),
    Target.FINISH: _END - pl.col("time"),
}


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
        trial = Trial.of(job_log, warmup_s, chosen_target, moment, confidence, seed)
        results = _results(trial, names, workers, progress)

    notes = job_log.notes.lines()
    if unseen := job_log.jobs.select(LEFT_UNSEEN.sum()).item():
        notes.append(f"left out: {counted(unseen, 'job')} that never started, and left the queue at an unknown time")
    for name, result in zip(names, results, strict=True):
        if result.guessed_count:
            notes.append(
                f"{counted(result.guessed_count, 'forecast')} by {name} had too little history for more than a guess"
            )
    if unscored := results[-1].forecasts["actual"].null_count():
        cause = "had not ended" if chosen_target is not Target.WAIT else "were still waiting"
        notes.append(
            f"not scored: {counted(unscored, 'forecast')} of jobs that never started, or {cause} when the log ends"
        )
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
class Trial:
    """What every model is asked."""

    jobs: pl.DataFrame
    source: str
    since: float
    target: Target
    moment: Moment
    confidence: float
    seed: int

    @classmethod
    def of(cls, log: JobLog, warmup_s: float, target: Target, moment: Moment, confidence: float, seed: int) -> Self:
        jobs = _with_distinct_keys(log.jobs.filter(~LEFT_UNSEEN))
        since = _end_of_warmup(jobs, log.source, target, warmup_s)
        return cls(jobs, log.source, since, target, moment, confidence, seed)

    def asked(self, keys: pl.DataFrame, made: QueryForecasts, target: Target) -> pl.DataFrame:
        """A row for each query, with what happened."""
        asked = keys.with_columns(time=made.queries["time"].copy())
        asked = asked.join(self.jobs, on=["job", "submit"], how="left", maintain_order="left")
        return asked.select(job="id", time="time", actual=_ACTUAL_S[target])

    def result(self, name: str, progress: Progress = silent, workers: Workers = ONE_CORE) -> _Result:
        models = {Target.WAIT: (name, "default"), Target.RUN: ("default", name)}
        model, run_model = models.get(self.target) or FINISH_MODELS[name]
        forecaster = Forecaster(model=model, run_model=run_model, seed=self.seed)
        keys, made = forecaster.replay(self.jobs, self.target, [self.moment], self.since, workers, progress)
        is_scored = made.queries["is_scored"].copy()
        asked = self.asked(keys, made, self.target).filter(is_scored)
        actual_s = asked["actual"].to_numpy()
        if not (known := ~np.isnan(actual_s)).any():
            raise InputError(self.source, "no job after the warm-up got that far")
        # To the millisecond, as they are written to files, so that scores of the file agree with these.
        forecasts = Distributions(made.distributions[self.target].quantiles_s[is_scored].round(3))
        low_s, high_s = forecasts.interval(self.confidence)
        columns = {"low": low_s, "median": forecasts.median(), "high": high_s, "actual": actual_s}
        table = asked.select(pl.lit(name).alias("model"), "job", "time").with_columns(**columns).fill_nan(None)
        figures = {"model": name, "jobs": int(known.sum()), **score(actual_s[known], forecasts[known], self.confidence)}
        first = next(iter(forecaster.models))
        example = karnak_example(
            forecaster.models[first], name, table["job"][-1], made.features[first][-1:], self.confidence
        )
        return _Result(figures, table, example, int(made.is_guess[is_scored].sum()))


def _results(trial: Trial, names: list[str], workers: Workers, progress: Progress) -> list[_Result]:
    """Models that cannot keep all the workers busy get one each."""
    results, side_by_side = {}, [name for name in names if name != _SPREADS_WELL]
    if len(side_by_side) > 1 and workers.count > 1:
        progress("Comparing models", 0, len(side_by_side))
        found = workers.results([partial(trial.result, name) for name in side_by_side])
        for name, result in zip(side_by_side, found, strict=True):
            results[name] = result
            progress("Comparing models", len(results), len(side_by_side))
    return [results.get(name) or trial.result(name, _under(name, progress), workers) for name in names]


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


def _with_distinct_keys(jobs: pl.DataFrame) -> pl.DataFrame:
    """Some logs give the attempts of a job one time of submission, and a forecaster would take them for one."""
    attempt = pl.int_range(pl.len()).over("job", "submit")
    return jobs.with_columns(
        id="job", job=pl.when(attempt > 0).then(pl.format("{} #{}", "job", attempt)).otherwise("job")
    )


def _end_of_warmup(jobs: pl.DataFrame, source: str, target: Target, warmup_s: float) -> float:
    """The first submission after the warm-up, which counts from that of the first job that started."""
    jobs = jobs.with_columns(time=pl.min_horizontal(QUEUED_AT, "start"))
    queued_at = jobs.drop_nulls("start")["time"].to_numpy()
    if not len(queued_at):
        raise InputError(source, "no job in it has started, so there is nothing to score")
    if (span_s := np.ptp(queued_at)) < warmup_s:
        spans = f"the log spans {format_duration(span_s)}, less than the warm-up of {format_duration(warmup_s)}"
        raise InputError(source, f"{spans}; choose a shorter --warmup")
    later = jobs.filter(pl.col("time") >= queued_at.min() + warmup_s)
    if later.select(_ACTUAL_S[target].is_null().all()).item():
        raise InputError(source, "no job after the warm-up has a known outcome")
    return float(later["time"].to_numpy().min())


def _under(name: str, progress: Progress) -> Progress:
    return lambda step, done, total: progress(f"{name}: {step}", done, total)
