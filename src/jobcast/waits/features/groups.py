"""How the groups that a job belongs to are faring: its queue, its user, jobs of its size, and so on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.records import GPUS, HYPOTHETICAL_ROW, JOBS, NO_GROUP, QUEUE, SYSTEM_GROUP, Grouping, Records
from jobcast.waits.queue.state import Present, QueueState

_MEASURES = (
    *("jobs_ahead", "work_ahead_s", "gpu_work_ahead_s", "pace_s", "earlier_jobs", "earlier_pace_s", "earlier_work_s"),
    "earlier_on_free_s",
    *("oldest_s", "next_end_s", "running_work_s", "running", "jobs_over_peak", "load", "gpu_load", "usage"),
    *("last_wait_s", "recent_wait_s", "usual_wait_s", "previous_wait_s", "last_run_share"),
    *("since_start_s", "since_end_s", "since_submit_s", "since_passed_over_s", "starts"),
)
NAMES = tuple(f"{grouping.name.lower()}.{measure}" for grouping in Grouping for measure in _MEASURES)
_MEASURE_COUNT, _GROUPING_COUNT = len(_MEASURES), len(Grouping)

_TALLY = np.dtype([(name, "f8") for name in ("ahead", "work", "gpu_work", "oldest_s", "soonest", "running_work")])


def describe_groups(state: QueueState, present: Present, left_s: Floats, by_priority: Indices) -> NDArray[np.float32]:
    """One row per wanted job, in one pass over the queue. "Ahead" is by priority, and "earlier" by arrival."""
    rows, running_count, wanted = present
    features, row_of = np.full((len(wanted), len(NAMES)), np.nan, np.float32), np.full(len(rows), -1)
    row_of[wanted] = np.arange(len(wanted))
    tallies = np.empty(len(state.groups), _TALLY)  # There may be many, so only those in use are cleared.
    _describe(state.jobs, state.groups, tallies, rows, running_count, row_of, left_s, by_priority, state.now, features)
    return features


@kernel
def _describe(
    jobs: Records,
    groups: Records,
    tallies: Records,
    rows: Indices,
    running_count: int,
    row_of: Indices,
    left_s: Floats,
    by_priority: Indices,
    now: float,
    features: NDArray[np.float32],
) -> None:
    unit = groups[SYSTEM_GROUP]["unit"]
    for by_arrival in range(2):
        for place in range(running_count, len(rows)):
            for grouping in range(_GROUPING_COUNT if row_of[place] >= 0 else 0):
                tally = tallies[jobs[rows[place]]["groups"][grouping]]
                tally["ahead"] = tally["work"] = tally["gpu_work"] = 0.0
                tally["oldest_s"] = tally["soonest"] = tally["running_work"] = 0.0
        for place in range(len(rows) * by_arrival):
            job = jobs[rows[place]]
            for grouping in range(_GROUPING_COUNT):
                tally = tallies[job["groups"][grouping]]
                if place < running_count:
                    tally["soonest"] = max(tally["soonest"], 1 / left_s[place])
                    tally["running_work"] += job["amounts"][unit] * left_s[place]
                else:
                    tally["oldest_s"] = max(tally["oldest_s"], now - job["queued_at"])
        for turn in range(len(by_priority)):
            place = running_count + turn if by_arrival else by_priority[turn]
            job = jobs[rows[place]]
            for grouping in range(_GROUPING_COUNT):
                number = job["groups"][grouping]
                tally = tallies[number]
                if row_of[place] >= 0 and number != NO_GROUP:
                    own = features[row_of[place], grouping * _MEASURE_COUNT :]
                    _write_jobs_ahead(own, job, groups, number, tally, now, by_arrival)
                    if by_arrival:
                        _write_group(own, job, groups, number, tally, now, jobs, job["previous"][grouping])
                tally["ahead"] += 1
                tally["work"] += job["amounts"][unit] * left_s[place]
                tally["gpu_work"] += job["amounts"][GPUS] * left_s[place]


@kernel
def _write_jobs_ahead(
    out: NDArray[np.float32], job: Any, groups: Records, number: int, tally: Any, now: float, by_arrival: int
) -> None:
    """The jobs in front of this one, and how long they take to clear at the pace that the group got when it queued."""
    group, unit = groups[number], groups[SYSTEM_GROUP]["unit"]
    open_s = now - group["counted_at"] if group["pending"] else 0.0
    backlog_s = group["backlog_time"] + open_s
    pace_s = (tally["ahead"] + 1) * backlog_s / (group["backlog_starts"] + 0.5) if backlog_s else np.nan
    if by_arrival:
        got = (group["backlog_work"] + open_s * group["in_use"][unit]) / (backlog_s + 1)
        out[4], out[5], out[6] = tally["ahead"], pace_s, tally["work"] / max(got, job["amounts"][unit])
        system, queue = groups[SYSTEM_GROUP], groups[job["groups"][QUEUE]]
        free = max(min(system["sizes"][unit] - system["in_use"][unit], queue["sizes"][unit] - queue["in_use"][unit]), 0)
        out[7] = tally["work"] / max(group["in_use"][unit] + free, job["amounts"][unit])
    else:
        out[0], out[1] = tally["ahead"], tally["work"] / max(group["sizes"][unit], job["amounts"][unit])
        out[2], out[3] = tally["gpu_work"] / max(group["sizes"][GPUS], job["amounts"][GPUS], 1.0), pace_s


@kernel
def _write_group(
    out: NDArray[np.float32],
    job: Any,
    groups: Records,
    number: int,
    tally: Any,
    now: float,
    jobs: Records,
    previous: int,
) -> None:
    group, unit = groups[number], groups[SYSTEM_GROUP]["unit"]
    size, gpu_size = (
        max(group["sizes"][unit], job["amounts"][unit]),
        max(group["sizes"][GPUS], job["amounts"][GPUS], 1.0),
    )
    previous_at = np.nan if previous == HYPOTHETICAL_ROW else jobs[previous]["queued_at"]
    values = (
        tally["oldest_s"],
        1 / tally["soonest"] if tally["soonest"] else np.nan,
        tally["running_work"] / size,
        group["in_use"][JOBS],
        group["in_use"][JOBS] + tally["ahead"] - group["sizes"][JOBS],
        (group["in_use"][unit] + job["amounts"][unit]) / size,
        (group["in_use"][GPUS] + job["amounts"][GPUS]) / gpu_size,
        group["usage"] / (groups[SYSTEM_GROUP]["usage"] + 1),
        group["last_wait_s"],
        np.exp(group["recent_log_wait"]),
        np.exp(group["usual_log_wait"]),
        min(now, jobs[previous]["started_at"]) - previous_at,
        np.float64(group["run_shares"][0]),
        now - group["last_start_at"],
        now - group["last_end_at"],
        now - previous_at,
        now - group["passed_over_at"],
        group["starts"],
    )
    for i in range(len(values)):
        out[_MEASURE_COUNT - len(values) + i] = values[i]
