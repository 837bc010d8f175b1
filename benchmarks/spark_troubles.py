"""Spark queries with planted trouble, on a real standalone cluster."""

import argparse
import random

from tests.support.spark_cluster import SparkCluster, spark_home

WORKERS, TASKS, HASH_ROUNDS = 3, 18, 4
SLOW_SHARE = 0.15
HEALTHY, SLOW_WORKER, SKEW, MEMORY, COLD = "none", "slow worker", "skewed join", "memory pressure", "cold executors"
WORKLOADS = {HEALTHY: "hashing", SLOW_WORKER: "hashing", SKEW: "skewed_join", MEMORY: "wide_sort"}
# The data is so small that Spark would merge its partitions.
SETTINGS = {"spark.sql.adaptive.coalescePartitions.enabled": "false"}


def cluster_and_seeds(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--spark", type=int, default=4, help="the major release, installed in build/spark-N")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if not (home := spark_home(arguments.spark)):
        parser.error(f"needs Java, and pyspark installed with --target build/spark-{arguments.spark}")
    return SparkCluster(home, WORKERS), range(arguments.seeds)


def warm_up(application, workloads):
    for workload in sorted(workloads):
        plain = {"hot_keys": 1, "times": 0} if workload == "skewed_join" else {}
        application.run(workload, title=f"{COLD}, 0", seed=0, tasks=6, rounds=HASH_ROUNDS, **plain)


def slow_host(hosts, seed):
    return hosts[seed % len(hosts)]


def wide_partitions(seed):
    return random.Random(seed).sample(range(TASKS), 2)


def run(cluster, application, trouble, seed):
    """The query's run time, in seconds."""
    shares = {slow_host(cluster.hosts, seed): SLOW_SHARE} if trouble == SLOW_WORKER else {}
    planted = {"wide": wide_partitions(seed)} if trouble == MEMORY else {}
    with cluster.taking_turns(application, shares):
        title = f"{trouble}, {seed}"
        return application.run(WORKLOADS[trouble], title=title, seed=seed, tasks=TASKS, rounds=HASH_ROUNDS, **planted)
