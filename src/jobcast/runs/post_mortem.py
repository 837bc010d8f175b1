"""A replay's post-mortem: the stragglers of the analysis, job by job."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.explanations import FindingKind, Trouble
from jobcast.core.flags import Cause
from jobcast.core.replays import SLOW_JOB_SCHEMA, STRAGGLER_SCHEMA, PostMortem
from jobcast.core.runs import Engine, Run
from jobcast.runs.attempts import RAN, attempt_table
from jobcast.runs.findings import change_for, trouble_of
from jobcast.runs.simulator import Scenario, Simulator
from jobcast.runs.stragglers import (
    CAUSE,
    ON_SLOW_MACHINE,
    SLOW,
    TYPICAL,
    blamed,
    machine_scores,
    slow_machines,
    with_stragglers,
)
from jobcast.runs.timeline import RunTimeline
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.settings import MonitorSettings

_KIND = (
    pl.when(ON_SLOW_MACHINE & (Cause.DATA_SKEW.value != CAUSE))
    .then(pl.lit(FindingKind.SLOW_MACHINE.value))
    .when(CAUSE.is_in(list(map(str, FindingKind))))
    .then(CAUSE)
    .otherwise(pl.lit(FindingKind.STRAGGLERS.value))
)


class Review(NamedTuple):
    """Of a run or of some of its jobs, before any machine is blamed."""

    jobs: pl.DataFrame
    stragglers: pl.DataFrame
    """Within a job, the one that held it up longest comes first."""
    machines: pl.DataFrame
    cold: int


def review(run: Run, settings: MonitorSettings, horizon: float | None = None) -> Review:
    attempts = with_stragglers(attempt_table(run, horizon), Glossary(settings.causes), settings.min_delay_s)
    scores = machine_scores(attempts)
    if horizon is None:
        attempts = blamed(attempts, slow_machines(scores))
    whole = (
        _simulator(run, attempts) if not run.engine.has_queue and horizon is None and attempts["slow"].any() else None
    )
    alone, described = (
        Run(source="", attempts=run.attempts, metrics=run.metrics),
        run.stages.rows_by_key("job", named=True, unique=True),
    )
    jobs, stragglers = [], [STRAGGLER_SCHEMA.to_frame()]
    for (job,), rows in attempts.filter(SLOW.any().over("job")).partition_by("job", as_dict=True).items():
        start, end = rows.select(pl.col("start").min(), pl.col("end").max()).row(0)
        delay_s = _gain_s(*_simulator(alone, rows), job)
        slow = rows.filter(SLOW).with_columns(excess_s=RAN - TYPICAL, tail_s=(pl.col("end") - end + delay_s).clip(0))
        slow = slow.sort("tail_s", "excess_s", descending=True, maintain_order=True)
        change = change_for(run.engine, trouble_of(FindingKind(slow.select(_KIND).item(0, 0)), slow, rows))
        stragglers.append(conform(slow, STRAGGLER_SCHEMA))
        jobs.append(
            slow.select("job", "task", "typical_s", "cause", "evidence").row(0, named=True)
            | {"tasks": rows["task"].n_unique(), "stragglers": slow["task"].n_unique(), "start": start, "end": end}
            | {"slowest_s": slow["ran_s"].max(), "excess_s": slow["excess_s"].sum(), "delay_s": delay_s}
            | {"advice": change.text, "settings": list(map("=".join, change.settings.items()))}
            | (
                described.get(job, {}) | {"query": described[job]["title"], "lost_s": _gain_s(*whole, job)}
                if whole
                else {}
            )
        )
    return Review(pl.DataFrame(jobs, SLOW_JOB_SCHEMA), pl.concat(stragglers), scores, int(attempts["cold"].sum()))


def post_mortem(of_runs: Sequence[Review], of_tables: Review, runs: Sequence[Run]) -> PostMortem:
    """A trace that is no engine's run was reviewed in parts, so its machines are judged only here."""
    rest = blamed(of_tables.stragglers, slow_machines(of_tables.machines))
    stragglers = pl.concat([*(each.stragglers for each in of_runs), rest])
    stragglers = stragglers.with_columns(kind=_KIND).drop("advice")
    pairs = stragglers.select("kind", "machine").unique().rows()
    advice = [(*pair, change_for(Engine(), Trouble(FindingKind(pair[0]), machine=pair[1])).text) for pair in pairs]
    table = pl.DataFrame(advice, dict.fromkeys(("kind", "machine", "advice"), pl.String), orient="row")
    stragglers = stragglers.join(table, on=["kind", "machine"], nulls_equal=True, maintain_order="left")
    first = stragglers.unique("job", keep="first").select("job", "cause", "evidence", "advice")
    jobs = pl.concat([*(each.jobs for each in of_runs), of_tables.jobs.update(first, on="job")])
    jobs = jobs.sort("lost_s", "delay_s", "excess_s", descending=True, nulls_last=True, maintain_order=True)
    cold = sum(each.cold for each in (*of_runs, of_tables))
    lengths_s = [RunTimeline(run, attempt_table(run)).wall_s for run in runs if not run.engine.has_queue]
    return PostMortem(
        jobs,
        conform(jobs.select("job").join(stragglers, on="job", maintain_order="left_right"), STRAGGLER_SCHEMA),
        sum(lengths_s) if lengths_s else None,
        (f"tasks that were slow only while their executors warmed up are not counted: {cold:,}",) if cold else (),
    )


def _simulator(run: Run, attempts: pl.DataFrame) -> tuple[Simulator, RunTimeline]:
    line = RunTimeline(run, attempts)
    return Simulator(run, line, line.rows["slow"].to_numpy()), line


def _gain_s(simulator: Simulator, line: RunTimeline, job: object) -> float:
    """Had the job's stragglers taken the median."""
    run_time = pl.when(SLOW & (pl.col("job") == job)).then(TYPICAL / RAN).otherwise(1.0)
    return max(round(simulator.gain_s(Scenario(run_time=line.rows.select(run_time).to_series().to_numpy())), 3), 0)
