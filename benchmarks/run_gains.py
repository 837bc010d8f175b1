"""Is the gain that `jobcast explain` promises the one that a change brings, on real Spark, Dask and Slurm?

Each case is run with planted trouble, explained, and run again with the change that the finding of its kind names.
Tasks sleep in proportion to their input, so that a small host can stand in for a cluster.
"""

import argparse
import os
import re
import signal
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

from distributed import Client, get_worker

import jobcast
from benchmarks.tables import print_table
from jobcast.dask import Speculative
from tests.support.dask_cluster import DaskCluster
from tests.support.slurm_cluster import SlurmCluster, wait_until
from tests.support.spark_cluster import SparkCluster, spark_home
from tests.support.watching import Watching

HEADINGS = ("Engine", "Trouble", "Finding", "Run", "Promised", "Interval", "Real gain", "Error")


def finding_of(explanation, kind):
    return next((each for each in explanation.findings if each.kind == kind), None)


def number_in(finding):
    return int(re.search(r"\d+", finding.change)[0])


def spark_cases():
    def pause_between(application, pause_s):
        first_s = application.run("sleeping", seconds=[4] * 4)
        time.sleep(pause_s)
        return first_s + pause_s + application.run("sleeping", seconds=[4] * 4)

    def paced(rows, **options):
        return lambda application, *_: application.run("paced", rows=rows, row_s=0.05, **options)

    few, hot = [600, 600], [40] * 7 + [600]
    cases = {
        "two tasks for four cores": (
            "too_few_tasks",
            paced(few),
            lambda application, finding: paced(few, partitions=number_in(finding))(application),
        ),
        "a hot key": ("data_skew", paced(hot), paced(hot, partitions=len(hot))),
        "a task that fails once": ("failures", paced([300] * 4, fails_once=True), paced([300] * 4)),
        "a pause in the driver": ("idle", partial(pause_between, pause_s=60), lambda each, _: pause_between(each, 0)),
    }
    with SparkCluster(spark_home(4), workers=0) as cluster:
        for trouble, (kind, troubled, mended) in cases.items():
            with cluster.application({"spark.master": "local[4,2]", "spark.eventLog.compress": "false"}) as application:
                application.run("paced", title="warm-up", rows=[1] * 4, row_s=0)
                before_s = troubled(application)
                finding = finding_of(jobcast.explain(application.event_log), kind)
                yield trouble, finding, before_s, finding and mended(application, finding)


def dask_task(data, slow_worker=None, stalls=None):
    """`stalls` names a file. The first task stalls unless it exists, and makes it."""
    seconds = len(data) / 1e5 * (5 if get_worker().name == slow_worker else 1)
    if stalls and data[0] and not Path(stalls).exists():
        Path(stalls).touch()
        seconds *= 12
    time.sleep(seconds)


def dask_cases():
    from benchmarks.run_gains import dask_task  # Workers cannot find it under the name __main__.

    def mapped(client, seconds, mapper=None, **options):
        items = [bytes([not place]) * round(each * 1e5) for place, each in enumerate(seconds)]
        began = time.monotonic()
        client.gather((mapper or client).map(dask_task, items, pure=False, **options))
        return time.monotonic() - began

    def is_recording(record):
        client.submit(time.sleep, 0.5, pure=False).result()
        return record.exists()

    def is_whole(events, ended):
        starts, ends = (events.read_text().count(f'"{event}"') for event in ("start", "end"))
        return starts == ends and time.time() > ended + 5

    def without_worker(client, finding):
        client.retire_workers(names=[finding.machine])
        return mapped(client, [2] * 20, slow_worker="w0")

    def stalling(client, mapper=None):
        with tempfile.TemporaryDirectory() as folder:
            return mapped(client, [3] * 12, mapper, stalls=f"{folder}/stalled")

    cases = {
        "one large item": ("data_skew", lambda c: mapped(c, [2] * 11 + [20]), lambda c, _: mapped(c, [2] * 21)),
        "a step of two tasks": (
            "too_few_tasks",
            lambda c: mapped(c, [2] * 8) + mapped(c, [20] * 2),
            lambda c, finding: mapped(c, [2] * 8) + mapped(c, [40 / number_in(finding)] * number_in(finding)),
        ),
        "a task that stalls": ("stragglers", stalling, lambda c, _: stalling(c, Speculative(c))),
        "a slow worker": ("slow_machine", lambda c: mapped(c, [2] * 20, slow_worker="w0"), without_worker),
    }
    with DaskCluster(workers=4) as cluster, Client(cluster.address) as client:
        for trouble, (kind, troubled, mended) in cases.items():
            record = cluster.folder / kind
            with Watching(f"dask:{cluster.address}", "--json", "--record", record) as watch:
                wait_until(partial(is_recording, record), "the watch", 240)
                before_s = troubled(client)
                wait_until(partial(is_whole, record / "events.jsonl", time.time()), "the recording")
                watch.end(signal.SIGINT)
            finding = finding_of(jobcast.explain(record), kind)
            yield trouble, finding, before_s, finding and mended(client, finding)


def slurm_cases():
    slow_c2 = 'case "$SLURMD_NODENAME" in c2) exec sleep 50;; *) exec sleep 10;; esac'
    cases = {
        "eight CPUs asked, one used": ("over_requested", "1-12", ["--cpus-per-task=8"], "exec sleep 20"),
        "a throttle of two": ("queueing", "1-8%2", ["--cpus-per-task=1"], "exec sleep 15"),
        "a slow node": ("slow_machine", "1-16", ["--cpus-per-task=2"], slow_c2),
    }
    with SlurmCluster("PartitionName=all Nodes=ALL MaxTime=60") as cluster:

        def run(array, options, script):
            usual = ("--parsable", "--output=/dev/null", "--partition=all", "--time=30", "--mem=100M")
            job = cluster.run("sbatch", *usual, f"--array={array}", *options, f"--wrap={script}").strip()
            states = partial(cluster.run, "sacct", "-nXP", f"--jobs={job}", "--format=State")
            wait_until(lambda: time.sleep(2) or set(states().split()) == {"COMPLETED"}, "the array", 600)
            with patch.dict(os.environ, cluster.environment() | {"JOBCAST_CACHE": str(cluster.folder)}):
                return jobcast.explain(f"slurm:{job}")

        for trouble, (kind, array, options, script) in cases.items():
            before = run(array, options, script)
            if finding := finding_of(before, kind):
                written = re.findall(r"^#SBATCH (\S+)", before.config, re.MULTILINE)
                options += [each for each in written if kind == "over_requested" or "--exclude" in each]
                array = f"1-8%{number_in(finding)}" if kind == "queueing" else array
            yield trouble, finding, before.wall_s, finding and run(array, options, script).wall_s


ENGINES = {"Spark": spark_cases, "Dask": dask_cases, "Slurm": slurm_cases}


def rows(engines):
    errors = []
    for engine in engines:
        for trouble, finding, before_s, after_s in ENGINES[engine]():
            if finding is None:
                errors.append(1.0)
                yield [engine, trouble, "none", f"{before_s:.0f} s", *"----"]
                continue
            (low, promised, high), real_s = finding.saves_s, before_s - after_s
            errors.append(abs(promised / real_s - 1))
            figures = (f"{before_s:.0f} s", f"{promised:.1f} s", f"{low:.0f} to {high:.0f}", f"{real_s:.1f} s")
            yield [engine, trouble, f"`{finding.kind}`", *figures, f"{errors[-1]:.0%}"]
    yield ["All", "median", *[""] * 5, f"{median(errors):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", action="append", choices=ENGINES)
    print_table(HEADINGS, rows(parser.parse_args().engine or ENGINES), left=3)


if __name__ == "__main__":
    main()
