"""The table of live sources. Each is imported only when it is asked for."""

from collections.abc import Callable
from pathlib import Path

from jobcast.errors import UsageError
from jobcast.records.task_feeds import FeedOptions, Remedies, TaskFeed

Engine = tuple[TaskFeed, Remedies | None]


def _standard_input(target: str, options: FeedOptions) -> Engine:
    from jobcast.sources.live.standard_input import StandardInputFeed

    return StandardInputFeed(target, options), None


def _slurm(target: str, options: FeedOptions) -> Engine:
    from jobcast.actions.slurm import SlurmRemedies
    from jobcast.sources.live.slurm import SlurmFeed

    feed = SlurmFeed(target, options)
    return feed, SlurmRemedies(feed)


def _spark(target: str, options: FeedOptions) -> Engine:
    from jobcast.actions.spark import SparkRemedies
    from jobcast.sources.live.spark.feed import SparkFeed

    feed = SparkFeed(target, options)
    return feed, SparkRemedies(feed)


def _dask(target: str, options: FeedOptions) -> Engine:
    from jobcast.actions.dask import DaskRemedies
    from jobcast.sources.live.dask.feed import DaskFeed

    feed = DaskFeed(target, options)
    return feed, DaskRemedies(feed)


def _nextflow(target: str, options: FeedOptions) -> Engine:
    from jobcast.actions.nextflow import NextflowRemedies
    from jobcast.sources.live.nextflow_trace import TraceFeed
    from jobcast.sources.live.nextflow_weblog import WebLogFeed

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
