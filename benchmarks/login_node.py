"""The cost of jobcast on a login node, against a real Slurm on loopback and a synthetic history. It needs root.

python -m benchmarks.login_node [--history 60000] [--pending 2000] [--long-queue 50000] [--rounds 5]
"""

import argparse
import os
import statistics
import sys
import time

from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads
from tests.support.slurm_cluster import ACCOUNT_OF_USER, SlurmCluster

_IMPORTS = "import lightgbm, numba, numpy, polars, rich.console, rich.table, sqlalchemy, typer"
_FLOORS = {
    "The bare import of its libraries, and its Slurm calls": _IMPORTS,
    "The same without scikit-learn, which jobcast keeps LightGBM from importing": (
        f"import sys; sys.modules['sklearn'] = None; {_IMPORTS}"
    ),
}
_WARM = "A warm `jobcast wait`"
_WHOLE_QUEUE = """
import time
from jobcast.runtime.threads import limit_threads
limit_threads()
import numpy as np
from jobcast.login_node.session import LoginNode
from jobcast.waits.answers.starts import forecast_starts
outlook = LoginNode().outlook()
pending = outlook.site.queue.filter(state="pending")["job"].to_list()
print(np.isfinite(forecast_starts(outlook, pending).remaining.median()).sum())
"""


def store_synthetic_history(count):
    import numpy as np
    import polars as pl

    from jobcast.core.jobs import job_table
    from jobcast.login_node.session import FORECAST_REACH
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
    from jobcast.backends.slurm.commands import run_command
    from jobcast.backends.slurm.scheduler import Slurm
    from jobcast.login_node.session import LoginNode

    calls = []
    LoginNode(scheduler=Slurm(lambda command: calls.append(command) or run_command(command))).site()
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
        first = measure(*JOBCAST, "wait", job)

        runs = {name: [] for name in (_WARM, *_FLOORS)}
        for _ in range(arguments.rounds):
            for name, script in _FLOORS.items():
                runs[name].append(
                    sum(measure(*each).cpu_s for each in ([sys.executable, "-c", script], *slurm_calls()))
                )
            runs[_WARM].append(measure(*JOBCAST, "wait").cpu_s)

        fill_queue(cluster, arguments.long_queue - arguments.pending + 50)
        whole = measure(sys.executable, "-c", _WHOLE_QUEUE)
    medians_s = {name: statistics.median(times_s) for name, times_s in runs.items()}
    print_table(
        ["What", "CPU time", "A warm `jobcast wait`, as a multiple"],
        ([name, f"{time_s:.2f} s", f"{medians_s[_WARM] / time_s:.2f}"] for name, time_s in medians_s.items()),
    )
    costs = {
        f"A call that trains on {arguments.history:,} jobs": first,
        f"Reading and forecasting a queue of {int(whole.output):,} pending jobs": whole,
    }
    rows = ([name, f"{cost.cpu_s:.1f} s", f"{cost.peak_mib:.0f} MiB"] for name, cost in costs.items())
    print_table(["What", "CPU time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
