"""Request rates, latency during retraining, and memory of a real `jobcast serve` on loopback, with synthetic jobs.

python -m benchmarks.service [--history 1000000] [--pending 20000] [--rounds 7] [--refreshes 10]
"""

import argparse
import json
import os
import random
import socket
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

from jobcast.api.feed_reports import Report
from jobcast.api.saved_forecaster import current_forecaster
from jobcast.records.cluster import QUEUE_SCHEMA, Cluster, Hardware, Node, Partition, Settings
from jobcast.records.columns import conform
from jobcast.records.durations import DAY_S, WEEK_S
from jobcast.records.jobs import job_table
from jobcast.service.archiver import archive
from jobcast.service.sites import site_of
from jobcast.store.store import Blob, Store
from tests.support.service import serving
from tests.support.slurm_cluster import wait_until

QUEUES = ("short", "normal", "long", "wide")
_NODES_PER_QUEUE, _CPUS_PER_NODE, _RUNNING = 125, 64, 2000
_REQUESTS_PER_ROUND, _REQUESTS_FOR_LATENCY = 1000, 15_000


def many_jobs(first, count, since, until):
    """Jobs that were submitted between two times and have ended. Only their number and variety matter here."""
    draw = np.random.default_rng(first)
    submit = np.sort(draw.uniform(since, until, count)).round()
    start = submit + np.minimum(draw.lognormal(5, 2, count), 40_000).round()
    limit_s = draw.choice([1800.0, 3600, 14400, 43200], count)
    numbers = {"job": first + np.arange(count), "user": draw.integers(300, size=count)}
    columns = {"submit": submit, "start": start, "end": start + (limit_s * draw.random(count)).round() + 1}
    columns |= {"limit_s": limit_s, "cpus": 2.0 ** draw.integers(7, size=count), "queue": draw.choice(QUEUES, count)}
    frame = pl.DataFrame(numbers | columns).with_columns(
        account=pl.format("account{}", pl.col("user") // 10), name=pl.format("job{}", pl.col("job") % 2000)
    )
    return job_table(frame.with_columns(user=pl.format("user{}", "user"), state=pl.lit("completed"), nodes=1))


def busy_cluster(now, pending):
    hardware = Hardware(_CPUS_PER_NODE, 256_000)
    nodes = [Node(f"{name}{n}", hardware, frozenset([name])) for name in QUEUES for n in range(_NODES_PER_QUEUE)]
    row = pl.int_range(pl.len())
    is_running = row < _RUNNING
    queue = many_jobs(10**8, _RUNNING + pending, now - DAY_S, now - 1000).with_columns(
        state=pl.when(is_running).then(pl.lit("running")).otherwise(pl.lit("pending")),
        start=pl.when(is_running).then(now - 900),
        end=None,
        number="job",
        partitions="queue",
        priority=10**6 - row,
        reason=pl.lit("Priority"),
        hosts=pl.when(is_running).then(pl.concat_list(pl.format("{}{}", "queue", row % _NODES_PER_QUEUE))),
    )
    partitions = {name: Partition(name, longest_s=2 * DAY_S) for name in QUEUES}
    return Cluster(now, Settings("big"), tuple(nodes), partitions, conform(queue, QUEUE_SCHEMA))


class Caller:
    """One connection that asks again as soon as it is answered, and costs little beside the server."""

    def __init__(self, url):
        self._socket = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        self._replies = self._socket.makefile("rb")

    def ask(self, request):
        """The seconds that it took, and the body."""
        began = time.perf_counter()
        self._socket.sendall(request)
        status, length = self._replies.readline(), 0
        while (line := self._replies.readline().lower()).strip():
            length = int(line.partition(b":")[2]) if line.startswith(b"content-length") else length
        body = self._replies.read(length)
        assert b" 200 " in status, (status, body)
        return time.perf_counter() - began, body


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def hypothetical(queue=None, **job):
    body = json.dumps({"job": job, "locations": [{"system": "big", "queue": queue}]})
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST /api/v1/forecasts/hypothetical HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def cpu_s(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid, field):
    """Of a process and its children."""
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    lines = [line for one in (pid, *children) for line in Path(f"/proc/{one}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def compare_rates(service, kinds, rounds):
    caller, pid = Caller(service.url), service.process.pid
    wall_s, server_s = {name: [] for name in kinds}, dict.fromkeys(kinds, 0.0)
    for _ in range(rounds):
        for name, requests in kinds.items():
            before_s = cpu_s(pid)
            wall_s[name].append(sum(caller.ask(next(requests))[0] for _ in range(_REQUESTS_PER_ROUND)))
            server_s[name] += cpu_s(pid) - before_s
    for name in kinds:
        share = np.median(np.divide(wall_s["empty route"], wall_s[name]))
        rate, by_cpu = _REQUESTS_PER_ROUND / np.median(wall_s[name]), server_s["empty route"] / server_s[name]
        print(f"{name}: {rate:,.0f} a second, {share:.2f} of the empty route ({by_cpu:.2f} by the server's CPU time)")


def compare_grid(service, shapes):
    """A request for memory is worked out in full, and a megabyte changes nothing else."""
    caller, errors, full_s = Caller(service.url), [], []
    for shape in shapes:
        answers = [caller.ask(hypothetical("normal", **shape, **more)) for more in ({}, {"memory_per_cpu_mb": 1})]
        from_grid_s, in_full_s = (json.loads(body)["queues"][0]["wait"]["median_s"] for _, body in answers)
        errors.append(abs(from_grid_s - in_full_s) / max(in_full_s, 60))
        full_s.append(answers[1][0])
    print(f"hypothetical job in full: {1000 * np.median(full_s):.0f} ms, and {full_s[0]:.1f} s for the first")
    print(f"the grid's median wait is off from that by {np.median(errors):.1%} (median), {max(errors):.1%} (most)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, default in (("history", 1_000_000), ("pending", 20_000), ("rounds", 7), ("refreshes", 10)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    arguments = parser.parse_args()
    now, draw = time.time(), random.Random(0)
    cluster = busy_cluster(now, arguments.pending)
    pending = cluster.queue.filter(state="pending")["job"].shuffle(0)
    shapes = [{"cpus": draw.randint(1, 512), "limit_s": 60 * draw.randint(5, 2880)} for _ in range(10_000)]
    kinds = {
        "empty route": cycle([get("/healthz")]),
        "queued job": cycle([get(f"/api/v1/systems/big/jobs/{job}") for job in pending]),
        "hypothetical job, one queue": cycle([hypothetical("normal", **shape) for shape in shapes]),
        "hypothetical job, four queues": cycle([hypothetical(**shape) for shape in shapes]),
    }
    with tempfile.TemporaryDirectory() as name, Store(Path(name) / "jobcast.sqlite") as store:
        store.add_jobs("big", many_jobs(0, arguments.history, now - 8 * WEEK_S, now - DAY_S))
        # The first models know only the history, which spares a long wait. The retraining below has the queue too.
        current_forecaster(store, "big", site_of(store, replace(cluster, queue=cluster.queue.clear())))
        archive(store, "big", Report(cluster))
        with serving(Path(name)) as service:

            def seconds(event):
                return [line["seconds"] for line in service.events() if line["event"] == event]

            def refresh():
                done = len(seconds("refreshed"))
                archive(store, "big", Report(replace(cluster, now=time.time())))
                return lambda: len(seconds("refreshed")) > done

            def latencies_s():
                caller = Caller(service.url)
                return [caller.ask(next(kinds["queued job"]))[0] for _ in range(_REQUESTS_FOR_LATENCY)]

            service.wait_for_counts("big", waiting=arguments.pending)
            compare_rates(service, kinds, arguments.rounds)
            compare_grid(service, shapes[:30])
            quiet_s = latencies_s()
            store.save_blob("big", "forecaster jobs", Blob(b"0", now))
            refresh()
            time.sleep(2)
            busy_s = latencies_s()
            assert not seconds("trained"), "the retraining ended before the measurement did"
            quiet_ms, busy_ms = (1000 * np.percentile(taken_s, 99) for taken_s in (quiet_s, busy_s))
            print(f"p99: {quiet_ms:.2f} ms quiet, {busy_ms:.2f} ms retraining ({busy_ms / quiet_ms:.2f} times)")
            for _ in range(arguments.refreshes):
                service.wait_for(refresh(), "a refresh")
                time.sleep(1)
                Caller(service.url).ask(hypothetical("normal", cpus=8, memory_per_cpu_mb=1))
                held_mib = memory_mib(service.process.pid, "VmRSS")
                print(f"after a refresh of {seconds('refreshed')[-1]:.0f} s: {held_mib:,} MiB in all processes")
            wait_until(lambda: seconds("trained"), "the retraining", patience_s=1800)
            print(f"retraining took {seconds('trained')[0]:.0f} s")
            print(f"the sum of the processes' peaks: {memory_mib(service.process.pid, 'VmHWM'):,} MiB")


if __name__ == "__main__":
    main()
