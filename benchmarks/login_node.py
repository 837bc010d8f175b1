"""The cost of jobcast on a login node and in a backtest, beside that of the first release. It needs root.

Both run in turn against one real Slurm on loopback, with the same synthetic history.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table
from tests.support.slurm_cluster import ACCOUNT_OF_USER, SlurmCluster

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "8db11ae"


def synthetic_history(count):
    random, now = np.random.default_rng(0), time.time()
    submit = np.sort(random.uniform(now - 55 * 86400, now - 86400, count)).round()
    start = submit + np.minimum(random.lognormal(4, 2, count), 80_000).round()
    user, on_gpu = random.integers(300, size=count), random.random(count) < 0.2
    return pl.DataFrame(
        {
            "job": np.arange(count) + 10**6,
            "submit": submit,
            "start": start,
            "end": start + random.uniform(1, 1800, count).round(),
            "state": "completed",
            "user": [f"user{number}" for number in user],
            "account": [f"account{number // 10}" for number in user],
            "name": [f"job{number}" for number in random.integers(2000, size=count)],
            "queue": np.where(on_gpu, "gpu", "short"),
            "cpus": random.choice([1, 2, 4, 8], count),
            "gpus": on_gpu.astype(int),
            "limit_s": 1800,
        }
    )


def fill_queue(cluster, tasks, arrays=50):
    users = list(ACCOUNT_OF_USER)
    for number in range(arrays):
        hardware = ("--partition=gpu", f"--gpus={1 + number % 2}") if number % 5 == 0 else ()
        size = (f"--array=1-{tasks // arrays}", f"--cpus-per-task={1 + number % 4}", f"--time={10 + number % 21}")
        cluster.submit(*size, *hardware, user=users[number % len(users)], run_s=1800)


class Release:
    """A copy of the source with no compiled kernels, as after an installation."""

    def __init__(self, folder, commit=None):
        if commit:
            archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            uv = Path(sys.executable).with_name("uv")
            subprocess.run([uv, "pip", "install", "--quiet", "--target", folder / "src", "zstandard"], check=True)
        else:
            shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
        self.folder, self.cache = folder, folder / "cache"

    def cpu_s(self, *arguments):
        return measure(
            "env", f"PYTHONPATH={self.folder}/src", f"JOBCAST_CACHE={self.cache}", *JOBCAST, *arguments
        ).cpu_s

    def compiling_s(self):
        first_s, second_s = (self.cpu_s("would", "--time", "10") for _ in range(2))
        return first_s - second_s

    def begin_again_with(self, history):
        (database,) = self.cache.glob("*.sqlite")
        shutil.rmtree(self.cache)
        self.cache.mkdir(mode=0o700)
        self.cpu_s("import", history, "--system", "loopback", "--db", database)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="to backtest, on one core")
    parser.add_argument("--history", type=int, default=60_000)
    parser.add_argument("--pending", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, costs_s = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        releases = Release(Path(old), FIRST_RELEASE), Release(Path(new))
        with SlurmCluster() as cluster:
            os.environ["SLURM_CONF"] = cluster.environment()["SLURM_CONF"]
            costs_s["Compiling, in the first call on an empty cluster"] = [one.compiling_s() for one in releases]
            synthetic_history(arguments.history).write_parquet(history := cluster.folder / "history.parquet")
            for release in releases:
                release.begin_again_with(history)
            fill_queue(cluster, arguments.pending)
            job = cluster.submit(user="root")
            costs_s[f"The first `wait` with {arguments.history:,} jobs"] = [one.cpu_s("wait", job) for one in releases]
            rounds = [[one.cpu_s("wait", job) for one in releases] for _ in range(arguments.rounds)]
            costs_s["A warm `wait`"] = list(map(statistics.median, zip(*rounds, strict=True)))
        for log in arguments.logs:
            name = f"A backtest of {log.name.partition('.')[0]}"
            costs_s[name] = [one.cpu_s("backtest", log, "--jobs", "1") for one in releases]
    print_table(
        ["CPU time", "Release 0.1", "Now", "Ratio"],
        (
            [name, f"{old_s:.1f} s", f"{new_s:.1f} s", f"{new_s / old_s:.2f}"]
            for name, (old_s, new_s) in costs_s.items()
        ),
    )


if __name__ == "__main__":
    main()
