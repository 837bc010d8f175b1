"""OpenPBS and PBS Professional."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend
from jobcast.core.scheduler import Scheduler, SchedulerOptions

if TYPE_CHECKING:
    from jobcast.core.runs import Run
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format


def _commands(options: SchedulerOptions) -> Scheduler:
    from jobcast.backends.pbs.scheduler import Pbs

    return Pbs(options)


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.arrays import ArrayFeed
    from jobcast.backends.pbs.arrays import PbsArray

    array = PbsArray(target)
    return ArrayFeed(array, options), array


def _run(target: str) -> "Run":
    from jobcast.backends.pbs.runs import remembered_run

    return remembered_run(target)


def _formats() -> "list[Format]":
    from jobcast.backends.pbs.accounting import is_pbs, pbs_jobs
    from jobcast.backends.pbs.runs import LOGGED_RUNS
    from jobcast.io.formats import Format

    return [Format("a PBS accounting log", is_pbs, pbs_jobs, LOGGED_RUNS.arrays, LOGGED_RUNS.whole)]


BACKEND = Backend(
    directive="#PBS", watch=_watch, watch_targets=("JOBID",), run=_run, formats=_formats, schedulers={"pbs": _commands}
)
