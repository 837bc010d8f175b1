"""The post-mortem of finished jobs: which tasks straggled, why, and how much time they cost."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.flags import Cause, cause_rows
from jobcast.core.post_mortems import SLOW_JOB_SCHEMA, STRAGGLER_SCHEMA
from jobcast.core.task_events import TaskEnd, TaskSample, TaskStart
from jobcast.core.tasks import SAMPLE_SCHEMA, TASK_SCHEMA, TaskState
from jobcast.runs.delays import end_with_other_durations
from jobcast.stragglers.diagnosis.causes import first_evidence
from jobcast.stragglers.diagnosis.hindsight import explain_finished
from jobcast.stragglers.diagnosis.norm import Norm
from jobcast.stragglers.job import KEPT_FINISHED, MIN_TO_COMPARE, JobTasks
from jobcast.stragglers.metrics import WARM_UP, Glossary, MetricKind
from jobcast.stragglers.recording import SUCCEEDED, RecordedJob
from jobcast.stragglers.rows import SHORTEST_S
from jobcast.stragglers.settings import MonitorSettings

_START, _END, _RAN, _SLOW = pl.col("start"), pl.col("end"), pl.col("ran_s"), pl.col("slow")
_METRIC = "metric "
"""Before a metric's name, so that it can be called anything."""
_REVIEWED_SCHEMA = pl.Schema(
    {**SLOW_JOB_SCHEMA, "metrics": pl.List(pl.Struct({"name": pl.String, "value": pl.Float64, "usual": pl.Float64}))}
)
_HANDOVER_S, _HANDOVER_SHARE = 1.0, 0.1
_LOADING_CODE_S = 10.0
_RUN_APART = "see what else ran on its machine then, and give such tasks cores and disks of their own"
_NEXT_TIME = {
    None: "run it again elsewhere; if it is slow again, its work is larger",
    Cause.DATA_SKEW: "split its input, or start it first",
    Cause.MEMORY: "give it more memory",
    Cause.SLOW_MACHINE: "exclude {machine}",
    Cause.SCHEDULING: "run it where it is not evicted or kept waiting",
}


class Review(NamedTuple):
    jobs: pl.DataFrame
    """Those with stragglers, each with the `metrics` of the one that stands for it, and their `usual` values."""
    stragglers: pl.DataFrame
    """Within a job, the one that held it up longest comes first."""
    warming_up: int
    """The tasks that were slow only because their workers were cold."""


def review_jobs(
    jobs: Sequence[RecordedJob], horizon: float, ends: Mapping[str, float], settings: MonitorSettings
) -> Review:
    """`ends` holds the times at which jobs are known to have ended, whatever some of their tasks did later."""
    glossary = Glossary(settings.causes)
    summaries, stragglers, warming_up = [], [STRAGGLER_SCHEMA.to_frame()], 0
    for job in jobs:
        if len(durations_s := job.durations_s.to_numpy()) < MIN_TO_COMPARE:
            continue
        norm = Norm.of(durations_s, settings.min_delay_s)
        if (job.tasks["duration"].to_numpy() <= norm.limit_s).all():
            continue
        attempts = _judged(_attempts(job, horizon, ends.get(job.name, math.inf)), job.samples, norm, glossary)
        warming_up += int(attempts["long"].sum()) - int(attempts["slow"].sum())
        if attempts["slow"].any():
            summary, slow = _costs(attempts, norm, were_all_ready=job.expected is not None)
            summaries.append(summary)
            stragglers.append(slow)
    return Review(pl.DataFrame(summaries, _REVIEWED_SCHEMA), pl.concat(stragglers, rechunk=True), warming_up)


def _judged(attempts: pl.DataFrame, samples: pl.DataFrame, norm: Norm, glossary: Glossary) -> pl.DataFrame:
    """An attempt is `long` beyond the norm, and `slow` unless warming up excuses that."""
    warm_up_s = attempts.get_column(_METRIC + WARM_UP, default=pl.zeros(len(attempts), eager=True)).fill_null(0)
    long = (pl.col("state") != TaskState.UNKNOWN.value) & (norm.limit_s < _RAN)
    attempts = attempts.with_columns(long=long, slow=long & (_RAN - warm_up_s > norm.limit_s))
    if not attempts["slow"].any():
        return attempts
    attempts = _with_causes(_with_samples(attempts, samples, glossary), norm, glossary)
    return attempts.with_columns(_SLOW & ~_is_loading_code(_LOADING_CODE_S * (_METRIC + WARM_UP in attempts.columns)))


def _costs(attempts: pl.DataFrame, norm: Norm, *, were_all_ready: bool) -> tuple[dict[str, object], pl.DataFrame]:
    start, end = attempts.select(_START.min(), _END.max()).row(0)
    due = min(_end_without_stragglers(attempts, norm, were_all_ready=were_all_ready), end)
    slow = attempts.filter(_SLOW).with_columns(tail_s=(_END - due).clip(0))
    slow = slow.sort("tail_s", "excess_s", descending=True, maintain_order=True)
    summary = slow.select("job", "task", "cause", "evidence", "advice").row(0, named=True) | {
        "tasks": attempts["task"].n_unique(),
        "stragglers": slow["task"].n_unique(),
        "start": start,
        "end": end,
        "typical_s": norm.typical_s,
        "slowest_s": slow["ran_s"].max(),
        "excess_s": math.fsum(slow["excess_s"]),
        "delay_s": end - due,
        "settings": [],
    }
    summary["metrics"] = [
        {"name": name, "value": value, "usual": attempts[_METRIC + name].median()}
        for name, value in _facts(slow.head(1))[0][2].items()
    ]
    return summary, conform(slow, STRAGGLER_SCHEMA)


def _attempts(job: RecordedJob, horizon: float, job_end: float) -> pl.DataFrame:
    """One that has no end runs until the task's next attempt, or else the trace's end."""
    tasks = job.tasks.rename({name: _METRIC + name for name in job.tasks.columns if name not in TASK_SCHEMA})
    until = pl.coalesce(_END, _START.shift(-1).over("task"), horizon)
    tasks = tasks.sort("start", maintain_order=True)
    tasks = tasks.with_columns(reported=until, end=until.clip(None, job_end).clip(_START))
    return tasks.with_columns(ran_s=_END - _START).with_row_index("attempt")


def _with_samples(attempts: pl.DataFrame, samples: pl.DataFrame, glossary: Glossary) -> pl.DataFrame:
    """Give each attempt the mean of each level that was sampled, and the last value of each total."""
    names = [name for name in samples.columns if name not in SAMPLE_SCHEMA]
    # Totals come at an attempt's end, which may be when the next one starts. Any later are a losing copy's.
    owned = (
        samples.select("task", "time", *(samples[name].alias(_METRIC + name) for name in names))
        .sort("time", maintain_order=True)
        .join_asof(
            attempts.select("task", "start", "reported", "attempt"),
            left_on="time",
            right_on="start",
            by="task",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .filter(pl.col("time") <= pl.col("reported") + SHORTEST_S)
    )
    known = {name: pl.col(_METRIC + name).fill_nan(None).drop_nulls() for name in names}
    sums = [each.mean() if glossary[name].kind is MetricKind.GAUGE else each.last() for name, each in known.items()]
    both = attempts.join(owned.group_by("attempt").agg(sums), on="attempt", how="left", maintain_order="left")
    twice = [_METRIC + name for name in names if _METRIC + name in attempts.columns]
    merged = [pl.max_horizontal(name, f"{name}_right").alias(name) for name in twice]
    return both.with_columns(merged).drop(f"{name}_right" for name in twice)


def _with_causes(attempts: pl.DataFrame, norm: Norm, glossary: Glossary) -> pl.DataFrame:
    slow, usual = attempts.filter(_SLOW), attempts.filter(SUCCEEDED, ~pl.col("long"))
    # In a large job a sample stands for the rest, but the stragglers are too few to leave to chance.
    parts = ((slow, KEPT_FINISHED // 4), (usual, KEPT_FINISHED * 3 // 4))
    is_large = len(slow) + len(usual) > KEPT_FINISHED
    kept = pl.concat(part.sample(min(most, len(part)), seed=0) if is_large else part for part, most in parts)
    job = JobTasks(attempts["job"][0], glossary, Counter(), 0, None)
    for number, (ran_s, machine, metrics) in enumerate(_facts(kept)):
        job.apply(TaskStart(job.name, str(number), 0.0, machine))
        job.apply(TaskSample(job.name, str(number), ran_s, metrics))
        job.apply(TaskEnd(job.name, str(number), ran_s))
    explained = []
    for machine, findings in zip(slow["machine"], explain_finished(job, norm, _facts(slow)), strict=True):
        cause = findings[0].cause if findings else None
        advice = _NEXT_TIME.get(cause, _RUN_APART).format(machine=machine)
        explained.append((cause and cause.value, first_evidence(findings, job), advice, cause_rows(findings)))
    schema = {name: STRAGGLER_SCHEMA[name] for name in ("cause", "evidence", "advice", "causes")}
    found = slow.select("attempt").hstack(pl.DataFrame(explained, schema, orient="row"))
    attempts = attempts.join(found, on="attempt", how="left", maintain_order="left")
    return attempts.with_columns(excess_s=_RAN - norm.typical_s)


def _facts(attempts: pl.DataFrame) -> list[tuple[float, str | None, dict[str, float | None]]]:
    columns = [name for name in attempts.columns if name.startswith(_METRIC)]
    names = [name.removeprefix(_METRIC) for name in columns]
    rows = attempts.select("ran_s", "machine", *map(attempts.get_column, columns)).iter_rows()
    return [(ran_s, machine, dict(zip(names, values, strict=True))) for ran_s, machine, *values in rows]


def _is_loading_code(warm_up_s: float) -> pl.Expr:
    """Warm workers, too, must load a job's code. Then most of its first tasks are slow for no other cause."""
    first = _END.min() > _START
    plain = pl.col("cause").is_null() | pl.col("cause").is_in([Cause.SCHEDULING.value, Cause.PROCESSOR.value])
    suspect = _SLOW & first & plain & (pl.col("excess_s") <= warm_up_s)
    return suspect & (2 * suspect.sum() > first.sum())


def _end_without_stragglers(attempts: pl.DataFrame, norm: Norm, *, were_all_ready: bool) -> float:
    """Had they been typical, they would have needed no later attempts, and waiting tasks would have begun sooner."""
    first_slow = _START.filter(_SLOW).min().over("task")
    ran_s = pl.when(first_slow < _START).then(None).when(_SLOW).then(norm.typical_s).otherwise(_RAN)
    handover_s = max(_HANDOVER_S, _HANDOVER_SHARE * norm.typical_s) if were_all_ready else 0.0
    return end_with_other_durations(attempts.select(_START, _END, ran_s).iter_rows(), handover_s)
