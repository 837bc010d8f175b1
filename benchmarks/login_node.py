"""The cost of jobcast on a login node, against a real Slurm on loopback and a synthetic history. It needs root.

python -m benchmarks.login_node [--history 60000] [--pending 2000] [--long-queue 50000] [--rounds 5]
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

from jobcast.runtime.threads import limit_threads
from tests.support.slurm_cluster import ACCOUNT_OF_USER, SlurmCluster

_IMPORTS = "import lightgbm, numba, numpy, polars, rich.console, rich.table, sqlalchemy, typer"
_FLOORS = {
    "imports and Slurm": _IMPORTS,
    # LightGBM imports scikit-learn if it can, and jobcast keeps it from doing so.
    "the same without scikit-learn": f"import sys; sys.modules['sklearn'] = None; {_IMPORTS}",
}
_JOBCAST = (sys.executable, "-m", "jobcast")
_WHOLE_QUEUE = """
import time
from jobcast.runtime.threads import limit_threads
limit_threads()
import numpy as np
from jobcast.api.login_node import LoginNode
from jobcast.api.starts import forecast_starts
outlook = LoginNode().outlook()
pending = outlook.site.queue.filter(state="pending")["job"].to_list()
print(np.isfinite(forecast_starts(outlook, pending).remaining.median()).sum())
"""


def measure(*commands):
    """Run commands in turn. Gives wall seconds, CPU seconds, the peak memory in MiB, and the last one's output."""
    began, cpu_s, peak_mib = time.perf_counter(), 0.0, 0.0
    for command in commands:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        cpu_s, peak_mib = cpu_s + usage.ru_utime + usage.ru_stime, max(peak_mib, usage.ru_maxrss / 1024)
    return time.perf_counter() - began, cpu_s, peak_mib, output


def store_synthetic_history(count):
    import numpy as np
    import polars as pl

    from jobcast.api.login_node import FORECAST_REACH
    from jobcast.records.jobs import job_table
    from jobcast.store.cache import cache_path, with_cache
    from jobcast.store.store import Span

    random, now = np.random.default_rng(0), time.time()
    submit = np.sort(random.uniform(now - FORECAST_REACH.age_s, now - 86400, count)).round()
    start = submit + np.minimum(random.lognormal(4, 2, count), 80_000).round()
    user, on_gpu = random.integers(300, size=count), random.random(count) < 0.2
    columns = {
        "job": np.arange(count) + 10**6,
        "submit": submit,
        "start": start,
        "end": start + random.uniform(1, 1800, count).round(),
        "state": "completed",
        "user": [f"user{number}" for number in user],
        "account": [f"account{number // 10}" for number in user],
        "name": [f"job{number}" for number in random.integers(2000, size=count)],
        "queue": np.where(on_gpu, "gpu", "short"),
        "qos": "normal",
        "cpus": random.choice([1, 2, 4, 8], count),
        "nodes": 1,
        "gpus": on_gpu,
        "memory_mb": 1000,
        "limit_s": 1800,
    }
    jobs, span = job_table(pl.DataFrame(columns)), Span(now - 2 * FORECAST_REACH.age_s, now)
    with_cache(cache_path("loopback"), lambda store: store.add_jobs("loopback", jobs, fetched=span), print)


def fill_queue(cluster, tasks, arrays=50):
    users = list(ACCOUNT_OF_USER)
    for number in range(arrays):
        hardware = ("--partition=gpu", f"--gpus={1 + number % 2}") if number % 5 == 0 else ()
        size = (f"--array=1-{tasks // arrays}", f"--cpus-per-task={1 + number % 4}", f"--time={10 + number % 21}")
        cluster.submit(*size, *hardware, user=users[number % len(users)], run_s=1800)


def slurm_calls():
    """The commands that a warm call runs."""
    from jobcast.api.login_node import LoginNode
    from jobcast.sources.slurm_live.commands import run_command
    from jobcast.sources.slurm_live.slurm import Slurm

    calls = []
    LoginNode(slurm=Slurm(lambda command: calls.append(command) or run_command(command))).site()
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, default=60_000, help="the default is the most that jobcast loads")
    parser.add_argument("--pending", type=int, default=2000)
    parser.add_argument("--long-queue", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    limit_threads()
    with SlurmCluster() as cluster:
        os.environ.update(SLURM_CONF=cluster.environment()["SLURM_CONF"], JOBCAST_CACHE=str(cluster.folder / "cache"))
        store_synthetic_history(arguments.history)
        fill_queue(cluster, arguments.pending)
        job = cluster.submit(user="root")
        wall_s, cpu_s, peak_mib, _ = measure([*_JOBCAST, "wait", job])
        print(f"first call, which trains: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_mib:.0f} MiB")

        runs = {name: [] for name in ("warm wait", *_FLOORS)}
        for _ in range(arguments.rounds):
            for name, script in _FLOORS.items():
                runs[name].append(measure([sys.executable, "-c", script], *slurm_calls()))
            runs["warm wait"].append(measure([*_JOBCAST, "wait"]))
        for column, clock in enumerate(("wall", "CPU")):
            medians_s = {name: statistics.median(run[column] for run in runs[name]) for name in runs}
            for name, median_s in medians_s.items():
                print(
                    f"{name}, {clock}: {median_s:.2f} s; a warm wait is {medians_s['warm wait'] / median_s:.2f} x that"
                )

        fill_queue(cluster, arguments.long_queue - arguments.pending + 50)
        wall_s, cpu_s, peak_mib, output = measure([sys.executable, "-c", _WHOLE_QUEUE])
        print(f"{int(output):,} pending jobs forecast: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
