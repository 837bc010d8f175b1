"""Request rates, latency during a refresh, and memory of a real `jobcast serve` on loopback, with synthetic jobs.

python -m benchmarks.service [--history 1000000] [--pending 20000] [--rounds 5] [--refreshes 12] [--db sqlite]

By default it starts a scratch PostgreSQL, on which the collector is a process of its own. On SQLite all is one process.
"""

import argparse
import json
import random
import socket
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle, starmap, takewhile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from jobcast.client.feed_reports import Report
from jobcast.core.cluster import QUEUE_SCHEMA, Cluster, Hardware, Limits, Node, Partition, Policies, Qos, Settings
from jobcast.core.columns import conform
from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.jobs import job_table
from jobcast.service.archive.reports import archive
from jobcast.store.store import Store
from tests.support.postgres import Postgres
from tests.support.service import serving
from tests.support.slurm_cluster import wait_until

QUEUES = ("short", "normal", "long", "gpu")
_NODES_PER_QUEUE, _CPUS_PER_NODE, _GPUS_PER_NODE, _USERS, _RUNNING = 125, 64, 4, 300, 1400
_ROUND_S, _LATENCY_S = 1, 12


def many_jobs(first, size, since, until):
    """Jobs that were submitted between two times and have ended. Only their number and variety matter here."""
    draw = np.random.default_rng(first)
    submit = np.sort(draw.uniform(since, until, size)).round()
    start = submit + np.minimum(draw.lognormal(5, 2, size), 40_000).round()
    limit_s = draw.choice([1800.0, 3600, 14400, 43200], size)
    numbers = {"job": first + np.arange(size), "user": draw.integers(_USERS, size=size)}
    columns = {"submit": submit, "start": start, "end": start + (limit_s * draw.random(size)).round() + 1}
    columns |= {"limit_s": limit_s, "cpus": 2.0 ** draw.integers(7, size=size), "queue": draw.choice(QUEUES, size)}
    frame = pl.DataFrame(numbers | columns).with_columns(
        account=pl.format("account{}", pl.col("user") // 10),
        name=pl.format("job{}", pl.col("job") % 2000),
        gpus=(pl.col("cpus") * _GPUS_PER_NODE / _CPUS_PER_NODE).ceil() * (pl.col("queue") == "gpu"),
        memory_mb=pl.col("cpus") * 1000 * (1 + pl.col("job") % 4),
        qos=pl.lit("normal"),
    )
    return job_table(frame.with_columns(user=pl.format("user{}", "user"), state=pl.lit("completed"), nodes=1))


def busy_cluster(now, pending):
    plain = Hardware(_CPUS_PER_NODE, 256_000)
    hardware = dict.fromkeys(QUEUES, plain) | {"gpu": replace(plain, gpus=(("a100", _GPUS_PER_NODE),))}
    nodes = [Node(f"{name}{n}", hardware[name], frozenset([name])) for name in QUEUES for n in range(_NODES_PER_QUEUE)]
    row = pl.int_range(pl.len())
    is_running = row < _RUNNING
    queue = many_jobs(10**8, _RUNNING + pending, now - DAY_S, now - 1000).with_columns(
        state=pl.when(is_running).then(pl.lit("running")).otherwise(pl.lit("pending")),
        start=pl.when(is_running).then(now - 900),
        end=None,
        number="job",
        partitions="queue",
        priority=10**6 - row,
        blocker=pl.lit("queued"),
        hosts=pl.when(is_running).then(pl.concat_list(pl.format("{}{}", "queue", row % _NODES_PER_QUEUE))),
    )
    partitions = {name: Partition(name, longest_s=2 * DAY_S, default_memory_per_cpu_mb=2000) for name in QUEUES}
    policies = Policies({"normal": Qos(Limits(per_user={"cpus": 1024}))})
    settings = Settings("big", enforced=frozenset({"limits"}))
    return Cluster(now, settings, tuple(nodes), partitions, conform(queue, QUEUE_SCHEMA), policies=policies)


def hypothetical_jobs(seed):
    """For each kind, an endless supply of a queue, a job and its user. Hardly any comes twice."""
    draw = random.Random(seed)

    def job(most_cpus=512, **more):
        return {"cpus": draw.randint(1, most_cpus), "limit_s": draw.randint(300, 2 * DAY_S), **more}

    kinds = {
        "CPUs and a time limit": lambda: ("normal", job(), None),
        "with memory": lambda: ("normal", job(memory_per_cpu_mb=draw.randint(500, 16_000)), None),
        "with GPUs": lambda: ("gpu", job(64, gpus=draw.randint(1, 16), gpu_type="a100"), None),
        "of a known user": lambda: ("normal", job(name="job1"), f"user{draw.randrange(_USERS)}"),
        "on all four queues": lambda: (None, job(), None),
    }
    return {name: iter(make, None) for name, make in kinds.items()}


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

    def keep_asking(self, requests):
        until = time.monotonic() + _ROUND_S
        return [self.ask(request) for request in takewhile(lambda _: time.monotonic() < until, requests)]


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def hypothetical(queue, job, user):
    body = json.dumps({"job": job, "locations": [{"system": "big", "queue": queue}]})
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    head += f"\r\nX-Remote-User: {user}" if user else ""
    return f"POST /api/v1/forecasts/hypothetical HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def cpu_s(pid):
    """Of all its threads that are alive."""
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def memory_mib(pid, field):
    """Of a process and its children."""
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    lines = [line for one in (pid, *children) for line in Path(f"/proc/{one}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def compare_rates(service, kinds, rounds):
    caller, pid = Caller(service.url), service.process.pid
    taken_s, server_s = defaultdict(list), defaultdict(list)  # Of one request, in each round.
    for _ in range(rounds):
        for name, requests in kinds.items():
            before_s, answers = cpu_s(pid), caller.keep_asking(requests)
            server_s[name].append((cpu_s(pid) - before_s) / len(answers))
            assert not any(b'"start":null' in body for _, body in answers), f"{name} had no forecast"
            taken_s[name].append(np.mean([seconds for seconds, _ in answers]))
    empty, rows = next(iter(kinds)), []
    for name, own_s in taken_s.items():
        shares = (np.median(np.divide(each[empty], each[name])) for each in (taken_s, server_s))
        rows.append((name, f"{1 / np.median(own_s):,.0f}", *(f"{share:.2g}" for share in shares)))
    print_table(("Request", "A second", "Share of the empty route's rate", "By the server's CPU time"), rows)


class Run:
    def __init__(self, service, store, cluster):
        self.service, self._store, self._cluster = service, store, cluster

    def seconds(self, event):
        return [line["seconds"] for line in self.service.events() if line["event"] == event]

    def report(self):
        archive(self._store, "big", Report(replace(self._cluster, now=time.time())))

    def refresh(self):
        """Until the web side serves it."""
        began = time.time()
        self.report()
        self.service.wait_for(lambda: (self.service.get("/systems/big")["as_of"] or 0) >= began, "a refresh")

    def compare_latencies(self, kinds):
        def p99_ms():
            caller, taken_s, until = Caller(self.service.url), {name: [] for name in kinds}, time.time() + _LATENCY_S
            while time.time() < until:
                for name, requests in kinds.items():
                    taken_s[name].append(caller.ask(next(requests))[0])
            return [1000 * np.percentile(own_s, 99) for own_s in taken_s.values()]

        quiet_ms = p99_ms()
        self.report()
        time.sleep(1)
        busy_ms = p99_ms()
        rows = [
            (name, f"{quiet:.1f} ms", f"{busy:.1f} ms", f"{busy / quiet:.1f}")
            for name, quiet, busy in zip(kinds, quiet_ms, busy_ms, strict=True)
        ]
        print_table(("99th percentile", "Quiet", "While it refreshes", "Ratio"), rows)

    def watch_memory(self, refreshes, requests):
        pid, held_mib = self.service.process.pid, []
        for _ in range(refreshes):
            self.refresh()
            Caller(self.service.url).keep_asking(requests)
            held_mib.append(memory_mib(pid, "VmRSS"))
        parts = np.array_split(np.arange(refreshes), min(refreshes, 4))
        rows = [
            (f"After refreshes {part[0] + 1} to {part[-1] + 1}", f"{np.take(held_mib, part).mean():,.0f}")
            for part in parts
        ]
        rows.append(("The sum of their peaks", f"{memory_mib(pid, 'VmHWM'):,}"))
        print_table(("Memory of all processes", "MiB"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, default in (("history", 1_000_000), ("pending", 20_000), ("rounds", 5), ("refreshes", 12)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    parser.add_argument("--db", choices=("postgresql", "sqlite"), default="postgresql")
    arguments = parser.parse_args()
    now = time.time()
    cluster = busy_cluster(now, arguments.pending)
    pending = cluster.queue.filter(state="pending")["job"].shuffle(0)
    kinds = {
        "Empty route, `/healthz`": cycle([get("/healthz")]),
        "Queued job": cycle([get(f"/api/v1/systems/big/jobs/{job}") for job in pending]),
    }
    for name, jobs in hypothetical_jobs(0).items():
        kinds[f"Hypothetical job, {name}"] = starmap(hypothetical, jobs)
    personal = kinds["Hypothetical job, of a known user"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = folder / "jobcast.sqlite" if arguments.db == "sqlite" else stack.enter_context(Postgres()).new_database()
        store = stack.enter_context(Store(url))
        store.add_jobs("big", many_jobs(0, arguments.history, now - 8 * WEEK_S, now - DAY_S))
        archive(store, "big", Report(cluster))
        began = time.monotonic()
        service = stack.enter_context(serving(folder, f"--db={url}", toml='privacy.trusted_proxies = ["127.0.0.1"]'))
        run = Run(service, store, cluster)
        service.wait_for_counts("big", waiting=arguments.pending)
        first_s = time.monotonic() - began
        wait_until(lambda: service.get("/systems/big")["trained_at"], "the first models", patience_s=1800)
        trained_s = time.monotonic() - began
        compare_rates(service, kinds, arguments.rounds)
        run.compare_latencies({"Queued job": kinds["Queued job"], "Hypothetical job, of a known user": personal})
        run.watch_memory(arguments.refreshes, personal)
        times_s = first_s, trained_s, np.median(run.seconds("refreshed"))
        names = "From the start to the first forecasts", "To the first trained forecasts", "A refresh"
        print_table(("Work", "Seconds"), [(name, f"{one_s:.0f}") for name, one_s in zip(names, times_s, strict=True)])


if __name__ == "__main__":
    main()
