"""What a Spark application adds to the analysis of its run: each stage's query and code, and the settings to try."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from jobcast.backends.spark import advice
from jobcast.core.explanations import Change, FindingKind, RunFinding, SizedRequest, Trouble
from jobcast.core.flags import Cause
from jobcast.core.runs import STAGE_SCHEMA, Engine

if TYPE_CHECKING:
    from jobcast.backends.spark.event_log import SparkApplication, SparkQuery, SparkStage

_LIBRARY_FRAME = re.compile(r"(java\.base/)?(org\.apache\.spark\.(?!examples)|(scala|javax?|jdk|sun|py4j)\.)")
_NO_PLACE = re.compile(r" at (NativeMethodAccessorImpl|DirectMethodHandleAccessor|CompletableFuture|FutureTask|<unk)")
_TITLE_CHARACTERS = 160


class SparkEngine(Engine):
    has_queue = False
    how_to_record = "raise spark.scheduler.listenerbus.eventqueue.capacity, so that no event is dropped"

    def __init__(self, application: "SparkApplication") -> None:
        self._application = application
        cpus = application.settings.get("spark.task.cpus", "")
        self.task_cpus = float(cpus) if re.fullmatch(r"[1-9]\d{0,3}", cpus) else 1.0

    def stage_table(self) -> pl.DataFrame:
        rows = []
        for job, stage in self._application.stages.items():
            query, parents = self._query(stage), [f"stage-{parent}.0" for parent in stage.parents]
            rows.append((job, _query_title(stage, query), _call_site(stage, query), parents, stage.completed))
        return pl.DataFrame(rows, STAGE_SCHEMA, orient="row")

    def change_for(self, trouble: Trouble) -> Change | None:
        case = self._case(trouble)
        match trouble.kind:
            case FindingKind.DATA_SKEW if trouble.slots:
                return Change(f"spread its rows, as with repartition({trouble.slots}) before the costly step")
            case FindingKind.DATA_SKEW:
                return advice.for_cause(Cause.DATA_SKEW, case)
            case FindingKind.SLOW_MACHINE:
                return advice.for_cause(Cause.SLOW_MACHINE, case)
            case FindingKind.STRAGGLERS:
                return advice.for_cause(None, case)
            case FindingKind.OUT_OF_MEMORY if "gpu" in trouble.message.lower():
                return advice.share_gpu_less(case)
            case FindingKind.OUT_OF_MEMORY | FindingKind.MEMORY:
                return advice.for_cause(Cause.MEMORY, case)
            case FindingKind.TOO_FEW_TASKS if trouble.slots:
                return advice.add_tasks(case, trouble.slots)
            case FindingKind.IDLE:
                return Change("look at what the driver does then: listing files, planning, collect(), or its own code")
        return None

    def config(self, requests: Sequence[SizedRequest], findings: Sequence[RunFinding]) -> str:
        settings = {name: value for finding in reversed(findings) for name, value in finding.settings.items()}
        lines = [f"{name} {value}\n" for name, value in settings.items()] or ["# No setting needs to change.\n"]
        return "".join(["# Written by jobcast explain. Add these to spark-defaults.conf.\n", *lines])

    def _query(self, stage: "SparkStage | None") -> "SparkQuery | None":
        return None if stage is None or stage.query is None else self._application.queries.get(stage.query)

    def _case(self, trouble: Trouble) -> advice.Case:
        application = self._application
        stage = application.stages.get(trouble.stage or "")
        query = self._query(stage)
        return advice.Case(
            host=trouble.machine,
            metrics=trouble.metrics,
            usual=trouble.usual,
            hosts=len(application.hosts),
            is_sql=stage is not None and stage.query is not None,
            joins=stage.joins if stage else False,
            version=application.version,
            settings=application.settings | (query.settings if query else {}),
            executor_cores=max((each.cores or 0 for each in application.executors.values()), default=None),
        )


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
