"""A snapshot of a cluster joined with its history, in the form that a forecaster takes."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import polars as pl

from jobcast.core.cluster import Blocker, Cluster
from jobcast.core.columns import conform
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT, JobState
from jobcast.core.requests import Request
from jobcast.waits.cluster.claims import Claims
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.hidden import IS_STAND_IN, stand_ins
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING, review_queue
from jobcast.waits.cluster.room import NodeRoom

_MIN_SUSPENDED_S, _MIN_SUSPENDED_SHARE = 2, 0.01


class ClusterState:
    """A cluster at one moment, with the jobs that ended there before."""

    def __init__(self, cluster: Cluster, history: pl.DataFrame | None = None) -> None:
        self.cluster = cluster
        self.now = cluster.now
        self.index = ClusterIndex(cluster)
        self.queue = review_queue(self.index)
        least_s = _MIN_SUSPENDED_S + _MIN_SUSPENDED_SHARE * (self.now - pl.col("start"))
        self._suspended_s = dict(self.queue.filter(pl.col("suspended_s") > least_s)["job", "suspended_s"].iter_rows())
        self.is_supposed = cluster.hides_jobs or bool(self._suspended_s)  # Its `jobs` are not all `real_jobs`.
        self._history = pl.DataFrame(schema=JOB_SCHEMA) if history is None else history
        if cluster.hides_jobs:
            usual_wait_s = self._history.select((pl.col("start") - QUEUED_AT).median().fill_null(0)).item()
            self.queue = pl.concat([self.queue, stand_ins(cluster, usual_wait_s)], how="diagonal")

    @property
    def real_jobs(self) -> pl.DataFrame:
        """Those that may be learned from and scored: no stand-ins for hidden jobs, and all with their true times."""
        return self._joined.filter(~IS_STAND_IN) if self.cluster.hides_jobs else self._joined

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """The history and the queue in one table. A job that was suspended is taken to have come that much later."""
        if not self._suspended_s:
            return self._joined
        idle_s = pl.when(IS_RUNNING).then(pl.col("job").replace_strict(self._suspended_s, default=0)).otherwise(0)
        return self._joined.with_columns((pl.col("submit", "eligible", "start") + idle_s).clip(upper_bound=self.now))

    @cached_property
    def _joined(self) -> pl.DataFrame:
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

    @cached_property
    def room(self) -> NodeRoom:
        return NodeRoom(self.index, self.queue)

    def releasing(self, ids: list[str]) -> Self:
        """The queue alone, if these jobs were let go now."""
        chosen = pl.col("job").is_in(ids) & IS_PENDING
        eligible = pl.when(chosen).then(self.now).otherwise("eligible")
        return self._supposing(self.queue.with_columns(held=pl.col("held") & ~chosen, eligible=eligible))

    def submitting(self, jobs: Sequence[tuple[Request, Placement]]) -> Self:
        """The queue alone, if these jobs were submitted now. They are its last rows."""
        shared = {"submit": self.now, "state": JobState.PENDING.value, "standing": Blocker.QUEUED.value, "held": False}
        rows = [
            {**vars(request), **vars(job), **shared, "job": f"new-{number}", "array": "new", "queue": job.partition}
            | {"partitions": job.partition, "shards": job.nodes * request.shards_per_node, "chunks": None}
            for number, (request, job) in enumerate(jobs)
        ]
        added = pl.DataFrame(rows, schema={name: kind for name, kind in self.queue.schema.items() if name in rows[0]})
        return self._supposing(pl.concat([self.queue, conform(added, self.queue.schema)]))

    def _supposing(self, queue: pl.DataFrame) -> Self:
        snapshot = copy.copy(self)
        snapshot.queue = queue
        snapshot.is_supposed, snapshot._history = True, self._history.clear()
        for cached in ("jobs", "_joined", "claims"):
            vars(snapshot).pop(cached, None)
        return snapshot
