"""The default straggler model beside Agatha on scikit-learn, whole replays, and scaling. All on one core."""

import argparse
import sys
from pathlib import Path

from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

JOBS_COMPARED = 10
PARTS = ("scaling", "replays", "rates")
SMALL, LARGE = 10_000, 100_000


def compare_rates(sets: list[Path]) -> None:
    from jobcast.experiments.overhead import measure_costs
    from jobcast.io.read import read_tasks
    from jobcast.stragglers.recording import Recording

    rows = []
    for path in sets:
        recording = Recording.of(read_tasks(path)).sample(JOBS_COMPARED)
        ours, theirs = (measure_costs(recording, model).rates() for model in ("default", "agatha"))
        cells = [f"{ours[name]:,.0f} / {theirs[name]:,.1f} / {ours[name] / theirs[name]:,.1f}x" for name in ours]
        rows.append([path.name, *cells])
    print_table(["Set", "Predictions a second: default / Agatha / ratio", "Explanations a second"], rows)


def time_replays(sets: list[Path]) -> None:
    measure(*JOBCAST, "replay", sets[0], "--threshold", "p90")  # Otherwise the first might pay for compiling.
    rows = []
    for path in sets:
        command = (*JOBCAST, "replay", path, "--threshold", "p90", "--jobs", "1", "--model")
        costs = (measure(*command, model) for model in ("default", "agatha"))
        rows.append([path.name, *(f"{cost.cpu_s:.0f} s, {cost.peak_mib:.0f} MiB" for cost in costs)])
    print_table(["Whole `replay`", "default", "agatha"], rows)


def time_scaling() -> None:
    rows = []
    for shape, slots in (("All at once", LARGE), ("1,000 at a time", 1000)):
        command = (sys.executable, "-m", __spec__.name, "--one-job")
        small, large = (measure(*command, tasks, slots) for tasks in (SMALL, LARGE))
        small_s, large_s = float(small.output), float(large.output)
        rows.append(
            [shape, f"{small_s:.1f} s", f"{large_s:.1f} s", f"{large_s / small_s:.1f}", f"{large.peak_mib:.0f}"]
        )
    print_table(["One synthetic job", f"{SMALL:,} tasks", f"{LARGE:,} tasks", "Ratio", "Peak MiB"], rows)


def replay_one_job(tasks: int, slots: int) -> None:
    import time

    import jobcast
    from jobcast.core.flags import Cause
    from jobcast.synthetic.tasks import JobPlan, synthetic_tasks

    for size in (300, tasks):  # The first one loads the compiled code.
        plan = JobPlan("job", Cause.DATA_SKEW, tasks=size, slots=min(slots, size), machines=100, samples_per_task=3)
        task_set = synthetic_tasks([plan]).task_set
        began_s = time.process_time()
        jobcast.replay(task_set, jobs=1)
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
