"""Stand-ins for the running jobs that a cluster hides. Its nodes still say how busy they are."""

from collections import Counter

import polars as pl

from jobcast.core.cluster import QUEUE_SCHEMA, Cluster, Partition
from jobcast.core.durations import DAY_S
from jobcast.core.jobs import JobState
from jobcast.waits.cluster.review import IS_RUNNING

IS_STAND_IN = pl.col("job").str.starts_with("hidden-")

RESOURCES = ("cpus", "memory_mb", "gpus")
_GOLDEN = 0.618  # Its multiples spread evenly between 0 and 1, however few they are.


def horizon_s(partition: Partition) -> float:
    """The time limit that a hidden job is taken to have."""
    return min(partition.longest_s, DAY_S)


def stand_ins(cluster: Cluster, usual_wait_s: float) -> pl.DataFrame:
    """One job for each node with unexplained load, some way through the limit of one of the node's partitions."""
    visible: Counter[tuple[str, str]] = Counter()
    running = cluster.queue.filter(IS_RUNNING).with_columns(cpus=pl.coalesce("allocated_cpus", "cpus"))
    for job in running.iter_rows(named=True):
        for host in job["hosts"] or ():
            visible.update({(host, name): (job[name] or 0) / len(job["hosts"]) for name in RESOURCES})
    rows: list[dict[str, object]] = []
    for node in cluster.nodes:
        busy = zip(RESOURCES, (node.busy_cpus, node.busy_memory_mb, node.busy_gpus), strict=True)
        hidden = {name: max(amount - visible[node.name, name], 0) for name, amount in busy}
        names = sorted(node.partitions & cluster.partitions.keys())
        if hidden["cpus"] >= 1 and names:
            partition = cluster.partitions[names[len(rows) % len(names)]]
            limit_s = horizon_s(partition)
            start = cluster.now - limit_s * (len(rows) * _GOLDEN % 1)
            times = {"submit": start - usual_wait_s, "start": start, "limit_s": limit_s, "held": False}
            place = {"queue": partition.name, "hosts": [node.name], "nodes": 1}
            rows.append({"job": f"hidden-{node.name}", "state": JobState.RUNNING.value, **hidden, **times, **place})
    return pl.DataFrame(rows, schema=QUEUE_SCHEMA)
