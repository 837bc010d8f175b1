"""The table of live sources. Each is imported only when it is asked for."""

from collections.abc import Callable
from pathlib import Path

from jobcast.core.errors import UsageError
from jobcast.core.task_feeds import FeedOptions, Remedies, TaskFeed

Engine = tuple[TaskFeed, Remedies | None]


def _standard_input(target: str, options: FeedOptions) -> Engine:
    from jobcast.io.events.standard_input import StandardInputFeed

    return StandardInputFeed(target, options), None


def _slurm(target: str, options: FeedOptions) -> Engine:
    from jobcast.backends.slurm.feed import SlurmFeed
    from jobcast.backends.slurm.remedies import SlurmRemedies

    feed = SlurmFeed(target, options)
    return feed, SlurmRemedies(feed)


def _spark(target: str, options: FeedOptions) -> Engine:
    from jobcast.backends.spark.feed import SparkFeed
    from jobcast.backends.spark.remedies import SparkRemedies

    feed = SparkFeed(target, options)
    return feed, SparkRemedies(feed)


def _dask(target: str, options: FeedOptions) -> Engine:
    from jobcast.backends.dask.feed import DaskFeed
    from jobcast.backends.dask.remedies import DaskRemedies

    feed = DaskFeed(target, options)
    return feed, DaskRemedies(feed)


def _nextflow(target: str, options: FeedOptions) -> Engine:
    from jobcast.backends.nextflow.remedies import NextflowRemedies
    from jobcast.backends.nextflow.trace_feed import TraceFeed
    from jobcast.backends.nextflow.weblog import WebLogFeed

    return (WebLogFeed if "://" in target else TraceFeed)(target, options), NextflowRemedies()


ENGINES: dict[str, Callable[[str, FeedOptions], Engine]] = {
    "slurm": _slurm,
    "spark": _spark,
    "dask": _dask,
    "nextflow": _nextflow,
}


def open_engine(source: str, options: FeedOptions) -> Engine:
    if source == "-":
        return _standard_input(source, options)
    name, _, target = source.partition(":")
    if name.lower() in ENGINES and target:
        return ENGINES[name.lower()](target, options)
    if Path(source).exists():
        raise UsageError(f"{source} is no live source; look into a finished run with jobcast replay {source}")
    raise UsageError("the source must be slurm:JOBID, spark:URL, dask:ADDRESS, nextflow:TRACE, nextflow:URL or -")
