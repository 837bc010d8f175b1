"""Training jobs, whose ranks time themselves with `jobcast.ranks`."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, TaskFeed
    from jobcast.io.formats import Format


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, None]":
    from jobcast.backends.ranks.feed import RanksFeed

    return RanksFeed(target, options), None


def _formats() -> "list[Format]":
    from jobcast.backends.ranks.files import is_training, training_runs
    from jobcast.io.formats import Format

    return [Format("the steps of a training job", is_training, tasks=training_runs)]


BACKEND = Backend(watch=_watch, watch_targets=("DIR",), formats=_formats)
