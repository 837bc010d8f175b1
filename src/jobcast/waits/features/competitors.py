"""The job itself, and how it compares with the jobs that compete with it."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.records import CPUS, GPUS, Records
from jobcast.waits.queue.state import Present, QueueState

NAMES = (
    *("week_time_s", "day_time_s", "age_s", "passed_over", "queue", "qos", "gpus", "memory_mb", "limit_s"),
    *("expected_run_s", "share", "work_s", "free_share", "free_share_after", "learned_priority"),
    *("smaller_jobs", "smaller_oldest_s", "fitting_jobs", "fitting_oldest_s", "larger_jobs", "larger_work_s"),
    *("unblocked_work_s", "since_larger_start_s", "first_share", "first_age_s"),
)
_MAX_COMPARED = 500  # A longer queue is sampled, so that describing all of it does not cost its length squared.


def describe_competitors(
    state: QueueState, present: Present, left_s: Floats, priorities: Floats, first_place: int, machine_size: float
) -> Floats:
    """`priorities` are the learned ones of the pending jobs, and `first_place` is the job that is to start first."""
    features, leads = (
        np.empty((len(present.wanted_places), len(NAMES))),
        priorities - priorities.sum() / len(priorities),
    )
    sizes = state.jobs["amounts"][present.rows, state.unit]
    _describe(state.jobs, *present, sizes, left_s, leads, first_place, machine_size, state.now, features)
    return features


@kernel
def _describe(
    jobs: Records,
    present: Indices,
    running_count: int,
    wanted: Indices,
    sizes: Floats,
    left_s: Floats,
    leads: Floats,
    first_place: int,
    machine_size: float,
    now: float,
    features: Floats,
) -> None:
    free, first = machine_size, jobs[present[first_place]]
    for place in range(running_count):
        free -= sizes[place]
    stride = (len(present) - running_count) // _MAX_COMPARED + 1
    for row in range(len(wanted)):
        place = wanted[row]
        job, size = jobs[present[place]], sizes[place]
        smaller = smaller_oldest_s = fitting = fitting_oldest_s = larger = larger_work = unblocked_work = 0.0
        since_larger_start_s = np.inf
        for other_place in range(running_count - 1, max(running_count - _MAX_COMPARED, 0) - 1, -1):
            if sizes[other_place] >= size:
                since_larger_start_s = now - jobs[present[other_place]]["started_at"]
                break
        for other_place in range(running_count, len(present), stride):
            if other_place == place:
                continue
            other = jobs[present[other_place]]
            age_s, work = now - other["queued_at"], stride * sizes[other_place] * left_s[1, other_place]
            if sizes[other_place] > size:
                larger += stride
                larger_work += work
            elif left_s[0, other_place] <= left_s[0, place]:
                smaller += stride
                smaller_oldest_s = max(smaller_oldest_s, age_s)
            if sizes[other_place] <= free:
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
            job["amounts"][GPUS],
            job["memory_mb"] / job["amounts"][CPUS],
            left_s[0, place],
            left_s[1, place],
            size / machine_size,
            size * left_s[0, place] / machine_size,
            free / machine_size,
            (free - size) / machine_size,
            leads[place - running_count],
            smaller,
            smaller_oldest_s,
            fitting,
            fitting_oldest_s,
            larger,
            larger_work / machine_size,
            unblocked_work / machine_size,
            min(since_larger_start_s, 1e7),
            sizes[first_place] / machine_size,
            now - first["queued_at"],
        )
        for column in range(len(values)):
            features[row, column] = values[column]
