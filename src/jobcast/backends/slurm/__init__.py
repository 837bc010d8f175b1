"""Slurm."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from jobcast.backends import Backend
from jobcast.core.scheduler import Scheduler, SchedulerOptions

if TYPE_CHECKING:
    from jobcast.core.runs import Run
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format


def _commands(options: SchedulerOptions) -> Scheduler:
    from jobcast.backends.slurm.commands import run_command
    from jobcast.backends.slurm.scheduler import Slurm

    return Slurm(partial(run_command, slurm_conf=options.config_file, cluster=options.cluster))


def _slurmrestd(options: SchedulerOptions) -> Scheduler:
    from jobcast.backends.slurm.slurmrestd import SlurmRest

    return SlurmRest(options.url, options.token, options.user, options.ca_file)


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.arrays import ArrayFeed
    from jobcast.backends.slurm.arrays import SlurmArray
    from jobcast.backends.slurm.remedies import SlurmRemedies

    array = SlurmArray(target)
    feed = ArrayFeed(array, options)
    return feed, SlurmRemedies(array, feed)


def _job_nodes(ids: Collection[str], name_prefix: str) -> dict[str, str]:
    from jobcast.backends.slurm.arrays import job_nodes

    return job_nodes(ids, name_prefix)


def _formats() -> "list[Format]":
    from jobcast.backends.slurm.json_jobs import is_slurm_json, slurm_json_jobs
    from jobcast.backends.slurm.runs import JSON_RUNS, SACCT_RUNS
    from jobcast.backends.slurm.sacct_text import is_sacct, sacct_jobs
    from jobcast.io.formats import Format, each_file

    return [
        Format("Slurm's JSON", is_slurm_json, each_file(slurm_json_jobs), JSON_RUNS.arrays, JSON_RUNS.whole),
        Format("sacct output", is_sacct, each_file(sacct_jobs), SACCT_RUNS.arrays, SACCT_RUNS.whole),
    ]


def _run(target: str) -> "Run":
    from jobcast.backends.slurm.runs import accounted_run

    return accounted_run(target)


BACKEND = Backend(
    directive="#SBATCH",
    watch=_watch,
    job_nodes=_job_nodes,
    watch_targets=("JOBID",),
    run=_run,
    formats=_formats,
    schedulers={"slurm": _commands, "slurmrestd": _slurmrestd},
)
