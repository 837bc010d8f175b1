"""The records that a queue's state is made of: jobs, the groups that they belong to, and events."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.durations import DAY_S, WEEK_S

Records = NDArray[Any]


class Grouping(IntEnum):
    """Each job is in one group of each grouping, or in `NO_GROUP` if its record does not say which."""

    SYSTEM = 0
    QUEUE = 1
    USER = 2
    ACCOUNT = 3
    SIZE = 4
    SHAPE = 5
    USER_SHAPE = 6  # Identical jobs: the tasks of an array, or a loop of submissions.
    ACCOUNT_QUEUE = 7
    HARDWARE = 8
    NAME = 9


SYSTEM, QUEUE, USER, ACCOUNT, SIZE, SHAPE, USER_SHAPE, ACCOUNT_QUEUE, HARDWARE, NAME = map(int, Grouping)
PERSONAL = [USER, ACCOUNT, USER_SHAPE, ACCOUNT_QUEUE, NAME]
NO_GROUP, SYSTEM_GROUP = 0, 1
EMPTY_GROUPS = np.arange(len(Grouping)) + 2
"""One for each grouping, for a hypothetical job that would be the first of its group."""
GROUP_MEMORY_S = 26 * WEEK_S
"""A group that has been idle for longer starts afresh, so that it need not be kept for ever."""

OUTSIDE, PENDING, RUNNING, ENDED = range(4)
"""A job's stages. It is outside the queue while it is held, or waits for other jobs or for a begin time."""
CPUS, GPUS, JOBS, NODES = RESOURCES = range(4)
HYPOTHETICAL_ROW = 0
"""The first row of the jobs is kept free. As the row of a previous job, it means that there is none."""
UNKNOWN_LIMIT_S = float(DAY_S)
RUNS_KEPT = 6
PEAK_DAYS = 14

REQUEST = np.dtype(
    [
        ("requested", "f8", len(RESOURCES)),
        ("memory_mb", "f8"),
        ("limit_s", "f8"),  # NaN if unknown or unlimited.
        ("queue_code", "f8"),  # A hash of the name, so that it depends on no other job.
        ("qos_code", "f8"),
        ("groups", "i4", len(Grouping)),
    ]
)
JOB = np.dtype(
    [
        *REQUEST.descr,
        ("number", "i8"),  # It rises with the submissions, and stays when older jobs are forgotten.
        ("queued_at", "f8"),
        ("allocated", "f8", len(RESOURCES)),  # It may be read only by the job's start.
        ("priority", "f8"),  # These two are the scheduler's own, from the last snapshot, and NaN without one.
        ("estimated_start_at", "f8"),
        ("snapshot_age_s", "f8"),  # Its age when a snapshot last made a training example of it.
        ("is_lost", "i4"),  # It left the queue, and nobody said when.
        # The rest is written by events.
        ("stage", "i4"),
        ("amounts", "f8", len(RESOURCES)),  # As requested and, from its start on, as allocated.
        ("started_at", "f8"),  # This and the next are infinite until they are seen.
        ("left_at", "f8"),
        ("passed_over", "f8"),  # Times that a later job, no smaller and no shorter, was seen to start first.
        ("user_backlog", "f8"),  # Its user's pending jobs when it joined them.
        ("identical_backlog", "f8"),  # Likewise, the identical ones.
        ("previous", "i4", len(Grouping)),  # The row of the job before it, in each of its groups.
    ]
)
GROUP = np.dtype(
    [
        *((name, "f8") for name in ("pending", "starts", "ends")),
        ("in_use", "f8", len(RESOURCES)),
        *((name, "f8") for name in ("last_start_at", "last_end_at", "last_wait_s")),
        *((name, "f8") for name in ("recent_log_wait", "usual_log_wait", "usage", "priority_bias")),
        # Its pace: time with a job pending, and the starts and work that it got meanwhile. All three fade.
        *((name, "f8") for name in ("backlog_time", "backlog_starts", "backlog_work", "counted_at")),
        ("passed_over_at", "f8"),
        ("queue_sizes", "f4", len(RESOURCES)),  # Of the whole system only: the sum of its queues' sizes.
        ("unit", "i4"),  # Likewise: CPUS, or NODES where jobs get whole nodes. Sizes and work are counted in it.
        ("last_job", "i4"),
        ("peak_day", "i4"),
        ("peak_days", "i4"),
        ("peaks", "f4", (len(RESOURCES), PEAK_DAYS)),  # Of what was in use, on each of its last days with a start.
        ("sizes", "f4", len(RESOURCES)),  # The same, as high as they get on a busy day.
        ("runs_s", "f4", RUNS_KEPT),  # Latest first.
        ("run_shares", "f4", RUNS_KEPT),  # Of their limits.
    ]
)
EVENT = np.dtype([("time", "f8"), ("row", "i4"), ("stage", "i4")])
"""A job enters a stage."""


def new_jobs(count: int) -> Records:
    jobs = np.zeros(count, JOB)
    jobs["queued_at"] = jobs["started_at"] = jobs["left_at"] = np.inf
    jobs["priority"] = jobs["estimated_start_at"] = jobs["snapshot_age_s"] = np.nan
    return jobs


def new_groups(count: int) -> Records:
    groups = np.zeros(count, GROUP)
    for name in GROUP.names or ():
        if name.endswith(("_at", "_s", "_wait", "_shares")):
            groups[name] = np.nan
    return groups


def joined(*parts: Records) -> Records:
    """NumPy would copy field by field, which takes ten times as long."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(parts[0].dtype)
