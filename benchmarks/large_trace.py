"""Memory and CPU time as a task trace grows, on synthetic files in the format of Alibaba's 2018 trace."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

TASKS_PER_JOB = 95
"""On average, as in the real trace. Most jobs are far smaller."""
_TASKS_PER_BATCH = 100_000
_MIB = 2**20


def write_trace(path: Path, task_count: int) -> dict[str, float]:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, task_count, _TASKS_PER_BATCH):
            count = min(_TASKS_PER_BATCH, task_count - first)
            shares = random.lognormal(0, 2, count // TASKS_PER_JOB)
            sizes = 1 + random.multinomial(count - len(shares), shares / shares.sum())
            job = np.repeat(np.arange(len(sizes)), sizes)
            start = 1 + first // 2000 + random.integers(0, 600, len(sizes))[job] + random.integers(0, 5, count)
            duration = np.ceil(random.lognormal(3, 1, len(sizes))[job] * random.lognormal(0, 0.3, count)).astype(int)
            columns = {"task": first + np.arange(count), "job": first + job, "start": start, "end": start + duration}
            columns |= {name: random.integers(1, 400, count) for name in ("machine", "cpu", "memory")}
            line = pl.format(
                "ins_{},M1,j_{},1,Terminated,{},{},m_{},1,1,{},{},0.{},0.{}",
                *("task", "job", "start", "end", "machine", "cpu", "cpu", "memory", "memory"),
            )
            rows = pl.DataFrame(columns).sample(fraction=1, shuffle=True, seed=0).select(line)
            rows.write_csv(file, include_header=False, quote_style="never")
    return {}


def load_whole(path: Path, task_count: int) -> dict[str, float]:
    from jobcast import read_tasks
    from jobcast.stragglers.recording import Recording

    began_s = time.process_time()
    Recording.of(read_tasks(path))
    return {"cpu_s": time.process_time() - began_s}


def divide(path: Path, task_count: int) -> dict[str, float]:
    """All that comes before the first flag: reading the trace into parts, and loading each part once."""
    from jobcast import ReadOptions
    from jobcast.runs.replaying.divided_trace import divided_trace
    from jobcast.runtime.workers import ONE_CORE

    times_s = {}

    def clock(step: str, done: int, total: int) -> None:
        times_s[step] = time.process_time() - began_s

    began_s = time.process_time()
    with divided_trace(path, None, ReadOptions(), ONE_CORE, clock) as divided:
        scratch = sum(file.stat().st_size for file in path.parent.glob("jobcast-*/*"))
        assert divided.on_disk, "the trace is small enough to be held"
    return {"reading_s": times_s["Reading"], "cpu_s": times_s["Surveying"], "scratch_mib": scratch / _MIB}


def replay(path: Path, task_count: int) -> dict[str, float]:
    import jobcast

    result = jobcast.replay(path, jobs=2)
    assert result.task_count == task_count
    own, helper = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu_s = sum(usage.ru_utime + usage.ru_stime for usage in (own, helper))
    return {"cpu_s": cpu_s, "jobs": len(result.jobs), "scored": result.scores["jobs"][0]}


def measure(step, path: Path, task_count: int) -> dict[str, float]:
    """In a process of its own, whose peak is that of the step."""
    command = [sys.executable, "-m", "benchmarks.large_trace", "--step", step.__name__, str(path), str(task_count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(path.parent)}) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{step.__name__} failed")
    return json.loads(output) | {"peak_mib": usage.ru_maxrss / 1024}


def dividing_row(path: Path, task_count: int) -> list[str]:
    measure(write_trace, path, task_count)
    held, parts = measure(load_whole, path, task_count), measure(divide, path, task_count)
    figures = (parts[name] for name in ("peak_mib", "cpu_s", "reading_s", "scratch_mib"))
    return cells(task_count, path.stat().st_size / _MIB, held["peak_mib"], held["cpu_s"], *figures)


def replaying_row(path: Path, task_count: int) -> list[str]:
    measure(write_trace, path, task_count)
    row = measure(replay, path, task_count)
    return cells(task_count, row["jobs"], row["scored"], row["peak_mib"], row["cpu_s"], 1e6 * row["cpu_s"] / task_count)


def cells(*figures: float) -> list[str]:
    return [f"{figure:,.{0 if figure >= 100 or isinstance(figure, int) else 1}f}" for figure in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--divide", type=int, nargs="*", default=[], metavar="TASKS", help="prepare traces of these sizes"
    )
    parser.add_argument("--replay", type=int, nargs="*", default=[], metavar="TASKS", help="replay these, on two cores")
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args(sys.argv[1:] or ["--divide", "1000000", "8000000"])
    limit_threads(1)
    if arguments.step:
        name, path, count = arguments.step
        print(json.dumps(globals()[name](Path(path), int(count))))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "batch_instance.csv"
        if arguments.divide:
            whole, parts = ("whole: peak MiB", "CPU s"), ("in parts: peak MiB", "CPU s", "of which reading")
            rows = (dividing_row(path, count) for count in arguments.divide)
            print_table(["tasks", "file MiB", *whole, *parts, "scratch MiB"], rows, left=0)
        if arguments.replay:
            rows = (replaying_row(path, count) for count in arguments.replay)
            print_table(["tasks", "jobs", "scored", "peak MiB of a process", "CPU s", "CPU µs per task"], rows, left=0)


if __name__ == "__main__":
    main()
