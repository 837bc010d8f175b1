"""Each queue's counts, limits and recent record."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from jobcast.core.durations import DAY_S, HOUR_S, WEEK_S
from jobcast.core.jobs import QUEUED_AT
from jobcast.core.statuses import HISTOGRAM_EDGES_S, Counts, JobMeans, JobStatistics, QueueStatus, WaitStatistics
from jobcast.waits.cluster.hidden import IS_STAND_IN
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.statistics import PERCENTILES, WINDOWS_S, recent_waits, waits_by_size

COLUMNS = ("queue", "submit", "eligible", "start", "end", "cpus", "gpus", "nodes", "limit_s")
_KARNAK_WINDOWS_S = (HOUR_S, 4 * HOUR_S, DAY_S, WEEK_S)


def queue_statuses(state: ClusterState, jobs: pl.DataFrame) -> list[QueueStatus]:
    """The whole system, and then each visible queue. `jobs` has `COLUMNS`, and reaches back eight weeks."""
    now, statuses = state.now, []
    for partition in (None, *(one for _, one in sorted(state.cluster.partitions.items()) if not one.hidden)):
        name = partition.name if partition else None
        own = jobs.filter(queue=name) if partition else jobs
        queue = state.queue.filter(~IS_STAND_IN, pl.col("queue") == name if partition else True)
        running = queue.filter(IS_RUNNING)
        most_cpus = (
            min(partition.most_cpus, total_cpus(state, name) or math.inf) if partition else total_cpus(state, None)
        )
        statuses.append(
            QueueStatus(
                name,
                Counts(running.height, queue.filter(IS_PENDING).height, round(running["cpus"].sum())),
                _finite(partition.longest_s if partition else None),
                _finite(most_cpus),
                bool(partition and partition.is_default),
                tuple(_job_statistics(own, now - window_s, now) for window_s in _KARNAK_WINDOWS_S),
                tuple(_wait_statistics(own, now)),
                waits_by_size(own, now) if partition else (),
            )
        )
    return statuses


def total_cpus(state: ClusterState, queue: str | None) -> float | None:
    groups = state.index.groups if queue is None else state.index.groups_in(queue)
    return _finite(sum(group.hardware.cpus * len(group.nodes) for group in groups) or state.cluster.settings.total_cpus)


def _job_statistics(jobs: pl.DataFrame, since: float, until: float) -> JobStatistics:
    def means(event: str, duration_s: pl.Expr) -> JobMeans:
        chosen = jobs.filter(pl.col("start").is_not_null(), pl.col(event).is_between(since, until, closed="right"))
        values = pl.col("cpus"), pl.col("limit_s"), duration_s.clip(lower_bound=0).alias("duration_s")
        return JobMeans(
            chosen.height, *chosen.select(one.filter(one.is_finite()).mean().fill_null(0) for one in values).row(0)
        )

    return JobStatistics(
        since, until, means("start", pl.col("start") - QUEUED_AT), means("end", pl.col("end") - pl.col("start"))
    )


def _wait_statistics(jobs: pl.DataFrame, now: float) -> Iterator[WaitStatistics]:
    for window_s in WINDOWS_S:
        if len(waits_s := recent_waits(jobs, now, window_s)["wait_s"].to_numpy()):
            percentiles_s = dict(zip(PERCENTILES, np.percentile(waits_s, PERCENTILES).tolist(), strict=True))
            counts = np.histogram(waits_s, [*HISTOGRAM_EDGES_S, np.inf])[0].tolist()
            histogram = dict(zip(HISTOGRAM_EDGES_S, counts, strict=True))
            yield WaitStatistics(window_s, len(waits_s), float(waits_s.mean()), percentiles_s, histogram)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
