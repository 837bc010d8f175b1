"""Nextflow."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.nextflow.remedies import NextflowRemedies
    from jobcast.backends.nextflow.trace_feed import TraceFeed
    from jobcast.backends.nextflow.weblog import WebLogFeed

    return (WebLogFeed if "://" in target else TraceFeed)(target, options), NextflowRemedies()


def _formats() -> "list[Format]":
    from jobcast.backends.nextflow.trace import is_nextflow, nextflow_runs
    from jobcast.io.formats import Format

    return [Format("a Nextflow trace", is_nextflow, tasks=nextflow_runs)]


BACKEND = Backend(watch=_watch, watch_targets=("TRACE", "URL"), formats=_formats)
