"""What a Spark event log adds to the post-mortem of a slow stage: its query, its code, and the settings to try."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jobcast.backends.spark.tuning import Case, tune
from jobcast.core.flags import Cause

if TYPE_CHECKING:
    from jobcast.backends.spark.event_log import SparkApplication, SparkQuery, SparkStage

_LIBRARY_FRAME = re.compile(r"(java\.base/)?(org\.apache\.spark\.(?!examples)|(scala|javax?|jdk|sun|py4j)\.)")
_NO_PLACE = re.compile(r" at (NativeMethodAccessorImpl|DirectMethodHandleAccessor|CompletableFuture|FutureTask|<unk)")
_TITLE_CHARACTERS = 160


def describe_stage(application: "SparkApplication", job: Mapping[str, Any], host: str | None) -> dict[str, object]:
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


def _query_title(stage: "SparkStage", query: "SparkQuery | None") -> str | None:
    title = " ".join(((query and query.description) or stage.description or "").split())
    if len(title) > _TITLE_CHARACTERS:
        title = title[: _TITLE_CHARACTERS - 3] + "..."
    return (title or None) if stage.query is None else f"{title} (SQL query {stage.query})".strip()


def _call_site(stage: "SparkStage", query: "SparkQuery | None") -> str:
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
