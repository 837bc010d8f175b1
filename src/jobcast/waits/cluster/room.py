"""Room for a job, node by node. Pools miss that what is free may be scattered, or kept for a pending job."""

import math
from operator import le, sub

import polars as pl

from jobcast.core.cluster import Node
from jobcast.core.constraints import Room
from jobcast.core.durations import DAY_S
from jobcast.core.requests import Request
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.hidden import RESOURCES, horizon_s
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING


def is_preemptible(index: ClusterIndex) -> pl.Expr:
    return pl.col("queue").is_in(list(filter(index.may_preempt, index.cluster.partitions)))


class NodeRoom:
    def __init__(self, index: ClusterIndex, queue: pl.DataFrame) -> None:
        self._index, cluster = index, index.cluster
        left_s = (pl.col("start") + pl.col("limit_s") - cluster.now).replace(math.inf, None).fill_null(DAY_S)
        ends = queue.filter(IS_RUNNING).select(
            "hosts",
            pl.when(is_preemptible(index)).then(0).otherwise(left_s).alias("left_s"),
            pl.col(RESOURCES).fill_null(0) / pl.col("hosts").list.len(),
        )
        self._ends = ends.explode("hosts").sort("left_s").rows_by_key("hosts")
        plans = queue.filter(IS_PENDING, pl.col("estimate") > cluster.now)["estimate"]
        self._first_plan_s = min(plans, default=math.inf) - cluster.now

    def of(self, request: Request, job: Placement) -> Room:
        """It asks of each node only the least that the job could do with, so the truth may be later."""
        cluster = self._index.cluster
        partition, is_packed = cluster.partitions[job.partition], request.most_nodes == job.nodes == 1
        cpus = (
            job.cpus if is_packed else min(request.cpus_per_task * (request.tasks_per_node or 1), job.cpus / job.nodes)
        )
        memory_mb = (job.memory_mb or 0) * (cpus / job.cpus if request.memory_per_node_mb is None else 1 / job.nodes)
        gpus = job.gpus if is_packed else request.gpus_per_node or min(job.gpus // job.nodes, 1)
        times_s = []
        for group in self._index.groups_in(job.partition, request.constraint):
            hardware = group.hardware
            spare = (
                hardware.cpus - cpus,
                hardware.memory_mb - memory_mb * cluster.settings.counts_memory,
                hardware.gpus_of(None) - gpus,
            )
            if min(spare) >= 0 and hardware.gpus_of(request.gpu_type) >= gpus:
                spare = (0, *spare[1:]) if request.exclusive or partition.whole_nodes else spare
                times_s += [(self._free_s(node, spare), node.planned) for node in group.up]
        if len(times_s) < job.nodes or partition.jobs_per_cpu > 1:
            return Room()
        plan_s = then_s = self._first_plan_s
        if cluster.hides_jobs:  # Nothing tells when the plan begins or ends.
            then_s = horizon_s(partition)
            plan_s = min(plan_s, then_s / 4)
        kept = (max(free_s, then_s) if planned and job.limit_s > plan_s else free_s for free_s, planned in times_s)
        last = int(job.nodes) - 1
        return Room(sorted(times_s)[last][0], sorted(kept)[last])

    def _free_s(self, node: Node, spare: tuple[float, ...]) -> float:
        free_s, busy = 0.0, [node.busy_cpus, node.busy_memory_mb, node.busy_gpus]
        for left_s, *amounts in self._ends.get(node.name, ()):
            if all(map(le, busy, spare)):
                break
            free_s, busy = max(left_s, 0), list(map(sub, busy, amounts))
        return free_s
