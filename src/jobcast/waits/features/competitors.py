"""The job itself, and how it compares with the jobs that compete with it."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.records import Records
from jobcast.waits.queue.state import Present, QueueState

NAMES = (
    *("week_time_s", "day_time_s", "age_s", "passed_over", "queue", "qos", "gpus", "memory_mb", "limit_s"),
    *("expected_run_s", "cpu_share", "work_s", "free_share", "free_share_after", "learned_priority"),
    *("smaller_jobs", "smaller_oldest_s", "fitting_jobs", "fitting_oldest_s", "larger_jobs", "larger_work_s"),
    *("unblocked_work_s", "since_larger_start_s", "first_cpu_share", "first_age_s"),
)
_MAX_COMPARED = 500  # A longer queue is sampled, so that describing all of it does not cost its length squared.


def describe_competitors(
    state: QueueState, present: Present, left_s: Floats, priorities: Floats, first_place: int, machine_cpus: float
) -> Floats:
    """`priorities` are the learned ones of the pending jobs, and `first_place` is the job that is to start first."""
    features, leads = (
        np.empty((len(present.wanted_places), len(NAMES))),
        priorities - priorities.sum() / len(priorities),
    )
    _describe(state.jobs, *present, left_s, leads, first_place, machine_cpus, state.now, features)
    return features


@kernel
def _describe(
    jobs: Records,
    present: Indices,
    running_count: int,
    wanted: Indices,
    left_s: Floats,
    leads: Floats,
    first_place: int,
    machine_cpus: float,
    now: float,
    features: Floats,
) -> None:
    free_cpus, first = machine_cpus, jobs[present[first_place]]
    for place in range(running_count):
        free_cpus -= jobs[present[place]]["cpus"]
    stride = (len(present) - running_count) // _MAX_COMPARED + 1
    for row in range(len(wanted)):
        place = wanted[row]
        job = jobs[present[place]]
        smaller = smaller_oldest_s = fitting = fitting_oldest_s = larger = larger_work = unblocked_work = 0.0
        since_larger_start_s = np.inf
        for other_place in range(running_count - 1, max(running_count - _MAX_COMPARED, 0) - 1, -1):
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
            leads[place - running_count],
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
        for column in range(len(values)):
            features[row, column] = values[column]
