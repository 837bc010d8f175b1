"""All that answers are built from. Nothing here fetches or prints, so a login node and a service share it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.forecasts import Distributions
from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.requests import Request
from jobcast.waits.cluster.advice import Habits
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING
from jobcast.waits.cluster.state import ClusterState

if TYPE_CHECKING:
    from jobcast.waits.live.forecaster import Forecaster
    from jobcast.waits.live.queue import SavedQueue
    from jobcast.waits.live.queue_forecaster import QueueForecaster, WaitForecasts

FROM_PLAN_NOTE = "There is too little history to learn from, so this is a backfill plan, with wide intervals."


class Prospects(Protocol):
    """What would become of a job submitted now: worked out on a login node, and prepared for in the service."""

    @property
    def index(self) -> ClusterIndex: ...

    @property
    def notes(self) -> tuple[str, ...]: ...

    def what_ifs(self, request: Request, placements: list[Placement]) -> tuple["WaitForecasts", Distributions]:
        """Its wait and its finish in each of these places."""

    def run_time(self, request: Request, placement: Placement) -> Distributions: ...

    def habits(self, user: str) -> Habits: ...


@dataclass(frozen=True)
class Outlook:
    site: ClusterState
    forecaster: "Forecaster"
    notes: tuple[str, ...] = ()

    @cached_property
    def _prepared(self) -> "QueueForecaster":
        return self.forecaster.prepared(self.site.jobs, self.site.now, self.site.constraints)

    def waits(self, pending: list[str]) -> "WaitForecasts":
        return self._prepared.waits(pending)

    def waits_if_released(self, deferred: list[str]) -> "WaitForecasts":
        """The waits of jobs that are held back, at their own priorities, if they were let go now."""
        site, chosen = self.site, pl.col("job").is_in(deferred) & IS_PENDING
        released = {"held": pl.col("held") & ~chosen, "eligible": pl.when(chosen).then(site.now).otherwise("eligible")}
        constraints = site.constraints_with(site.queue.with_columns(**released))
        return self.forecaster.prepared(site.jobs.with_columns(**released), site.now, constraints).waits(deferred)

    @property
    def index(self) -> ClusterIndex:
        return self.site.index

    def what_ifs(self, request: Request, placements: list[Placement]) -> tuple["WaitForecasts", Distributions]:
        site, rows = self.site, self.site.as_rows(request, placements)
        constraints = site.constraints_with(pl.concat([site.queue, rows]))
        waits = self._prepared.hypothetical_waits(conform(rows, JOB_SCHEMA), constraints)
        return waits, self.finishes(rows, waits.remaining)

    def run_time(self, request: Request, placement: Placement) -> Distributions:
        return self.run_times(self.site.as_rows(request, [placement]))

    def habits(self, user: str) -> Habits:
        return Habits.of(self.site.jobs.filter(user=user), self.site.now)

    def saved_queue(self) -> "SavedQueue":
        return self._prepared.saved_queue()

    def run_times(self, jobs: pl.DataFrame) -> Distributions:
        return self._prepared.run_times(conform(jobs, JOB_SCHEMA))

    def finishes(self, jobs: pl.DataFrame, waits: Distributions | None = None) -> Distributions:
        return self._prepared.finishes(conform(jobs, JOB_SCHEMA), waits)
