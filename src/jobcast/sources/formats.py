"""The table of file formats, and telling from a file's content which it is in."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from jobcast.records.tasks import TaskSet
from jobcast.sources.intake.source import Source
from jobcast.sources.intake.tables import find_table
from jobcast.sources.intake.vocabulary import listed
from jobcast.sources.logs import glue2, gridengine, job_tables, lsf, pbs, swf
from jobcast.sources.slurm import json_jobs, sacct_text
from jobcast.sources.slurm.array_tasks import array_tasks
from jobcast.sources.traces import alibaba, google, nextflow, spark, task_tables
from jobcast.sources.traces.event_logs import event_log_tasks, is_event_log

Batch = TypeVar("Batch")
Reader = Callable[[Iterator[Source]], Iterator[Batch]]
"""Takes a run of files in one format, because a job or task may begin in one file and end in the next."""


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Source], bool]
    jobs: Reader[pl.DataFrame] | None = None
    tasks: Reader[TaskSet] | None = None


def _each(read: Callable[[Source], Iterator[Batch]]) -> Reader[Batch]:
    return lambda sources: (batch for source in sources for batch in read(source))


def _arrays(read: Callable[[Source], Iterator[pl.DataFrame]]) -> Reader[TaskSet]:
    return _each(lambda source: array_tasks(source, read(source)))


# The first that recognises a file reads it, so the general come last.
FORMATS = (
    Format("a Spark event log", spark.is_spark, tasks=spark.spark_tasks),
    Format(
        "Slurm's JSON", json_jobs.is_slurm_json, _each(json_jobs.slurm_json_jobs), _arrays(json_jobs.slurm_json_jobs)
    ),
    Format("GLUE2 computing activities", glue2.is_glue2, glue2.glue2_jobs),
    Format("a log of task events", is_event_log, tasks=event_log_tasks),
    Format("a PBS accounting log", pbs.is_pbs, pbs.pbs_jobs),
    Format("an LSF accounting log", lsf.is_lsf, _each(lsf.lsf_jobs)),
    Format("a Grid Engine accounting log", gridengine.is_gridengine, _each(gridengine.gridengine_jobs)),
    Format(
        "sacct output", sacct_text.is_sacct, _each(sacct_text.sacct_jobs), _arrays(sacct_text.sacct_attempts_and_steps)
    ),
    Format("a Nextflow trace", nextflow.is_nextflow, tasks=_each(nextflow.nextflow_tasks)),
    Format("a table of jobs", job_tables.is_job_table, _each(job_tables.table_jobs)),
    Format("a table of tasks", task_tables.is_task_table, tasks=_each(task_tables.table_tasks)),
    Format("Google's 2011 trace", google.is_google, tasks=google.google_tasks),
    Format("Alibaba's batch instances", alibaba.is_alibaba, tasks=alibaba.alibaba_tasks),
    Format("the Standard Workload Format", swf.is_swf, _each(swf.swf_jobs)),
)


def formats_of(source: Source) -> Iterator[Format]:
    return (each for each in FORMATS if each.recognises(source))


def why_unrecognised(source: Source, *, wants_tasks: bool) -> str:
    if not source.parquet and not source.head.strip():
        return "the file is empty"
    table = find_table(source, _could_be_header)
    if table and " ".join(table.names) not in source.head:
        vocabulary = task_tables.TASK_VOCABULARY if wants_tasks else job_tables.JOB_VOCABULARY
        vocabulary.check_options(source, table.names, ["time"])
        found = vocabulary.columns(table.names, source.options.column_map)
        missing = [
            field for field in (("task", "start", "end") if wants_tasks else ("submit", "start")) if field not in found
        ]
        if missing:
            advice = f"name one with --map {missing[0]}=COLUMN"
            return f"found no {' or '.join(missing)} among the columns {listed(table.names)}; {advice}"
    if any(re.search(r"[|,;\t]\d{4}-\d\d-\d\d[T ]\d|\|\d{10}\|", line) for line in source.head_lines):
        return "the table has no header; name its columns with --columns, such as --columns JobID,Submit,Start,End"
    return "not a job log or task trace in a format that jobcast knows"


def _could_be_header(names: Sequence[str]) -> bool:
    words = [name for name in names if name]
    return len(words) > 1 and all(re.fullmatch(r"[^\W\d][\w %()./\[\]-]{0,40}(?<!\.)", name) for name in words)
