"""How long reading takes, beside Polars loading the same file raw. The files are synthetic.

python -m benchmarks.reading [--rows 100000] [--stream 10000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from jobcast.runtime.threads import limit_threads

limit_threads(1)

import numpy as np  # noqa: E402
import polars as pl  # noqa: E402

from jobcast import read_jobs, read_tasks  # noqa: E402

_ROWS_AT_ONCE = 250_000
_STREAM = """
import re, sys
from jobcast.io.read import Reading
jobs = sum(batch.height for batch in Reading(sys.argv[1]).job_batches())
print(jobs, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def _jobs(first: int, rows: int) -> pl.DataFrame:
    random = np.random.default_rng(first)
    ids = np.arange(first, first + rows)
    submit = 1_600_000_000 + 9 * ids + random.integers(0, 9, rows)
    start = submit + random.lognormal(5, 2, rows).astype(int)
    columns = {
        "job": ids + 1,
        "submit": submit,
        "start": start,
        "end": start + random.lognormal(7, 2, rows).astype(int),
        "user": random.integers(0, 400, rows),
        "queue": random.integers(0, 6, rows),
        "name": random.integers(0, 20_000, rows),
        "cpus": 2 ** random.integers(0, 8, rows),
        "hours": random.integers(1, 24, rows),
    }
    return pl.DataFrame(columns)


def _iso(name: str) -> pl.Expr:
    return pl.from_epoch(name).dt.strftime("%Y-%m-%dT%H:%M:%S")


def _sacct(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs.select(
        JobID="job",
        JobName=pl.format("run_{}", "name"),
        User=pl.format("user{}", "user"),
        Account=pl.format("project{}", pl.col("user") // 8),
        Partition=pl.format("part{}", "queue"),
        Submit=_iso("submit"),
        Eligible=_iso("submit"),
        Start=_iso("start"),
        End=_iso("end"),
        State=pl.lit("COMPLETED"),
        Timelimit=pl.format("{}:00:00", pl.col("hours").cast(pl.String).str.zfill(2)),
        ReqTRES=pl.format("billing={},cpu={},mem={}G,node=1", "cpus", "cpus", pl.col("cpus") * 4),
        NodeList=pl.format("node{}", pl.col("name") % 900),
    )


def _table(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs.select(
        job_id="job",
        user=pl.format("user{}", "user"),
        partition=pl.format("part{}", "queue"),
        submit_time=_iso("submit"),
        start_time=_iso("start"),
        end_time=_iso("end"),
        cpus="cpus",
        limit_s=pl.col("hours") * 3600,
        state=pl.lit("COMPLETED"),
    )


def _numbers(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs.select("job", "submit", "start", "end", "user", "queue", "cpus", limit_s=pl.col("hours") * 3600)


def _swf(jobs: pl.DataFrame) -> pl.DataFrame:
    wait, run, limit = pl.col("start") - pl.col("submit"), pl.col("end") - pl.col("start"), pl.col("hours") * 3600
    fields = ["job", "submit", wait, run, "cpus", -1, -1, "cpus", limit, -1, 1, "user", -1, "name", "queue", -1, -1, -1]
    return jobs.select(**{f"field{number}": field for number, field in enumerate(fields)})


def _tasks(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs.select(
        job=pl.format("stage{}", pl.col("job") // 500),
        task="job",
        start=pl.col("start") + 0.125,
        end=pl.col("end") + 0.5,
        machine=pl.format("node{}", "user"),
        input_bytes=pl.col("name") * 4096,
    )


_FORMATS = {
    "sacct": (_sacct, "|", read_jobs),
    "CSV with dates": (_table, ",", read_jobs),
    "CSV of numbers": (_numbers, ",", read_jobs),
    "SWF": (_swf, " ", read_jobs),
    "CSV of tasks": (_tasks, ",", read_tasks),
}


def _write(file: BinaryIO, name: str, rows: int) -> None:
    spell, separator, _ = _FORMATS[name]
    for first in range(0, rows, _ROWS_AT_ONCE):
        table = spell(_jobs(first, min(_ROWS_AT_ONCE, rows - first)))
        table.write_csv(file, separator=separator, include_header=not first and name != "SWF", quote_style="never")
    file.flush()


def _least_cpu_s(*works: Callable[[], object], repeats: int = 9) -> list[float]:
    """Take turns, so that a busy spell of the machine falls on all alike."""
    times = [[] for _ in works]
    for _ in range(repeats):
        for work, own in zip(works, times, strict=True):
            began = time.process_time()
            work()
            own.append(time.process_time() - began)
    return [min(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=100_000, help="rows of the small file; the large has ten times more"
    )
    parser.add_argument("--stream", type=int, default=0, help="also stream this many sacct jobs, and show peak memory")
    arguments = parser.parse_args()
    print(f"| File of {10 * arguments.rows:,} rows | Polars | jobcast | Ratio | Cost against {arguments.rows:,} rows |")
    print("|---|--:|--:|--:|--:|")
    for name, (_, separator, read) in _FORMATS.items():
        with tempfile.NamedTemporaryFile() as small, tempfile.NamedTemporaryFile() as large:
            _write(small, name, arguments.rows)
            _write(large, name, 10 * arguments.rows)
            raw = partial(pl.read_csv, large.name, separator=separator, has_header=name != "SWF")
            raw_s, large_s, small_s = _least_cpu_s(raw, partial(read, large.name), partial(read, small.name))
        print(f"| {name} | {raw_s:.2f} s | {large_s:.2f} s | {large_s / raw_s:.1f} | {large_s / small_s:.1f} |")
    if arguments.stream:
        with tempfile.NamedTemporaryFile() as file:
            _write(file, "sacct", arguments.stream)
            result = subprocess.run([sys.executable, "-c", _STREAM, file.name], capture_output=True, check=True)
            jobs, peak_mib = map(int, result.stdout.split())
            size_gib = os.fstat(file.fileno()).st_size / 2**30
            print(f"\n{jobs:,} sacct jobs ({size_gib:.1f} GiB) stream through in {peak_mib} MiB.")


if __name__ == "__main__":
    main()
