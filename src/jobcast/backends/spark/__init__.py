"""Spark."""

from typing import TYPE_CHECKING

from jobcast.backends import Backend

if TYPE_CHECKING:
    from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed
    from jobcast.io.formats import Format


def _watch(target: str, options: "FeedOptions") -> "tuple[TaskFeed, Remedies]":
    from jobcast.backends.spark.feed import SparkFeed
    from jobcast.backends.spark.remedies import SparkRemedies

    feed = SparkFeed(target, options)
    return feed, SparkRemedies(feed)


def _formats() -> "list[Format]":
    from jobcast.backends.spark.event_log import is_spark, spark_runs
    from jobcast.io.formats import Format

    return [Format("a Spark event log", is_spark, tasks=spark_runs)]


BACKEND = Backend(watch=_watch, watch_targets=("URL",), formats=_formats)
