"""A system's latest state, from whatever its feed or an import has stored."""

import math
from dataclasses import replace

import polars as pl

from jobcast.client.feed_reports import decode_report
from jobcast.core.cluster import QUEUE_SCHEMA, Cluster, Partition, Settings
from jobcast.core.columns import conform
from jobcast.core.jobs import IN_RESERVATION, JobState
from jobcast.service.archive.listings import HEARD, QUEUE_LIMITS, QUEUE_ORDER, QueueLimits, unpacked
from jobcast.service.archive.reports import SNAPSHOT
from jobcast.store.store import Store
from jobcast.store.sync import history_for
from jobcast.waits.cluster.state import ClusterState

UNNAMED_QUEUE = "default"


def latest_state(store: Store, system: str, known_until: float = math.inf) -> ClusterState | None:
    """None if nothing is known. A system that was only imported stands as it did at the end of its log.

    Its history reaches back to `known_until`, the last update of the forecaster that it is for.
    """
    snapshot, heard = store.blob(system, SNAPSHOT), store.blob(system, HEARD)
    if snapshot and (not heard or heard.saved_at < snapshot.saved_at):
        cluster = decode_report(snapshot.data).cluster
        assert cluster is not None
        cluster = replace(cluster, settings=replace(cluster.settings, name=system))
        return ClusterState(cluster, _history(store, system, cluster.now, known_until))
    if (now := heard.saved_at if heard else _last_event(store, system)) is None:
        return None
    jobs = _history(store, system, now, known_until)
    order = unpacked(system, store.blob(system, QUEUE_ORDER), list[str]) or []
    limits = unpacked(system, store.blob(system, QUEUE_LIMITS), QueueLimits)
    return ClusterState(bare_cluster(system, now, jobs, order, limits), jobs)


def bare_cluster(system: str, now: float, jobs: pl.DataFrame, order: list[str], limits: QueueLimits | None) -> Cluster:
    """A cluster whose nodes are unknown. Its queue is the jobs that have not ended, with those in `order` first."""
    ranks = {job: float(len(order) + 1 - place) for place, job in enumerate(order)}
    rank = pl.col("job").replace_strict(ranks, default=1.0, return_dtype=pl.Float64) if order else None
    queue = jobs.filter(pl.col("end").is_null()).unique("job", keep="last", maintain_order=True)
    queue = queue.with_columns(
        state=pl.when(pl.col("start").is_null())
        .then(pl.lit(JobState.PENDING.value))
        .otherwise(pl.lit(JobState.RUNNING.value)),
        number="job",
        partitions="queue",
        eligible=pl.col("eligible").clip(upper_bound=now),
        priority=pl.when("held").then(0.0).otherwise(rank),
    )
    stated = limits.partitions if limits else {}
    seen = (queue if stated else jobs)["queue"].unique().sort()
    settings = Settings(system, total_cpus=limits.total_cpus if limits else None, terms=(("partition", "queue"),))
    partitions = stated | {name: Partition(name) for name in seen if name not in stated}
    partitions = {
        name: _as_seen(one, jobs.filter(queue=name), is_stated=name in stated) for name, one in partitions.items()
    }
    return Cluster(now, settings, (), partitions, conform(queue, QUEUE_SCHEMA))


def _as_seen(partition: Partition, jobs: pl.DataFrame, *, is_stated: bool) -> Partition:
    """Where a queue's limits are unknown, the largest requests that it has run stand in for them."""
    if (jobs["qos"] == IN_RESERVATION).any():
        return replace(partition, needs_reservation=True, reservation=partition.name)
    if (ran := jobs.drop_nulls("start")).is_empty():  # A routing queue keeps only jobs that are held.
        return partition if is_stated else replace(partition, most_ever_run={}, hidden=jobs["held"].all())
    per_node = (pl.col("gpus", "memory_mb") / pl.col("nodes").fill_null(1).clip(1)).max().name.prefix("node_")
    most = ran.select(pl.col("cpus", "gpus", "nodes").max(), per_node, seconds=pl.col("limit_s").max(), jobs=1)
    by_type = ran.drop_nulls("gpu_type").group_by("gpu_type").agg(pl.col("gpus").max())
    sizes = most.row(0, named=True) | {f"gpus:{name}": gpus for name, gpus in by_type.iter_rows()}
    stated = {"cpus": partition.most_cpus, "nodes": partition.most_cpus, "seconds": partition.longest_s}
    unknown = {
        name: size for name, size in sizes.items() if size is not None and math.isinf(stated.get(name, math.inf))
    }
    return replace(partition, most_ever_run=unknown)


def _history(store: Store, system: str, now: float, known_until: float) -> pl.DataFrame:
    return history_for(store, system, now, known_until).with_columns(pl.col("queue").fill_null(UNNAMED_QUEUE))


def _last_event(store: Store, system: str) -> float | None:
    last_end = store.since_for(system, 1)
    times = store.jobs(system, last_end if math.isfinite(last_end) else math.inf, columns=("submit", "start", "end"))
    last: float | None = times.select(pl.max_horizontal(pl.all()).max()).item()
    return last
