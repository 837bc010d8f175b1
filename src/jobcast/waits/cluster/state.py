"""A snapshot of a cluster joined with its history, in the form that a forecaster takes."""

import copy
from functools import cached_property
from typing import Self

import polars as pl

from jobcast.core.cluster import Cluster
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT
from jobcast.waits.cluster.claims import Claims
from jobcast.waits.cluster.hidden import IS_STAND_IN, stand_ins
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING, review_queue


class ClusterState:
    """A cluster at one moment, with the jobs that ended there before."""

    def __init__(self, cluster: Cluster, history: pl.DataFrame | None = None) -> None:
        self.cluster = cluster
        self.now = cluster.now
        self.index = ClusterIndex(cluster)
        self.queue = review_queue(self.index)
        self.is_supposed = cluster.hides_jobs  # Its queue has jobs that are not known to compete.
        self._history = pl.DataFrame(schema=JOB_SCHEMA) if history is None else history
        if cluster.hides_jobs:
            usual_wait_s = self._history.select((pl.col("start") - QUEUED_AT).median().fill_null(0)).item()
            self.queue = pl.concat([self.queue, stand_ins(cluster, usual_wait_s)], how="diagonal")

    @property
    def real_jobs(self) -> pl.DataFrame:
        """`jobs` without the stand-ins for hidden ones, which must never be learned from or scored."""
        return self.jobs.filter(~IS_STAND_IN) if self.cluster.hides_jobs else self.jobs

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """The history and the queue in one table."""
        attempt, has_ended = ["job", "submit"], pl.col("end").is_not_null()
        # The accounting records may be a little newer than the queue.
        history = self._history.filter(pl.col("end") <= self.now)
        history = history.join(self.queue.filter(~has_ended), on=attempt, how="anti", maintain_order="left")
        queue = self.queue.join(history, on=attempt, how="anti", maintain_order="left").select(
            *(pl.when(~pl.col("held")).then(name) if name == "eligible" else name for name in JOB_SCHEMA),
            pl.when(IS_PENDING).then(pl.col("priority", "estimate")),
        )
        # The scheduler's clock may run a little ahead of ours.
        queue = queue.with_columns(pl.col("submit", "eligible", "start", "end").clip(upper_bound=self.now))
        return pl.concat([history, queue], how="diagonal").sort("submit", maintain_order=True)

    @cached_property
    def claims(self) -> Claims | None:
        return Claims(self.index, self.queue) if self.cluster.nodes else None

    def releasing(self, ids: list[str]) -> Self:
        """The queue alone, if these jobs were let go now."""
        site, chosen = copy.copy(self), pl.col("job").is_in(ids) & IS_PENDING
        site.queue = self.queue.with_columns(
            held=pl.col("held") & ~chosen, eligible=pl.when(chosen).then(self.now).otherwise("eligible")
        )
        site.is_supposed, site._history = True, self._history.clear()
        for cached in ("jobs", "claims"):
            vars(site).pop(cached, None)
        return site
