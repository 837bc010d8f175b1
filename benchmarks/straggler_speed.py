"""The default straggler model beside Agatha on scikit-learn, whole replays, and scaling. All on one core."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from jobcast.runtime.threads import limit_threads

JOBS_COMPARED = 10
PARTS = ("scaling", "replays", "rates")
SMALL, LARGE = 10_000, 100_000


def run(*arguments: str) -> tuple[str, float, float]:
    """Run Python in a process of its own, and return its output, CPU seconds and peak MiB."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare_rates(sets: list[Path]) -> None:
    from jobcast.experiments.overhead import measure_costs
    from jobcast.sources.read import read_tasks
    from jobcast.stragglers.replay import Recording

    print("\n| Set | Predictions a second: default, Agatha, ratio | Explanations a second: the same |\n|---|--:|--:|")
    for path in sets:
        recording = Recording.of(read_tasks(path)).sample(JOBS_COMPARED)
        ours, theirs = (measure_costs(recording, model).rates() for model in ("default", "agatha"))
        cells = [f"{ours[name]:,.0f}, {theirs[name]:,.1f}, {ours[name] / theirs[name]:,.0f}x" for name in ours]
        print(f"| {path.name} |", " | ".join(cells), "|", flush=True)


def time_replays(sets: list[Path]) -> None:
    print("\n| Set | `replay`, default | `replay`, agatha |\n|---|--:|--:|")
    for path in sets:
        command = ("-m", "jobcast", "replay", str(path), "--threshold", "p90", "--jobs", "1", "--model")
        cells = ["{:.0f} s, {:.0f} MiB".format(*run(*command, model)[1:]) for model in ("default", "agatha")]
        print(f"| {path.name} |", " | ".join(cells), "|", flush=True)


def time_scaling() -> None:
    print(f"\n| Synthetic job | {SMALL:,} tasks | {LARGE:,} tasks | Ratio | Peak |\n|---|--:|--:|--:|--:|")
    for shape, slots in (("all at once", LARGE), ("1,000 at a time", 1000)):
        small, large = (run("-m", __spec__.name, "--one-job", str(tasks), str(slots)) for tasks in (SMALL, LARGE))
        small_s, large_s = float(small[0]), float(large[0])
        print(
            f"| {shape} | {small_s:.1f} s | {large_s:.1f} s | {large_s / small_s:.1f} | {large[2]:.0f} MiB |",
            flush=True,
        )


def replay_one_job(tasks: int, slots: int) -> None:
    import time

    import jobcast
    from jobcast.records.flags import Cause
    from jobcast.synthetic.tasks import JobPlan, synthetic_tasks

    for size in (300, tasks):  # The first one loads the compiled code.
        plan = JobPlan("job", Cause.DATA_SKEW, tasks=size, slots=min(slots, size), machines=100, samples_per_task=3)
        task_set = synthetic_tasks([plan]).task_set
        began_s = time.process_time()
        jobcast.replay(task_set)
    print(time.process_time() - began_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="without any, only scaling is measured")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--one-job", nargs=2, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    limit_threads(1)
    if arguments.one_job:
        replay_one_job(*arguments.one_job)
        return
    if "scaling" in arguments.parts:
        time_scaling()  # Children inherit this process's peak memory, so they run while it is still small.
    if arguments.sets and "replays" in arguments.parts:
        time_replays(arguments.sets)
    if arguments.sets and "rates" in arguments.parts:
        compare_rates(arguments.sets)


if __name__ == "__main__":
    main()
