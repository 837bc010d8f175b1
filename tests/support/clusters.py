"""Made-up clusters, for tests that need no real Slurm."""

from dataclasses import replace

import polars as pl

from jobcast.backends.slurm.blockers import with_blockers
from jobcast.core.cluster import QUEUE_SCHEMA, Cluster, Hardware, Node, Partition, Settings

NOW = 1_800_000_000.0
HOUR = 3600

NODES = (
    Node("c1", Hardware(8, 16000, features=frozenset({"intel"})), frozenset({"short"})),
    Node("c2", Hardware(8, 16000, features=frozenset({"amd"})), frozenset({"short", "long"})),
    Node("g1", Hardware(8, 32000, (("a100", 4),)), frozenset({"gpu"})),
    Node("g2", Hardware(8, 16000, (("v100", 2),)), frozenset({"gpu"})),
)
PARTITIONS = (
    Partition("short", is_default=True, longest_s=4 * HOUR, default_limit_s=600, default_memory_per_cpu_mb=1000),
    Partition("long", longest_s=48 * HOUR, default_memory_per_cpu_mb=1000),
    Partition("gpu", longest_s=8 * HOUR, default_memory_per_cpu_mb=1000),
)


def pending(job, **facts):
    array, _, task = job.partition("_")
    defaults = {"user": "ada", "account": "physics", "qos": "normal", "name": "run", "partitions": "short"}
    defaults |= {"cpus": 1, "nodes": 1, "gpus": 0, "memory_mb": 1000, "limit_s": HOUR, "exclusive": False}
    defaults |= {"submit": NOW - 60, "eligible": NOW - 60, "priority": 100, "reason": "Priority", "held": False}
    row = {"job": job, "number": array, "array": array if task else None, "state": "pending"} | defaults | facts
    return {"queue": row["partitions"].partition(",")[0]} | row


def running(job, hosts, **facts):
    hosts = hosts.split(",")
    return pending(job, **{"state": "running", "start": NOW - 30, "hosts": hosts, "nodes": len(hosts)} | facts)


def cluster(*jobs, nodes=NODES, partitions=PARTITIONS, down=(), **facts):
    return Cluster(
        now=NOW,
        settings=facts.pop(
            "settings", Settings("oak", enforced=frozenset({"associations", "limits", "qos"}), scheduler="Slurm")
        ),
        nodes=tuple(replace(node, up=node.name not in down) for node in nodes),
        partitions={partition.name: partition for partition in partitions},
        queue=with_blockers(pl.DataFrame(jobs, schema=QUEUE_SCHEMA)),
        **facts,
    )
