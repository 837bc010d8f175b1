"""How much sooner a Dask map ends with jobcast's copies, on real worker processes with planted trouble. Linux only.

Each worker is held to a share of a core from outside, so that a small host can stand in for several machines.
"""

import argparse
import logging
import os
import random
import signal
import statistics
import sys
import threading
import time
import zlib
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

from distributed import Client

from benchmarks import dask_work
from jobcast.backends.dask.speculation import Speculation
from jobcast.dask import Speculative
from tests.support.dask_cluster import DaskCluster

WORKERS = 6
CORE_SHARE = 0.22
TASK_S = 0.8
BLOCK_BYTES = 60_000
SLOWDOWNS = (6, 12)
SKEW = 5
PRESSURE_S = 8.0
PLAIN = "none"
COPIES_ONLY = " alone"
"""Spark copies tasks, but keeps none off a slow worker."""


@dataclass(frozen=True)
class Case:
    title: str
    tasks: tuple[int, int]
    models: tuple[str, ...] = (PLAIN, "default")


CASES = {
    "slow": Case(
        "A slow worker", (18, 30), (PLAIN, "default", "spark3" + COPIES_ONLY, "spark4" + COPIES_ONLY, "spark3")
    ),
    "long": Case("A slow worker, long map", (90, 110)),
    "skew": Case("Skewed input", (18, 30)),
    "memory": Case("Memory pressure", (18, 30)),
    "none": Case("No trouble", (18, 30)),
}


class Throttle(threading.Thread):
    """Stops a process whenever it has used more than its share of a core, as a container's CPU quota does."""

    _STEP_S, _BURST_S = 0.01, 0.05

    def __init__(self, pids):
        super().__init__(daemon=True)
        self.shares = dict.fromkeys(pids, CORE_SHARE)
        self.done = threading.Event()

    def run(self):
        def cpu_s(pid):
            return time.clock_gettime(~pid << 3 | 2)

        used_s = {pid: cpu_s(pid) for pid in self.shares}
        credit_s, stopped, before = dict.fromkeys(self.shares, 0.0), set(), time.monotonic()
        while not self.done.wait(self._STEP_S):
            now = time.monotonic()
            for pid, share in self.shares.items():
                used_before_s, used_s[pid] = used_s[pid], cpu_s(pid)
                earned_s = share * (now - before) - (used_s[pid] - used_before_s)
                credit_s[pid] = min(credit_s[pid] + earned_s, share * self._BURST_S)
                if (credit_s[pid] < 0) != (pid in stopped):
                    stopped ^= {pid}
                    os.kill(pid, signal.SIGSTOP if pid in stopped else signal.SIGCONT)
            before = now


@dataclass(frozen=True)
class Outcome:
    wall_s: float
    work_s: float
    repeated_s: float
    actions: list[dict]


class Bench:
    def __init__(self, cluster, client):
        self.cluster, self.client = cluster, client
        self.addresses = {info["name"]: address for address, info in client.scheduler_info(-1)["workers"].items()}
        self.throttle = Throttle([worker.pid for worker in cluster.workers.values()])
        block = text(random.Random(0), BLOCK_BYTES)
        start_s = time.thread_time()
        for _ in range(100):
            zlib.compress(block, 6)
        self.rounds = round(100 * TASK_S * CORE_SHARE / (time.thread_time() - start_s))

    def run(self, trouble, seed, model):
        client, draw = self.client, random.Random(f"{trouble} {seed}")
        sizes = [BLOCK_BYTES * draw.lognormvariate(0, 0.1) for _ in range(draw.randint(*CASES[trouble].tasks))]
        if trouble == "skew":
            for place in draw.sample(range(len(sizes)), 2):
                sizes[place] *= SKEW
        blocks = [text(draw, int(size)) for size in sizes]
        victim, slowdown = f"w{draw.randrange(WORKERS)}", draw.uniform(*SLOWDOWNS)
        pid, journal = self.cluster.workers[victim].pid, self.cluster.folder / "journal"
        journal.write_text("")
        timers = []
        if trouble in ("slow", "long"):
            self.throttle.shares[pid] = CORE_SHARE / slowdown
        if trouble == "memory":
            begin_s = draw.uniform(0.2, 1.5)
            for after_s, share in ((begin_s, 0.85), (begin_s + PRESSURE_S, 0)):
                timers.append(threading.Timer(after_s, self.fill_memory, (victim, share)))
        mapper = client if model == PLAIN else Speculative(client, model=model.removesuffix(COPIES_ONLY))
        logged = len(client.get_events("jobcast"))

        start = time.monotonic()
        for timer in timers:
            timer.start()
        futures = mapper.map(dask_work.compress, blocks, rounds=self.rounds, journal=str(journal), pure=False)
        results = client.gather(futures)
        wall_s = time.monotonic() - start

        assert results == [(zlib.crc32(block), len(zlib.compress(block, 6))) for block in blocks]
        assert len(client.nthreads()) == WORKERS
        for timer in timers:
            timer.cancel()
            timer.join()
        if timers:
            self.fill_memory(victim, 0)
        while any(client.run(dask_work.is_busy).values()):  # The losers end at their own pace.
            time.sleep(0.5)
        self.throttle.shares[pid] = CORE_SHARE
        while any(info["status"] != "running" for info in client.scheduler_info(-1)["workers"].values()):
            time.sleep(0.1)
        runs_s = defaultdict(list)
        for task, _, run_s in map(str.split, journal.read_text().splitlines()):
            runs_s[task].append(float(run_s))
        actions = [entry for _, entry in client.get_events("jobcast")[logged:]]
        del futures
        repeated_s = sum(sum(runs) - max(runs) for runs in runs_s.values())
        return Outcome(wall_s, sum(map(sum, runs_s.values())), repeated_s, actions)

    def fill_memory(self, name, share):
        self.client.run(dask_work.fill_memory, share, workers=[self.addresses[name]])


def text(draw, size):
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(500)]
    return " ".join(draw.choices(words, k=size // 4)).encode()[:size]


def measure(troubles, seeds, verbose):
    """The runs without jobcast have a cluster of their own, which never gets the plug-in. The two take turns."""
    # The profiler's thread would eat most of a slow worker's small share.
    options = {
        "worker_arguments": ["--memory-limit=300MB"],
        "worker_env": {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"},
    }
    outcomes = defaultdict(list)
    with (
        DaskCluster(WORKERS, **options) as plain_cluster,
        DaskCluster(WORKERS, **options) as cluster,
        Client(plain_cluster.address, set_as_default=False) as plain_client,
        Client(cluster.address, set_as_default=False) as client,
    ):
        plain, watched = Bench(plain_cluster, plain_client), Bench(cluster, client)
        watched.rounds = plain.rounds
        try:
            for bench, model in ((plain, PLAIN), (watched, "default")):
                bench.run("skew", -1, model)  # Imports, and the monitor's compiled loops.
                bench.throttle.start()
            for trouble in troubles:
                for seed in range(seeds):
                    for model in CASES[trouble].models[:: -1 if seed % 2 else 1]:
                        with patch.object(Speculation, "_name_slow_workers") if COPIES_ONLY in model else nullcontext():
                            outcome = (plain if model == PLAIN else watched).run(trouble, seed, model)
                        outcomes[trouble, model].append(outcome)
                        if verbose:
                            print(f"{trouble}, seed {seed}, {model}: {outcome.wall_s:.2f} s", file=sys.stderr)
        finally:
            for bench in (plain, watched):
                bench.throttle.done.set()
                for pid in bench.throttle.shares:
                    os.kill(pid, signal.SIGCONT)
    return outcomes


def print_table(outcomes):
    print("| Trouble | Copies by | Mean run time | Change | Worst and best seed | Thread time | Repeated | Copies | Moves | Causes named |")  # fmt: skip  # noqa: E501
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|---|")
    for trouble in dict.fromkeys(trouble for trouble, _ in outcomes):
        plain = outcomes[trouble, PLAIN]
        plain_s, plain_work_s = statistics.mean(run.wall_s for run in plain), sum(run.work_s for run in plain)
        print(f"| {CASES[trouble].title} | no jobcast | {plain_s:.2f} s | | | | | | | |")
        for model in CASES[trouble].models[1:]:
            runs = outcomes[trouble, model]
            wall_s = statistics.mean(run.wall_s for run in runs)
            changes = [run.wall_s / base.wall_s - 1 for run, base in zip(runs, plain, strict=True)]
            actions = Counter(entry["action"] for run in runs for entry in run.actions)
            causes = Counter(entry["cause"] for run in runs for entry in run.actions if entry.get("cause"))
            cells = [
                model,
                f"{wall_s:.2f} s",
                f"{wall_s / plain_s - 1:+.1%}",
                f"{max(changes):+.0%}, {min(changes):+.0%}",
                f"{sum(run.work_s for run in runs) / plain_work_s - 1:+.1%}",
                f"{sum(run.repeated_s for run in runs) / plain_work_s:.1%}",
                str(actions["copy"]),
                str(actions["move"]),
                ", ".join(f"{cause} {count}" for cause, count in causes.most_common()),
            ]
            print(f"| | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troubles", nargs="*", default=["slow"], help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--verbose", action="store_true", help="log each run and action on standard error")
    arguments = parser.parse_args()
    if unknown := set(arguments.troubles) - set(CASES):
        parser.error(f"there is no trouble {unknown.pop()!r}")
    logging.getLogger("jobcast.dask").setLevel(logging.WARNING if arguments.verbose else logging.ERROR)
    print_table(measure(arguments.troubles, arguments.seeds, arguments.verbose))


if __name__ == "__main__":
    main()
