"""Peak memory and CPU time of `jobcast watch - --record` over ever more synthetic tasks, read at full speed."""

import argparse
import heapq
import json
import random
import tempfile
from collections.abc import Iterator

from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table

SLOTS = 1_000


def events(tasks: int, job_size: int) -> Iterator[dict]:
    draw, running = random.Random(0), [(0.0, -1 - slot) for slot in range(SLOTS)]
    heapq.heapify(running)
    for task in range(tasks + SLOTS):
        time, ended = heapq.heappop(running)
        if ended >= 0:
            yield {"event": "end", "job": ended // job_size, "task": ended, "time": time}
        if task < tasks and task % job_size == 0:
            yield {"event": "job", "job": task // job_size, "tasks": job_size}
        if task < tasks:
            size = draw.lognormvariate(0, 0.1) * (8 if draw.random() < 0.001 else 1)
            about = {"machine": f"n{task % 50}", "metrics": {"input_bytes": 1e9 * size}}
            yield {"event": "start", "job": task // job_size, "task": task, "time": time, **about}
            heapq.heappush(running, (time + 60 * size, task))


def row(tasks: int, job_size: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as lines:
        lines.writelines(json.dumps(event) + "\n" for event in events(tasks, job_size))
        lines.seek(0)
        cost = measure(*JOBCAST, "watch", "-", "--json", "--record", folder, stdin=lines)
    figures = tasks, tasks // job_size, cost.output.count("\n"), cost.peak_mib, cost.cpu_s
    return [f"{figure:,.0f}" for figure in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    most = parser.parse_args().tasks
    sizes = [(most // 10, most // 10), (most, most), (most, most // 50)]
    print_table(["Tasks", "Jobs", "Flags", "Peak MiB", "CPU s"], (row(*size) for size in sizes), left=0)


if __name__ == "__main__":
    main()
