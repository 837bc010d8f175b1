"""Synthetic clusters for the demo. Each is a seeded workload, revealed as the clock passes."""

import time
import zlib
from functools import cached_property

import numpy as np
import polars as pl

from jobcast.client.feed_reports import Report
from jobcast.core.cluster import Partition
from jobcast.core.durations import DAY_S, HOUR_S
from jobcast.core.jobs import JobState
from jobcast.service.archive.listings import QueueLimits
from jobcast.service.archive.reports import archive
from jobcast.service.archive.states import bare_cluster
from jobcast.service.background.feeds import Feed
from jobcast.service.settings import SystemSettings
from jobcast.store.store import Blob
from jobcast.synthetic.jobs import FIRST_MONDAY, synthetic_jobs
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.cluster.state import ClusterState

DEMO_SYSTEMS = {
    name: SystemSettings(feed="synthetic", title=f"{name.title()} (synthetic)", poll_s=10)
    for name in ("alder", "birch", "cedar")
}

_PACE = 6  # Workdays pass this many times faster, so that a visitor sees the queues move.
_PAST_DAYS, _ALL_DAYS = 16.6, 60  # The demo opens on a Wednesday afternoon, when queues are long.
_REPLAYED_S, _REPLAYED_POLLS = 8 * HOUR_S, 16
_OPENED = "opened"


class SyntheticFeed(Feed):
    _told_until = 0.0

    def collect(self) -> None:
        now = time.time()
        if now > self._jobs.select(pl.col("submit").max()).item():
            return  # The workload is over, and the system goes stale.
        ended = self._jobs.filter(pl.col("end").is_between(self._told_until, now))
        archive(self.store, self.system, Report(self._state(self._jobs, now).cluster, ended))
        self._told_until = now

    @cached_property
    def _jobs(self) -> pl.DataFrame:
        store, system, now = self.store, self.system, time.time()
        opened = store.blob(system, _OPENED)
        at = opened.saved_at if opened else now
        times = (pl.col("submit", "start", "end") - FIRST_MONDAY - _PAST_DAYS * DAY_S) / _PACE + at
        jobs = synthetic_jobs(days=_ALL_DAYS, seed=zlib.crc32(system.encode())).jobs
        jobs = jobs.with_columns(times.round(), pl.col("limit_s") / _PACE)
        if not opened:
            self._replay(jobs, now)
            store.save_blob(system, _OPENED, Blob(b"", now))
        return jobs

    def _replay(self, jobs: pl.DataFrame, now: float) -> None:
        """Forecast the last hours, each time from what was known then, so that there is a track record to show."""
        from jobcast.service.background.refresher import Refresher
        from jobcast.waits.answers.saved_forecaster import SavedForecaster

        store, system = self.store, self.system
        refresher, saved = Refresher(store, system), SavedForecaster(store, system)
        for then in np.linspace(now - _REPLAYED_S, now, _REPLAYED_POLLS, endpoint=False).tolist():
            state = self._state(jobs, then)
            refresher.forecast_pending(ForecastContext(state, saved.observe(state)), keep=True)

    def _state(self, jobs: pl.DataFrame, now: float) -> ClusterState:
        known = jobs.filter(pl.col("submit") <= now).with_columns(
            pl.when(pl.col(name) <= now).then(name) for name in ("start", "end")
        )
        known = known.with_columns(
            state=pl.when(pl.col("end").is_null()).then(pl.lit(JobState.UNKNOWN.value)).otherwise("state")
        )
        largest = jobs.group_by("queue").agg(pl.col("limit_s", "cpus").max()).sort("queue")
        partitions = {
            name: Partition(name, is_default=name == "cpu", longest_s=limit_s, default_limit_s=HOUR_S, most_cpus=cpus)
            for name, limit_s, cpus in largest.iter_rows()
        }
        order = known.filter(pl.col("start").is_null()).sort("submit", maintain_order=True)["job"].to_list()
        return ClusterState(bare_cluster(self.system, now, known, order, QueueLimits(now, partitions, None)), known)
