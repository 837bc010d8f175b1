"""A snapshot of a cluster joined with its history, in the form that a forecaster takes."""

from dataclasses import asdict
from functools import cached_property

import polars as pl

from jobcast.core.cluster import Cluster
from jobcast.core.columns import conform
from jobcast.core.constraints import Constraints
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT
from jobcast.core.requests import Request
from jobcast.waits.cluster.claims import constraints_of
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.hidden import IS_STAND_IN, stand_ins
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING, review_queue


class ClusterState:
    """A cluster at one moment, with the jobs that ended there before."""

    def __init__(self, cluster: Cluster, history: pl.DataFrame) -> None:
        self.cluster = cluster
        self.now = cluster.now
        self.index = ClusterIndex(cluster)
        self.queue = review_queue(self.index)
        self._history = history
        if cluster.hides_jobs:
            usual_wait_s = history.select((pl.col("start") - QUEUED_AT).median().fill_null(0)).item()
            self.queue = pl.concat([self.queue, stand_ins(cluster, usual_wait_s)], how="diagonal")

    @property
    def real_jobs(self) -> pl.DataFrame:
        """`jobs` without the stand-ins for hidden ones, which must never be learned from or scored."""
        return self.jobs.filter(~IS_STAND_IN) if self.cluster.hides_jobs else self.jobs

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """The history and the queue in one table, as a forecaster takes it."""
        attempt, has_ended = ["job", "submit"], pl.col("end").is_not_null()
        # The accounting records may be a little newer than the queue.
        history = self._history.filter(pl.col("end") <= self.now)
        history = history.join(self.queue.filter(~has_ended), on=attempt, how="anti", maintain_order="left")
        queue = self.queue.join(history, on=attempt, how="anti", maintain_order="left").select(
            *(pl.when(~pl.col("held")).then(name) if name == "eligible" else name for name in JOB_SCHEMA),
            priority=pl.when(IS_PENDING).then("priority"),
        )
        return pl.concat([history, queue], how="diagonal").sort("submit", maintain_order=True)

    @cached_property
    def constraints(self) -> Constraints | None:
        return self.constraints_with(self.queue)

    def constraints_with(self, queue: pl.DataFrame) -> Constraints | None:
        return constraints_of(self.index, queue) if self.cluster.nodes else None

    def as_rows(self, request: Request, placements: list[Placement]) -> pl.DataFrame:
        """Rows for the queue, submitted now."""
        names = ("user", "name", "gpu_type", "constraint", "reservation", "exclusive")
        shared = {name: getattr(request, name) for name in names}
        rows = [{**asdict(one), **shared, "queue": one.partition} for one in placements]
        return conform(pl.from_dicts(rows, infer_schema_length=None), self.queue.schema).with_columns(
            job=pl.format("hypothetical-{}", pl.int_range(pl.len())),
            submit=pl.lit(self.now, pl.Float64),
            eligible=pl.lit(self.now, pl.Float64),
            state=pl.lit("pending"),
            held=pl.lit(False),
        )
