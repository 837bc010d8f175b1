"""The timer for training jobs, and the watch of it: on a real PyTorch job, on traces, and on many synthetic ranks."""

import argparse
import csv
import json
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jobcast
from benchmarks.tables import print_table

RANKS, SLOW_RANK, FROM_STEP = 6, 4, 30
MANY_RANKS, THEIR_STEPS = 4096, 200
TIMING = """
import contextlib, time, jobcast.ranks
def cpu_s(block):
    began = time.process_time()
    for _ in range(50_000):
        with block():
            pass
    time.sleep(1.5)  # The thread's writing counts too.
    return time.process_time() - began
print(*(min(cpu_s(block) for _ in range(3)) / 50_000 for block in (contextlib.nullcontext, jobcast.ranks.step)))
"""


def watched(folder):
    command = [sys.executable, "-m", "jobcast", "watch", f"ranks:{folder}", "--json"]
    return list(map(json.loads, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()))


def trained(python, folder, steps, slow_rank, device_ms):
    """The flags of a watch. The ranks get torchrun's variables."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(RANKS), "OMP_NUM_THREADS": "1"}
    # Of jobcast's dependencies, the timer needs only lazy_loader.
    shared |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "JOBCAST_RANKS": folder,
        "PYTHONPATH": str(Path(jobcast.__file__).parents[1]),
    }
    command = [python, "-P", Path(__file__).with_name("training_job.py")]
    command += map(str, (steps, slow_rank, FROM_STEP, device_ms))
    ranks = [subprocess.Popen(command, env=os.environ | shared | {"RANK": str(rank)}) for rank in range(RANKS)]
    if any([rank.wait() for rank in ranks]):  # noqa: C419
        sys.exit("the training failed; --python names one with torch and lazy_loader")
    return watched(folder)


def slow_job(python, device_ms):
    with tempfile.TemporaryDirectory() as folder:
        flags = trained(python, folder, FROM_STEP + 60, SLOW_RANK, device_ms)
        rows = csv.DictReader(next(Path(folder).glob("rank-0-*")).read_text().splitlines())
        starts = [float(row["start"]) for row in rows if row["step"]]
    named = (f"{each['task']} after {sum(at <= each['time'] for at in starts) - FROM_STEP} steps" for each in flags)
    case = f"Rank {SLOW_RANK} of {RANKS} turns 1.2 times as slow, in steps of {device_ms} ms"
    return case, ", ".join(named) or "no flag"


def healthy_job(python):
    with tempfile.TemporaryDirectory() as folder:
        return f"{RANKS} healthy ranks, 2,000 steps of 40 ms", f"{len(trained(python, folder, 2000, -1, 40))} flags"


def timer_cost():
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output([sys.executable, "-c", TIMING], env=os.environ | {"JOBCAST_RANKS": folder})
    empty_s, timer_s = map(float, printed.split())
    return (
        "The timer's CPU time, with its writing",
        f"{1e6 * timer_s:.1f} µs, {timer_s / empty_s:.0f} times an empty `with`",
    )


def many_ranks():
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(MANY_RANKS):
            who, compute_s = f"{rank},n{rank // 8},{rank // 1024}", 0.8 * (1.2 if rank == 77 else 1)
            steps = (f"{who},{step},{step},{compute_s * draw.gauss(1, 0.03):.4f},1,\n" for step in range(THEIR_STEPS))
            Path(folder, f"rank-{rank}-of-{MANY_RANKS}.1.csv").write_text(f"{''.join(steps)}{who},,0,,,ended\n")
        before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        named = ", ".join(f"{flag['task']} on {flag['machine']}" for flag in watched(folder))
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
    return (
        f"{MANY_RANKS:,} synthetic ranks, with rank 77 slow",
        f"{named}; {THEIR_STEPS / cpu_s:.0f} steps a second on one core",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--python", default=os.environ.get("TORCH_PYTHON", sys.executable), help="one that has torch")
    arguments = parser.parse_args()

    def rows():
        yield from (slow_job(arguments.python, device_ms) for device_ms in (400, 40))
        yield healthy_job(arguments.python)
        yield timer_cost()
        yield many_ranks()
        for trace in arguments.traces:
            run = jobcast.explain(trace)
            found = (
                f"{each.machine or each.kind.label} {each.saves_s.median / run.wall_s:.0%}" for each in run.findings
            )
            yield f"The trace `{trace.stem}`: shares of its time", ", ".join(found)

    print_table(["Case", "Result"], rows(), left=2)


if __name__ == "__main__":
    main()
