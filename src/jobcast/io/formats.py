"""The table of file formats, and telling from a file's content which it is in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from jobcast.backends.nextflow import trace as nextflow
from jobcast.backends.pbs import accounting as pbs
from jobcast.backends.slurm import json_jobs, sacct_text
from jobcast.backends.slurm.array_tasks import array_tasks
from jobcast.backends.spark import event_log as spark
from jobcast.core.tasks import TaskSet
from jobcast.io.logs import gridengine, job_tables, lsf, swf
from jobcast.io.parsing.source import Source
from jobcast.io.traces import alibaba, google, task_tables
from jobcast.io.traces.event_logs import event_log_tasks, is_event_log
from jobcast.karnak.glue2 import activities as glue2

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
