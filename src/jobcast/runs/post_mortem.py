"""A run's post-mortem from the review of its jobs, with what Spark adds: queries, settings and lost time."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from jobcast.backends.spark.event_log import SparkApplication, SparkQuery, SparkStage
from jobcast.backends.spark.tuning import Case, tune
from jobcast.core.flags import Cause
from jobcast.core.post_mortems import PostMortem
from jobcast.runs.delays import lost_by_run_s
from jobcast.runs.review import Review

_LIBRARY_FRAME = re.compile(r"(java\.base/)?(org\.apache\.spark\.(?!examples)|(scala|javax?|jdk|sun|py4j)\.)")
_NO_PLACE = re.compile(r" at (NativeMethodAccessorImpl|DirectMethodHandleAccessor|CompletableFuture|FutureTask|<unk)")
_TITLE_CHARACTERS = 160


def stage_ends(applications: Sequence[SparkApplication]) -> dict[str, float]:
    """A task that outlives its stage, or whose end the log lacks, held nothing up."""
    return {job: stage.completed for each in applications for job, stage in each.stages.items() if stage.completed}


def post_mortem(review: Review, applications: Sequence[SparkApplication]) -> PostMortem:
    jobs = review.jobs
    if applications:
        hosts = dict(review.stragglers.unique("job", keep="first").select("job", "machine").iter_rows())
        rows = {row["job"]: row for row in jobs.iter_rows(named=True)}
        for application in applications:
            for job, lost_s in _lost_s(application, rows).items():
                if job in rows:
                    rows[job] |= _spark_facts(rows[job], hosts[job], application) | {"lost_s": lost_s}
        jobs = pl.DataFrame(list(rows.values()), jobs.schema)
    jobs = jobs.sort("lost_s", "delay_s", "excess_s", descending=True, nulls_last=True, maintain_order=True)
    cold = f"tasks that were slow only while their executors warmed up are not counted: {review.warming_up:,}"
    return PostMortem(
        jobs.drop("metrics"),
        jobs.select("job").join(review.stragglers, on="job", maintain_order="left_right"),
        sum(each.length_s for each in applications) if applications else None,
        (cold,) if review.warming_up else (),
    )


def _lost_s(application: SparkApplication, slow: dict[str, dict[str, Any]]) -> dict[str, float]:
    spans = {}
    for job, stage in application.stages.items():
        if row := slow.get(job):
            spans[job] = (row["start"], row["end"] - row["delay_s"], row["end"])
        elif stage.submitted:
            end = max(stage.completed or application.latest, stage.submitted)
            spans[job] = (stage.submitted, end, end)
    return lost_by_run_s(spans)


def _spark_facts(job: dict[str, Any], host: str | None, application: SparkApplication) -> dict[str, object]:
    stage = application.stages[job["job"]]
    query = None if stage.query is None else application.queries.get(stage.query)
    case = Case(
        cause=job["cause"] and Cause(job["cause"]),
        host=host,
        metrics={metric["name"]: metric["value"] for metric in job["metrics"]},
        usual={metric["name"]: metric["usual"] for metric in job["metrics"]},
        hosts=len(application.hosts),
        is_sql=stage.query is not None,
        joins=stage.joins,
        version=application.version,
        settings=application.settings | (query.settings if query else {}),
        executor_cores=max(filter(None, application.executor_cores.values()), default=None),
    )
    tuning = tune(case)
    facts = {"query": _query_title(stage, query), "call_site": _call_site(stage, query)}
    return {**facts, "advice": tuning.text, "settings": tuning.assignments}


def _query_title(stage: SparkStage, query: SparkQuery | None) -> str | None:
    title = " ".join(((query and query.description) or stage.description or "").split())
    if len(title) > _TITLE_CHARACTERS:
        title = title[: _TITLE_CHARACTERS - 3] + "..."
    return (title or None) if stage.query is None else f"{title} (SQL query {stage.query})".strip()


def _call_site(stage: SparkStage, query: SparkQuery | None) -> str:
    """Adaptive execution starts stages from threads of its own, and then only the query knows the user's code."""
    if stage.name and not _NO_PLACE.search(stage.name):
        return stage.name
    stacks = [query.call_site if query else "", stage.call_site]
    frames = [frame.strip() for stack in stacks for frame in stack.splitlines() if frame.strip()]
    if own := next((frame for frame in frames if not _LIBRARY_FRAME.match(frame)), None):
        return own
    if any(frame.startswith("py4j.") for frame in frames):
        call = ".".join(frames[0].partition("(")[0].split(".")[-2:])
        return f"{call}, from a line of Python that Spark did not record"
    return stage.name
