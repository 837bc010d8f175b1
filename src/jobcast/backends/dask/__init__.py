"""Dask."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.dask.feed import DaskFeed
    from jobcast.backends.dask.remedies import DaskRemedies

    feed = DaskFeed(target, options)
    return feed, DaskRemedies(feed)


BACKEND = Backend(watch=_watch, watch_targets=("ADDRESS",))
