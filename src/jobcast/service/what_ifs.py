"""Forecasts for hypothetical jobs, from a snapshot alone. The work on the whole queue is done beforehand."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from jobcast.core.forecasts import Distributions
from jobcast.core.requests import Request
from jobcast.waits.answers.outlook import Outlook
from jobcast.waits.cluster.advice import Habits
from jobcast.waits.cluster.claims import NewcomerClaims
from jobcast.waits.cluster.fit import Placement, place
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.live.forecaster import Forecaster
from jobcast.waits.live.queue import SavedQueue
from jobcast.waits.live.queue_forecaster import WaitForecasts
from jobcast.waits.queue.newcomers import Newcomer


@dataclass(frozen=True)
class SavedOutlook:
    forecaster: bytes
    state: SavedQueue
    queue: pl.DataFrame  # As `ClusterState.queue`.
    habits: Habits

    @classmethod
    def of(cls, outlook: Outlook) -> Self:
        site = outlook.site
        return cls(outlook.forecaster.to_bytes(), outlook.saved_queue(), site.queue, Habits.of(site.jobs, site.now))


class WhatIfs:
    """A system's `Prospects`. Threads may share it."""

    notes: tuple[str, ...] = ()

    def __init__(self, index: ClusterIndex, saved: SavedOutlook) -> None:
        self.index, self._habits = index, saved.habits
        self._claims = NewcomerClaims(index, saved.queue) if index.cluster.nodes else None
        constraints = self._claims.constraints if self._claims else None
        self._forecaster = Forecaster.from_bytes(saved.forecaster).compiled().for_newcomers(saved.state, constraints)
        # The first question loads or compiles the hot loops, which no reader should wait for.
        outcomes = (place(index, Request(), partition) for partition in index.cluster.partitions.values())
        if first := next((outcome for outcome in outcomes if isinstance(outcome, Placement)), None):
            self.what_ifs(Request(), [first])

    def what_ifs(self, request: Request, placements: list[Placement]) -> tuple[WaitForecasts, Distributions]:
        claims = [self._claims.of(request, one) if self._claims else {} for one in placements]
        return self._forecaster.forecast([_newcomer(request, one) for one in placements], claims)

    def run_time(self, request: Request, placement: Placement) -> Distributions:
        return self._forecaster.run_time(_newcomer(request, placement))

    def habits(self, user: str) -> Habits:
        return self._habits


def _newcomer(request: Request, job: Placement) -> Newcomer:
    names = job.partition, request.user, job.account, job.qos, request.name, request.gpu_type
    return Newcomer(*names, job.cpus, job.gpus, job.memory_mb, job.limit_s)
