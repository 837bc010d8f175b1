"""All that answers are built from. Nothing here fetches or prints, so a login node and a service share it."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
import polars as pl

from jobcast.core.answers import TimeForecast
from jobcast.core.cluster import Cluster
from jobcast.core.columns import conform
from jobcast.core.constraints import Constraints
from jobcast.core.forecasts import Distributions, check_confidence
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT
from jobcast.core.requests import Request
from jobcast.waits.site.advice import Habits
from jobcast.waits.site.claims import constraints_of
from jobcast.waits.site.fit import Placement
from jobcast.waits.site.hidden import IS_STAND_IN, stand_ins
from jobcast.waits.site.layout import Layout
from jobcast.waits.site.review import IS_PENDING, review_queue

if TYPE_CHECKING:
    from jobcast.waits.live.forecaster import Forecaster
    from jobcast.waits.live.queue import SavedQueue
    from jobcast.waits.live.queue_forecaster import QueueForecaster, WaitForecasts

FROM_PLAN_NOTE = "There is too little history to learn from, so this is a backfill plan, with wide intervals."


class Site:
    """A cluster at one moment, with the jobs that ended there before."""

    def __init__(self, cluster: Cluster, history: pl.DataFrame) -> None:
        self.cluster = cluster
        self.now = cluster.now
        self.layout = Layout(cluster)
        self.queue = review_queue(self.layout)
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
        return constraints_of(self.layout, queue) if self.cluster.nodes else None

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


class Prospects(Protocol):
    """What would become of a job submitted now: worked out on a login node, and prepared for in the service."""

    @property
    def layout(self) -> Layout: ...

    @property
    def notes(self) -> tuple[str, ...]: ...

    def what_ifs(self, request: Request, placements: list[Placement]) -> tuple["WaitForecasts", Distributions]:
        """Its wait and its finish in each of these places."""

    def run_time(self, request: Request, placement: Placement) -> Distributions: ...

    def habits(self, user: str) -> Habits: ...


@dataclass(frozen=True)
class Outlook:
    site: Site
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
    def layout(self) -> Layout:
        return self.site.layout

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


@dataclass(frozen=True)
class View:
    """How a user wants a distribution summed up."""

    confidence: float = 0.9
    by: float | None = None

    def __post_init__(self) -> None:
        check_confidence(self.confidence)

    def moments(self, now: float, remaining: Distributions) -> list[TimeForecast | None]:
        """None for each row that has no forecast."""
        times = np.round(now + np.column_stack([remaining.median(), *remaining.interval(self.confidence)]))
        chances = [None] * len(remaining) if self.by is None else remaining.chance_by(self.by - now).round(3).tolist()
        known = np.isfinite(times).all(axis=1).tolist()
        rows = zip(np.maximum(times, now).tolist(), chances, known, strict=True)
        return [
            TimeForecast(time, low, high, chance) if is_known else None for (time, low, high), chance, is_known in rows
        ]
