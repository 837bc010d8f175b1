"""Slurm."""

from functools import partial
from typing import TYPE_CHECKING

from jobcast.backends import Backend
from jobcast.core.scheduler import Scheduler, SchedulerOptions

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format


def _commands(options: SchedulerOptions) -> Scheduler:
    from jobcast.backends.slurm.commands import run_command
    from jobcast.backends.slurm.scheduler import Slurm

    return Slurm(partial(run_command, slurm_conf=options.config_file))


def _slurmrestd(options: SchedulerOptions) -> Scheduler:
    from jobcast.backends.slurm.slurmrestd import SlurmRest

    return SlurmRest(options.url, options.token, options.user, options.ca_file)


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.slurm.feed import ArrayFeed
    from jobcast.backends.slurm.remedies import SlurmRemedies

    feed = ArrayFeed(target, options)
    return feed, SlurmRemedies(feed)


def _formats() -> "list[Format]":
    from jobcast.backends.slurm.array_tasks import array_tasks
    from jobcast.backends.slurm.json_jobs import is_slurm_json, slurm_json_jobs
    from jobcast.backends.slurm.sacct_text import is_sacct, sacct_attempts_and_steps, sacct_jobs
    from jobcast.io.formats import Format, each_file

    json_tasks = each_file(lambda source: array_tasks(source, slurm_json_jobs(source)))
    sacct_tasks = each_file(lambda source: array_tasks(source, sacct_attempts_and_steps(source)))
    return [
        Format("Slurm's JSON", is_slurm_json, each_file(slurm_json_jobs), json_tasks),
        Format("sacct output", is_sacct, each_file(sacct_jobs), sacct_tasks),
    ]


BACKEND = Backend(
    watch=_watch, watch_targets=("JOBID",), formats=_formats, schedulers={"slurm": _commands, "slurmrestd": _slurmrestd}
)
