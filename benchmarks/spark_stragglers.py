"""On a real Spark with planted trouble: does `jobcast watch` flag it before speculation does, and does advice help?"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

import jobcast
from benchmarks.tables import print_table
from jobcast.sources.live.spark.replies import instant
from tests.support.spark_cluster import SparkCluster, get, spark_home

WORKERS, TASKS, HASH_ROUNDS = 3, 18, 4
SLOW_SHARE = 0.15
HEALTHY, SLOW_WORKER, SKEW, MEMORY, COLD = "none", "slow worker", "skewed join", "memory pressure", "cold executors"
CAUSES = {SLOW_WORKER: "slow_machine", SKEW: "data_skew", MEMORY: "memory"}
WORKLOADS = {HEALTHY: "hashing", SLOW_WORKER: "hashing", SKEW: "skewed_join", MEMORY: "wide_sort"}
FLAG_HEADINGS = (
    *("Planted", "Flagged", "Median age", "Cause right", "Spark copied", "Median age", "Flagged before the copy"),
    *("False flags", "Needless copies", "Post-mortem right"),
)
ADVICE_HEADINGS = ("Trouble", "Advised settings", "Mean run time", "With them", "Change", "Seeds quicker")
SETTINGS = {
    "spark.speculation": "true",
    # Tasks are about a thirtieth as long as usual, and the data so small that Spark would merge its partitions.
    "spark.executor.heartbeatInterval": "300ms",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spark", type=int, default=4, help="the major release, installed in build/spark-N")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-advice", action="store_true", help="do not run again with the advised settings")
    parser.add_argument("--keep", type=Path, help="a folder for the event logs and the flags")
    arguments = parser.parse_args()
    if not (home := spark_home(arguments.spark)):
        parser.error(f"needs Java, and pyspark installed with --target build/spark-{arguments.spark}")
    seeds = range(arguments.seeds)
    with SparkCluster(home, WORKERS) as cluster:
        with cluster.application(SETTINGS) as application, watching(application.url) as flags:
            with cluster.taking_turns() as shares:
                warm_up(application, set(WORKLOADS.values()))
                run_s = defaultdict(list)
                for seed in seeds:
                    for trouble in WORKLOADS:
                        run_s[trouble].append(run(application, shares, trouble, seed))
            tasks = list(outcomes(application, cluster.hosts, flags))
            version = get(f"{application.url}/api/v1/version")["spark"]
        post_mortem = jobcast.replay(application.event_log, jobs=1).post_mortem
        print_table([f"Spark {version}", *FLAG_HEADINGS], flag_rows(tasks, post_mortem))
        if not arguments.no_advice:
            print()
            print_table(ADVICE_HEADINGS, advice_rows(cluster, post_mortem, run_s, seeds), left=2)
        if arguments.keep:
            shutil.copytree(cluster.event_logs, arguments.keep, dirs_exist_ok=True)
            (arguments.keep / "flags.json").write_text(json.dumps(tasks))


def warm_up(application, workloads):
    for workload in sorted(workloads):
        plain = {"hot_keys": 1, "times": 0} if workload == "skewed_join" else {}
        application.run(workload, title=f"{COLD}, 0", seed=0, tasks=6, rounds=HASH_ROUNDS, **plain)


def slow_host(hosts, seed):
    return hosts[seed % len(hosts)]


def wide_partitions(seed):
    return random.Random(seed).sample(range(TASKS), 2)


def run(application, shares, trouble, seed):
    host = slow_host(list(shares), seed)
    shares[host] = SLOW_SHARE if trouble == SLOW_WORKER else 1.0
    planted = {"wide": wide_partitions(seed)} if trouble == MEMORY else {}
    size = {"tasks": TASKS, "rounds": HASH_ROUNDS}
    run_s = application.run(WORKLOADS[trouble], title=f"{trouble}, {seed}", seed=seed, **size, **planted)
    shares[host] = 1.0
    return run_s


@contextmanager
def watching(url):
    """Yields the first flag of each task, with the time at which the command printed it."""
    command = [sys.executable, "-m", "jobcast", "watch", f"spark:{url}", "--json", "--min-delay=1", "--interval=0.25"]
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
            start, flag = instant(first["launchTime"]), flags.get((job, index))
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
                "copied_s": next((instant(each["launchTime"]) - start for each in later if each["speculative"]), None),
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


def advice_rows(cluster, post_mortem, run_s, seeds):
    """Follow the post-mortem's settings for the costliest stage of each trouble, in a new application."""
    for trouble in CAUSES:
        advised = next((job["settings"] for job in post_mortem.jobs.to_dicts() if trouble in job["query"]), [])
        if not advised:
            yield [trouble, "none", f"{mean(run_s[trouble]):.1f} s", "-", "-", "-"]
            continue
        with cluster.application(SETTINGS | dict(each.split("=", 1) for each in advised)) as application:
            warm_up(application, [WORKLOADS[trouble]])
            with cluster.taking_turns() as shares:
                after_s = [run(application, shares, trouble, seed) for seed in seeds]
        before, after = mean(run_s[trouble]), mean(after_s)
        quicker = sum(new < old for new, old in zip(after_s, run_s[trouble], strict=True))
        settings = ", ".join(f"`{each}`" for each in advised)
        change = f"{after / before - 1:+.0%}"
        yield [trouble, settings, f"{before:.1f} s", f"{after:.1f} s", change, f"{quicker} of {len(after_s)}"]


if __name__ == "__main__":
    main()
