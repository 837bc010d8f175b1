"""On a real Spark with planted trouble: does `jobcast watch` flag it before speculation copies it?"""

import json
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median

import jobcast
from benchmarks import spark_troubles
from benchmarks.processes import JOBCAST
from benchmarks.spark_troubles import COLD, HEALTHY, MEMORY, SKEW, SLOW_WORKER, WORKLOADS, slow_host, wide_partitions
from benchmarks.tables import print_table
from jobcast.backends.spark.replies import timestamp
from tests.support.spark_cluster import get

CAUSES = {SLOW_WORKER: "slow_machine", SKEW: "data_skew", MEMORY: "memory"}
HEADINGS = (
    *("Planted", "Flagged", "Median age", "Cause right", "Spark copied", "Median age", "Flagged before the copy"),
    *("False flags", "Needless copies", "Post-mortem right"),
)
# Tasks are about a thirtieth as long as usual.
SETTINGS = spark_troubles.SETTINGS | {"spark.speculation": "true", "spark.executor.heartbeatInterval": "300ms"}


def main() -> None:
    cluster, seeds = spark_troubles.cluster_and_seeds(__doc__)
    with cluster:
        with cluster.application(SETTINGS) as application, watching(application.url) as flags:
            with cluster.taking_turns(application):
                spark_troubles.warm_up(application, set(WORKLOADS.values()))
            for seed in seeds:
                for trouble in WORKLOADS:
                    spark_troubles.run(cluster, application, trouble, seed)
            tasks = list(outcomes(application, cluster.hosts, flags))
            version = get(f"{application.url}/api/v1/version")["spark"]
        post_mortem = jobcast.replay(application.event_log, jobs=1).post_mortem
    print_table([f"Spark {version}", *HEADINGS], flag_rows(tasks, post_mortem))


@contextmanager
def watching(url):
    """Yields the first flag of each task, with the time at which the command printed it."""
    command = [*JOBCAST, "watch", f"spark:{url}", "--json", "--min-delay=1", "--interval=0.25"]
    flags = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as watch:

        def read():
            for flag in map(json.loads, watch.stdout):
                flags.setdefault((flag["job"], int(flag["task"])), flag | {"printed": time.time()})

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield flags
            assert watch.poll() is None, "the watch ended early"
        finally:
            watch.terminate()
            reader.join()


def outcomes(application, hosts, flags):
    """For each task of every stage: whether it was planted, and its ages when it was flagged and when it was copied."""
    stages = f"{application.url}/api/v1/applications/{application.id}/stages"
    for stage in get(f"{stages}?status=complete"):
        trouble, seed = stage["description"].split(", ")
        job = f"stage-{stage['stageId']}.{stage['attemptId']}"
        attempts = defaultdict(list)
        for attempt in get(f"{stages}/{stage['stageId']}/{stage['attemptId']}/taskList?length=1000"):
            attempts[attempt["index"]].append(attempt)
        rows = {index: max(map(rows_read, each)) for index, each in attempts.items()}
        for index, (first, *later) in attempts.items():
            start, flag = timestamp(first["launchTime"]), flags.get((job, index))
            planted = {
                SLOW_WORKER: first["host"] == slow_host(hosts, int(seed)),
                SKEW: rows[index] > 3 * median(rows.values()),
                MEMORY: index in wide_partitions(int(seed)),
            }
            yield {
                "trouble": trouble,
                "job": job,
                "task": str(index),
                "planted": planted.get(trouble, False),
                "ran_s": first["duration"] / 1000,
                "flag": flag,
                "flagged_s": flag and flag["printed"] - start,
                "copied_s": next(
                    (timestamp(each["launchTime"]) - start for each in later if each["speculative"]), None
                ),
            }


def rows_read(attempt):
    return attempt.get("taskMetrics", {}).get("shuffleReadMetrics", {}).get("recordsRead", 0)


def flag_rows(tasks, post_mortem):
    causes_after = {(job, task): cause for job, task, cause in post_mortem.stragglers["job", "task", "cause"].rows()}
    for trouble in (*CAUSES, HEALTHY, COLD):
        planted = [task for task in tasks if task["trouble"] == trouble and task["planted"]]
        others = [task for task in tasks if task["trouble"] == trouble and not task["planted"]]
        flagged = [task for task in planted if task["flag"] and task["flagged_s"] < task["ran_s"]]
        copied = [task for task in planted if task["copied_s"] is not None]
        cells = [
            len(planted),
            len(flagged),
            median_age(flagged, "flagged_s"),
            sum(task["flag"]["cause"] == CAUSES[trouble] for task in flagged),
            len(copied),
            median_age(copied, "copied_s"),
            f"{sum(task in flagged and task['flagged_s'] < task['copied_s'] for task in copied)} of {len(copied)}",
        ]
        false = [
            f"{sum(bool(task['flag']) for task in others)} of {len(others)}",
            sum(task["copied_s"] is not None for task in others),
        ]
        right = sum(causes_after.get((task["job"], task["task"])) == CAUSES[trouble] for task in planted)
        cells = [*cells, *false, right] if planted else [0, *"------", *false, "-"]
        yield [trouble, *cells]


def median_age(tasks, field):
    return f"{median(task[field] for task in tasks):.1f} s" if tasks else "-"


if __name__ == "__main__":
    main()
