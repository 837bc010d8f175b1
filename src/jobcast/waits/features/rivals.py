"""The job itself, and how it compares with the others in the queue."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.state import Lineup, QueueState

NAMES = (
    *("week_time_s", "day_time_s", "age_s", "passed_over", "queue", "qos", "gpus", "memory_mb", "limit_s"),
    *("expected_run_s", "cpu_share", "work_s", "free_share", "free_share_after", "favour"),
    *("smaller_jobs", "smaller_oldest_s", "fitting_jobs", "fitting_oldest_s", "larger_jobs", "larger_work_s"),
    *("unblocked_work_s", "since_larger_start_s", "first_cpu_share", "first_age_s"),
)
_WIDTH = len(NAMES)
_MOST_COMPARED = 500  # A longer queue is sampled, so that describing all of it does not cost its length squared.


def describe_rivals(
    state: QueueState, lineup: Lineup, left_s: Floats, favour: Floats, first_place: int, machine_cpus: float
) -> Floats:
    """`favour` is the learned order's score of each pending job, and `first_place` is the job first in line."""
    return _describe(state.jobs, *lineup, left_s, favour - favour.mean(), first_place, machine_cpus, state.now)


@kernel
def _describe(
    jobs: NDArray[Any],
    present: Indices,
    running_count: int,
    wanted: Indices,
    left_s: Floats,
    favour: Floats,
    first_place: int,
    machine_cpus: float,
    now: float,
) -> Floats:
    features = np.empty((len(wanted), _WIDTH))
    free_cpus, first = machine_cpus, jobs[present[first_place]]
    for number in present[:running_count]:
        free_cpus -= jobs[number]["cpus"]
    stride = (len(present) - running_count) // _MOST_COMPARED + 1
    for row, place in enumerate(wanted):
        job = jobs[present[place]]
        smaller = smaller_oldest_s = fitting = fitting_oldest_s = larger = larger_work = unblocked_work = 0.0
        since_larger_start_s = np.inf
        for other_place in range(running_count - 1, max(running_count - _MOST_COMPARED, 0) - 1, -1):
            if jobs[present[other_place]]["cpus"] >= job["cpus"]:
                since_larger_start_s = now - jobs[present[other_place]]["started_at"]
                break
        for other_place in range(running_count, len(present), stride):
            if other_place == place:
                continue
            other = jobs[present[other_place]]
            age_s, work = now - other["queued_at"], stride * other["cpus"] * left_s[1, other_place]
            if other["cpus"] > job["cpus"]:
                larger += stride
                larger_work += work
            elif left_s[0, other_place] <= left_s[0, place]:
                smaller += stride
                smaller_oldest_s = max(smaller_oldest_s, age_s)
            if other["cpus"] <= free_cpus:
                fitting += stride
                fitting_oldest_s = max(fitting_oldest_s, age_s)
            if other["passed_over"] < 2:
                unblocked_work += work
        values = (
            now % (7 * 86400),
            now % 86400,
            now - job["queued_at"],
            job["passed_over"],
            job["queue_code"],
            job["qos_code"],
            job["gpus"],
            job["memory_mb"] / job["cpus"],
            left_s[0, place],
            left_s[1, place],
            job["cpus"] / machine_cpus,
            job["cpus"] * left_s[0, place] / machine_cpus,
            free_cpus / machine_cpus,
            (free_cpus - job["cpus"]) / machine_cpus,
            favour[place - running_count],
            smaller,
            smaller_oldest_s,
            fitting,
            fitting_oldest_s,
            larger,
            larger_work / machine_cpus,
            unblocked_work / machine_cpus,
            min(since_larger_start_s, 1e7),
            first["cpus"] / machine_cpus,
            now - first["queued_at"],
        )
        for column, value in enumerate(values):
            features[row, column] = value
    return features
