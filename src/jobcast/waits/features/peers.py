"""How the groups that a job belongs to are faring: its queue, its user, jobs of its size, and so on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.state import Lineup, QueueState
from jobcast.waits.queue.timeline import Kind

_MEASURES = (
    *("jobs_ahead", "work_ahead_s", "gpu_work_ahead_s", "pace_s", "earlier_jobs", "earlier_pace_s", "earlier_work_s"),
    *("oldest_s", "next_end_s", "running_work_s", "running", "jobs_over_peak", "cpu_load", "gpu_load", "usage"),
    *("last_wait_s", "recent_wait_s", "usual_wait_s", "previous_wait_s", "last_run_share"),
    *("since_start_s", "since_end_s", "since_submit_s", "since_passed_over_s", "starts"),
)
NAMES = tuple(f"{kind.name.lower()}.{measure}" for kind in Kind for measure in _MEASURES)
_MEASURE_COUNT = len(_MEASURES)

_TALLY = np.dtype(
    [(name, "f8") for name in ("ahead", "work", "gpu_work", "oldest_s", "soonest", "running_work")], align=True
)


class Peers:
    def __init__(self, state: QueueState) -> None:
        self._state = state
        self._tallies = np.zeros(len(state.groups), _TALLY)  # Kept at zero between calls, since there may be many.

    def describe(self, lineup: Lineup, left_s: Floats, by_priority: Indices) -> NDArray[np.float32]:
        """One row per wanted job, in one pass over the queue. "Ahead" is by priority, and "earlier" by arrival."""
        state = self._state
        return _describe(state.jobs, state.groups, self._tallies, *lineup, left_s, by_priority, state.now)


class NewcomerPeers:
    """As `Peers`, for jobs that join this lineup one at a time. Running totals stand in for the pass over the queue."""

    def __init__(self, state: QueueState, lineup: Lineup, left_s: Floats, by_priority: Indices) -> None:
        self._state = state
        self._tallies = np.zeros(len(state.groups), _TALLY)
        _tally_present(state.jobs, self._tallies, lineup.jobs, lineup.running_count, left_s, state.now)
        pending = state.jobs[lineup.jobs[by_priority]]
        self._line_length = len(pending)
        # A ticket is a group and a turn in one number, so that sorting puts each group's jobs together and in order.
        tickets = pending["groups"].astype(np.int64) * (len(pending) + 1) + np.arange(len(pending))[:, None]
        self._tickets = np.sort(tickets, axis=None)
        work = np.column_stack([pending["cpus"], pending["gpus"]]) * left_s[by_priority, None]
        self._work_before = np.pad(work[self._tickets % (len(pending) + 1)].cumsum(axis=0), ((1, 0), (0, 0)))

    def describe(self, job: int, turn: int) -> NDArray[np.float32]:
        state, line = self._state, (self._tickets, self._work_before, self._line_length)
        return _describe_newcomer(state.jobs, state.groups, self._tallies, *line, job, turn, state.now)


@kernel
def _describe_newcomer(
    jobs: NDArray[Any],
    groups: NDArray[Any],
    tallies: NDArray[Any],
    tickets: Indices,
    work_before: Floats,
    line_length: int,
    number: int,
    turn: int,
    now: float,
) -> NDArray[np.float32]:
    job = jobs[number]
    features = np.full(len(job["groups"]) * _MEASURE_COUNT, np.nan, np.float32)
    for kind, group in enumerate(job["groups"]):
        if group == 0:
            continue
        own, tally = features[kind * _MEASURE_COUNT :], tallies[group]
        first = np.searchsorted(tickets, group * (line_length + 1))
        for by_arrival in (False, True):
            last = np.searchsorted(tickets, group * (line_length + 1) + (line_length if by_arrival else turn))
            tally["ahead"] = last - first
            tally["work"] = work_before[last, 0] - work_before[first, 0]
            tally["gpu_work"] = work_before[last, 1] - work_before[first, 1]
            _write_line(own, job, groups[group], tally, now, by_arrival)
        _write_group(own, job, groups[group], tally, now, jobs, groups[job["groups"][0]])
    return features


@kernel
def _tally_present(
    jobs: NDArray[Any], tallies: NDArray[Any], present: Indices, running_count: int, left_s: Floats, now: float
) -> None:
    for place, number in enumerate(present):
        job = jobs[number]
        for group in job["groups"]:
            tally = tallies[group]
            if place < running_count:
                tally["soonest"] = max(tally["soonest"], 1 / left_s[place])
                tally["running_work"] += job["cpus"] * left_s[place]
            else:
                tally["oldest_s"] = max(tally["oldest_s"], now - job["queued_at"])


@kernel
def _describe(
    jobs: NDArray[Any],
    groups: NDArray[Any],
    tallies: NDArray[Any],
    present: Indices,
    running_count: int,
    wanted: Indices,
    left_s: Floats,
    by_priority: Indices,
    now: float,
) -> NDArray[np.float32]:
    kind_count = len(jobs[0]["groups"])
    features = np.full((len(wanted), kind_count * _MEASURE_COUNT), np.nan, np.float32)
    row_of = np.full(len(present), -1)
    for row, place in enumerate(wanted):
        row_of[place] = row
    _tally_present(jobs, tallies, present, running_count, left_s, now)
    for by_arrival in (False, True):
        for turn in range(len(by_priority)):
            place = running_count + turn if by_arrival else by_priority[turn]
            job = jobs[present[place]]
            for kind, group in enumerate(job["groups"]):
                tally = tallies[group]
                if row_of[place] >= 0 and group != 0:
                    own = features[row_of[place], kind * _MEASURE_COUNT :]
                    _write_line(own, job, groups[group], tally, now, by_arrival)
                    if by_arrival:
                        _write_group(own, job, groups[group], tally, now, jobs, groups[job["groups"][0]])
                tally["ahead"] += 1
                tally["work"] += job["cpus"] * left_s[place]
                tally["gpu_work"] += job["gpus"] * left_s[place]
        for number in present:
            for group in jobs[number]["groups"]:
                tally = tallies[group]
                tally["ahead"] = tally["work"] = tally["gpu_work"] = 0.0
                if by_arrival:
                    tally["oldest_s"] = tally["soonest"] = tally["running_work"] = 0.0
    return features


@kernel
def _write_line(out: NDArray[np.float32], job: Any, group: Any, tally: Any, now: float, by_arrival: bool) -> None:
    """The line in front of the job, and how long it takes to clear at the pace that the group got when it queued."""
    open_s = now - group["counted_at"] if group["pending"] else 0.0
    backlog_s = group["backlog_time"] + open_s
    pace_s = (tally["ahead"] + 1) * backlog_s / (group["backlog_starts"] + 0.5) if backlog_s else np.nan
    if by_arrival:
        got_cpus = (group["backlog_work"] + open_s * group["cpus"]) / (backlog_s + 1)
        out[4], out[5], out[6] = tally["ahead"], pace_s, tally["work"] / max(got_cpus, job["cpus"])
    else:
        out[0], out[1] = tally["ahead"], tally["work"] / max(group["sizes"][0], job["cpus"])
        out[2], out[3] = tally["gpu_work"] / max(group["sizes"][1], job["gpus"], 1.0), pace_s


@kernel
def _write_group(
    out: NDArray[np.float32], job: Any, group: Any, tally: Any, now: float, jobs: NDArray[Any], system: Any
) -> None:
    cpu_size, gpu_size = max(group["sizes"][0], job["cpus"]), max(group["sizes"][1], job["gpus"], 1.0)
    previous_wait_s = np.nan
    if group["last_job"] >= 0:
        previous = jobs[group["last_job"]]
        previous_wait_s = (now if np.isnan(previous["started_at"]) else previous["started_at"]) - previous["queued_at"]
    values = (
        tally["oldest_s"],
        1 / tally["soonest"] if tally["soonest"] else np.nan,
        tally["running_work"] / cpu_size,
        group["running"],
        group["running"] + tally["ahead"] - group["sizes"][2],
        (group["cpus"] + job["cpus"]) / cpu_size,
        (group["gpus"] + job["gpus"]) / gpu_size,
        group["usage"] / (system["usage"] + 1),
        group["last_wait_s"],
        np.exp(group["recent_log_wait"]),
        np.exp(group["usual_log_wait"]),
        previous_wait_s,
        np.float64(group["run_shares"][0]),
        now - group["last_start_at"],
        now - group["last_end_at"],
        now - group["last_submit_at"],
        now - group["passed_over_at"],
        group["starts"],
    )
    for i, value in enumerate(values):
        out[_MEASURE_COUNT - len(values) + i] = value
